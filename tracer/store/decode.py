"""Rebuilds a recording from its spans, links and blobs. Each blob is parsed once, and rounds share the objects."""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from calltape.tracer.jsontext import loads
from calltape.tracer.model import Action, Exchange, HttpCall, Json, Recording, Scope, ToolRun
from calltape.tracer.providers import check_api

_GONE = "Some of its messages were deleted from the store, or never reached it."


class Span(NamedTuple):
    position: int
    started_at: int
    id: str
    kind: str
    data: bytes


class _Requests:
    def __init__(self, links: Mapping[bytes, tuple[bytes, bytes]], blobs: Mapping[bytes, bytes]) -> None:
        self._links, self._blobs = links, blobs
        self._values: dict[bytes, Json] = {}
        self._chains: dict[bytes, list[Json]] = {b"": []}
        self.whole = True

    def rebuild(self, manifest: list[list[str]]) -> dict[str, Json]:
        request = {}
        for key, kind, *names in manifest:
            if kind == "json":
                request[key] = loads(names[0])
            else:
                values: list[Json] = []
                for name in names:
                    values += self._chain(bytes.fromhex(name))
                request[key] = values if kind == "list" else next(iter(values), None)
        return request

    def _chain(self, last: bytes) -> list[Json]:
        added: list[Json] = []
        link = last
        while link not in self._chains:
            if link not in self._links or self._links[link][1] not in self._blobs:
                self.whole, link = False, b""
            elif len(added) > len(self._links):
                raise ValueError("its history's links form a circle")
            else:
                link, blob = self._links[link]
                if blob not in self._values:
                    self._values[blob] = loads(self._blobs[blob])
                added.append(self._values[blob])
        self._chains[last] = self._chains[link] + added[::-1]
        return self._chains[last]


@functools.lru_cache(maxsize=16)
def _http_calls(blob: bytes) -> list[HttpCall]:
    """Parses a blob, which for a program's start-up is large, and the same in each of its conversations."""
    return msgspec.convert(loads(blob), list[HttpCall])


def unpack(
    conversation_id: str,
    spans: Iterable[Span],
    links: Mapping[bytes, tuple[bytes, bytes]],
    blobs: Mapping[bytes, bytes],
) -> Recording:
    """Raises ValueError or TypeError where the data is damaged."""
    recording, requests = Recording(conversation_id), _Requests(links, blobs)
    for span in sorted(spans):
        line, _, body = span.data.partition(b"\n")
        facts = {"id": span.id, **loads(line)}
        if span.kind == "scope":
            http = {name: facts.pop(name, []) for name in ("http", "startup_http")}
            recording.scope = msgspec.convert(facts, Scope)
            for name, kept in http.items():
                texts = (blobs[blob] for blob in map(bytes.fromhex, kept) if blob in blobs)
                setattr(recording.scope, name, [call for text in texts for call in _http_calls(text)])
        elif span.kind == "run":
            recording.runs.append(msgspec.convert(facts, ToolRun))
        elif span.kind == "action":
            recording.actions.append(msgspec.convert(facts, Action))
        else:
            request = requests.rebuild(facts.pop("request", []))
            exchange = msgspec.convert(facts, Exchange)
            check_api(exchange.api)
            exchange.request, exchange.body = request, body.decode("utf-8", "surrogatepass")
            if span.kind == "tail":
                recording.tail = exchange
            else:
                recording.exchanges.append(exchange)
    if not requests.whole:
        recording.scope.incomplete = _GONE
    return recording
