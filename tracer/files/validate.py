"""What a recording from outside must satisfy, so that storing, diagnosing and showing it cannot fail."""

import re
from collections.abc import Iterator

import msgspec

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import parsed
from calltape.tracer.model import Json, Recording, requests_of
from calltape.tracer.reader.shared_history import pieces

DEEPEST = 200  # levels of nesting; well within what Python's own JSON functions can follow
TOO_DEEP = f"It is nested more than {DEEPEST} levels deep."
MISSHAPEN = (msgspec.ValidationError, UnicodeError)  # `msgspec.convert` raises the second for a key's lone surrogate
_ID = re.compile("[0-9a-f]{32}")
_SPAN_ID = re.compile("[ -~]{0,64}")
_TIMES = ("started_at", "first_chunk_at", "ended_at")


def check(recording: Recording) -> None:
    """Raises InputError for a recording whose ids, times, statuses or nesting calltape could not handle."""
    scope, steps = recording.scope, requests_of(recording)
    if not _ID.fullmatch(recording.id) or (scope.parent_id and not _ID.fullmatch(scope.parent_id)):
        raise InputError("A conversation's id must be 32 lower-case hex digits.")
    for kind, parts in (("round", recording.exchanges), ("tool run", recording.runs), ("action", recording.actions)):
        if len({part.id for part in parts}) < len(parts):
            raise InputError(f"Each {kind} needs an id of its own.")
    for part in (scope, *steps, *recording.runs, *recording.actions):
        if not _SPAN_ID.fullmatch(getattr(part, "id", "")):
            raise InputError("The id of a round, a tool run or an action must be at most 64 ASCII characters.")
        for name in _TIMES:
            check_time(name, getattr(part, name, None))
    statuses = [part.status for parts in (steps, scope.http, scope.startup_http) for part in parts]
    if any(not 0 <= (status or 0) < 1000 for status in statuses):
        raise InputError('A "status" is not an HTTP status.')
    try:
        _check_depth(list(_values(recording)))
    except RecursionError:
        raise InputError(TOO_DEEP) from None


def check_time(name: str, value: int | None) -> None:
    if value is not None and not 0 <= value < 2**63:
        raise InputError(f'"{name}" is not a time in nanoseconds between the years 1970 and 2262.')


def _values(recording: Recording) -> Iterator[Json]:
    """Every free-form value. An object that rounds share comes once."""
    scope = recording.scope
    for exchange in requests_of(recording):
        if len(exchange.body) > 2 * DEEPEST and exchange.body.count("[") + exchange.body.count("{") > DEEPEST:
            yield parsed(exchange.body)
        yield exchange.error and exchange.error.state
    yield from pieces(recording)
    yield from (scope.functions, scope.mcp, scope.error and scope.error.state, scope.entry and scope.entry.arguments)
    yield from (call.error.state for call in (*scope.http, *scope.startup_http) if call.error)
    for run in recording.runs:
        yield from (run.input, run.output, run.envelope, run.error and run.error.state)


def _check_depth(values: list[Json]) -> None:
    for _ in range(DEEPEST + 1):
        inside = (
            value.values() if isinstance(value, dict) else value for value in values if isinstance(value, (dict, list))
        )
        if not (values := [item for items in inside for item in items]):
            return
    raise InputError(TOO_DEEP)
