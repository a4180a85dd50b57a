"""How a stream's events are delimited on the wire. Whatever the framing, a stream is kept as server-sent events."""

from typing import Protocol

from calltape.tracer.jsontext import loads_or


class Framing(Protocol):
    CONTENT_TYPE: str
    LAST_BYTE: bytes = b""  # of every frame, where they have one in common

    def frames(self, content_type: str, data: bytes) -> bool:
        """Whether a response of this type, which starts with these bytes, has to be converted."""

    def to_sse(self, data: bytes) -> tuple[bytes, bytes]:
        """Converts the whole frames at the start of the data, and also gives the bytes that are left."""

    def from_sse(self, body: str) -> bytes:
        """Writes a kept stream as the server sent it."""


class ServerSentEvents(Framing):
    CONTENT_TYPE = "text/event-stream; charset=utf-8"
    LAST_BYTE = b"\n"

    def frames(self, content_type: str, data: bytes) -> bool:
        return False

    def to_sse(self, data: bytes) -> tuple[bytes, bytes]:
        """Takes whole lines, as a program may act on one before the blank line. An event's name waits for its data."""
        end = data.rfind(b"\n") + 1
        last = data.rfind(b"\n", 0, max(end - 1, 0)) + 1
        end = last if data.startswith(b"event:", last) else end
        return data[:end], data[end:]

    def from_sse(self, body: str) -> bytes:
        return body.encode("utf-8", "replace")


class JsonLines(Framing):
    """One JSON object a line."""

    CONTENT_TYPE = "application/x-ndjson"
    LAST_BYTE = b"}"

    def frames(self, content_type: str, data: bytes) -> bool:
        return "ndjson" in content_type or b"}\n{" in data

    def to_sse(self, data: bytes) -> tuple[bytes, bytes]:
        *lines, rest = data.split(b"\n")
        if rest.endswith(b"}") and loads_or(rest.decode("utf-8", "replace"), None) is not None:
            lines, rest = [*lines, rest], b""
        return b"".join(b"data: %b\n\n" % line.strip() for line in lines if line.strip()), rest

    def from_sse(self, body: str) -> bytes:
        lines = (line.removeprefix("data:").strip() for line in body.split("\n") if line.startswith("data:"))
        return "".join(f"{line}\n" for line in lines).encode("utf-8", "replace")
