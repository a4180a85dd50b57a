"""Masks the secrets in a streamed response, where a text comes in pieces."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress

from calltape.tracer.jsontext import as_dicts, as_text, dumps, loads, loads_or, plain
from calltape.tracer.model import Api, Exchange, Json
from calltape.tracer.providers import PROVIDERS, sse
from calltape.tracer.providers.content import is_cumulative
from calltape.tracer.redaction.bodies import drop_logprobs, masked_body
from calltape.tracer.redaction.patterns import mask_mcp_servers
from calltape.tracer.redaction.redactor import Redactor

_LINE_END = re.compile(r"(\r\n|\r|\n)")
_PLACES = (
    "index",
    "output_index",
    "content_index",
    "summary_index",
    "contentBlockIndex",
    "jsonPath",
    "thought",
    "type",
)
_LABELS = ("type", "role", "id")  # a delta repeats these; they are not pieces of a text
_EVENT_WITH_PIECE = re.compile(
    r'(?P<opening>\ndata:.{1,999}"(?:content|reasoning_content|arguments)": ?")'
    r'(?:[^"\\]|\\.){1,999}+(?P<closing>".{0,999}\n)'
)
Slot = tuple[int, dict[str, Json], str]  # an event's line, and where in the event a piece of text is


def shortened(body: str) -> str:
    """Shortens a stream by merging the run of events at its middle, if they differ only in their pieces of a text."""
    if not (event := _EVENT_WITH_PIECE.match(body, max(0, body.rfind("\ndata:", 0, len(body) // 2)))):
        return body
    before, opening, rest = body.partition(event["opening"])
    *pieces, after = rest.split(event["closing"] + opening)
    text = "".join(pieces)
    other_events_between = '"' in text.replace("\\\\", "").replace('\\"', "")
    return body if other_events_between else before + opening + text + after


class GrowingStream:
    """Masks a stream as far as it has come. What was masked before is kept, unless a text of it goes on."""

    def __init__(self, api: Api, redactor: Redactor) -> None:
        self._api, self._redactor = api, redactor
        self.forget()

    def forget(self) -> None:
        self._body = self._masked = ""

    def masked(self, body: str) -> str:
        only_adds_events = sse.ends_an_event(self._body) and body.startswith(self._body)
        if not only_adds_events or _has_pieces(body[len(self._body) :], self._api):
            self.forget()
        self._masked += masked_stream(body[len(self._body) :], self._api, self._redactor)
        self._body = body
        return self._masked


def comes_in_pieces(exchange: Exchange) -> bool:
    return exchange.streamed or _is_a_list(exchange.body)


def _is_a_list(body: str) -> bool:
    return body[:64].lstrip().startswith("[")


def masked_plain(body: str, api: Api, redactor: Redactor) -> str:
    """Masks a response that is JSON. One that is a list of events is a stream in all but its framing."""
    events = as_dicts(loads_or(body, None)) if _is_a_list(body) else []
    if len(events) < 2:
        return masked_body(body, redactor)
    masked = masked_stream(stream := sse.written(events), api, redactor)
    return body if masked == stream else dumps(list(sse.events(masked))).decode()


def _has_pieces(events: str, api: Api) -> bool:
    return any(f'"{member}"' in events for member in PROVIDERS[api].PIECES)


def masked_stream(body: str, api: Api, redactor: Redactor) -> str:
    """Masks each text of a stream whole, since a model sends a secret a few characters at a time."""
    provider, short = PROVIDERS[api], shortened(body)
    whole_texts = plain(provider.assemble(provider.events(short))) if _has_pieces(short, api) else b""
    if not redactor.suspects(b"%b\n%b" % (whole_texts, short.encode("utf-8", "surrogatepass"))):
        return body
    lines = _LINE_END.split(body)
    events: dict[int, Json] = {}
    texts: defaultdict[Hashable, list[Slot]] = defaultdict(list)
    for number, event in _events(lines):
        events[number] = event
        for place, holder, key in _pieces(event, provider.PIECES):
            texts[place].append((number, holder, key))
    changed = {number for slots in texts.values() for number in _redistribute(slots, redactor)}
    for number, event in events.items():
        if mask_mcp_servers(event) | bool(changed and (drop_logprobs(event) or number in changed)):
            lines[number] = f"data: {dumps(event).decode()}"
    return "".join(
        _masked_event(line, events[number], provider.PIECES, redactor) if number in events else redactor.text(line)
        for number, line in enumerate(lines)
    )


def _masked_event(line: str, event: Json, members: tuple[str, ...], redactor: Redactor) -> str:
    """Masks all but the pieces of texts. They were masked whole, and alone a piece may look like a secret."""
    if redactor.document(line) == line:
        return line
    texts = []
    for _, holder, key in _pieces(event, members):
        texts.append(holder[key])
        holder[key] = ""
    if (masked := loads(redactor.document(dumps(event).decode()))) == event:
        return line
    for (_, holder, key), text in zip(_pieces(masked, members), texts, strict=False):
        holder[key] = text
    return f"data: {dumps(masked).decode()}"


def _events(lines: list[str]) -> Iterator[tuple[int, Json]]:
    """Gives each event with its line. One that spans several is moved onto the first.

    Every other item of `lines` is a line's end.
    """
    data: list[int] = []
    for number in range(0, len(lines) + 2, 2):
        line = lines[number] if number < len(lines) else ""
        if line.removeprefix("\ufeff").startswith("data:"):
            data.append(number)
        elif data and not line:
            with suppress(ValueError):
                text = "".join(lines[each].partition(":")[2] for each in data)
                yield data[0], loads(text)
                for each in data[1:]:
                    lines[data[0]], lines[each - 1], lines[each] = f"data:{text}", "", ""
            data = []


def _pieces(
    value: Json, members: tuple[str, ...], path: tuple[str, ...] = ()
) -> Iterator[tuple[Hashable, dict[str, Json], str]]:
    for holder in as_dicts(value if isinstance(value, list) else [value]):
        place = (*path, *(as_text(holder.get(name)) for name in _PLACES if name != "type" or not path))
        for key, item in holder.items():
            if not isinstance(item, str):
                yield from _pieces(item, members, (*place, key))
            elif key in members or (key not in _LABELS and not set(members).isdisjoint(path)):
                yield (*place, key), holder, key


def _redistribute(slots: list[Slot], redactor: Redactor) -> Iterator[int]:
    """Pieces before the first secret and after the last stay as they are. Yields the lines that changed."""
    if is_cumulative(pieces := [holder[key] for _, holder, key in slots]):
        yield from _mask_each_start(slots, redactor)
        return
    text = "".join(pieces)
    if (masked := redactor.text(text)) == text:
        return
    first = _shared_start(text, masked)
    tail = _shared_start(text[first:][::-1], masked[first:][::-1])
    middle, last, start = masked[first : len(masked) - tail], len(text) - tail, 0
    for number, holder, key in slots:
        end = start + len(holder[key])
        if end >= first and start <= last:
            holder[key], middle = text[start:first] + middle + text[last:end], ""
            yield number
        start = end


def _mask_each_start(slots: list[Slot], redactor: Redactor) -> Iterator[int]:
    """Masks pieces of which each is a longer start of the whole. One that ends inside a secret ends before it."""
    masked = redactor.text(text := max((holder[key] for _, holder, key in slots), key=len))
    safe = _shared_start(text, masked)
    for number, holder, key in slots:
        if len(holder[key]) > safe:
            holder[key] = masked if holder[key] == text else text[:safe]
            yield number


def _shared_start(one: str, other: str) -> int:
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
