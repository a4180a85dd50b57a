"""Rounds share their objects, so that each message is held, checked and masked once, however often it was sent."""

from calltape.tracer.formats.apis import WIRES
from calltape.tracer.model import Exchange, Json, Recording


def share_with(earlier: Exchange, later: Exchange) -> None:
    """Where `later` repeats `earlier`, it gets that one's objects."""
    for key, value in later.request.items():
        before = earlier.request.get(key)
        if key == WIRES[later.api].HISTORY and isinstance(value, list) and isinstance(before, list):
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
