"""Records tool-calling loops.

    from calltape import tracer

    tracer.init()

    @tracer.tool
    def get_weather(city): ...

    @tracer.loop
    def answer(question): ...

This is loaded into users' programs, so it imports no database, data frame or web library. Every command loads it
too, so the code that records is imported only when it is first used.
"""

import importlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from calltape.tracer.model import Conversation, Finding

if TYPE_CHECKING:
    from calltape.tracer.capture import scopes
    from calltape.tracer.guard.limits import LimitReached
    from calltape.tracer.guard.loop import ToolLoop
    from calltape.tracer.guard.toolbox import Toolbox

__all__ = [
    "Conversation",
    "Finding",
    "LimitReached",
    "ToolLoop",
    "Toolbox",
    "conversation",
    "flush",
    "init",
    "loop",
    "tool",
    "tools",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Rule = str | re.Pattern[str] | Callable[[str], str]
_GUARDS = {"LimitReached": "limits", "ToolLoop": "loop", "Toolbox": "toolbox"}
_UNSET: Any = object()


def init(
    db: str | os.PathLike[str] | None = None, *, redact: _Rule | Iterable[_Rule] = (), sample: float | None = None
) -> None:
    """Starts recording every model request of this process. Calling it again changes only what is given.

    `db` is a file path or a PostgreSQL URL; the default is CALLTAPE_DB, else .calltape/calltape.db.
    `redact` adds regular expressions to mask, or functions from a text to the text that may be kept.
    `sample` is the share of conversations to record, from 0 to 1.
    """
    from calltape.tracer.capture import lifecycle

    lifecycle.start(db, redact, sample)


def flush() -> bool:
    """Waits until all that was recorded is in the store. False if the store or the disk refused some of it."""
    from calltape.tracer.capture import lifecycle

    return lifecycle.flush()


def conversation(
    name: str = "", *, user: str | int | None = None, session: str | int | None = None, tags: Iterable[str] = ()
) -> "scopes.Block":
    """Makes a `with` or `async with` block one conversation. The value of `as` has the conversation's `id`."""
    from calltape.tracer.capture import scopes
    from calltape.tracer.capture.session import threads

    threads.install()
    return scopes.Block(name, user, session, tags)


@overload
def loop(function: _Function, /) -> _Function: ...
@overload
def loop(
    *,
    name: str | None = None,
    user: str | int | None = None,
    session: str | int | None = None,
    tags: Iterable[str] = (),
    max_rounds: int | None = None,
    timeout: float | None = None,
    stop_on_loop: bool = False,
    fallback: Any = ...,
) -> Callable[[_Function], _Function]: ...
def loop(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    user: str | int | None = None,
    session: str | int | None = None,
    tags: Iterable[str] = (),
    max_rounds: int | None = None,
    timeout: float | None = None,
    stop_on_loop: bool = False,
    fallback: Any = _UNSET,
) -> Any:
    """Makes each call of a function one conversation, and remembers the function and its arguments for a replay.

    `max_rounds`, `timeout` (seconds) and `stop_on_loop` stop the function. It then gives `fallback`, or with none
    raises `LimitReached`.
    """
    from calltape.tracer.capture import scopes
    from calltape.tracer.capture.session import threads

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function):
            raise TypeError(f"A loop must be a function, not {type(function).__name__}. To name one, pass name=.")
        threads.install()
        guarded = None
        if max_rounds is not None or timeout is not None or stop_on_loop or fallback is not _UNSET:
            from calltape.tracer.guard.limits import limited

            given = {} if fallback is _UNSET else {"fallback": fallback}
            guarded = limited(function, max_rounds=max_rounds, timeout=timeout, stop_on_loop=stop_on_loop, **given)
        return scopes.looped(function, guarded, name, user, session, tags)

    return decorate if function is None else decorate(function)


@overload
def tool(function: _Function, /, *, name: str | None = None) -> _Function: ...
@overload
def tool(*, name: str | None = None) -> Callable[[_Function], _Function]: ...
def tool(function: Callable[..., Any] | None = None, /, *, name: str | None = None) -> Any:
    """Records each run of a tool's function. `name` is the tool's name, where it is not the function's."""
    from calltape.tracer.capture.tools.wrapper import wrap

    return (lambda function: wrap(function, name)) if function is None else wrap(function, name)


def tools(registry: Mapping[str, _Function]) -> dict[str, _Function]:
    """A copy of a registry, from tool names to functions, with each function wrapped as by `tool`."""
    from calltape.tracer.capture.tools.wrapper import wrap

    return {name: cast(_Function, wrap(function, name)) for name, function in registry.items()}


def __getattr__(name: str) -> Any:
    if name not in _GUARDS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.guard.{_GUARDS[name]}"), name)
