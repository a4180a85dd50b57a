"""Carries a conversation into the threads that it starts, and into the jobs that it gives to a thread pool.

A worker may serve other users too, so it stays out. Only calltape's own context variables travel.
"""

import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from types import MethodType
from typing import Any

from calltape.tracer.capture.session import live_round, workers
from calltape.tracer.capture.session.live_conversation import NOWHERE, CallContext, LiveConversation, place
from calltape.tracer.capture.session.visit import Visit
from calltape.tracer.failsafe import suppress_internal_errors

Function = Callable[..., Any]

_OUR_THREADS = "calltape"  # how the name of each of calltape's own threads starts
_THREAD_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")

carried: list[ContextVar[Any]] = []  # calltape's other variables that travel with the place
_running_tools: dict[int, object] = {}  # by the id of each run's place, a token for that run
# Not a context variable, because a job may bring a context of its own, as those of `asyncio.to_thread` do.
_running = threading.local()


class Unwind(BaseException):
    """Ends a conversation's work. It leaves a thread without a traceback, and never ends a pool's worker."""

    def ended_thread(self) -> None:
        """Called when nothing in a thread has caught it."""


class Inherited(CallContext):
    """A place that another thread has handed over. It is nowhere in a worker, and once its work is over."""

    __slots__ = ("_source",)
    _source: Callable[[], CallContext]

    def __init__(self, source: Callable[[], CallContext]) -> None:
        object.__setattr__(self, "_source", source)

    @property
    def conversation(self) -> LiveConversation | None:
        return self._source().conversation

    @property
    def tool(self) -> str:
        return self._source().tool

    @property
    def visit(self) -> Visit | None:
        return self._source().visit


def tool_started(here: CallContext) -> None:
    """Lets the threads that a tool starts tell when its run is over."""
    _running_tools[id(here)] = object()


def tool_ended(here: CallContext) -> None:
    _running_tools.pop(id(here), None)


def handed_over_at() -> int | None:
    """Tells when a conversation started this thread or submitted its job, by `time.perf_counter_ns`."""
    return getattr(_running, "handed_over_at", None)


@functools.cache
def install() -> None:
    """Patches the ways to start a thread or submit a job. Outside a conversation, each does just what it did."""
    threading.Thread.start = _starting(threading.Thread.start)  # type: ignore[method-assign]
    with suppress(RuntimeError):  # the interpreter is closing, and takes no more jobs
        from concurrent.futures import Future, ThreadPoolExecutor

        _patch(ThreadPoolExecutor, "submit", "fn", _as_job)
        _patch(Future, "add_done_callback", "fn", _as_callback)
    _patch_thread_pool_if_imported()


def _is_anywhere() -> bool:
    here = place.get()
    return bool(here.conversation or here.tool or here.open_visit)


def _for_thread(here: CallContext, *, daemon: bool) -> CallContext:
    """Makes a new thread's place. A thread may go on to other work, so it leaves when the scope or run ends.

    The exception is a thread that was asking the model for a scope which a guard stopped: it would ask on unguarded.
    """
    held, tool = weakref.ref(here.conversation) if here.conversation else lambda: None, here.tool
    key, visit = id(here), weakref.ref(here.visit) if here.visit else lambda: None
    run = _running_tools.get(key)

    def source() -> CallContext:
        conversation = held()
        tool_is_over = run and _running_tools.get(key) is not run
        # A worker that waits for jobs for ever has to be a daemon, so it takes more to make another thread one.
        if tool_is_over or workers.is_worker(_Handover.run.__code__, only_if_receiving=not daemon):
            return NOWHERE
        if conversation and conversation.ended:
            took_part = live_round.latest_conversation() is conversation
            if daemon or not (took_part and _is_stopped(conversation)):
                return NOWHERE
        return CallContext(conversation, tool if conversation or run else "", visit())

    return Inherited(source)


def _for_job(here: CallContext) -> CallContext:
    """Makes a job's place. It leaves a scope that has ended, unless a guard stopped that with the job undone."""
    here = CallContext(conversation := here.conversation, here.tool, here.visit)
    stopped_before = _is_stopped(conversation)

    def source() -> CallContext:
        if conversation and conversation.ended and (stopped_before or not _is_stopped(conversation)):
            return NOWHERE
        # A job is one caller's by design, so it takes more to make it a worker.
        return NOWHERE if workers.is_worker(_Handover.run.__code__, only_if_receiving=True) else here

    return Inherited(source)


def _is_stopped(conversation: LiveConversation | None) -> bool:
    while conversation and not conversation.stopped:
        conversation = conversation.parent
    return conversation is not None


class _Handover:
    """What the calling code passes to another thread."""

    def __init__(self, here: CallContext) -> None:
        self._values: dict[ContextVar[Any], Any] = {place: here} | {variable: variable.get() for variable in carried}
        self._at = time.perf_counter_ns()

    def run(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        tokens = [live_round.forget_latest(), *(variable.set(value) for variable, value in self._values.items())]
        outer, _running.handed_over_at = handed_over_at(), self._at
        try:
            return function(*args, **kwargs)
        finally:
            _running.handed_over_at = outer
            for token in tokens:
                token.var.reset(token)


def _starting(start: Function) -> Function:
    @functools.wraps(start)
    def starting(thread: threading.Thread, *args: Any, **kwargs: Any) -> Any:
        _patch_thread_pool_if_imported()
        if not _is_anywhere() or thread.ident is not None:
            return start(thread, *args, **kwargs)
        here = NOWHERE if thread.name.startswith(_OUR_THREADS) else _for_thread(place.get(), daemon=thread.daemon)
        restore = _replace_run(thread, _Handover(here))
        try:
            return start(thread, *args, **kwargs)
        except RuntimeError:  # there is no thread to be had
            restore()
            raise

    return starting


def _replace_run(thread: threading.Thread, handover: _Handover) -> Callable[[], None]:
    """Makes the thread run with what is handed over. Returns what undoes that, which the thread itself calls first."""
    members, run = vars(thread), thread.run
    own = {"run": run} if "run" in members else {}

    def restore() -> None:
        members.pop("run", None)
        members.update(own)

    def run_to_end() -> None:
        restore()
        try:
            run()
        except Unwind as unwind:
            unwind.ended_thread()
        except Exception as error:
            _note_crash(error)
            raise

    # A bound method, as `run` was: other libraries that wrap it take its `__func__` and pass the thread.
    members["run"] = MethodType(lambda _thread: handover.run(run_to_end), thread)
    return restore


def _note_crash(error: Exception) -> None:
    """Blames the scope only if the thread took part in it by a model request."""
    conversation = place.get().scope
    if conversation and conversation is live_round.own_conversation() and not conversation.stopped:
        with suppress_internal_errors("an uncaught exception"):
            conversation.fail(error)


def _as_job(function: Function) -> Function:
    handover = _Handover(_for_job(place.get()))
    return lambda *args, **kwargs: handover.run(function, *args, **kwargs)


def _as_callback(function: Function) -> Function:
    """Wraps a future's callback. It runs on the worker, which survives only ordinary exceptions."""
    job = _as_job(function)

    def callback(future: object) -> None:
        with suppress(Unwind):
            job(future)

    return callback


def _as_thread_pool_job(function: Function) -> Function:
    """Wraps a job for multiprocessing's ThreadPool, which hands only ordinary exceptions to the caller."""
    job = _as_job(function)

    def ordinary(*args: Any, **kwargs: Any) -> Any:
        try:
            return job(*args, **kwargs)
        except Unwind as unwind:
            raise RuntimeError(str(unwind)) from None

    return ordinary


def _patch(owner: type, name: str, parameter: str, wrap: Callable[[Function], Function]) -> None:
    """Makes a method wrap the function that it is given first, or under the name `parameter`."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def handing_over(self: object, /, *args: Any, **kwargs: Any) -> Any:
        # InterpreterPoolExecutor pickles its jobs, for an interpreter that shares nothing with this one.
        if _is_anywhere() and type(self).__module__ != "concurrent.futures.interpreter":
            if args:
                args = (wrap(args[0]), *args[1:])
            elif parameter in kwargs:
                kwargs[parameter] = wrap(kwargs[parameter])
        return method(self, *args, **kwargs)

    setattr(owner, name, handing_over)


def _patch_thread_pool_if_imported() -> None:
    """Patches ThreadPool without importing it, which has side effects. A later pool's threads call this again."""
    if pool := getattr(sys.modules.get("multiprocessing.pool"), "ThreadPool", None):
        _patch_thread_pool(pool)


@functools.cache
def _patch_thread_pool(pool: type) -> None:
    for name in _THREAD_POOL_METHODS:
        _patch(pool, name, "func", _as_thread_pool_job)
