"""How an adapter steps into a framework without changing any of the program's objects."""

import functools
import importlib.metadata
import inspect
import re
import sys
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

from calltape.tracer.capture.session.recorder import is_intercepting
from calltape.tracer.capture.tools import code_patch
from calltape.tracer.failsafe import suppress_internal_errors

Function = Callable[..., Any]
Call = Callable[[], Any]
T = TypeVar("T")
_NEAREST_FRAMES = 8


def require(distribution: str, oldest: tuple[int, ...], before: tuple[int, ...]) -> None:
    """Raises unless the installed version is one that the adapter was written for."""
    version = importlib.metadata.version(distribution)
    if not oldest <= tuple(map(int, re.findall(r"\d+", version))) < before:
        raise LookupError(f"{distribution} {version}")


@dataclass(frozen=True)
class Patch:
    """Puts `plan` in front of a function of the framework's.

    `plan(original, *args, **kwargs)` gives the call to make in the original's place, or None to leave it alone. It
    must run none of the program's code: if it raises, the original is called. `uses` are names that the original's
    code must hold, since the plan relies on them.
    """

    owner: object
    name: str
    plan: Callable[..., Call | None]
    uses: tuple[str, ...] = ()


def apply(*patches: Patch) -> None:
    """Applies every patch, or none if the framework is not as they expect."""
    for patch in patches:
        code = inspect.unwrap(getattr(patch.owner, patch.name)).__code__
        if missing := set(patch.uses).difference(code.co_names, code.co_varnames, code.co_cellvars):
            raise LookupError(f"{patch.name} does not use {missing}")
    for patch in patches:
        original = getattr(patch.owner, patch.name)
        setattr(patch.owner, patch.name, code_patch.wrapper(original, functools.partial(_handle, original, patch.plan)))


def _handle(original: Function, plan: Callable[..., Call | None], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = None
    if is_intercepting():
        with suppress_internal_errors("a framework's tool"):
            call = plan(original, *args, **kwargs)
    return call() if call else original(*args, **kwargs)


def afterwards(note: Callable[[Any, Any], None]) -> Callable[..., Call]:
    """Makes a plan that calls a method as usual, and then tells `note` its object and its result."""

    def plan(original: Function, owner: object, /, *args: Any, **kwargs: Any) -> Call:
        def noted(result: T) -> T:
            with suppress_internal_errors("a framework's tool"):
                note(owner, result)
            return result

        async def awaited() -> Any:
            return noted(await original(owner, *args, **kwargs))

        return awaited if inspect.iscoroutinefunction(original) else lambda: noted(original(owner, *args, **kwargs))

    return plan


class Overlay:
    """Stands for an object during one call of the framework's, with some members replaced. All else is the object's."""

    def __init__(self, target: object, /, **members: object) -> None:
        object.__setattr__(self, "state", (target, members))

    def __getattribute__(self, name: str) -> Any:
        target, members = object.__getattribute__(self, "state")
        return members[name] if name in members else getattr(target, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(object.__getattribute__(self, "state")[0], name, value)


def during(variable: ContextVar[T], value: T, call: Call) -> Any:
    token = variable.set(value)
    try:
        return call()
    finally:
        variable.reset(token)


async def during_async(variable: ContextVar[T], value: T, call: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    before = variable.get()
    variable.set(value)
    try:
        return await call()
    finally:
        variable.set(before)  # a token would be refused where the collector closes the coroutine


def callers_variable(function: str, variable: str) -> Any:
    """Reads a variable of the framework's function that led here, for a call id that it does not pass on."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_NEAREST_FRAMES):
        if frame and frame.f_code.co_name == function:
            return frame.f_locals.get(variable)
        frame = frame and frame.f_back
    return None
