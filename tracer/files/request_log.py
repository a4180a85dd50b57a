"""Reads requests with their replies, as gateways and test cassettes log them.

A log of single pairs does not say where a conversation starts, so each pair joins the one that it continues.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from calltape.tracer.errors import InputError
from calltape.tracer.files import chat_log
from calltape.tracer.files.forms import translate
from calltape.tracer.jsontext import as_dict, as_list, as_text, dumps, parsed
from calltape.tracer.model import INSTRUCTIONS, Exchange, Json, Recording, Scope
from calltape.tracer.providers import (
    CHAT,
    PROVIDERS,
    history_of,
    provider_of_request,
    provider_of_response,
    read_reply,
    sse,
)
from calltape.tracer.providers.base import Provider
from calltape.tracer.reader.history import History, server_ids
from calltape.tracer.reader.lineage import RoundIndex, Trail, continued_round
from calltape.tracer.reader.shared_history import share_with

MOST_OPEN = 500  # conversations of a log that may be under way at once
_RESPONSES_MEMBERS = {"input", "previous_response_id", "prompt"}


def is_pair(fields: dict[str, Json]) -> bool:
    return _has_request(fields) or provider_of_response(fields.get("response")) is not None


def _has_request(fields: dict[str, Json]) -> bool:
    """Whether `request` holds a request. Beside a log's messages, it may be a label such as the user's words."""
    return "request" in fields and ("messages" not in fields or isinstance(fields["request"], dict))


def recording_in(fields: dict[str, Json]) -> Recording:
    """Reads an object whose `exchanges` are the pairs of one conversation. Raises InputError."""
    joined = _Joined(chat_log.name_in(fields))
    if not as_list(fields["exchanges"]):
        raise InputError('"exchanges" is not a list of requests and replies.')
    for number, pair in enumerate(fields["exchanges"], 1):
        try:
            joined.add(exchange_in(as_dict(pair)))
        except InputError as error:
            raise InputError(f"Exchange {number}: {error}") from error
    return joined.recording()


def exchange_in(pair: dict[str, Json]) -> Exchange:
    """Reads one request with its reply. Raises InputError if there is no request."""
    outer = as_dict(parsed(pair["request"])) if _has_request(pair) else chat_log.request_members(pair)
    request = dict(as_dict(parsed(outer.get("body"))) or outer)
    response = parsed(pair.get("response", pair.get("reply")))
    status, envelope = pair.get("status", pair.get("status_code")), as_dict(response)
    if wrapped := next((key for key in ("json", "sse", "body") if key in envelope), None):
        status, response = envelope.get("status", envelope.get("status_code", status)), parsed(envelope[wrapped])
    refused = (type(status) is int and status >= 400) or bool(as_dict(response).get("error"))
    request, response = translate.pair(request, response, refused=refused)
    if not (isinstance(request.get("messages"), list) or request.keys() & _RESPONSES_MEMBERS):
        raise InputError('The request has neither "messages" nor "input".')
    exchange = Exchange("", request=request)
    path = as_text(pair.get("path") or pair.get("url") or outer.get("url")).partition("?")[0]
    provider = _provider_of(path, request, response)
    exchange.api = provider.NAME
    if chat_log.is_message(response) and not provider_of_response(response):
        response = provider.body_of([response])
    if response is not None:
        exchange.body = response if isinstance(response, str) else dumps(response).decode()
        exchange.streamed = (wrapped == "sse" and not isinstance(response, dict)) or sse.is_stream(exchange.body)
    exchange.status = status if type(status) is int else 200 if exchange.body else None
    return exchange


def _provider_of(path: str, request: dict[str, Json], response: Json) -> Provider:
    """Tells the API by the path, or else by the response, or else by the request."""
    for provider in PROVIDERS.values():
        if path.endswith(provider.PATHS[0]):
            return provider
    first_event = next(iter(sse.events(response)), None) if isinstance(response, str) else None
    if told := provider_of_response(first_event or response):
        return told
    guessed = provider_of_request(request)
    return guessed if guessed.HISTORY in request or CHAT.HISTORY not in request else CHAT


@dataclass(slots=True, eq=False)
class _Joined:
    name: str
    line: int = 0
    ended: bool = False
    exchanges: list[Exchange] = field(default_factory=list)
    hashes: list[str] = field(default_factory=list)
    trails: list[Trail["_Joined"]] = field(default_factory=list)
    questions: set[int] = field(default_factory=set)  # hashed

    def add(self, exchange: Exchange) -> None:
        self.hashes.append(chat_log.identity("", [exchange.request, exchange.status, parsed(exchange.body)]))
        if self.exchanges:
            share_with(self.exchanges[-1], exchange)
        self.exchanges.append(exchange)
        exchange.id = f"{len(self.exchanges):016x}"

    def recording(self) -> Recording:
        return Recording(chat_log.identity(self.name, self.hashes), Scope(self.name, "import"), self.exchanges)


class Joiner:
    """Holds the latest conversations of a log of pairs. It gives each up with the number of its first line."""

    def __init__(self) -> None:
        self._open: dict[_Joined, None] = {}  # the one that has waited longest comes first
        self._by_question: dict[int, _Joined] = {}
        self._index = RoundIndex[_Joined](complete=True)

    def add(self, line: int, pair: dict[str, Json]) -> Iterator[tuple[int, Recording]]:
        exchange = exchange_in(pair)
        sent = map(PROVIDERS[exchange.api].message, history_of(exchange.api, exchange.request))
        messages = [message for message in sent if message.role not in INSTRUCTIONS]
        history = History(messages, *server_ids(exchange.api, exchange.request.get))
        question = hash(next((message.text for message in messages if message.role == "user"), ""))
        if before := continued_round(history, self._index, self._by_question.get(question)):
            before.continued = True
        joined = before.conversation if before else _Joined(chat_log.name_in(pair), line)
        joined.add(exchange)
        joined.trails.append(self._index.add_request(joined, history))
        self._index.add_reply(joined.trails[-1], read_reply(exchange))
        joined.questions.add(question)
        self._by_question[question] = joined
        self._open[joined] = self._open.pop(joined, None)
        yield from self.close(keep=MOST_OPEN)

    def close(self, keep: int = 0) -> Iterator[tuple[int, Recording]]:
        for joined in list(itertools.islice(self._open, max(0, len(self._open) - keep))):
            del self._open[joined]
            joined.ended = True
            while joined.trails:
                self._index.remove(joined.trails.pop())
            for question in joined.questions:
                if self._by_question.get(question) is joined:
                    del self._by_question[question]
            yield joined.line, joined.recording()
