"""Wraps a tool's function, so that the interceptors see each of its runs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from calltape.tracer.capture.session import tool_registry
from calltape.tracer.capture.session.live_conversation import place
from calltape.tracer.capture.session.recorder import is_intercepting
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.tool_invocation import Kind, ToolInvocation
from calltape.tracer.capture.tools import code_patch
from calltape.tracer.capture.tools.call_lifetime import follow
from calltape.tracer.capture.tools.tool_hashes import hashes_of
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import Capture
from calltape.tracer.redaction.masking import masked_places
from calltape.tracer.serialize.arguments import Parameters


class Tool:
    """A function under a tool's name. A `wrapped` one is known as that tool for as long as the program holds it."""

    def __init__(self, name: str, function: Callable[..., Any], capture: Capture = "wrapped") -> None:
        self.name, self.function, self.capture = name, function, capture
        self.parameters, self.kind = Parameters(function), kind_of(function)
        self.via = ""  # see `ToolRun.via`
        self._hashed: tuple[object, dict[str, str]] = None, {}
        if capture == "wrapped":
            tool_registry.named[name] = self

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._run(args, kwargs, by_id=False)

    def answer(self, call_id: str | None, kwargs: dict[str, Any], args: tuple[Any, ...] = ()) -> Any:
        """Runs it for a call that the caller knows."""
        return self._run(args, kwargs, call_id, by_id=True)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], call_id: str | None = None, *, by_id: bool) -> Any:
        run = None
        # A tool may be wrapped twice, or call itself; it is still one run.
        if place.get().tool != self.name and is_intercepting():
            with suppress_internal_errors("a tool run"):
                passed = self.parameters.passed(args, kwargs)
                run = ToolInvocation(self.name, passed, self.kind, self.capture, call_id, by_id=by_id)
                run.part.via = self.via and runtime.redactor.text(self.via)
                if run.conversation and run.conversation.recorded:
                    run.conversation.note_tool(run.part.name, self.hashes())
        if run and (run.conversation or runtime.replaying):
            return follow(run, run.start(self.function), args, kwargs)
        return self.function(*args, **kwargs)

    def hashes(self) -> dict[str, str]:
        """Hashes the tool's code at its first run, and again only for another recording or other masking rules."""
        if self._hashed[0] != (setting := (runtime.sources, runtime.redactor.fingerprints)):
            self._hashed = setting, masked_places(hashes_of(self.function, runtime.sources), runtime.redactor)
        return self._hashed[1]


@dataclass(frozen=True)
class HeldTool:
    """Keeps a tool alive in its wrapper's attributes, and out of the wrapper's pickle."""

    tool: Tool

    def __reduce__(self) -> tuple[Any, ...]:
        return left_behind(self.tool.name)


def wrap(function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"A tool must be a function, not {type(function).__name__}. To name one, pass name=.")
    tool = Tool(name or getattr(function, "__name__", type(function).__name__), function)
    wrapped: Callable[..., Any]
    if type(function) is FunctionType:
        wrapped = code_patch.copy_of(function)
        vars(wrapped)["__wrapped__"] = function
        code_patch.divert(wrapped, tool)
    else:
        wrapped = code_patch.wrapper(function, tool)
    setattr(wrapped, tool_registry.WRAPS, HeldTool(tool))
    return wrapped


def left_behind(name: str) -> tuple[Any, ...]:
    """Pickles a handler as None: a function that is pickled by value goes as it was, for a worker without calltape."""
    if runtime.replaying:
        with suppress_internal_errors(f"a run of {name}"):
            raise RuntimeError("your code pickles its function by value, and nothing stands in for the copy")
    return type(None), ()


def kind_of(function: Callable[..., Any]) -> Kind:
    if inspect.iscoroutinefunction(function):
        return "coroutine"
    if inspect.isasyncgenfunction(function):
        return "async_generator"
    return "generator" if inspect.isgeneratorfunction(function) else "function"
