"""Turns a chat log, which is one list of messages, into the rounds that must have made it."""

import hashlib
from collections.abc import Iterator

from calltape.tracer.formats.apis import WIRES, history_of
from calltape.tracer.formats.jsontext import dumps
from calltape.tracer.model import Api, Exchange, Json, Recording, Scope


def recording_of(name: str, request: dict[str, Json], api: Api = "chat") -> Recording:
    """`request` holds the whole log as its history, with tools and model if known. Name and content give the id."""
    wire, log = WIRES[api], history_of(api, request)
    identity = hashlib.sha256(dumps([name, request], sort_keys=True)).hexdigest()[:32]
    recording = Recording(identity, Scope(name, "import"))
    end = 0
    for number, (start, end) in enumerate(_replies(api, log), 1):
        body = dumps(wire.body_of(log[start:end])).decode()
        sent = {**request, wire.HISTORY: log[:start]}
        recording.exchanges.append(Exchange(f"{number:016x}", api, sent, status=200, body=body))
    if end < len(log):
        recording.tail = Exchange("0" * 16, api, {**request, wire.HISTORY: log})
    return recording


def _replies(api: Api, log: list[Json]) -> Iterator[tuple[int, int]]:
    """Where each reply starts and ends. Only in the Responses API is one reply several items."""
    said = [WIRES[api].message(item).role == "assistant" for item in log]
    start = 0
    while start < len(log):
        end = start + 1
        if said[start]:
            while api == "responses" and end < len(log) and said[end]:
                end += 1
            yield start, end
        start = end
