"""A web request from its start to its end, over either protocol. It is masked and kept only if it leads to a model."""

import functools
import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from calltape.tracer.capture.inbound import app_name, sessions
from calltape.tracer.capture.session import live_round, threads, uncaught_exceptions
from calltape.tracer.capture.session.live_conversation import CallContext, place, span_id
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.visit import Visit
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import WebRequest
from calltape.tracer.redaction import http_messages, user_key
from calltape.tracer.redaction.secret_names import holds_a_secret

BODY_LIMIT = 2**20
PATH_CHARACTERS = "/:@!$&'()*+,;="  # those that need no escape
_KEPT_HEADERS = ("accept", "accept-language", "content-type", "host", "hx-request", "x-forwarded-proto")
_NAMES_THE_SENDER = re.compile("auth|key|token|secret|csrf|xsrf|session|thread|conversation|chat|user(?!-agent)|tenant")
_MOST_OPENERS, _LONGEST_OPENER = 1024, 2**14
# By each id that it gave out, a request that asked no model. One such as `POST /sessions` may have opened a session.
_openers: dict[str, "Incoming"] = {}


class Head(NamedTuple):
    method: str
    scheme: str
    root: str
    path: str  # with its escapes, and with the root
    query: str
    headers: list[tuple[str, str]]  # the names are in lower case


def begin(app: object, read_head: Callable[[], Head], *, from_server: bool) -> "Incoming | None":
    """Gives None for a request that another app hands on, or that the program makes inside a conversation.

    One that comes `from_server` is always new, though a reused connection may give it an earlier one's context.
    """
    here = place.get()
    conversation = here.conversation
    is_inside = bool(here.open_visit or (conversation and not conversation.ended))
    is_left_over = from_server and not (conversation and conversation.visit is None)
    return Incoming(app, read_head, from_server) if runtime.outbox and (is_left_over or not is_inside) else None


def note_crash(error: BaseException | None, visit: Visit | None = None) -> None:
    """Records an exception that has left the code which answers a request."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if visit := visit or place.get().open_visit:
        visit.has_crashed = visit.has_crashed or error is not None
        uncaught_exceptions.record(error, among=visit.conversations)


class Incoming:
    """Each step of the app's work runs `with` this. Its methods raise no ordinary exception."""

    def __init__(self, app: object, read_head: Callable[[], Head], from_server: bool) -> None:
        self._read_head: Callable[[], Head] | None = read_head
        self._request = WebRequest(span_id(), "", "", started_at=time.time_ns())
        self._body, self._size = bytearray(), 0
        self._response, self._is_answered = sessions.ResponseEnds(), False
        self._described: tuple[object, list[WebRequest]] = None, []
        with_app = functools.partial(app_name.in_entry, app, from_server)
        self._visit = Visit(self._describe, with_app, self._credentials, self._may_follow)
        self._place = CallContext(visit=self._visit)
        self._latest: live_round.LiveRound | None = None  # a server's thread may still have another user's
        threads.install()
        with runtime.lock:
            runtime.http.end_startup()

    def __enter__(self) -> None:
        self._outer = place.get(), live_round.swap_latest(self._latest)
        place.set(self._place)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, GeneratorExit) and place.get() is not self._place:
            return  # a dropped task is being collected, perhaps in the middle of another user's request
        self._place, self._latest = place.get(), live_round.swap_latest(self._outer[1])  # a stream may be in a scope
        place.set(self._outer[0])
        if error:
            note_crash(error, self._visit)

    def received(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size <= BODY_LIMIT:
            self._body += chunk

    def responded(self, status: int, headers: list[tuple[str, str]]) -> None:
        self._request.status, self._response.headers = status, headers

    def sent(self, chunk: bytes, *, is_last: bool) -> None:
        self._is_answered = is_last
        if isinstance(chunk, bytes):
            self._response.add(chunk)

    def end(self) -> None:
        visit = self._visit
        if visit.is_over:
            return
        visit.is_over = True
        with suppress_internal_errors("a web request"):
            for conversation in visit.conversations:
                live_round.catch_up(conversation)
                if self._is_answered and not (visit.has_crashed or conversation.scope.explicit):
                    conversation.leave()
                conversation.note_visit(visit)
            if not visit.conversations and self._remember_as_opener():
                return
        # The conversations outlive the request, and must not keep what it held in clear.
        self._read_head, self._body, self._response, visit.http = None, bytearray(), sessions.ResponseEnds(), []

    def _remember_as_opener(self) -> bool:
        is_small = self._size <= _LONGEST_OPENER and (self._request.status or 500) < 400
        ids = self._response.ids().values() if is_small and self._head().method in ("POST", "PUT") else ()
        with runtime.lock:
            _openers.update({name: self for each in ids for name in (each, _tag(each)) if name not in _openers})
            while len(_openers) > 2 * _MOST_OPENERS:
                del _openers[next(iter(_openers))]
        return bool(ids)

    def _head(self) -> Head:
        assert self._read_head
        return self._read_head()

    def _describe(self) -> list[WebRequest]:
        state = self._size, self._visit.is_over, runtime.redactor.rules
        if self._read_head and state != self._described[0]:
            request = self._masked()
            keys = sessions.session_keys(request)
            openers = [opener._masked() for key in keys.values() if (opener := _openers.get(key))]
            own = [opener for opener in openers[:1] if sessions.agreement(opener, request) is not None]
            for first in own:  # an id that comes back in a header may be all that a login is
                tags = request.withheld.values()
                first.issued = {name: value for name, value in first.issued.items() if _tag(value) not in tags}
            self._described = state, [*own, request]
            self._visit.session = next((key for name, key in keys.items() if name not in request.withheld), "")
        return self._described[1]

    def _may_follow(self, earlier: WebRequest) -> bool:
        return all(sessions.agreement(earlier, request) is not None for request in self._describe()[-1:])

    def _credentials(self) -> list[str]:
        senders = _senders(self._head()) if self._read_head else {}
        given = [
            (name, value.rpartition(" ")[2])  # without a scheme such as Bearer
            for name, value in senders.items()
            if sessions.cookie_name(name) or not sessions.names_a_sender(name)
        ]
        return [value for name, value in given if holds_a_secret(name, value) or holds_a_secret("cookie", value)]

    def _masked(self) -> WebRequest:
        head = self._head()
        headers, senders = dict(head.headers), _senders(head)
        request = replace(
            self._request,
            method=head.method,
            url=head.path + f"?{head.query}" * bool(head.query),
            root=head.root,
            scheme=head.scheme,
            headers={name: headers[name] for name in _KEPT_HEADERS if name in headers},
            withheld={name: _tag(value) for name, value in senders.items()},
        )
        try:
            request.body = self._body.decode()
        except UnicodeError:
            request.lost = "its body is no text"
        if self._size > BODY_LIMIT:
            request.body, request.lost = "", f"its body passed the limit of {BODY_LIMIT // 2**20} MiB"
        if self._visit.is_over:
            request.issued = self._issued(set(senders.values()))
        return http_messages.masked_request(request, runtime.redactor)

    def _issued(self, credentials: set[str]) -> dict[str, str]:
        """Gives a tag for all that the response hands out, and also the value of an id that is in its body alone."""
        in_headers, ids = self._response.in_headers(), self._response.ids()
        hidden = credentials | set(in_headers.values())
        tags = {sessions.tag_name(name): _tag(value) for name, value in (ids | in_headers).items()}
        return tags | {name: value for name, value in ids.items() if value not in hidden}


def _senders(head: Head) -> dict[str, str]:
    cookies = sessions.cookies_in("; ".join(value for name, value in head.headers if name == "cookie"))
    return {name: value for name, value in head.headers if _NAMES_THE_SENDER.search(name)} | cookies


def _tag(value: str) -> str:
    return user_key.tag(_key(), value)


_key = functools.cache(user_key.current)
