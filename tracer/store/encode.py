"""Turns the parts of a recording into the packets that the journal and the store keep.

Each message, and each other large member of a request, is a blob named by its content's hash. A history is a chain of
links, each naming a blob and the link before it, so a round adds only what is new in it. The first message stands
outside the chain: it is often a system prompt that changes. A blob is kept for as long as a link names it.

A scope's HTTP calls are blobs too, so those of a program's start-up are kept once for all its conversations.

Everything here is a stored format. `decode` is its inverse.
"""

import dataclasses
import hashlib
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from calltape.tracer.jsontext import dumps, plain
from calltape.tracer.model import (
    Action,
    Entry,
    Exchange,
    Failure,
    HttpCall,
    Json,
    Recording,
    Scope,
    ToolRun,
    WebRequest,
    requests_of,
)
from calltape.tracer.providers.raw_request import Raw, Request, history_key, split_parsed, text_of
from calltape.tracer.reader.shared_history import is_folded
from calltape.tracer.store.packet import Kind, Link, Packet

Part = Scope | Exchange | ToolRun | Action
Row = list[str]  # of a request's manifest: [key, "json", text], [key, "blob", link] or [key, "list", first link, last]

_KINDS: dict[type, Kind] = {Scope: "scope", Exchange: "round", ToolRun: "run", Action: "action"}
_DEFAULTS = {
    kind: [
        (f.name, f.default_factory() if callable(f.default_factory) else f.default) for f in dataclasses.fields(kind)
    ]
    for kind in _KINDS
}
_ROUND_FACTS = [(name, Any, default) for name, default in _DEFAULTS[Exchange] if name not in ("id", "request", "body")]
_Round = msgspec.defstruct("_Round", [("request", Any), *_ROUND_FACTS], omit_defaults=True, gc=False)
_round_facts = operator.attrgetter(*(name for name, _, _ in _ROUND_FACTS))
_LONGEST_INLINE = 128  # bytes; a shorter member costs less than a link to it
_REMEMBERED_CONVERSATIONS = 512
_REMEMBERED_BYTES = 64 * 2**20


@dataclass(slots=True)
class _Memory:
    """A conversation's latest request, as it was packed."""

    request: Request = field(default_factory=lambda: Request({}))
    links: list[Link] = field(default_factory=list)  # one for each message
    members: dict[str, Row] = field(default_factory=dict)


class Packer:
    """Packs live spans. `mask` gets the JSON of each piece of a request that is new. Not safe across threads."""

    def __init__(self, mask: Callable[[bytes], bytes] = bytes) -> None:
        self._mask = mask
        self._memories: dict[str, _Memory] = {}
        self._size = 0
        self._version = 0
        self._scopes: dict[str, Packet] = {}  # the latest of each conversation that is under way
        self._http: dict[int, tuple[object, bytes]] = {}  # by id, the HTTP calls that have been packed, and their blobs

    def pack(self, conversation_id: str, part: Part, request: Request | None = None) -> Packet:
        """`request` stands in for an exchange's own, where the body has not been parsed."""
        self._version = max(self._version + 1, time.time_ns())
        packet = Packet(conversation_id, "", _KINDS[type(part)], self._version, part.started_at, b"")
        if isinstance(part, Exchange):
            return _filled_round(packet, part, self._manifest(packet, request or split_parsed(part.request)))
        if isinstance(part, Scope):
            self._scopes.pop(conversation_id, None)
            if part.ended_at is not None:
                self._forget(conversation_id)
            else:
                self._scopes[conversation_id] = packet
                if len(self._scopes) > _REMEMBERED_CONVERSATIONS:
                    del self._scopes[next(iter(self._scopes))]
            if len(self._http) > _REMEMBERED_CONVERSATIONS + len(part.http):
                self._http = {key: each for key, each in self._http.items() if each[0] is part.startup_http}
        return _filled(packet, part, self._http)

    def scope_of(self, conversation_id: str) -> Packet | None:
        """The latest packet of a conversation's scope, while it is under way."""
        return self._scopes.get(conversation_id)

    def forget(self) -> None:
        """Makes the next packets carry all the messages that they need, as the earlier ones may be lost."""
        self._memories.clear()
        self._http.clear()
        self._size = 0

    def _forget(self, conversation_id: str) -> _Memory:
        memory = self._memories.pop(conversation_id, None) or _Memory()
        self._size -= memory.request.size
        return memory

    def _manifest(self, packet: Packet, request: Request) -> list[Row]:
        latest = self._memories.get(packet.conversation_id)
        if latest and latest.request is request:
            return list(latest.members.values())
        before, now = self._forget(packet.conversation_id), _Memory(request, [], {})
        same = request.members is before.request.members
        now.members = before.members if same else self._rows(packet, request, before)
        if key := request.history_key:
            now.links = self._chain(packet, request.history, before)
            now.members[key] = _history_row(key, now.links)
        self._memories[packet.conversation_id] = now
        self._size += request.size
        while len(self._memories) > 1 and (
            len(self._memories) > _REMEMBERED_CONVERSATIONS or self._size > _REMEMBERED_BYTES
        ):
            self._forget(next(iter(self._memories)))
        return list(now.members.values())

    def _rows(self, packet: Packet, request: Request, before: _Memory) -> dict[str, Row]:
        """Gives a row for each member of a request. The history is stored apart, so its row is left empty."""
        rows: dict[str, Row] = {}
        for key, raw in request.members.items():
            if key == request.history_key:
                rows[key] = []
            elif key != before.request.history_key and raw == before.request.members.get(key):
                rows[key] = before.members[key]
            else:
                rows[key] = _member_row(packet, key, self._mask(bytes(raw)), len(raw))
        return rows

    def _chain(self, packet: Packet, history: Sequence[Raw], before: _Memory) -> list[Link]:
        sent = before.request.history
        if history[: len(sent)] == sent:
            links, known = before.links[:], {}
        else:
            links, known = [], {bytes(raw): link[2] for raw, link in zip(sent, before.links, strict=True)}
        for index in range(len(links), len(history)):
            blob = (known and known.get(bytes(history[index]))) or _blob(packet, self._mask(bytes(history[index])))
            parent = links[-1][0] if index > 1 else b""
            old = before.links[index] if index < len(sent) else None
            links.append(old if old and old[1:] == (parent, blob) else _link(packet, parent, blob))
        return links


class _Manifests:
    """Splits one recording's parsed requests into blobs. An object that rounds share is serialised and hashed once."""

    def __init__(self) -> None:
        # Both are by id. The recording keeps the objects alive.
        self._rows: dict[tuple[str, int], Row] = {}
        self._blobs: dict[int, bytes] = {}
        self._history: list[Json] = []
        self._links: list[Link] = []

    def of(self, packet: Packet, request: dict[str, Json]) -> list[Row]:
        history, rows = history_key(request), []
        for key, value in request.items():
            if key == history:
                row = _history_row(key, self._chain(packet, value))
            elif not (row := self._rows.get((key, id(value)), [])):
                row = self._rows[key, id(value)] = _member_row(packet, key, text := text_of(value), len(text))
            rows.append(row)
        return rows

    def _chain(self, packet: Packet, history: list[Json]) -> list[Link]:
        links = self._links
        if is_folded(history):
            added = history[1:]
            self._history += added
        else:
            same = [*map(operator.is_, history, self._history), False]  # not ==, by which 1 is True
            if len(same) > 1 and not same[0]:  # the first message stands outside the chain
                links[0], same[0] = _link(packet, b"", self._blob(packet, history[0])), True
            del links[same.index(False) :]
            added, self._history = history[len(links) :], history[:]
        for item in added:
            links.append(_link(packet, links[-1][0] if len(links) > 1 else b"", self._blob(packet, item)))
        return links

    def _blob(self, packet: Packet, item: Json) -> bytes:
        if (name := self._blobs.get(id(item))) is None:
            name = self._blobs[id(item)] = _blob(packet, text_of(item))
        return name


def _filled_round(packet: Packet, part: Exchange, manifest: list[Row]) -> Packet:
    facts = plain(msgspec.to_builtins(_Round(manifest, *_round_facts(part))))
    packet.span_id, packet.data = part.id, b"%b\n%b" % (facts, part.body.encode("utf-8", "surrogatepass"))
    return packet


def _filled(packet: Packet, part: Part, packed: dict[int, tuple[object, bytes]]) -> Packet:
    facts = {name: value for name, default in _DEFAULTS[type(part)] if (value := getattr(part, name)) != default}
    packet.span_id = facts.pop("id", packet.kind)
    for name in ("error", "entry"):
        if name in facts:
            facts[name] = _fields(facts[name])
    if "web_requests" in facts:
        facts["web_requests"] = [*map(_fields, facts["web_requests"])]
    if "http" in facts:
        facts["http"] = [_http_blob(packet, call, packed) for call in facts["http"]]
    if "startup_http" in facts:
        facts["startup_http"] = [_http_blob(packet, facts["startup_http"], packed)]
    packet.data = dumps(facts) + b"\n"
    return packet


def _http_blob(packet: Packet, calls: HttpCall | list[HttpCall], packed: dict[int, tuple[object, bytes]]) -> str:
    """Links a blob that lists the calls, and gives its name."""
    if id(calls) not in packed:
        listed = [dataclasses.asdict(call) for call in (calls if isinstance(calls, list) else [calls])]
        packed[id(calls)] = calls, _blob(packet, dumps(listed))
    return _link(packet, b"", packed[id(calls)][1])[2].hex()


def _history_row(key: str, links: list[Link]) -> Row:
    if len(links) < 2:
        return [key, "list", *[link[0].hex() for link in links]]
    return [key, "list", links[0][0].hex(), links[-1][0].hex()]


def _member_row(packet: Packet, key: str, text: bytes, size: int) -> Row:
    """`size` is its length before it was masked."""
    if size > _LONGEST_INLINE:
        return [key, "blob", _link(packet, b"", _blob(packet, text))[0].hex()]
    return [key, "json", text.decode("utf-8", "surrogatepass")]


def _blob(packet: Packet, text: bytes) -> bytes:
    name = hashlib.blake2b(text, digest_size=16).digest()
    packet.blobs[name] = text
    return name


def _fields(value: Failure | Entry | WebRequest) -> dict[str, Json]:
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


def _link(packet: Packet, parent: bytes, blob: bytes) -> Link:
    """Its hash is short because it only has to be unique within one conversation."""
    packet.links.append(link := (hashlib.blake2b(parent + blob, digest_size=8).digest(), parent, blob))
    return link


def packets_of(recording: Recording, *, whole: bool = True) -> Iterator[Packet]:
    """A whole recording keeps its order. Of a partial one the spans go by time, and an empty scope is left out."""
    manifests, now = _Manifests(), time.time_ns()
    scope = [recording.scope] if whole or recording.scope != Scope() else []
    parts: list[Part] = [*requests_of(recording), *recording.runs, *recording.actions, *scope]
    for position, part in enumerate(parts, 1):
        kind = "tail" if part is recording.tail else _KINDS[type(part)]
        packet = Packet(recording.id, "", kind, now + position, part.started_at, b"", position=position * whole)
        if isinstance(part, Exchange):
            yield _filled_round(packet, part, manifests.of(packet, part.request))
        else:
            yield _filled(packet, part, {})
