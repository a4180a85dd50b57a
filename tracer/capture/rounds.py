"""One model request from its start to its end, whatever HTTP library carries it.

A round is journalled when it starts, so a hung or killed one shows. One that the SDK may retry is journalled as it
stands and stays open, and so does a stream that the host stops reading without closing it.
"""

import time
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace

from calltape.tracer.capture import bodies, crashes, matching, offers
from calltape.tracer.capture.containment import Contained
from calltape.tracer.capture.conversations import Live, place, span_id
from calltape.tracer.capture.failures import failure_of
from calltape.tracer.capture.recorder import recorder
from calltape.tracer.capture.settings import SIZE_LIMIT
from calltape.tracer.capture.stitching import History, Stitcher
from calltape.tracer.formats.apis import read_reply
from calltape.tracer.formats.jsontext import loads
from calltape.tracer.model import Api, Exchange, Reply, Scope
from calltape.tracer.store.packing import Request

Decode = Callable[[list[bytes]], bytes]
_UNDER_WAY = ("", "queued", "in_progress")

_stitcher = Stitcher()
_open: "weakref.WeakSet[LiveRound]" = weakref.WeakSet()
_latest: "ContextVar[LiveRound | None]" = ContextVar("calltape_latest", default=None)


def own_conversation() -> Live | None:
    """The conversation of the last request that this thread or task made from where it is now."""
    latest = _latest.get()
    return latest.conversation if latest and not latest.conversation.ended else None


def retried(body: bytes, *, by_sdk: bool) -> "LiveRound | None":
    """The round of which this request is another attempt: the SDK says so, or it follows a redirect."""
    latest = _latest.get()
    if latest and latest.body == body and (by_sdk or latest.exchange.status in (307, 308)):
        return latest
    return None


def conversation_for(history: History, body: bytes) -> Live:
    here, latest = place.get(), _latest.get()
    if latest and latest.failed:
        latest.end()
    if here.scope:
        return here.scope
    own = own_conversation()
    catch_up(own)
    if own and latest and latest.failed and latest.digest == hash(body):  # the host's own retry
        return own
    with recorder.lock:
        found = _stitcher.find(history, own)
    # A tool may be handed the history of the conversation that runs it.
    if found and not (here.tool and found is here.conversation):
        return found
    return Live(Scope(), here.conversation)


def catch_up(conversation: Live | None) -> None:
    """Reads the streams that are still open. A host may act on a reply before its stream has ended."""
    for one in _open_rounds():
        if one.conversation is conversation or conversation is None:
            one.checkpoint()


def settle(conversation: Live) -> None:
    """A scope ends. Its streams stay open, since it may have returned one to its caller."""
    for one in _open_rounds():
        if one.conversation is conversation:
            one.end() if one.failed else one.checkpoint()
    conversation.end()
    matching.move_on(conversation)


def settle_all() -> None:
    """Recording ends."""
    global _stitcher
    for one in _open_rounds():
        one.end()
    with recorder.lock:
        stitcher, _stitcher = _stitcher, Stitcher()
    for conversation in stitcher.conversations():
        if not conversation.scope.explicit:
            conversation.end()
    matching.forget()


def _open_rounds() -> list["LiveRound"]:
    with recorder.lock:
        return list(_open) if _open else []


class LiveRound:
    """Its methods raise no ordinary exception."""

    _ended = True

    def __init__(self, conversation: Live, api: Api, url: str, body: bytes, request: Request, history: History) -> None:
        self.conversation, self.body, self.digest = conversation, body, hash(body)
        self.exchange = Exchange(span_id(), api, url=url, finished=False, started_at=time.time_ns())
        self.served: Exchange | None = None  # in a replay, the answer
        self._reply = Reply()
        self._request_cut = len(body) > SIZE_LIMIT
        self._attempt()
        if conversation.watch:
            conversation.exchanges.append(self.exchange)
        conversation.round_id = self.exchange.id
        matching.move_on(conversation)
        with recorder.lock:
            self._trail, forgotten = _stitcher.remember(conversation, history)
            _open.add(self)
        if forgotten and not forgotten.scope.explicit:
            forgotten.end()
        if self._request_cut:
            request = bodies.within_limit(request, recorder.redactor)
        self._span = conversation.start(self.exchange, request, recorder.redactor.text(history.member("model")))
        self._ended = False
        if conversation.watch:
            self.exchange.request = loads(body)
        _latest.set(self)
        with Contained("a tool's function"):
            offers.note(conversation, api, request)
            crashes.note_request(conversation)

    def _attempt(self) -> None:
        self._chunks: list[bytes] = []
        self._size = self._read = 0
        self._decode: Decode = b"".join
        self.exchange.cut = self._request_cut

    @property
    def failed(self) -> bool:
        return self.exchange.error is not None or (self.exchange.status or 0) >= 300

    def retry(self) -> None:
        exchange = self.exchange
        exchange.attempts += exchange.status not in (307, 308)
        exchange.status = exchange.error = exchange.first_chunk_at = exchange.ended_at = None
        exchange.body, exchange.finished = "", False
        self._attempt()
        if self._span:
            self._span.update()

    def responded(self, status: int, streamed: bool, decode: Decode) -> None:
        self.exchange.status, self.exchange.streamed, self._decode = status, streamed, decode

    def received(self, chunk: bytes) -> None:
        if not self._size and self.exchange.streamed:
            self.exchange.first_chunk_at = time.time_ns()
        if self._size <= SIZE_LIMIT:
            self._chunks.append(chunk)
        self._size += len(chunk)

    def checkpoint(self) -> None:
        """Keeps what has come so far."""
        if not self._ended and self._size > self._read:
            with Contained("a reply"):
                self._take_stock(exhausted=False)
                if self._span:
                    self._span.update()

    def closed(self, *, exhausted: bool = False, error: BaseException | None = None) -> None:
        """This attempt is over. An error that is no `Exception` is the host's own doing, such as a cancellation."""
        if self._ended or self.exchange.ended_at:
            return
        with Contained("a reply"):
            if isinstance(error, Exception):
                self.exchange.error = recorder.redactor.failure(failure_of(error, whole=False))
            self._take_stock(exhausted=exhausted)
            self.exchange.ended_at = self.conversation.active_at = time.time_ns()
            if not self.failed:
                self.end()
            elif self._span:
                self._span.update()

    def end(self) -> None:
        if not self.exchange.ended_at:
            self.closed()
        if self._ended:
            return
        with Contained("a reply"):
            self._ended, self.body, self._chunks = True, b"", []
            with recorder.lock:
                _open.discard(self)
            span, self._span = self._span, None
            if span:
                span.end(self.exchange.ended_at, self._reply, changed=not self.failed)

    __del__ = end

    def _take_stock(self, *, exhausted: bool) -> None:
        exchange, self._read = self.exchange, self._size
        data = self._decode(self._chunks)
        exchange.cut = self._request_cut or max(len(data), self._size) > SIZE_LIMIT
        body = data[:SIZE_LIMIT].decode("utf-8", "replace")
        if body.strip():  # some servers label a stream as JSON, and some an error as a stream
            exchange.streamed = not body.lstrip().startswith(("{", "[")) and (exchange.streamed or _is_stream(body))
        reply = self._reply = read_reply(replace(exchange, body=body, finished=False))
        complete = reply.finish_reason not in _UNDER_WAY or reply.error is not None or body.rstrip().endswith("[DONE]")
        exchange.finished = exhausted or complete
        if self._span and exchange.streamed:
            body = bodies.masked_stream(body, reply.body, recorder.redactor)
        elif self._span:
            body = bodies.masked_body(body, recorder.redactor)
        exchange.body = body
        with recorder.lock:
            _stitcher.answered(self._trail, reply)
        matching.offer(self.conversation, exchange.id, reply.message.calls if reply.message else ())


def _is_stream(body: str) -> bool:
    return body.lstrip("\ufeff\r\n").startswith(("data:", "event:", ":"))
