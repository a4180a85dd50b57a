"""Rounds share their objects, so that a message is parsed, held, checked and masked once, however often it was sent."""

from collections.abc import Callable, Hashable

import msgspec

from calltape.tracer.formats.apis import WIRES
from calltape.tracer.formats.jsontext import loads
from calltape.tracer.model import Exchange, Json, Recording

_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Parser:
    """For the requests of one conversation. Of an array that has only grown, it parses only what is new."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[bytes, list[Json]]] = {}

    def items(self, text: bytes, name: str, read: Callable[[Json], Json] | None = None) -> list[Json]:
        """`read` of each item. Raises ValueError unless the text is an array."""
        before, items = self._last.get((name, read), (b"", []))
        if before and text == before:
            return items
        grown = items and text.startswith(b",", len(before) - 1) and text.startswith(before[:-1])
        added = loads(b"[" + text[len(before) :] if grown else text)
        if not isinstance(added, list) or (grown and not added):
            raise ValueError("not an array")
        items = [*(items if grown else ()), *(map(read, added) if read else added)]
        self._last[name, read] = text.rstrip(), items
        return items

    def members(self, text: bytes) -> dict[str, Json]:
        """Raises ValueError unless the text is an object, in strict JSON."""
        texts = {name: bytes(raw) for name, raw in _MEMBERS.decode(text).items()}
        return {name: self.items(raw, name) if raw[:1] == b"[" else loads(raw) for name, raw in texts.items()}


def share_with(earlier: Exchange, later: Exchange) -> None:
    """Where `later` repeats `earlier`, it gets that one's objects."""
    for key, value in later.request.items():
        before = earlier.request.get(key)
        if key == WIRES[later.api].HISTORY and isinstance(value, list) and isinstance(before, list):
            shared = before
            if value[: len(before)] != before:
                shared = [old if old == new else new for old, new in zip(before, value, strict=False)]
            later.request[key] = shared + value[len(shared) :]
        elif isinstance(value, (dict, list, str)) and value == before:
            later.request[key] = before


def pieces(recording: Recording) -> list[Json]:
    """The messages and other members of its requests. One that rounds share, or repeat in its place, comes once."""
    found: dict[int, Json] = {}
    before: list[Json] = []
    for exchange in (*recording.exchanges, *filter(None, [recording.tail])):
        for key, value in exchange.request.items():
            if key == WIRES[exchange.api].HISTORY and isinstance(value, list):
                added = value[len(before) :] if value[: len(before)] == before else value
                found.update(zip(map(id, added), added, strict=True))
                before = value
            else:
                found[id(value)] = value
    return list(found.values())
