"""Follows a call to its real end: a function's return, a coroutine's result, or a generator's last item.

The program gets an object of the kind that it would have got, and nothing is awaited or iterated for it.
"""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Protocol

from calltape.tracer.capture.session import threads
from calltape.tracer.capture.session.live_conversation import CallContext, place
from calltape.tracer.capture.session.tool_invocation import Kind
from calltape.tracer.capture.session.tracebacks import hide_our_frames

_KINDS: dict[type, Kind] = {
    CoroutineType: "coroutine",
    GeneratorType: "generator",
    AsyncGeneratorType: "async_generator",
}


class Activity(Protocol):
    """A tool run or a loop's call, which `follow` reports to. Its methods raise no ordinary exception."""

    place: CallContext  # where the call's own code runs
    kind: Kind

    def yielded(self, item: object) -> None: ...
    def end(self, result: object, error: BaseException | None) -> None: ...


class _Followed:
    """Each step of the call runs `with` this, so the place is right in whatever thread or task takes the step."""

    def __init__(self, activity: Activity) -> None:
        self.activity, self.inner, self._ended = activity, None, False
        self._first_place = activity.place
        threads.install()
        if activity.place.tool:
            threads.tool_started(activity.place)

    def __enter__(self) -> None:
        self._outer = place.get()
        place.set(self.activity.place)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if place.get().conversation is self.activity.place.conversation or not isinstance(error, GeneratorExit):
            # A generator may be suspended inside a scope of its own.
            self.activity.place = place.get()
            place.set(self._outer)

    def end(self, result: object = None, error: BaseException | None = None) -> None:
        if not self._ended:
            self._ended = True
            threads.tool_ended(self._first_place)
            self.activity.end(result, error)

    def __del__(self) -> None:
        """Ends a call that was dropped before its first step."""
        if isinstance(self.inner, CoroutineType):
            self.inner.close()  # the coroutine around it has given any "never awaited" warning that is due
        self.end(error=GeneratorExit())


def follow(activity: Activity, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    followed = _Followed(activity)
    try:
        with followed:
            result = function(*args, **kwargs)
    except BaseException as error:
        activity.kind = "function"
        followed.end(error=error)
        raise
    activity.kind = _KINDS.get(type(result), "function")
    if activity.kind == "function":
        followed.end(result)
        return result
    followed.inner = result
    outer: Any = _FOLLOWERS[activity.kind](followed, result)
    outer.__name__, outer.__qualname__ = result.__name__, result.__qualname__
    return outer


async def _coroutine(followed: _Followed, inner: Coroutine[Any, Any, Any]) -> Any:
    try:
        with followed:
            result = await inner
    except BaseException as error:
        followed.end(error=error)
        hide_our_frames(error)
        raise
    followed.end(result)
    return result


def _generator(followed: _Followed, inner: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    step: Callable[[Any], Any] = inner.send
    given: object = None
    while True:
        try:
            with followed:
                item = step(given)
        except StopIteration as stop:
            followed.end()
            return stop.value
        except BaseException as error:
            followed.end(error=error)
            hide_our_frames(error)
            raise
        followed.activity.yielded(item)
        try:
            step, given = inner.send, (yield item)
        except BaseException as thrown:
            hide_our_frames(thrown)
            step, given = inner.throw, thrown


async def _async_generator(followed: _Followed, inner: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
    step: Callable[[Any], Any] = inner.asend
    given: object = None
    while True:
        try:
            with followed:
                item = await step(given)
        except StopAsyncIteration:
            followed.end()
            return
        except BaseException as error:
            followed.end(error=error)
            hide_our_frames(error)
            raise
        followed.activity.yielded(item)
        try:
            step, given = inner.asend, (yield item)
        except BaseException as thrown:
            hide_our_frames(thrown)
            step, given = inner.athrow, thrown


_FOLLOWERS: dict[Kind, Callable[[_Followed, Any], object]] = {
    "coroutine": _coroutine,
    "generator": _generator,
    "async_generator": _async_generator,
}
