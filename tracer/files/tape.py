"""A tape: one recording as a self-contained, versioned JSON file. `loads(dumps(recording)) == recording`.

It is written to be read and diffed. Fields at their default are left out, and a reply's JSON stands as JSON. What a
request repeats of an earlier one is a reference, so a tape grows no faster than its rounds:

    {"$round": 1}                        this member is the same as in round 1
    {"$round": 1, "from": 0, "to": 2}    in a history: these items of round 1's, as a Python slice
    {"$literal": ...}                    a value that would itself look like one of these

Everything here is a stored format. A reader ignores fields that it does not know, so adding one needs no new version.
"""

import dataclasses
import itertools
import json
import operator
import re
from collections.abc import Iterator

import msgspec

from calltape.tracer import jsontext
from calltape.tracer.errors import InputError
from calltape.tracer.model import Action, Exchange, Json, Recording, Scope, ToolRun
from calltape.tracer.providers import HISTORY_KEYS, PROVIDERS, check_api
from calltape.tracer.reader.shared_history import SO_FAR, is_folded

FORMAT, VERSION = "calltape.tape", 1
MOST_REPEATED = 50_000_000  # items that a tape's references may stand for: a few lines could ask for any number
_LONGEST_INLINE = 80  # bytes; a shorter member reads better than a reference to it
_SPACING: dict[str, dict[str, Json]] = {"compact": {"separators": (",", ":")}, "spaced": {}, "indented": {"indent": 2}}


def dumps(recording: Recording) -> bytes:
    return jsontext.dumps(document_of(recording), indent=2) + b"\n"


def loads(data: bytes | str) -> Recording:
    """Reads a tape, whose rounds then share their message objects. Raises InputError for a malformed one."""
    try:
        document = jsontext.loads(data)
    except ValueError as error:
        raise InputError(f"The tape is not JSON: {error}") from error
    return recording_in(document)


def is_tape(document: Json) -> bool:
    return isinstance(document, dict) and document.get("format") == FORMAT


def document_of(recording: Recording) -> dict[str, Json]:
    requests = _Shortener()
    parts = {
        "scope": _facts(recording.scope),
        "rounds": [_exchange_facts(exchange, requests) for exchange in recording.exchanges],
        "tail": recording.tail and _exchange_facts(recording.tail, requests),
        "tool_runs": [_facts(run) for run in recording.runs],
        "actions": [_facts(action) for action in recording.actions],
    }
    return {"format": FORMAT, "version": VERSION, "id": recording.id, **{k: v for k, v in parts.items() if v}}


class _Document(msgspec.Struct):
    id: str
    scope: Scope = msgspec.field(default_factory=Scope)
    rounds: list[dict[str, Json]] = []
    tail: dict[str, Json] | None = None
    tool_runs: list[ToolRun] = []
    actions: list[Action] = []


def recording_in(document: Json, *, folded: bool = False) -> Recording:
    """Reads a parsed tape. For `folded`, see `shared_history`. Raises InputError."""
    if not is_tape(document):
        raise InputError(f'This is not a tape: it lacks "format": "{FORMAT}".')
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise InputError("The tape is malformed: it has no version number.")
    if version > VERSION:
        raise InputError(f"The tape is of version {version}, and this release reads up to {VERSION}. Upgrade calltape.")
    place, requests, steps = "", _Expander(folded), []
    try:
        tape = msgspec.convert(document, _Document)
        if not re.fullmatch("[0-9a-f]{32}", tape.id):
            raise ValueError("its id is not 32 lower-case hex digits")
        for number, facts in enumerate([*tape.rounds, *([] if tape.tail is None else [tape.tail])], 1):
            place = f" in round {number}"
            exchange = msgspec.convert({**facts, "body": _body_text(facts.get("body", ""))}, Exchange)
            check_api(exchange.api)
            exchange.request = requests.expand(exchange)
            steps.append(exchange)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The tape is malformed{place}: {error}") from error
    tail = None if tape.tail is None else steps.pop()
    return Recording(tape.id, tape.scope, steps, tape.tool_runs, tape.actions, tail)


def _facts(part: Json) -> dict[str, Json]:
    facts = {}
    for field in dataclasses.fields(part):
        value = getattr(part, field.name)
        if value != (field.default_factory() if callable(field.default_factory) else field.default):
            facts[field.name] = _facts(value) if dataclasses.is_dataclass(value) else value
            if type(value) is list and value and dataclasses.is_dataclass(value[0]):
                facts[field.name] = [*map(_facts, value)]
    return facts


def _exchange_facts(exchange: Exchange, requests: "_Shortener") -> dict[str, Json]:
    facts = _facts(exchange) | {"request": requests.shorten(exchange)}
    if exchange.body:
        facts["body"] = _readable_body(exchange)
    return facts


def _readable_body(exchange: Exchange) -> Json:
    """JSON with the layout that gives the same text back; else a stream's events; else the text."""
    if exchange.streamed:
        return {"events": exchange.body.split("\n\n")}
    try:
        value = jsontext.loads(exchange.body)
    except ValueError:
        return exchange.body
    ending = " newline" if exchange.body.endswith("\n") else ""
    for spacing, escapes in itertools.product(_SPACING, ("", " ascii") if exchange.body.isascii() else ("",)):
        if _body_text(body := {"layout": spacing + escapes + ending, "json": value}) == exchange.body:
            return body
    return exchange.body


class _Body(msgspec.Struct):
    events: list[str] | None = None
    layout: str = "compact"
    json: Json = None


def _body_text(readable: Json) -> str:
    if isinstance(readable, str):
        return readable
    body = msgspec.convert(readable, _Body)
    if body.events is not None:
        return "\n\n".join(body.events)
    spacing, *options = body.layout.split(" ")
    if spacing not in _SPACING:
        raise ValueError(f"a body's layout starts with one of {', '.join(_SPACING)}")
    return json.dumps(body.json, ensure_ascii="ascii" in options, **_SPACING[spacing]) + "\n" * ("newline" in options)


def _has(value: Json, key: str) -> bool:
    return isinstance(value, dict) and key in value


def _literal(value: Json) -> Json:
    return {"$literal": value} if _has(value, "$round") or _has(value, "$literal") else value


@dataclasses.dataclass(slots=True)
class _Thread:
    """Rounds in a row, each of whose histories starts with the one before."""

    number: int  # of the latest
    texts: list[bytes]  # of its history


class _Shortener:
    """Values are told apart by their text, because in Python 1 == 1.0 == True. Each object is serialised once."""

    def __init__(self) -> None:
        self._texts: dict[int, bytes] = {}  # by id; the recording keeps the objects alive
        self._thread, self._history = _Thread(0, []), list[Json]()  # of the round before
        self._items: dict[bytes, tuple[_Thread, int]] = {}  # the latest thread that sent it, and where first
        self._members: dict[tuple[str, bytes], int] = {}

    def shorten(self, exchange: Exchange) -> dict[str, Json]:
        number, history_key = self._thread.number + 1, PROVIDERS[exchange.api].HISTORY
        history = self._shortened(jsontext.as_list(exchange.request.get(history_key)), number)
        request: dict[str, Json] = {}
        for key, value in exchange.request.items():
            if key == history_key and isinstance(value, list):
                request[key] = history
            else:
                first = self._members.setdefault((key, text := self._text(value)), number)
                request[key] = {"$round": first} if first < number and len(text) > _LONGEST_INLINE else _literal(value)
        return request

    def _shortened(self, history: list[Json], number: int) -> list[Json]:
        grown = len(history) >= len(self._history) and all(map(operator.is_, history, self._history))
        thread = self._thread if grown else _Thread(number, [])
        added = history[len(thread.texts) :]
        texts = [self._text(item) for item in added]
        repeated = [{"$round": thread.number, "from": 0, "to": len(thread.texts)}] if thread.texts else []
        pieces = [*repeated, *self._pieces(added, texts)]
        for index, text in enumerate(texts, len(thread.texts)):
            if text not in self._items or self._items[text][0] is not thread:
                self._items[text] = thread, index
        thread.number, self._thread, self._history = number, thread, history
        thread.texts += texts
        return pieces

    def _pieces(self, items: list[Json], texts: list[bytes]) -> Iterator[Json]:
        at = 0
        while at < len(items):
            length = 1
            if seen := self._items.get(texts[at]):
                earlier, start = seen
                longest = min(len(texts) - at, len(earlier.texts) - start)
                length = next((n for n in range(longest) if texts[at + n] != earlier.texts[start + n]), longest)
                yield {"$round": earlier.number, "from": start, "to": start + length}
            else:
                yield _literal(items[at])
            at += length

    def _text(self, value: Json) -> bytes:
        if (text := self._texts.get(id(value))) is None:
            text = self._texts[id(value)] = jsontext.dumps(value)
        return text


class _Expander:
    def __init__(self, folded: bool) -> None:
        self._folded = folded
        self._requests: list[dict[str, Json]] = []
        self._histories: list[tuple[list[Json], int]] = []  # each is so many items of a list, which folded ones share
        self._repeated = 0

    def expand(self, exchange: Exchange) -> dict[str, Json]:
        request: dict[str, Json] = {}
        history: list[Json] = []
        for key, value in exchange.request.items():
            if key == PROVIDERS[exchange.api].HISTORY and isinstance(value, list):
                folds = self._folded and self._continues(exchange.request, key)
                for piece in value[folds:]:
                    history += self._items(piece) if _has(piece, "$round") else [_unwrapped(piece)]
                request[key] = [SO_FAR, *history] if folds else history[:]
                if folds:
                    (so_far := self._histories[-1][0]).extend(history)
                    history = so_far
            elif not _has(value, "$round"):
                request[key] = _unwrapped(value)
            elif key in (earlier := self._requests[index := self._index(value)]):
                request[key] = earlier[key]
                if is_folded(jsontext.as_list(earlier[key])):
                    request[key] = self._items({"$round": index + 1, "from": 0, "to": self._histories[index][1]})
            else:
                raise ValueError(f"round {value['$round']} has no {key[:40]!r} to repeat")
        self._requests.append(request)
        self._histories.append((history, len(history)))
        return request

    def _continues(self, request: dict[str, Json], key: str) -> bool:
        """Whether its history starts with all of the last one, and neither request has another that could be meant."""
        if not (self._requests and request[key] and (length := self._histories[-1][1])):
            return False
        if any(name != key and name in each for each in (request, self._requests[-1]) for name in HISTORY_KEYS):
            return False
        first = request[key][0]
        if first != {"$round": len(self._requests), "from": 0, "to": length} or {*map(type, first.values())} != {int}:
            return False
        self._count(length)
        return True

    def _index(self, reference: dict[str, Json]) -> int:
        number = reference["$round"]
        if type(number) is not int or not 1 <= number <= len(self._requests):
            raise ValueError('"$round" must name an earlier round')
        return number - 1

    def _items(self, reference: dict[str, Json]) -> list[Json]:
        items, length = self._histories[self._index(reference)]
        start, end = reference.get("from"), reference.get("to")
        if type(start) is not int or type(end) is not int or not 0 <= start <= end <= length:
            raise ValueError(f'"from" and "to" must lie within the {length} items of round {reference["$round"]}')
        self._count(end - start)
        return items[start:end]

    def _count(self, items: int) -> None:
        self._repeated += items
        if self._repeated > MOST_REPEATED:
            raise ValueError(f"its histories pass the limit of {MOST_REPEATED:,} items in all")


def _unwrapped(value: Json) -> Json:
    return value["$literal"] if _has(value, "$literal") else value
