"""Hashes the code behind a tool: its function, what that wraps, and the helpers that it calls in the user's files."""

import functools
import gc
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType, ModuleType

from calltape.tracer.capture.session.loaded_sources import LoadedSources
from calltape.tracer.capture.tools.function_search import members_of
from calltape.tracer.sources.hashes import UNKNOWN
from calltape.tracer.user_code import is_user_code

_MOST_VISITS = 200


def hashes_of(function: object, sources: LoadedSources) -> dict[str, str]:
    """Gives a value for `Scope.tool_hashes`, not yet masked. It is empty for a function that is not the user's own."""
    places, waiting, seen = dict[str, str](), [function], dict[int, object]()
    while waiting and len(seen) < _MOST_VISITS:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)] = value
        waiting += _wrapped_by(value)
        if type(value) is FunctionType and _is_users(value):
            code = value.__code__
            found = sources.function(code.co_filename, code.co_name, code.co_firstlineno)
            places[f"{sources.path_of(code.co_filename)}:{code.co_qualname}"] = found.hash if found else UNKNOWN
            waiting += _imported_helpers(value, sorted(found.names)) if found else ()
    return places


def _is_users(function: FunctionType) -> bool:
    return is_user_code(function.__code__.co_filename, function.__globals__.get("__name__"))


def _wrapped_by(value: object) -> list[object]:
    if type(value) is MethodType:
        return [value.__func__]
    if type(value) is functools.partial:
        return [value.func]
    inner = [dict.get(members_of(value), "__wrapped__"), dict.get(members_of(type(value)), "__call__")]
    if type(value) is FunctionType and _is_users(value):  # a decorator may not say what it wraps
        inner += gc.get_referents(*value.__closure__ or ())
    return list(filter(callable, inner))


def _imported_helpers(function: FunctionType, names: Iterable[str]) -> Iterator[FunctionType]:
    """Finds the functions of other files that it names. Those of its own file are in its hash already."""
    named = [function.__globals__.get(name) for name in names]
    named += [vars(module).get(name) for module in named if type(module) is ModuleType for name in names]
    for value in named:
        if type(value) is FunctionType and value.__globals__ is not function.__globals__:
            yield value
