"""Splits a request into the JSON text of each member and each message, without parsing them."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from calltape.tracer.jsontext import as_dict, dumps, loads, plain
from calltape.tracer.model import Json
from calltape.tracer.providers import HISTORY_KEYS

Raw = bytes | msgspec.Raw

_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])


@dataclass(slots=True)
class Request:
    members: Mapping[str, Raw]
    history_key: str = ""  # the member that `history` stands for, if any; its text in `members` means nothing
    history: Sequence[Raw] = ()
    size: int = 0
    body: bytes = b""  # where it is known
    tail: bytes = b""  # the body from the history's closing bracket on, once a later request has needed it


def split(body: bytes, before: Request | None = None) -> Request:
    """Splits a JSON object, or raises ValueError. If it continues `before`, only the new part is read."""
    if before and len(body) > len(before.body) and (grown := _grown(before, body)):
        return grown
    try:
        members = _MEMBERS.decode(body)
    except (ValueError, RecursionError):
        value = loads(body)  # it takes lone surrogates and NaN
        if not isinstance(value, dict):
            raise ValueError("the request is not a JSON object") from None
        return split_parsed(value)
    for key in HISTORY_KEYS:
        if key in members and memoryview(members[key])[0] == ord("["):
            return Request(members, key, _ITEMS.decode(members[key]), len(body), body)
    return Request(members, size=len(body))


def _grown(before: Request, body: bytes) -> Request | None:
    tail = before.tail or _tail(before)
    end = len(before.body) - len(tail)
    if not (tail and body[end] == ord(",") and body.endswith(tail) and body.startswith(before.body[:end])):
        return None
    try:
        added = _ITEMS.decode(b"[%b]" % body[end + 1 : -len(tail)])
    except (ValueError, RecursionError):
        return None
    history = [*before.history, *added]
    return Request(before.members, before.history_key, history, len(body), body, tail) if added else None


def _tail(request: Request) -> bytes:
    """Gives the body from the end of the history on. Only in compact JSON do the members' lengths tell where."""
    size = end = 0
    for key, raw in request.members.items():
        size += len(',"":') + len(key) + len(raw)
        if key == request.history_key:
            end = size - 1
    return request.body[end:] if request.history and size + 1 == len(request.body) else b""


def split_parsed(request: dict[str, Json]) -> Request:
    key = history_key(request)
    members: dict[str, Raw] = {name: b"[]" if name == key else text_of(value) for name, value in request.items()}
    history = [text_of(item) for item in request[key]] if key else []
    return Request(members, key, history, sum(map(len, history)) + sum(map(len, members.values())))


def as_kept(request: Request, nested: Container[str], implied: dict[str, Json]) -> Request:
    """Lifts what the `nested` members hold to the top level, and adds the `implied` ones that the body lacks."""
    if any(key in nested for key in request.members):
        whole = {key: loads(bytes(raw)) for key, raw in request.members.items()}
        lifted = {name: value for key in whole if key in nested for name, value in as_dict(whole[key]).items()}
        return split_parsed(implied | {key: value for key, value in whole.items() if key not in nested} | lifted)
    if not (added := {key: text_of(value) for key, value in implied.items() if key not in request.members}):
        return request
    return Request({**added, **request.members}, request.history_key, request.history, request.size)


def history_key(request: dict[str, Json]) -> str:
    for key in HISTORY_KEYS:
        if isinstance(request.get(key), list):
            return key
    return ""


def text_of(value: Json) -> bytes:
    data = plain(value)
    return dumps(value) if b"null" in data and loads(data) != value else data  # `plain` turns NaN into null
