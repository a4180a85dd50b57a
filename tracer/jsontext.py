"""JSON as programs and providers really write it: with lone surrogates, NaN, and any value in any place."""

import json

import msgspec

from calltape.tracer.model import Json

_SPACED = json.JSONEncoder(ensure_ascii=False).encode


def loads(data: bytes | str) -> Json:
    """Raises ValueError for anything that is not JSON, and for nesting too deep to follow."""
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:
            return json.loads(data)  # slower, but takes lone surrogates and NaN as the SDKs do
    except RecursionError as error:
        raise ValueError("the JSON is nested too deeply") from error


def loads_or(data: bytes | str, default: Json) -> Json:
    """Parses JSON, and gives the default for anything else."""
    try:
        return loads(data)
    except ValueError:
        return default


def dumps(value: Json, *, indent: int | None = None, sort_keys: bool = False) -> bytes:
    """UTF-8 with Chinese as Chinese. Only a lone surrogate, which UTF-8 cannot hold, becomes an escape."""
    separators = (",", ": ") if indent else (",", ":")
    text = json.dumps(value, ensure_ascii=False, indent=indent, sort_keys=sort_keys, separators=separators)
    return text.encode("utf-8", "backslashreplace")


def parsed(value: Json) -> Json:
    """Parses a string that holds a JSON object or array. Anything else is returned as it is."""
    if isinstance(value, str) and value[:64].lstrip().startswith(("{", "[")):
        return loads_or(value, value)
    return value


def plain(value: Json) -> bytes:
    """As `dumps`, but quicker. It turns NaN into null, so it is not for keeping the program's own values."""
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


def camel_cased(value: Json) -> dict[str, Json]:
    """Gives an object's members that are not null, under camelCase names. Their values are left as they are."""
    members = value.items() if isinstance(value, dict) else ()
    return {_camel_case(name): member for name, member in members if member is not None}


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))
