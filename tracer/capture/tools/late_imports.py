"""Reports each of the user's modules that is imported from now on, as a tool may be at its first use."""

import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from calltape.tracer.capture.http.import_hooks import NotifyingLoader
from calltape.tracer.capture.tools.function_search import members_of
from calltape.tracer.user_code import is_user_code


class _Finder:
    def __init__(self, callback: Callable[[ModuleType], None]) -> None:
        self._callback = callback
        self._asking: set[tuple[int, str]] = set()  # another hook may in turn ask every finder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (question := (threading.get_ident(), name)) in self._asking:
            return None
        self._asking.add(question)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking.discard(question)
        if spec and hasattr(spec.loader, "exec_module") and spec.has_location and is_user_code(spec.origin, name):
            spec.loader = NotifyingLoader(spec.loader, self._callback)  # type: ignore[assignment]
        return spec


def watch(callback: Callable[[ModuleType], None]) -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder(callback))


def functions_of(module: ModuleType) -> Iterator[FunctionType]:
    """Yields the functions and methods that a module defines, from under their decorators."""
    members = list(vars(module).values())
    members += [inner for each in members if issubclass(type(each), type) for inner in members_of(each).values()]
    for member in members:
        function = member.__func__ if type(member) in (staticmethod, classmethod) else member
        function = dict.get(members_of(function), "__wrapped__", function)
        if type(function) is FunctionType and function.__globals__ is vars(module):
            yield function
