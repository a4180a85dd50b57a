"""Tells what each JSON value of a file is, by its shape and never by the file's name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec

from calltape.tracer.errors import InputError
from calltape.tracer.files import chat_log, chat_log_export, request_log, tape
from calltape.tracer.files.forms import CONTAINERS, generations, translate
from calltape.tracer.files.forms.base import Generation
from calltape.tracer.files.json_values import Located
from calltape.tracer.files.log_prefixes import labels_in
from calltape.tracer.files.validate import MISSHAPEN, TOO_DEEP
from calltape.tracer.jsontext import as_dict, as_list
from calltape.tracer.model import Json, Recording
from calltape.tracer.otel.span import Span
from calltape.tracer.otel.trace_files import spans_in

STORE_FORMAT, NOTES = "calltape.store", "store"
_FORMS = "a chat log, a request with its reply, a tape or spans"


class Notes(msgspec.Struct, omit_defaults=True):
    """What a store knows of a conversation beside its recording. An exported tape holds it as `store`."""

    stored_at: int | None = None  # for one that has no times of its own
    muted: list[str] = []  # the keys of findings


class StoreNotes(msgspec.Struct, tag_field="format", tag=STORE_FORMAT, omit_defaults=True):
    """What a store knows that belongs to no conversation."""

    muted_problems: list[tuple[str, str, str]] = []  # symptom, tool and cause
    losses: dict[str, Annotated[int, msgspec.Meta(ge=0, lt=2**40)]] = {}  # by reason


@dataclass(slots=True)
class Whole:
    recording: Recording  # it may be folded: see `shared_history`
    notes: Notes | None = None
    origin: chat_log_export.Origin | None = None  # of a chat log that calltape wrote
    named_by_content: bool = False  # it came without a conversation's id, so it may be a stored log that has grown
    labels: str = ""  # see `log_prefixes`
    prefixes: Sequence[bytes] = ()
    continues: bool = False  # it is known to be the stored log of its id, grown


Record = Whole | list[Span] | StoreNotes | InputError


def records(values: Iterable[Located]) -> Iterator[tuple[int, Record]]:
    """Yields each record with the line on which it starts. Messages that stand on lines of their own are one log."""
    held: list[tuple[int, Whole]] = []  # the first logs of a conversation that had several histories
    for line, record in _records(values):
        origin = record.origin if isinstance(record, Whole) else None
        if held and not (origin and origin.part == len(held) + 1 and _same_conversation(origin, held[0][1])):
            yield from held
            held = []
        if not (isinstance(record, Whole) and origin and origin.part == len(held) + 1):
            yield line, record
            continue
        held.append((line, record))
        if origin.part == origin.parts:
            yield held[0][0], Whole(chat_log_export.rejoined(origin.id, [whole.recording for _, whole in held]))
            held = []
    yield from held


def _same_conversation(origin: chat_log_export.Origin, other: Whole) -> bool:
    return other.origin is not None and other.origin.id == origin.id


def _records(values: Iterable[Located]) -> Iterator[tuple[int, Record]]:
    reader, loose, loose_line = _Reader(), list[Json](), 0
    for line, value in values:
        if isinstance(value, InputError):
            yield line, value
        elif translate.is_message(value):
            loose_line = loose_line or line
            loose.append(value)
            if len(loose) > chat_log.MOST_MESSAGES:
                limit = f"The log passes the limit of {chat_log.MOST_MESSAGES:,} messages"
                yield line, InputError(f"{limit}, so it and the rest of the file are skipped. Split it.")
                loose = []
                break
        elif any(map(translate.is_message, as_list(value))) or not as_list(value):
            yield from reader.read(line, value)
        else:
            for number, item in enumerate(value, 1):
                yield from reader.read(line, item, f"Item {number}: ")
    if loose:
        yield from reader.read(loose_line, loose)
    yield from reader.close()


def _or_refusal(line: int, place: str, read: Iterable[tuple[int, Record]]) -> Iterator[tuple[int, Record]]:
    """Yields the records, and then the error that ended them, if one did. An error says where in its value it is."""
    try:
        yield from read
    except (InputError, *MISSHAPEN) as error:
        yield line, InputError(f"{place}{error}")
    except RecursionError:
        yield line, InputError(f"{place}{TOO_DEEP}")


class _Reader:
    """Reads the values of one file. It holds back pairs and generations, whose conversations may go on."""

    def __init__(self) -> None:
        self._joiner, self._traces = request_log.Joiner(), generations.Traces()

    def read(self, line: int, value: Json, place: str = "") -> Iterator[tuple[int, Record]]:
        fields = {"messages": value} if isinstance(value, list) else as_dict(value)
        return _or_refusal(line, place, self._unpacked(line, fields, place))

    def close(self) -> Iterator[tuple[int, Record]]:
        yield from self._closed(self._traces.close())
        yield from ((line, Whole(recording, named_by_content=True)) for line, recording in self._joiner.close())

    def _unpacked(self, line: int, fields: dict[str, Json], place: str) -> Iterator[tuple[int, Record]]:
        container = None if "messages" in fields else next((each for each in CONTAINERS if each.owns(fields)), None)
        if not container:
            yield from self._one(line, fields)
            return
        for number, item in enumerate(container.unpack(fields), 1):
            if isinstance(item, Generation):
                yield from self._closed(self._traces.add(line, item))
            else:
                yield from _or_refusal(line, f"{place}Conversation {number}: ", self._one(line, item))

    def _one(self, line: int, fields: dict[str, Json]) -> Iterator[tuple[int, Record]]:
        fields = translate.as_pair(fields)
        if not request_log.is_pair(fields):
            yield line, _record(fields)
            return
        for start, recording in self._joiner.add(line, fields):
            yield start, Whole(recording, named_by_content=True)

    def _closed(self, traces: list[generations.Trace]) -> Iterator[tuple[int, Record]]:
        for trace in traces:
            place = f"Trace {trace.id[:64]!r}: " if trace.id else ""
            yield from _or_refusal(trace.line, place, self._trace(trace, place))

    def _trace(self, trace: generations.Trace, place: str) -> Iterator[tuple[int, Record]]:
        """A trace is a conversation. Some programs start one for each model call, so a lone call may join others."""
        calls, pairs = trace.generations(), list[dict[str, Json]]()
        if calls[0].is_summary:
            yield from self._one(trace.line, generations.log_of(calls[0]))
            return
        for number, call in enumerate(calls, 1):
            try:
                pairs.append(generations.pair_of(call, pairs[-1] if pairs else {}))
            except InputError as error:
                yield trace.line, InputError(f"{place}Generation {number}: {error}")
        if pairs:
            yield from self._one(trace.line, {"id": trace.id} | ({"exchanges": pairs} if pairs[1:] else pairs[0]))


def _record(fields: dict[str, Json]) -> Record:
    if tape.is_tape(fields):
        return whole_in(fields)
    if fields.get("format") == STORE_FORMAT:
        return msgspec.convert(fields, StoreNotes)
    if "exchanges" in fields:
        return Whole(request_log.recording_in(fields), named_by_content=True, labels=labels_in(fields))
    fields = translate.with_messages(fields)
    if "messages" in fields or isinstance(fields.get("input"), list):
        # What calltape has exported stays as it was recorded, with whatever faults its messages have.
        log, origin = chat_log_export.exported_in(fields) or (chat_log.recording_in(translate.log(fields)), None)
        return Whole(log, origin=origin, named_by_content=True, labels=labels_in(fields))
    if (spans := spans_in(fields)) is not None:
        return spans
    keys = ", ".join(repr(key[:30]) for key in list(fields)[:6])
    raise InputError(
        f'This is not {_FORMS}. A chat log needs "messages"' + (f", and this has {keys}." if keys else ".")
    )


def whole_in(document: Json) -> Whole:
    """Reads a parsed tape with its notes. Raises InputError for a malformed one."""
    recording = tape.recording_in(document, folded=True)
    try:
        return Whole(recording, msgspec.convert(document.get(NOTES), Notes | None))
    except MISSHAPEN as error:
        raise InputError(f'The tape is malformed in "{NOTES}": {error}') from error
