"""Records the requests about what a server holds: the polls for a background response, and a compaction.

A background response is one round. It stays open until a later request has fetched the reply.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from calltape.tracer.capture.http.fetch import Fetch
from calltape.tracer.capture.session import live_round
from calltape.tracer.capture.session.interceptor import Response
from calltape.tracer.capture.session.model_call import ModelCall
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.stitcher import History
from calltape.tracer.config.record_settings import SIZE_LIMIT
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.jsontext import as_dict, loads_or
from calltape.tracer.model import HttpCall, Reply
from calltape.tracer.providers import openai_background, server_state
from calltape.tracer.providers.raw_request import Request, split

_MOST_AWAITED = 4096  # an older one is ended as it stands
_unnamed: dict[str, "BackgroundCall"] = {}  # by the round's id, those whose response has not yet told its own
_awaited: dict[str, "BackgroundCall"] = {}  # by the response's id


def is_background(request: Request) -> bool:
    return openai_background.MEMBER in request.members and bytes(request.members[openai_background.MEMBER]) == b"true"


class BackgroundCall(ModelCall):
    """Only the latest request for the reply reports to the round: a program may close an old stream much later."""

    reporter: "Poll | None" = None  # None while it is this call itself

    def responded(self, response: Response) -> None:
        self.round.is_awaited = response.status == 200
        if self.round.is_awaited:
            _keep(_unnamed, self.exchange.id, self)
        super().responded(response)

    def received(self, chunk: bytes) -> None:
        if not self.reporter:
            super().received(chunk)

    def closed(self, error: BaseException | None = None, *, exhausted: bool = False) -> None:
        if not self.reporter:
            super().closed(error, exhausted=exhausted)
            with suppress_internal_errors("a background response"):
                _name(self)


def _keep(calls: dict[str, BackgroundCall], key: str, call: BackgroundCall) -> None:
    with runtime.lock:
        calls[key] = call
        oldest = calls.pop(next(iter(calls))) if len(calls) > _MOST_AWAITED else None
    if oldest:
        oldest.round.end()


def _name(call: BackgroundCall) -> None:
    call.round.checkpoint()
    name = call.round.read().id
    if (name or call.exchange.ended_at) and _unnamed.pop(call.exchange.id, None) and name and call.round.is_open:
        _keep(_awaited, name, call)


def awaiting(method: str, url: str) -> BackgroundCall | None:
    """Finds the call whose reply this request asks for, if its round is still open."""
    if not ((_awaited or _unnamed) and (name := openai_background.polled_id(method, url))):
        return None
    for unnamed in () if name in _awaited else list(_unnamed.values()):
        _name(unnamed)
    call = _awaited.get(name)
    return call if call and call.round.is_open else None


class Poll(Fetch):
    """A request for a background response. A stream goes to the round as it comes, and a plain reply when whole."""

    def __init__(self, asked: HttpCall, signature: bytes, recorded: HttpCall | None, call: BackgroundCall) -> None:
        super().__init__(asked, signature, recorded)
        self._call, self._round = call, call.round
        self._name = openai_background.polled_id(asked.method, asked.url)

    def responded(self, response: Response) -> None:
        with suppress_internal_errors("a background response"):
            after = openai_background.resumed_after(self._asked.url)
            if response.status == 200 and after is None:
                self._response = response
            elif response.status == 200 and after is not None and self._round.is_open:
                earlier = openai_background.events_until(self._take_over(), after).encode()
                decode = response.decode
                self._round.responded(replace(response, body=None, decode=lambda chunks: earlier + decode(chunks)))
            if response.body is not None:
                self.received(response.body)

    def _take_over(self) -> str:
        """Gives the stream so far, if there is one."""
        self._call.reporter, self._round.exchange.polled = self, True
        was_streamed, so_far = self._round.exchange.streamed, self._round.resume()
        return so_far.decode("utf-8", "replace") if was_streamed else ""

    def received(self, chunk: bytes) -> None:
        if self._call.reporter is self:
            self._round.received(chunk)
        elif self._response and self._size <= SIZE_LIMIT:
            self._size += len(chunk)
            self._chunks.append(chunk)

    def closed(self, error: BaseException | None = None, *, exhausted: bool = False) -> None:
        response, self._response = self._response, None
        with suppress_internal_errors("a background response"):
            if response and self._round.is_open:
                self._report(response.decode(self._chunks))
            if self._call.reporter is self:
                self._round.closed(exhausted=exhausted, error=error)
            if not self._round.is_open:
                _awaited.pop(self._name, None)

    def _report(self, data: bytes) -> None:
        body = as_dict(loads_or(data.decode("utf-8", "replace"), None))
        if openai_background.has_ended(body) or len(data) > SIZE_LIMIT:
            stream = self._take_over()
            whole = openai_background.ended_with(stream, body).encode() if stream else data
            kind = "text/event-stream" if stream else "application/json"
            self._round.responded(Response(200, {"content-type": kind}, whole))


class Change(Fetch):
    """A request that makes, reads or changes what the server holds. A replay keeps it too, as it may carry results."""

    def __init__(self, asked: HttpCall, signature: bytes, recorded: HttpCall | None) -> None:
        super().__init__(asked, signature, recorded)
        self._is_done = False


class Compaction(Change):
    """A request for a summary of a history. A later request that holds the summary continues that conversation."""

    def __init__(self, asked: HttpCall, signature: bytes, recorded: HttpCall | None, body: bytes) -> None:
        super().__init__(asked, signature, recorded)
        self._note = None
        with suppress(ValueError):
            self._note = live_round.reply_noter(History(server_state.RESPONSES.NAME, split(body)))

    def _keep(self, call: HttpCall) -> None:
        if self._note and self._response:
            answer = loads_or(self._response.decode(self._chunks).decode("utf-8", "replace"), None)
            self._note(Reply(server_state.summary_in(answer)))
        super()._keep(call)


def is_about_it(method: str, url: str, headers: Iterable[tuple[bytes, bytes]]) -> bool:
    """Other services have such paths too, so a model's SDK must have sent the request.

    A response that no round has is not kept: a replay could not tell which tools its calls would run.
    """
    of_an_sdk = (
        name.lower() == b"x-stainless-lang" or value.startswith(b"google-genai-sdk") for name, value in headers
    )
    return bool(server_state.path_of(url)) and not openai_background.polled_id(method, url) and any(of_an_sdk)


def fetch_for(asked: HttpCall, signature: bytes, recorded: HttpCall | None, body: bytes) -> Fetch:
    if call := awaiting(asked.method, asked.url):
        return Poll(asked, signature, recorded, call)
    if server_state.is_compaction(asked.url):
        return Compaction(asked, signature, recorded, body)
    return (Change if server_state.path_of(asked.url) else Fetch)(asked, signature, recorded)
