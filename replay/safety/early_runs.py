"""Stops a tool that a script runs before its first request, where nothing stands in for it yet."""

import builtins
import inspect
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FrameType
from typing import Any

from calltape.replay.safety import audit_hook
from calltape.tracer.hints import hint
from calltape.tracer.jsontext import as_dict, as_dicts
from calltape.tracer.model import Json
from calltape.tracer.user_code import is_user_code


class EarlyRuns:
    """Tools are discovered at a request, so a script that first tries one out would run it for real.

    Calls are traced until `end`, though not while a library is imported, which would take half as long again.
    """

    def __init__(self, signatures: Mapping[str, Json], refuse: Callable[[str], object]) -> None:
        self._parameters = {
            name: {each.get("name") for each in as_dicts(as_dict(signature).get("parameters"))}
            for name, signature in signatures.items()
        }
        self._refuse, self._import = refuse, builtins.__import__
        self._watching = False

    def install(self) -> None:
        if self._parameters:
            self._watching = True
            vars(builtins)["__import__"] = self._import_untraced
            audit_hook.listen(["exec"], self._audit)

    def end(self) -> None:
        if self._watching and builtins.__import__ == self._import_untraced:
            vars(builtins)["__import__"] = self._import
        self._watching = False

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._watching and not sys.gettrace() and _is_own(arguments[0]):
            sys.settrace(self._trace)

    def _import_untraced(self, *args: Any, **kwargs: Any) -> Any:
        if sys.gettrace() != self._trace:
            return self._import(*args, **kwargs)
        sys.settrace(None)
        try:
            return self._import(*args, **kwargs)
        finally:
            sys.settrace(self._trace)

    def _trace(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if not self._watching:
            sys.settrace(None)
        elif (name := code.co_name) in self._parameters and _is_like(code, self._parameters[name]):
            reason = f"Your code runs {name} before its first request, and the tape has no result for that. "
            self._refuse(reason + hint("allow", name))


def _is_own(code: object) -> bool:
    """Tells whether the code is from one of the user's source files, and not generated."""
    return isinstance(code, CodeType) and not code.co_filename.startswith("<") and is_user_code(code.co_filename)


def _is_like(code: CodeType, parameters: set[Json]) -> bool:
    """Tells whether code has a tool's parameters. A class's body or another function may share its name."""
    return _is_own(code) and bool(code.co_flags & inspect.CO_OPTIMIZED) and _parameters_of(code) == parameters


def _parameters_of(code: CodeType) -> set[str]:
    args, rest, keywords = inspect.getargs(code)
    return {name for name in (*args, rest, keywords) if name and name not in ("self", "cls")}
