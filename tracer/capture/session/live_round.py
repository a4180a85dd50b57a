"""One model request from its start to its end, whatever HTTP library carries it.

A round is journalled when it starts, so a hung or killed one shows. One that the SDK may retry is journalled as it
stands and stays open. So does a stream at its finish reason, where many programs stop reading without closing it.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, Token

from calltape.tracer.capture.session import caught_exceptions, open_calls, tool_registry, uncaught_exceptions
from calltape.tracer.capture.session.interceptor import Response
from calltape.tracer.capture.session.live_conversation import LiveConversation, place
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.stitcher import History, Stitcher, Trail
from calltape.tracer.capture.session.visit import Visit
from calltape.tracer.config.record_settings import SIZE_LIMIT
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import Exchange, Message, Reply, Scope
from calltape.tracer.providers import PROVIDERS, aws, read_reply, sse
from calltape.tracer.providers.raw_request import Request
from calltape.tracer.redaction import bodies, streams
from calltape.tracer.redaction.redactor import answering
from calltape.tracer.serialize.exceptions import failure_of

Decode = Callable[[list[bytes]], bytes]
_UNDER_WAY = ("", "queued", "in_progress")

_stitcher = Stitcher()
_open: "dict[str, weakref.ref[LiveRound]]" = {}  # by their ids
# The latest round of each scope. The stitcher needs it only if a request comes from outside, as from a thread pool.
_unstitched: "dict[LiveConversation, LiveRound]" = {}
_latest: "ContextVar[LiveRound | None]" = ContextVar("calltape_latest", default=None)


def latest_conversation() -> LiveConversation | None:
    """Gives the conversation of the last request that this thread or task made."""
    latest = _latest.get()
    return latest.conversation if latest else None


def own_conversation() -> LiveConversation | None:
    """Gives the latest conversation of this thread or task, unless it has ended."""
    conversation = latest_conversation()
    if not conversation and (visit := place.get().open_visit):  # each step of a stream may have a new context
        conversation = visit.latest
    return conversation if conversation and not conversation.ended else None


def forget_latest() -> "Token[LiveRound | None]":
    """Keeps a pool's thread from taking one job's round on to the next job. The token undoes it."""
    return _latest.set(None)


def swap_latest(latest: "LiveRound | None") -> "LiveRound | None":
    """Gives a server's thread the latest round of the request that it now works on, and returns the one that it had."""
    before = _latest.get()
    _latest.set(latest)
    return before


def latest_request() -> Request | None:
    """Gives the last request of this thread or task, which the next one is likely to repeat."""
    latest = _latest.get()
    return latest.request if latest else None


def retried(body: bytes, *, by_sdk: bool) -> "LiveRound | None":
    """Finds the round of which this request is another attempt: the SDK says so, or it follows a redirect."""
    latest = _latest.get()
    if latest and latest.body == body and (by_sdk or latest.exchange.status in (307, 308)):
        return latest
    return None


def conversation_for(history: History, body: bytes) -> LiveConversation:
    here, latest = place.get(), _latest.get()
    if latest:
        latest.end() if latest.failed else latest.checkpoint()
    if scope := here.scope:  # read once: in a thread, an inherited scope can lapse at any time
        return scope
    if visit := here.open_visit:
        visit.latest = _in_visit(visit, history, body)
        return visit.latest
    found = _continued(history, body)
    # A tool may be handed the history of the conversation that runs it.
    if not found or (here.tool and found is here.conversation):
        return LiveConversation(Scope(), here.conversation)
    if runtime.http.waiting:
        with runtime.lock:
            calls = runtime.http.take()
        found.add_http(calls)
    return found


def _in_visit(visit: Visit, history: History, body: bytes) -> LiveConversation:
    """Keeps each web request's turn apart, since two users' histories may be the very same.

    It joins an earlier request's conversation only to answer its calls, as when the user has approved one.
    """
    found = _continued(history, body) if visit.latest or history.ends_with_result() else None
    if found and not (visit.latest or visit.may_continue(found)):
        found = _stitched(history, next(filter(visit.may_continue, open_calls.waiting()), None))
    if found and found not in visit.conversations:
        if visit.latest:
            found = visit.latest if history.ends_with_result() else None
        elif found.visit and found.visit.is_over and visit.may_continue(found):
            found.note_visit(visit)
        else:
            found = None
    return found or LiveConversation(Scope())


def _continued(history: History, body: bytes) -> LiveConversation | None:
    latest = _latest.get()
    own = own_conversation()
    if own and latest and latest.failed and latest.digest == hash(body):  # the program's own retry
        return own
    found = _stitched(history, own)
    if not found and _open and history.continues():
        catch_up(None)
        found = _stitched(history, own)
    return found


def _stitched(history: History, own: LiveConversation | None) -> LiveConversation | None:
    while _unstitched:
        with suppress(KeyError):  # another thread took it
            _unstitched.popitem()[1].stitch()
    with runtime.lock:
        return _stitcher.find(history, own)


def reply_noter(history: History) -> Callable[[Reply], None]:
    """For a request that is no round. Gives a function that ties its reply to the conversation that it continues."""
    conversation = _stitched(history, own_conversation())

    def note(reply: Reply) -> None:
        with runtime.lock:
            _stitcher.answered_apart(conversation, reply)

    return note


def catch_up(conversation: LiveConversation | None) -> None:
    """Reads the unread replies of one conversation, or of all, since a program may act before a stream ends."""
    for one in _open_rounds():
        if one.conversation is conversation or conversation is None:
            one.checkpoint()
    for latest in [_unstitched.get(conversation)] if conversation else _unstitched.copy().values():
        if latest:
            latest.read()


def settle(conversation: LiveConversation) -> None:
    """Ends a scope. Its streams stay open, since it may have returned one to its caller."""
    for one in _open_rounds():
        if one.conversation is conversation:
            one.end() if one.failed else one.checkpoint()
    _unstitched.pop(conversation, None)
    conversation.end()
    open_calls.move_on(conversation)


def settle_all(*, interrupted: bool) -> None:
    """Ends every open round and every unscoped conversation, as recording stops.

    A program that was `interrupted`, by a crash or by Ctrl-C, may have been about to go on with any of them.
    """
    global _stitcher
    for one in _open_rounds():
        one.end()
    with runtime.lock:
        stitcher, _stitcher = _stitcher, Stitcher()
    for conversation in stitcher.conversations():
        if not conversation.scope.explicit:
            has_given_up = not interrupted or conversation.round_id in conversation.scope.caught
            if has_given_up and conversation.process == os.getpid():  # a forked child's exit says nothing of its parent
                conversation.leave()
            conversation.end()
    _unstitched.clear()
    open_calls.forget()


def _open_rounds() -> list["LiveRound"]:
    return [one for reference in _open.copy().values() if (one := reference())]


def _leave_to_parent() -> None:
    """Drops a forked child's copies of open rounds, which at its exit would replace the parent's finished ones."""
    for one in _open_rounds():
        one.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)


class LiveRound:
    """Its methods raise no ordinary exception. Another thread may take a checkpoint while its own reads it."""

    _ended = True
    is_awaited = False  # its reply is made in the background, so it stays open until that is complete

    def __init__(
        self, conversation: LiveConversation, exchange: Exchange, body: bytes, request: Request, history: History
    ) -> None:
        self.conversation, self.exchange, self.body = conversation, exchange, body
        self.digest = 0  # of the body, once it has failed
        exchange.started_at = time.time_ns()
        self._lock = threading.RLock()
        self._last_event = PROVIDERS[exchange.api].LAST_EVENT
        self._framing = PROVIDERS[exchange.api].FRAMING
        self._reply: Reply | None = None
        self._unread: Exchange | None = None  # not masked
        self._history: History | None = history
        self._trail: Trail | None = None
        self._request_cut = len(body) > SIZE_LIMIT
        self.request = None if self._request_cut else request
        self._attempt()
        conversation.round_id, conversation.answer = self.exchange.id, ""
        open_calls.move_on(conversation)
        if not conversation.scope.explicit:
            self.stitch()
        elif not conversation.ended:
            _unstitched[conversation] = self
        if self._request_cut:
            request = bodies.within_limit(request, runtime.redactor)
        self._span = conversation.start(self.exchange, request)
        self._ended = False
        _open[self.exchange.id] = weakref.ref(self)
        _latest.set(self)
        if conversation.recorded:
            with suppress_internal_errors("a request's caller"):
                if tool_registry.named or runtime.discovers:  # otherwise no tool's run will be seen
                    caught_exceptions.note_request(conversation)
                if not conversation.scope.explicit:
                    uncaught_exceptions.note_request(conversation)

    def stitch(self) -> None:
        """Lets a request that has no scope be known as this round's sequel."""
        forgotten = None
        with runtime.lock:
            if self._history is not None:
                (self._trail, forgotten), self._history = _stitcher.remember(self.conversation, self._history), None
                if self._reply:
                    _stitcher.answered(self._trail, self._reply)
        self.read()
        if forgotten and not forgotten.scope.explicit:
            forgotten.end()

    def disown(self) -> None:
        self._ended, self._lock = True, threading.RLock()
        _open.pop(self.exchange.id, None)

    def _attempt(self) -> None:
        self._chunks: list[bytes] = []
        self._size = self._read = 0
        self._has_finish_reason = False
        self._content_type, self._error_type, self._open_frame = "", "", bytearray()
        self._stream = streams.GrowingStream(self.exchange.api, runtime.redactor)
        self._decode: Decode = b"".join
        self.exchange.cut = self._request_cut

    @property
    def failed(self) -> bool:
        return self.exchange.error is not None or (self.exchange.status or 0) >= 300

    @property
    def is_open(self) -> bool:
        return not self._ended

    def resume(self) -> bytes:
        """Starts on the answer to a later request for the same reply, and gives what had come before."""
        with self._lock:
            so_far, exchange = self._decode(self._chunks), self.exchange
            exchange.error = exchange.ended_at = None
            exchange.finished = False
            self._attempt()
            return so_far

    def retry(self) -> None:
        exchange = self.exchange
        exchange.attempts += exchange.status not in (307, 308)
        exchange.status = exchange.error = exchange.first_chunk_at = exchange.ended_at = None
        exchange.body, exchange.finished = "", False
        self._attempt()
        if self._span:
            self._span.update()

    def responded(self, response: Response) -> None:
        self._content_type = response.headers.get("content-type", "")
        self._error_type = response.headers.get(aws.ERROR_TYPE, "")
        streamed = "event-stream" in self._content_type or self._framing.frames(self._content_type, b"")
        self.exchange.status, self.exchange.streamed, self._decode = response.status, streamed, response.decode
        if response.body is not None:
            self.received(response.body)

    def received(self, chunk: bytes) -> None:
        if not self._size and self.exchange.streamed:
            self.exchange.first_chunk_at = time.time_ns()
        if self._size <= SIZE_LIMIT:
            self._chunks.append(chunk)
        self._size += len(chunk)
        if self.exchange.streamed and not self._has_finish_reason and self._size <= SIZE_LIMIT:
            self._open_frame += chunk
            if self._framing.LAST_BYTE not in chunk:
                return
            events, rest = self._framing.to_sse(bytes(self._open_frame))
            self._open_frame[:] = rest
            if self._last_event.search(events):
                self._has_finish_reason = True  # only the first counts, as some servers repeat it in every event
                self.checkpoint()

    def checkpoint(self) -> None:
        """Journals what has come so far, since the program may act on it and read no further."""
        # One that is busy is being read already, perhaps by the code that a finaliser or a signal has interrupted.
        if self._size > self._read and self._lock.acquire(blocking=False):
            try:
                with suppress_internal_errors("a reply"):
                    if not (self._ended or self.exchange.ended_at):
                        self._decode_and_redact(exhausted=False)
                        if self._span:
                            self._span.update()
            finally:
                self._lock.release()

    def closed(self, *, exhausted: bool = False, error: BaseException | None = None) -> None:
        """Ends this attempt. An error that is no `Exception` is the program's own doing, such as a cancellation."""
        if self._ended or self.exchange.ended_at:
            return
        with self._lock, suppress_internal_errors("a reply"):
            self.exchange.ended_at = self.conversation.active_at = time.time_ns()
            if isinstance(error, Exception):
                self.exchange.error = runtime.redactor.failure(failure_of(error, whole=False))
            is_all_kept = self._read == self._size and _is_done(self.exchange.body)
            if not is_all_kept:
                self._decode_and_redact(exhausted=exhausted)
            if not self.failed and (not self.is_awaited or _is_complete(self.read())):
                self._finish(changed=True)
                return
            self.digest = hash(self.body)
            if self._span:
                self._span.update()

    def end(self) -> None:
        if not self._ended:
            self.closed()
            with self._lock, suppress_internal_errors("a reply"):
                self._finish(changed=not self.failed)

    __del__ = end

    def _finish(self, *, changed: bool) -> None:
        self._ended, self.body, self._chunks = True, b"", []
        self._stream.forget()
        _open.pop(self.exchange.id, None)
        span, self._span = self._span, None
        if span:
            span.end(self.exchange.ended_at, changed=changed)

    def _decode_and_redact(self, *, exhausted: bool) -> None:
        outer = answering.set(self.body)
        try:
            self._keep_body(exhausted=exhausted)
        finally:
            answering.reset(outer)

    def _keep_body(self, *, exhausted: bool) -> None:
        exchange, self._read = self.exchange, self._size
        data = aws.with_error_type(self._decode(self._chunks), self._error_type)
        exchange.cut = self._request_cut or max(len(data), self._size) > SIZE_LIMIT
        if self._framing.frames(self._content_type, data) and (events := self._framing.to_sse(data)[0]):
            data = events
        body = data[:SIZE_LIMIT].decode("utf-8", "replace")
        if start := body.lstrip():  # some servers label a stream as JSON, and some an error as a stream
            exchange.streamed = start[0] not in "{[" and (exchange.streamed or sse.is_stream(body))
        self._unread = Exchange(
            "", exchange.api, {}, "", exchange.status, body, exchange.streamed, False, exchange.error
        )
        whole = exhausted or _is_done(body)
        if self._trail or tool_registry.named or runtime.discovers:  # something waits for the reply's calls
            self.read()
        is_about_to_end = self._has_finish_reason and not exchange.ended_at and sse.ends_an_event(body)
        exchange.finished = whole or is_about_to_end or _is_complete(self.read())
        if self._span and exchange.streamed:
            body = self._stream.masked(body)
        elif self._span:
            body = streams.masked_plain(body, exchange.api, runtime.redactor)
        exchange.body = body

    def read(self) -> Reply:
        """Reads what has come, and opens its calls."""
        if unread := self._unread:
            reply = read_reply(unread)
            with runtime.lock:
                self._reply, self._unread = reply, None
                if self._trail:
                    _stitcher.answered(self._trail, reply)
                said = reply.message or Message("assistant")
                open_calls.offer(self.conversation, self.exchange.id, said.calls)
                if self.conversation.round_id == self.exchange.id and self.conversation.scope.explicit:
                    self.conversation.answer = "" if any(call.kind != "provider" for call in said.calls) else said.text
        return self._reply or Reply()


def _is_done(body: str) -> bool:
    return body.rstrip().endswith("[DONE]")


def _is_complete(reply: Reply) -> bool:
    return reply.finish_reason not in _UNDER_WAY or reply.error is not None
