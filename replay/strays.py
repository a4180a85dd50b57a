"""Stops a tool that starts where nothing stands in for it: before the first request, or in another function."""

import builtins
import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Collection, Mapping
from types import CodeType, FrameType
from typing import Any

from calltape.replay import auditing
from calltape.tracer.capture.search import host_frames
from calltape.tracer.formats.jsontext import as_dict, as_dicts, loads
from calltape.tracer.model import Json, ToolCall

_LIBRARIES = ("<", sysconfig.get_path("stdlib"))
_CHANGES = frozenset({"open", "os.remove", "os.rename", "os.truncate", "sqlite3.connect"})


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
            auditing.listen(["exec"], self._audit)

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
            self._refuse(
                f"The host runs {name} before its first request, and the tape has no result for that. "
                f"To run it for real, give --allow {name}."
            )


class MovedRuns:
    """A function that was handed all of an open call's arguments, and changes a file, is taken for that call's tool."""

    def __init__(self, permitted: Collection[str], refuse: Callable[[str], object]) -> None:
        self._permitted, self._refuse = permitted, refuse
        self._open: list[ToolCall] = []
        self._loop: dict[int, CodeType] = {}  # by id, since a code object's hash is slow

    def install(self) -> None:
        auditing.listen(_CHANGES, self._audit)

    def expect(self, calls: list[ToolCall]) -> None:
        """Call it below the request whose reply has these calls."""
        self._open = calls
        if calls:
            self._loop.update((id(frame.f_code), frame.f_code) for frame in host_frames())

    def stood_in(self, call: ToolCall) -> None:
        self._open = [other for other in self._open if other is not call]

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._open or isinstance(arguments[0], int):
            return
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        if str(sys._getframe(2).f_globals.get("__name__")).startswith(("calltape.", "importlib.", "logging")):
            return
        file = os.path.basename(os.fsdecode(arguments[0]))  # noqa: PTH119 (it may be a URI)
        for frame in () if file in self._permitted else host_frames():
            for call in () if id(frame.f_code) in self._loop else self._open:
                if _does_the_work(frame, call):
                    self._refuse(
                        f"{frame.f_code.co_qualname} has the arguments of the call to {call.name}, and writes to "
                        f'{file}. If it is that tool, name it with @tracer.tool(name="{call.name}"). If that is '
                        f"harmless, give --allow-io {file}."
                    )


def _is_own(code: object) -> bool:
    file = code.co_filename if isinstance(code, CodeType) else "<"
    return not file.startswith(_LIBRARIES) and "-packages" not in file


def _is_like(code: CodeType, parameters: set[Json]) -> bool:
    """A class's body, or a function for another purpose, may have a tool's name too."""
    return _is_own(code) and bool(code.co_flags & inspect.CO_OPTIMIZED) and _parameters_of(code) == parameters


def _parameters_of(code: CodeType) -> set[str]:
    args, rest, keywords = inspect.getargs(code)
    return {name for name in (*args, rest, keywords) if name and name not in ("self", "cls")}


def _does_the_work(frame: FrameType, call: ToolCall) -> bool:
    """One that goes on to call the tool by its name only prepares for it."""
    try:
        given = as_dict(loads(call.arguments))
    except ValueError:
        return False
    held = [frame.f_locals.get(name) for name in _parameters_of(frame.f_code)]
    handed = all(any(type(value) is type(other) and value == other for other in held) for value in given.values())
    return bool(given) and handed and call.name not in frame.f_code.co_names
