"""Tells what each JSON value of a file is, by its shape and never by the file's name."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from calltape.tracer.errors import InputError
from calltape.tracer.formats import chatlog, pairs, tape
from calltape.tracer.formats.checking import TOO_DEEP
from calltape.tracer.formats.jsonstream import Located
from calltape.tracer.formats.jsontext import as_dict, as_list
from calltape.tracer.formats.spans.exports import spans_in
from calltape.tracer.formats.spans.span import Span
from calltape.tracer.model import Json, Recording

MUTES_FORMAT, NOTES = "calltape.mutes", "store"
_FORMS = "a chat log, a request with its reply, a tape or spans"


class Notes(msgspec.Struct, omit_defaults=True):
    """What a store knows of a conversation beside its recording. An exported tape holds it as `store`."""

    stored_at: int | None = None  # for one that has no times of its own
    muted: list[str] = []  # the keys of findings


class MutedProblems(msgspec.Struct, tag_field="format", tag=MUTES_FORMAT):
    problems: list[tuple[str, str, str]]  # symptom, tool and cause


@dataclass(slots=True)
class Whole:
    recording: Recording
    notes: Notes | None = None


Record = Whole | list[Span] | MutedProblems | InputError


def records(values: Iterable[Located]) -> Iterator[tuple[int, Record]]:
    """Each with the line on which it starts. Messages that stand on lines of their own are one log."""
    joiner, loose, loose_line = pairs.Joiner(), list[Json](), 0
    for line, value in values:
        if isinstance(value, InputError):
            yield line, value
        elif chatlog.is_message(value) and "messages" not in value:
            loose_line = loose_line or line
            if len(loose) <= chatlog.MOST_MESSAGES:
                loose.append(value)
        elif _is_log(value) or not isinstance(value, list):
            yield from _read(line, value, joiner)
        else:
            for number, item in enumerate(value, 1):
                yield from _read(line, item, joiner, f"Item {number}: ")
    if loose:
        yield from _read(loose_line, loose, joiner)
    yield from ((line, Whole(recording)) for line, recording in joiner.close())


def _is_log(value: Json) -> bool:
    return any(chatlog.is_message(item) and "messages" not in item for item in as_list(value))


def _read(line: int, value: Json, joiner: pairs.Joiner, place: str = "") -> Iterator[tuple[int, Record]]:
    fields = {"messages": value} if isinstance(value, list) else as_dict(value)
    try:
        if pairs.is_pair(fields):
            yield from ((start, Whole(recording)) for start, recording in joiner.add(line, fields))
        else:
            yield line, _record(fields)
    except (InputError, msgspec.ValidationError) as error:
        yield line, InputError(f"{place}{error}")
    except RecursionError:
        yield line, InputError(f"{place}{TOO_DEEP}")


def _record(fields: dict[str, Json]) -> Record:
    if tape.is_tape(fields):
        return whole_in(fields)
    if fields.get("format") == MUTES_FORMAT:
        return msgspec.convert(fields, MutedProblems)
    if "exchanges" in fields:
        return Whole(pairs.recording_in(fields))
    if "messages" in fields or isinstance(fields.get("input"), list):
        return Whole(chatlog.recording_in(fields))
    if (spans := spans_in(fields)) is not None:
        return spans
    keys = ", ".join(repr(key[:30]) for key in list(fields)[:6])
    raise InputError(
        f'This is not {_FORMS}. A chat log needs "messages"' + (f", and this has {keys}." if keys else ".")
    )


def whole_in(document: Json) -> Whole:
    """Of a parsed tape. Raises InputError."""
    recording = tape.recording_in(document)
    try:
        return Whole(recording, msgspec.convert(document.get(NOTES), Notes | None))
    except msgspec.ValidationError as error:
        raise InputError(f'The tape is malformed in "{NOTES}": {error}') from error
