"""Python values as tagged JSON, and back. This is a stored format.

Plain JSON stands for itself. Anything else is `{"$type": TAG, "value": ...}`, with `"class": "module:name"` where one
is needed. Encoding uses nothing up and changes nothing. Decoding imports nothing, and calls no class but the known
types here: an instance of the program's own class is filled in without its constructor.
"""

import base64
import dataclasses
import math
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID

from calltape.tracer.config.record_settings import SIZE_LIMIT
from calltape.tracer.model import Json

TAG = "$type"
INJECTED = "injected"  # the tag of a value that is kept by its type alone
_DEEPEST = 60
_ITEM_SIZE = 32  # what each value counts towards the size limit
_LONGEST_REPR = 10_000
_TABLES = ("numpy", "pandas", "polars")

_SCALARS: dict[str, tuple[type, Callable[[Any], Json], Callable[[Json], object]]] = {
    "float": (float, repr, float),
    "int": (int, hex, lambda text: int(text, 16)),
    "complex": (complex, repr, complex),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (timedelta, lambda span: [span.days, span.seconds, span.microseconds], lambda v: timedelta(*v)),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "path": (type(Path()), str, Path),
}
_SEQUENCES: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}
_TAGS = {kind: tag for tag, kind in [*_SEQUENCES.items(), *_MAPPINGS.items()]} | {s[0]: t for t, s in _SCALARS.items()}

# A framework's contexts, which adapters add. Wherever one turns up, as on an exception, only its type is kept.
injected_types: set[type] = set()


class RebuildError(ValueError):
    """A value's class has not been imported or has changed, or its record is malformed."""


class Opaque:
    """Stands for a value that could not be kept. It prints as the value did, which is all that many programs ask."""

    def __init__(self, name: str, shown: str, text: str) -> None:
        self._shown, self._text = shown or f"<{name.replace(':', '.')} object at {id(self):#x}>", text

    def __repr__(self) -> str:
        return self._shown

    def __str__(self) -> str:
        return self._text or self._shown


@dataclasses.dataclass(frozen=True, slots=True)
class Injected:
    """Holds a value that the model never saw, such as a framework's context. Only its type is encoded."""

    value: object


class Encoder:
    """One size limit covers all that it encodes. `lossy` tells whether something cannot be rebuilt as it was."""

    def __init__(self) -> None:
        self.lossy = False
        self.room = SIZE_LIMIT
        self._open: set[int] = set()

    def encode(self, value: Any) -> Json:
        kind = type(value)
        self.room -= _ITEM_SIZE + (len(value) if kind in (str, bytes) else 0)
        if self.room < 0:
            return self._lost("cut", value)
        if value is None or kind in (str, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is int and value.bit_length() < 64:
            return value
        if kind is Injected:
            return {TAG: INJECTED, "class": name_of(type(value.value))}
        if id(value) in self._open or len(self._open) > _DEEPEST:
            return self._lost("opaque", value)
        self._open.add(id(value))
        try:
            return self._composite(value, kind)
        except Exception:  # such as a field that was never set, or a dict that another thread is changing
            return self._lost("opaque", value)
        finally:
            self._open.discard(id(value))

    def _composite(self, value: Any, kind: type) -> Json:
        if kind is list:
            return self._items(value)
        if kind in (dict, defaultdict) and TAG not in value and all(type(key) is str for key in value):
            return self._fields(value.items())
        if (tag := _TAGS.get(kind)) in _SCALARS:
            return {TAG: tag, "value": _SCALARS[tag][1](value)}
        if tag in _SEQUENCES:
            return {TAG: tag, "value": self._items(value)}
        if tag in _MAPPINGS or kind is defaultdict:
            return {TAG: tag or "dict", "value": self._items(map(list, list(value.items())))}
        return self._instance(value, kind)

    def _instance(self, value: Any, kind: type) -> Json:
        head = {"class": name_of(kind)}
        if not injected_types.isdisjoint(kind.__mro__):
            self.lossy = True
            return {TAG: INJECTED, **head}
        if issubclass(kind, Enum):
            return {TAG: "enum", **head, "value": self.encode(value.value)}
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return {TAG: "namedtuple", **head, "value": self._fields(zip(value._fields, value, strict=True))}
        if dataclasses.is_dataclass(kind):
            fields = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(kind))
            return {TAG: "dataclass", **head, "value": self._fields(fields)}
        if _is_model(kind):
            held = {**vars(value), **(value.model_extra or {})}
            unset = {"unset": sorted(names)} if (names := held.keys() - value.model_fields_set) else {}
            return {TAG: "pydantic", **head, "value": self._fields(held.items()), **unset}
        self.lossy = True
        for base in (str, int, float, dict, list, tuple):
            if issubclass(kind, base):
                return self.encode(str.__str__(value) if base is str else base(value))
        return {**self._lost("opaque", value), **_printed(value)}

    def _items(self, items: Iterable[Any]) -> list[Json]:
        return [self.encode(item) for item in self._until_full(items)]

    def _fields(self, fields: Iterable[tuple[str, Any]]) -> dict[str, Json]:
        return {name: self.encode(item) for name, item in self._until_full(fields)}

    def _until_full(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            yield item
            if self.room < 0:
                return

    def _lost(self, tag: str, value: object) -> dict[str, Json]:
        self.lossy = True
        return {TAG: tag, "class": name_of(type(value))}


def _printed(value: object) -> dict[str, str]:
    """A lazy collection, such as a query, would be run by printing it, and an HTTP request would show its whole URL."""
    kind = type(value)
    if kind.__name__ == "Request" and kind.__module__.startswith("httpx"):
        return {}
    if hasattr(kind, "__iter__") and not kind.__module__.startswith(_TABLES):
        return {}
    shown = "" if kind.__repr__ is object.__repr__ else repr(value)[:_LONGEST_REPR]
    text = "" if kind.__str__ is object.__str__ else str(value)[:_LONGEST_REPR]
    return {key: said for key, said in (("repr", shown), ("str", "" if text == shown else text)) if said}


def _is_model(kind: type) -> bool:
    model = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    return model is not None and issubclass(kind, model) and hasattr(kind, "model_construct")


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def decode(value: Json, main: str = "__main__") -> Any:
    """Raises RebuildError. `main` is today's name of the module that was `__main__` in the recording."""
    try:
        return _decode(value, main)
    except RebuildError:
        raise
    except Exception as error:
        raise RebuildError(f"a recorded value cannot be rebuilt: {type(error).__name__}: {error}") from error


def _decode(value: Json, main: str) -> Any:
    if isinstance(value, list):
        return [_decode(item, main) for item in value]
    if not isinstance(value, dict):
        return value
    if TAG not in value:
        return {key: _decode(item, main) for key, item in value.items()}
    if (tag := value[TAG]) == "cut":
        raise RebuildError("a value passed the size limit, and was not kept whole")
    if tag in ("opaque", INJECTED):
        return Opaque(value["class"], value.get("repr", ""), value.get("str", ""))
    if tag in _SCALARS:
        return _SCALARS[tag][2](value["value"])
    held = _decode(value["value"], main)
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](held)
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(held))
    return _instance(tag, find_class(value["class"], main), held, value.get("unset", ()))


def _instance(tag: str, kind: Any, held: Any, unset: Iterable[str]) -> object:
    if tag == "enum" and issubclass(kind, Enum):
        return kind(held)
    if tag == "namedtuple" and issubclass(kind, tuple):
        return tuple.__new__(kind, [held[name] for name in kind._fields])
    if tag == "pydantic" and _is_model(kind):
        return kind.model_construct(held.keys() - unset, **held)
    if tag == "dataclass" and dataclasses.is_dataclass(kind) and isinstance(kind, type):
        instance = object.__new__(kind)
        for field in dataclasses.fields(kind):
            if field.name in held:
                object.__setattr__(instance, field.name, held[field.name])
        return instance
    raise RebuildError(f"{name_of(kind)} is not of the recorded kind, {tag}")


def find_class(name: str, main: str = "__main__") -> type:
    """Finds a class that exists already, even one that was defined inside a function."""
    module, _, qualified = name.partition(":")
    module = main if module == "__main__" else module
    found = getattr(sys.modules.get(module), "__dict__", {}).get(qualified)
    if isinstance(found, type):
        return found
    seen, waiting = set[int](), list[type]([object])
    while waiting:
        kind = waiting.pop()  # the newest first
        if kind.__qualname__ == qualified and kind.__module__ == module:
            return kind
        if id(kind) not in seen:
            seen.add(id(kind))
            waiting += type.__subclasses__(kind)
    raise RebuildError(f"the class {qualified} of {module} has not been imported")
