"""What a conversation took from outside, besides the model and the tools: web requests, and other HTTP calls."""

from collections.abc import Sequence

import htpy as h
from htpy import Node

from calltape.dashboard.ui import markup
from calltape.tracer import unicode_escapes
from calltape.tracer.model import HttpCall, Scope, WebRequest
from calltape.tracer.reports.presentation import counted

_MOST = 50
_OPEN = 3  # so few need no fold around them
_FIRST_ERROR_STATUS = 400


def web_requests(scope: Scope) -> Node:
    """Shows the requests to the program's own app that led to the conversation, or opened its session."""
    return _listing([*map(_web_request, scope.web_requests[:_MOST])], len(scope.web_requests), "web request")


def http_calls(scope: Scope) -> Node:
    """Shows retrieval and other recorded calls. They have no times, so they cannot stand within the rounds."""
    calls = [*(("HTTP call at start-up", each) for each in scope.startup_http), *(("HTTP call", c) for c in scope.http)]
    return _listing([_http_call(*each) for each in calls[:_MOST]], len(calls), "HTTP call")


def _listing(shown: Sequence[Node], amount: int, kind: str) -> Node:
    if amount <= _OPEN:
        return shown
    rest = amount > len(shown) and markup.note(f"The tape has {amount - len(shown):,} more.")
    return h.details(".fold")[h.summary[h.b[counted(amount, kind)]], h.div(".stack")[shown, rest]]


def _web_request(request: WebRequest) -> Node:
    headers = "\n".join(f"{name}: {value}" for name, value in request.headers.items())
    return _exchange(
        "Web request",
        request,
        ("Headers", _text(headers)),
        ("Not kept", markup.line(", ".join(request.withheld), 600)),
        ("Body", _text(request.body)),
    )


def _http_call(kind: str, call: HttpCall) -> Node:
    return _exchange(
        kind,
        call,
        ("Sent", _text(call.body)),
        ("Received", _text(call.response)),
        ("Redirect", _text(call.location)),
        ("It failed", _text(f"{call.error.type}: {call.error.message}") if call.error else None),
    )


def _exchange(kind: str, sent: WebRequest | HttpCall, *facts: tuple[str, Node]) -> Node:
    if sent.status:
        outcome = markup.badge(str(sent.status), "bad" if sent.status >= _FIRST_ERROR_STATUS else "plain")
    else:
        outcome = markup.badge("no answer", "warn")
    head = h.summary[h.b[kind], " ", h.code[markup.line(f"{sent.method} {sent.url}", 80)], " ", outcome]
    known = markup.facts(("URL", _text(sent.url)), *facts, ("No replay", markup.line(sent.lost, 600)))
    return h.details(".fold.traffic")[head, known]


def _text(text: str) -> Node:
    return text and markup.passage(unicode_escapes.readable(text), code=True)
