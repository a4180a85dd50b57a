"""JSON as hosts and providers really write it: with lone surrogates, NaN, and any value in any place."""

import gc
import json
from collections.abc import Iterator

import msgspec

from calltape.tracer.model import Json

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_SPACED = json.JSONEncoder(ensure_ascii=False).encode
_UNAMBIGUOUS = frozenset([dict, list, str, int, bool, type(None)])  # json and msgspec spell these alike


def loads(data: bytes | str) -> Json:
    """Raises ValueError for anything that is not JSON, and for nesting too deep to follow."""
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:
            return json.loads(data)  # slower, but takes lone surrogates and NaN as the SDKs do
    except RecursionError as error:
        raise ValueError("the JSON is nested too deeply") from error


def dumps(value: Json, *, indent: int | None = None, sort_keys: bool = False) -> bytes:
    """UTF-8 with Chinese as Chinese. Only a lone surrogate, which UTF-8 cannot hold, becomes an escape."""
    if not indent and (data := _quickly(value, sort_keys)):
        return data
    if not (indent or sort_keys):
        return _COMPACT(value).encode("utf-8", "backslashreplace")
    separators = (",", ": ") if indent else (",", ":")
    text = json.dumps(value, ensure_ascii=False, indent=indent, sort_keys=sort_keys, separators=separators)
    return text.encode("utf-8", "backslashreplace")


def _quickly(value: Json, sort_keys: bool) -> bytes | None:
    """None unless msgspec writes just what `json` would: ids are hashes of this text."""
    try:
        data = msgspec.json.encode(value, order="sorted" if sort_keys else None)
    except (ValueError, TypeError, RecursionError):
        return None
    for level in levels([value]):
        if not (_UNAMBIGUOUS.issuperset(map(type, level)) or all(map(_is_unambiguous, level))):
            return None
    return data


def _is_unambiguous(value: Json) -> bool:
    """They differ on exponents, and on NaN."""
    return type(value) in _UNAMBIGUOUS or (type(value) is float and (value == 0 or 1e-4 <= abs(value) < 1e16))


def levels(values: list[Json]) -> Iterator[list[Json]]:
    """The values, then all that they hold, and so on down."""
    while values:
        yield values
        values = gc.get_referents(*values)  # a dict's values and a list's items, with no step in Python for each


def plain(value: Json) -> bytes:
    """As `dumps`, but quicker. It turns NaN into null, so it is not for keeping the host's own values."""
    try:
        return msgspec.json.encode(value)
    except ValueError:  # a lone surrogate
        return dumps(value)


def as_dict(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def as_dicts(value: Json) -> list[dict[str, Json]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_count(value: Json) -> int:
    """A token count or an index; 0 for anything that cannot be one."""
    return value if type(value) is int and 0 <= value < 2**40 else 0


def as_text(value: Json) -> str:
    """A string as it is, null as nothing, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else _SPACED(value)


def as_id(value: Json) -> str | None:
    return None if value is None else as_text(value)
