"""Makes requests that were parsed apart share their objects, so that each message is held, checked and stored once."""

from calltape.tracer.formats.apis import WIRES
from calltape.tracer.model import Exchange


def share_with(earlier: Exchange, later: Exchange) -> None:
    """Where `later` repeats `earlier`, it gets that one's objects."""
    for key, value in later.request.items():
        before = earlier.request.get(key)
        if key == WIRES[later.api].HISTORY and isinstance(value, list) and isinstance(before, list):
            shared = [old if old == new else new for old, new in zip(before, value, strict=False)]
            later.request[key] = shared + value[len(shared) :]
        elif isinstance(value, (dict, list, str)) and value == before:
            later.request[key] = before
