"""What the journal carries to the store. It is a stored format; `encode` makes it."""

import time
from typing import Literal

import msgspec

from calltape.tracer.jsontext import dumps

Kind = Literal["scope", "round", "tail", "run", "action", "loss"]
Link = tuple[bytes, bytes, bytes]  # its own hash, the link before it or b"", its blob's hash


class Packet(msgspec.Struct, array_like=True, gc=False):
    """One state of one span, with the links and blobs that the conversation's earlier packets did not carry."""

    conversation_id: str
    span_id: str
    kind: Kind
    version: int  # of a span's states the highest is kept, in whatever order they arrive
    started_at: int | None
    data: bytes  # a line of JSON, then the response's body
    links: list[Link] = []
    blobs: dict[bytes, bytes] = {}
    position: int = 0  # orders the spans of a recording that was saved whole; others go by their start


def loss_packet(name: str, reason: str, count: int = 1) -> Packet:
    """A note that something could not be kept. Notes with one name count once, however often they are written."""
    now = time.time_ns()
    return Packet("", name, "loss", now, now, dumps({"reason": reason, "count": count}))
