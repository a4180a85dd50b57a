"""Looks for the functions behind tool names, starting from the frames that led to a model request.

It reads variables, containers and instance dicts. It calls nothing of the program's, not even a property.
"""

import builtins
import functools
import gc
import sys
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.user_code import PLUMBING, is_user_code, user_frames

_VISITS = 20_000  # objects looked at in one search
_DEEPEST = 5
_WIDEST = 256  # items looked at in one container, beyond those under a tool's name
_HOLDERS = ("function", "func", "fn", "coroutine", "handler", "callable", "callback", "impl")
_METHODS = ("run", "_run", "arun", "_arun", "execute", "forward", "call", "invoke", "__call__")
_PLAIN = frozenset(map(id, (str, bytes, int, float, bool, type(None))))  # by id: a metaclass may define ==
originals: "weakref.WeakSet[FunctionType]" = weakref.WeakSet()  # the copies that diverted functions call


@dataclass(frozen=True, slots=True)
class Found:
    name: str
    function: FunctionType | None  # None for a callable that cannot be intercepted, such as a built-in
    owner: object = None  # the object whose method it is, where that method serves other tools too


def _is_users(function: FunctionType, *, or_installed: bool = True) -> bool:
    return is_user_code(function.__code__.co_filename, function.__globals__.get("__name__"), or_installed=or_installed)


def from_frames(names: Collection[str], seen: dict[int, object]) -> Iterator[Found]:
    """Fills `seen` with all that it looks at, by id."""
    waiting: deque[tuple[object, int]] = deque()
    for frame in user_frames(or_installed=True):
        waiting.append((frame.f_locals if frame.f_locals is frame.f_globals else dict(frame.f_locals), 0))
        if is_user_code(frame.f_code.co_filename) or frame.f_globals.get("__name__") == "__main__":
            waiting.append((frame.f_globals, 0))
    names = tuple(names)  # given a set, `isdisjoint` may hash the program's keys
    wanted = ("name", *names)
    while waiting and len(seen) < _VISITS:
        value, depth = waiting.popleft()
        if (identity := id(value)) not in seen:
            seen[identity] = value
            if _may_name(value, wanted):
                yield from _named_in(value, names, is_registry=depth > 0)
            if depth < _DEEPEST:
                waiting += [(inner, depth + 1) for inner in _inside(value, depth) if id(type(inner)) not in _PLAIN]


def _may_name(value: Any, wanted: tuple[str, ...]) -> bool:
    """Passes over plain data quickly. That is most of what a loop holds, such as its messages."""
    kind = type(value)
    return not value.keys().isdisjoint(wanted) if kind is dict else kind is not list and kind is not tuple


def _named_in(value: Any, names: Collection[str], *, is_registry: bool) -> Iterator[Found]:
    kind = type(value)
    if kind in (FunctionType, MethodType):
        function = value if kind is FunctionType else value.__func__
        if type(function) is FunctionType and function.__name__ in names and _is_users(function):
            yield Found(function.__name__, function)
        return
    members = members_of(value)
    for name in () if dict.keys(members).isdisjoint(names) else names:
        if (held := dict.get(members, name)) is not None:
            yield from _behind(name, held, is_registered=is_registry and members is value)
    if type(label := dict.get(members, "name") or _class_member(kind, "name")) is str and label in names:
        yield from _held_by(label, value)


def _behind(name: str, value: Any, *, is_registered: bool = False) -> Iterator[Found]:
    """Finds the functions that a value under a tool's name leads to."""
    kind = type(value)
    if kind is FunctionType:
        if _is_users(value) or hasattr(value, "__wrapped__"):
            yield Found(name, value)
        elif is_registered:
            yield Found(name, None)
    elif kind is MethodType and type(value.__func__) is FunctionType and _is_users(value.__func__):
        yield Found(name, value.__func__, None if value.__func__.__name__ == name else value.__self__)
    elif kind in (staticmethod, classmethod):
        yield from _behind(name, value.__func__)
    elif kind is functools.partial:
        yield from _behind(name, value.func, is_registered=is_registered)
    elif "__wrapped__" in (members := members_of(value)):
        yield from _behind(name, members["__wrapped__"], is_registered=is_registered)
    elif kind is tuple:
        for item in value[:4]:
            yield from _behind(name, item) if callable(item) else ()
    elif found := list(_held_by(name, value)):
        yield from found
    elif is_registered and callable(value) and not issubclass(kind, type) and _class_member(kind, "name") is None:
        yield Found(name, None)


def _held_by(name: str, tool: object) -> Iterator[Found]:
    """Finds the function that a tool object holds, or the method that runs it."""
    members = members_of(tool)
    if held := [f for key in _HOLDERS if callable(f := dict.get(members, key))]:
        for function in held:
            yield from _behind(name, function)
        return
    is_class = issubclass(type(tool), type)
    for key in _METHODS:
        method = _class_member(tool if is_class else type(tool), key)
        if type(method) is FunctionType and _is_users(method, or_installed=False):
            yield Found(name, method, tool)


def _class_member(kind: Any, name: str) -> object:
    for base in type.__getattribute__(kind, "__mro__"):
        if name in (members := vars(base)):
            return members[name]
    return None


def members_of(value: Any) -> dict[Any, Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return value  # type: ignore[no-any-return]
    if issubclass(kind, type):
        return {} if _is_foreign(value) else dict(vars(value))
    if kind in (list, tuple):
        return {}
    if kind is ModuleType or type(_class_member(kind, "__dict__")).__name__ == "getset_descriptor":
        members = object.__getattribute__(value, "__dict__")
        return members if type(members) is dict else {}
    return {}


def _is_foreign(kind: type) -> bool:
    name = vars(kind).get("__module__")
    return name != "__main__" and not (type(name) is str and _is_users_module(sys.modules.get(name)))


def _is_users_module(module: object) -> bool:
    members = vars(module) if type(module) is ModuleType else {}
    return bool(file := members.get("__file__")) and is_user_code(file, members.get("__name__"))


def _inside(value: Any, depth: int) -> list[object]:
    kind = type(value)
    if kind in (list, tuple):
        return list(value[:_WIDEST])
    if kind is dict and depth:
        return _values(value) if len(value) <= _WIDEST else []
    if kind is FunctionType:
        return gc.get_referents(*value.__closure__ or ()) if _is_users(value) else []
    if kind is MethodType:
        return [value.__self__]
    if kind is ModuleType:
        if not _is_users_module(value):
            return []
    elif str(vars(kind).get("__module__")).partition(".")[0] in PLUMBING:
        return []
    members = members_of(value)
    if depth and len(members) > _WIDEST and kind is not ModuleType:
        return []
    return _values(members) if issubclass(kind, dict | type) else [*_values(members), *kind.__mro__[:-1]]


def _values(members: dict[Any, Any]) -> list[object]:
    return [item for key, item in list(dict.items(members)) if type(key) is not str or not key.startswith("__")]


def in_heap() -> list[FunctionType]:
    """Finds the user's own functions, wherever they are held, in a pass over the whole heap."""
    return own_functions(gc.get_referrers(vars(builtins)))


def own_functions(values: Iterable[object]) -> list[FunctionType]:
    functions = (value for value in values if type(value) is FunctionType)
    return [function for function in functions if _is_users(function, or_installed=False) and function not in originals]


def code_within(code: CodeType) -> Iterator[CodeType]:
    """Yields the code, and that of its lambdas and comprehensions."""
    yield code
    for inner in code.co_consts:
        if type(inner) is CodeType and inner.co_name.startswith("<"):
            yield from code_within(inner)


def via_of(kind: str, function: FunctionType) -> str:
    code = function.__code__
    return f"{kind}:{runtime.sources.path_of(code.co_filename)}:{code.co_qualname}"
