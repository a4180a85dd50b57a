"""Ties an uncaught exception to a conversation that has no scope to catch it.

The usual proof is that the exception passed through a frame that made one of the conversation's requests. Frames
are known by identity and never held, since that would keep the program's objects alive.
"""

import functools
import itertools
import sys
import threading
from collections.abc import Callable, Collection
from types import CodeType

from calltape.tracer.capture.session import tool_registry
from calltape.tracer.capture.session.live_conversation import LiveConversation
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.user_code import is_installed, user_frames

_REMEMBERED = 512
_FRAMES = 8
# For each conversation, newest last: its latest request's frames, innermost first, and how far each had got.
_callers: dict[LiveConversation, list[tuple[int, CodeType, int]]] = {}


def note_request(conversation: LiveConversation) -> None:
    frames = [
        (id(frame), frame.f_code, frame.f_lasti) for frame in itertools.islice(user_frames(or_installed=True), _FRAMES)
    ]
    with runtime.lock:
        _callers.pop(conversation, None)
        _callers[conversation] = frames
        if len(_callers) > _REMEMBERED:
            del _callers[next(iter(_callers))]


def record(error: BaseException | None, among: Collection[LiveConversation] | None = None) -> None:
    """Records an exception in the conversation that it ended. EOF and Ctrl-C only leave an interactive loop."""
    if not isinstance(error, Exception) or isinstance(error, EOFError):
        return
    with suppress_internal_errors("an uncaught exception"):
        passed, entry = {}, error.__traceback__
        while entry:
            passed[id(entry.tb_frame), entry.tb_frame.f_code], entry = entry.tb_lasti, entry.tb_next
        with runtime.lock:
            callers = [each for each in _callers.items() if among is None or each[0] in among]
        blamed = [
            (depth, age, conversation)
            for age, (conversation, frames) in enumerate(reversed(callers))
            for depth, (frame, code, reached) in enumerate(frames)
            if (frame, code) in passed and _was_at_work(conversation, depth, age, passed[frame, code] >= reached)
        ]
        if blamed:
            min(blamed, key=lambda blame: blame[:2])[2].fail(error)
        elif any(is_installed(code.co_filename) for _, code in passed):
            _blame_a_framework(error, [conversation for conversation, _ in callers])


def _blame_a_framework(error: Exception, conversations: list[LiveConversation]) -> None:
    """A framework makes each request in a task of its own, whose frames no later exception passes.

    So the proof is that the program died while a framework still owed the model a result. Of several such
    conversations it is the one whose tool raised this exception, or else the latest.
    """
    owing = [
        conversation
        for conversation in reversed(conversations)
        if any(not call.passed and call.call.name in tool_registry.adapted for call in conversation.calls)
    ]
    causes = {id(each) for each in (error, error.__cause__, *getattr(error, "exceptions", ()))}
    if owing:
        min(owing, key=lambda each: (each.parent in owing, each.raised not in causes)).fail(error)


def _was_at_work(conversation: LiveConversation, depth: int, age: int, past_request: bool) -> bool:
    """Tells whether a frame was still busy with the conversation. An outer or reused one may have moved on."""
    if depth == 0 and past_request:
        return True
    return age == 0 and any(not call.passed for call in conversation.calls)


def record_last() -> bool:
    """Records the exception that ended the main thread, at exit. Tells whether there was one, other than EOF."""
    record(error := getattr(sys, "last_value", None))
    _callers.clear()
    return error is not None and not isinstance(error, EOFError)


@functools.cache
def watch_threads() -> None:
    report: Callable[[threading.ExceptHookArgs], object] = threading.excepthook

    def hook(arguments: threading.ExceptHookArgs) -> None:
        record(arguments.exc_value)
        report(arguments)

    threading.excepthook = hook
