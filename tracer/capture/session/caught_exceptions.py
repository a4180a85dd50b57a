"""Notices an exception in the loop between a tool's run and the next request, even if the program catches it.

The loop is the user's frames that made the request. They are known by identity and never held. Diagnosis decides
whether an exception was a crash: it was if the tool's result never reached the model.

From Python 3.12 on, `sys.monitoring` reports each exception. Before that only a trace function hears of one. It slows
its thread, so it is set for the few steps from a tool's end to the SDK, and never in place of a debugger's.
"""

import functools
import itertools
import sys
import threading
import traceback
from types import CodeType, FrameType, TracebackType
from typing import Any

from calltape.tracer.capture.session.live_conversation import LiveConversation
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.serialize.exceptions import failure_of
from calltape.tracer.user_code import is_user_code, user_frames

_FRAMES, _MOST_WATCHED = 8, 1024
_TRACED_STEPS = 1000  # calls and lines
_FREE_MONITORS = (4, 3)  # the ids that Python has promised to no kind of tool
_SENDS_REQUESTS = ("openai.resources", "anthropic.resources", "httpx._client", "httpx2._client")
_RUNS_TOOLS = "calltape.tracer.capture.tools.call_lifetime"
_NO_CRASHES = (StopIteration, StopAsyncIteration, EOFError)

_watched: dict[int, tuple[CodeType, LiveConversation]] = {}  # by the id of a frame
_tracing = threading.local()  # its `steps` are those that the trace function has left on this thread


def note_request(conversation: LiveConversation) -> None:
    """Notes the frames that make a request. They are past whatever they did about the last one."""
    stop_tracing()
    _forget(conversation)
    conversation.callers = [(id(frame), frame.f_code) for frame in itertools.islice(user_frames(), _FRAMES)]
    for frame, _ in conversation.callers:
        _watched.pop(frame, None)


def watch(conversation: LiveConversation) -> None:
    """Watches a conversation's loop, now that a tool has run. The loop's own callers may move on to other work."""
    if conversation.ended or conversation.round_id in conversation.scope.caught:
        return
    running = {(id(frame), frame.f_code): frame for frame in user_frames()}
    if len(_watched) > _MOST_WATCHED:
        _watched.clear()
    loop = None
    for caller in conversation.callers:  # the inner ones have returned, or wait for this task or thread
        _watched[caller[0]] = caller[1], conversation
        if loop := running.get(caller):
            break
    if sys.version_info >= (3, 12):
        _monitor()
    elif loop and sys.gettrace() in (None, _trace):
        loop.f_trace, _tracing.steps = _trace, _TRACED_STEPS
        sys.settrace(_trace)


def stop_tracing() -> None:
    if sys.gettrace() is _trace:
        sys.settrace(None)


def _forget(conversation: LiveConversation) -> None:
    for frame, _ in conversation.callers:
        if _watched.get(frame, (None, None))[1] is conversation:
            _watched.pop(frame, None)


def _trace(frame: FrameType, event: str, argument: Any) -> Any:
    _tracing.steps = steps = getattr(_tracing, "steps", 0) - 1  # the program may hand it on to another thread
    if event == "exception":
        _raised(frame, argument[1], argument[2])
    if steps < 0 or (event == "call" and str(frame.f_globals.get("__name__")).startswith(_SENDS_REQUESTS)):
        stop_tracing()
    return _trace if id(frame) in _watched else None


@functools.cache
def _monitor() -> None:
    """Listens for good, as Python recompiles each function after a change of the events that are monitored."""

    def raised(code: CodeType, offset: int, error: BaseException) -> None:
        if _watched:
            _raised(sys._getframe(1), error, error.__traceback__)

    monitoring = vars(sys)["monitoring"]
    if tool := next((tool for tool in _FREE_MONITORS if monitoring.get_tool(tool) is None), None):
        monitoring.use_tool_id(tool, "calltape")
        monitoring.register_callback(tool, monitoring.events.RAISE, raised)
        monitoring.set_events(tool, monitoring.events.RAISE)


def _raised(frame: FrameType, error: BaseException, entry: TracebackType | None) -> None:
    """Keeps the first exception that reaches a watched frame. A tool's own is in its run already."""
    code, conversation = _watched.get(id(frame), (None, None))
    if not conversation or code is not frame.f_code or not isinstance(error, Exception) or type(error) in _NO_CRASHES:
        return
    with suppress_internal_errors("a caught exception"):
        passed = list(traceback.walk_tb(entry))
        if conversation.ended or any(each.f_globals.get("__name__") == _RUNS_TOOLS for each, _ in passed):
            return
        _forget(conversation)
        own = ((each.f_code, line) for each, line in reversed(passed) if is_user_code(each.f_code.co_filename))
        code, line = next(own, (frame.f_code, frame.f_lineno))
        failure = failure_of(error, whole=False)
        failure.traceback = f'  File "{runtime.sources.path_of(code.co_filename)}", line {line}, in {code.co_name}\n'
        conversation.note_caught(failure)
