"""Answers a program's retrieval calls, and its other HTTP calls, from its tapes.

A call is answered only by one that had the same request. Equal requests get their answers in the recorded order, and
after that the last one again.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

from calltape.replay.child.tape_redactor import TapeRedactor
from calltape.replay.json_diff import Ignore, first_difference
from calltape.tracer.capture.http import fetch
from calltape.tracer.hints import hint
from calltape.tracer.jsontext import loads_or
from calltape.tracer.model import HttpCall, Json, Recording
from calltape.tracer.providers import server_state
from calltape.tracer.redaction import http_messages, masks


class RecordedHttp:
    def __init__(self, tapes: list[Recording], ignore: Ignore, redactor: TapeRedactor) -> None:
        """The first tape is the replayed one, which gives the program's start-up."""
        self._ignore, self._redactor = ignore, redactor
        self._calls: defaultdict[str, defaultdict[str, list[HttpCall]]] = defaultdict(lambda: defaultdict(list))
        for tape in tapes:
            for call in [*(tape.scope.startup_http if tape is tapes[0] else ()), *tape.scope.http]:
                self._calls[_address(call)][tape.id].append(call)
        self._served: set[tuple[str, int]] = set()

    def find(self, asked: HttpCall, tapes: Iterable[str]) -> tuple[str, HttpCall] | None:
        """Gives the answer from the first of these tapes that has one, after that tape's id."""
        asked = http_messages.masked_call(asked, self._redactor)
        by_tape = self._calls.get(_address(asked), defaultdict(list))
        order = [tape for tape in dict.fromkeys(tapes) if tape in by_tape]
        for is_same in (_is_same, self._is_alike):
            for tape in order:
                if fitting := [call for call in by_tape[tape] if not call.lost and is_same(call, asked)]:
                    call = next((each for each in fitting if (tape, id(each)) not in self._served), fitting[-1])
                    self._served.add((tape, id(call)))
                    return tape, replace(call, response=self._redactor.text_with_numbers(call.response))
        return None

    def _is_alike(self, recorded: HttpCall, asked: HttpCall) -> bool:
        """Compares as for a model request. A date counts, since a query by date has another answer for another."""
        return not first_difference(_content(recorded), _content(asked), self._ignore.with_clocks())

    def why_not(self, method: str, url: str) -> str:
        """Says why a request has no answer, and what would give it one."""
        calls = [call for each in self._calls.get(_address(HttpCall(method, url)), {}).values() for call in each]
        host = urlsplit(url).netloc
        if lost := next((call.lost for call in calls if call.lost), ""):
            why = f"That call was not kept, as {lost}. "
        elif calls:
            why = "The tape has that call only with another query or body. "
        elif fetch.is_retrieval(method, url) or fetch.is_named(url) or server_state.path_of(url):
            why = "That call is not on the tape, so record the conversation again. "
        else:
            why = f'To have it on the tape, add "{host}" to http under [tool.calltape.record], and record again. '
        return why + hint("allow_io", host)


def _address(call: HttpCall) -> str:
    """As for a model, the server of a call to a model's API does not count: a test may run with another base URL."""
    path = masks.untagged(call.url.partition("?")[0])
    if not fetch.is_retrieval(call.method, path):
        return f"{call.method} {server_state.path_of(path) or path}"
    *_, before, last = path.rstrip("/").split("/")
    return before if last == "invoke" else last  # on Bedrock, only the path names the model


def _is_same(recorded: HttpCall, asked: HttpCall) -> bool:
    return recorded.body == asked.body and recorded.url.partition("?")[2] == asked.url.partition("?")[2]


def _content(call: HttpCall) -> Json:
    body = _fields(call.body) if "urlencoded" in call.body_type else loads_or(call.body, call.body)
    return {"query": _fields(call.url.partition("?")[2]), "body": body}


def _fields(text: str) -> Json:
    fields: dict[str, list[str]] = {}
    for name, value in parse_qsl(text, keep_blank_values=True):
        fields.setdefault(name, []).append(value)
    return fields
