"""Gathers spans into conversations. Spans may come in any order, in any batches, and more than once.

`gather` reads a batch. `news` sets what it found beside what is stored, and returns only what the store lacks.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from calltape.tracer.jsontext import as_list, as_text, dumps
from calltape.tracer.model import Exchange, Recording, Scope, ToolRun
from calltape.tracer.otel import dialect_adk, dialect_genai, dialect_openinference
from calltape.tracer.otel import semconv as names
from calltape.tracer.otel.deduplicate import Sighting, StoredRounds, new_rounds
from calltape.tracer.otel.dialect_base import Call
from calltape.tracer.otel.span import SERVER, Span
from calltape.tracer.reader.history import server_ids
from calltape.tracer.reader.lineage import opening_of
from calltape.tracer.reader.shared_history import Parser, share_with


class Dialect(Protocol):
    """Reads one convention's spans. None means that the span is not of this dialect, or not of that kind."""

    def model_calls(self, span: Span) -> list[Call] | None: ...
    def tool_run(self, span: Span) -> ToolRun | None: ...
    def is_agent(self, span: Span) -> bool: ...


DIALECTS: tuple[Dialect, ...] = (dialect_adk, dialect_openinference, dialect_genai)  # the first to know a span reads it
_LABELS = (names.USER_ID, names.SESSION_ID, names.CONVERSATION_ID, names.TAGS, "tag.tags")
_UNKNOWN = Scope(source="otlp")
_ROUND_BYTES, _RUN_BYTES = 2000, 100  # about what `Stored` needs for one, a reply's text aside


@dataclass(slots=True)
class Trace:
    """What one batch holds of one conversation."""

    id: str
    scope: Scope = field(default_factory=lambda: Scope(source="otlp"))
    calls: list[Sighting] = field(default_factory=list)
    runs: list[ToolRun] = field(default_factory=list)


@dataclass(slots=True)
class Stored:
    """As much of a stored conversation as `news` needs."""

    scope: Scope
    rounds: StoredRounds = field(default_factory=StoredRounds)
    run_ids: set[str] = field(default_factory=set)
    size: int = _ROUND_BYTES

    @classmethod
    def of(cls, recording: Recording) -> Self:
        (stored := cls(recording.scope)).extend(recording)
        return stored

    def extend(self, partial: Recording) -> bool:
        """Adds what `news` gave. Returns False, and changes nothing, if that would replace a round."""
        if any(exchange.id in self.rounds.ids for exchange in partial.exchanges):
            return False
        if partial.scope != Scope():
            self.scope = partial.scope
            self.size += len(repr(self.scope))
        for exchange in partial.exchanges:
            self.rounds.add(exchange)
            self.size += _ROUND_BYTES + 2 * len(exchange.body) + len(repr(exchange.error))
        self.run_ids.update(run.id for run in partial.runs)
        self.size += _RUN_BYTES * len(partial.runs)
        return True


def gather(spans: Iterable[Span]) -> list[Trace]:
    """Sorts a batch of spans, which must have ids, into traces. One with no calls or runs may be a loop's root."""
    traces: dict[str, Trace] = {}
    parsers: dict[str, Parser] = {}
    parser = None
    for span in spans:
        span.parser = parser = parsers[span.trace_id] = parsers.get(span.trace_id) or Parser(parser)
        _read(span, traces.get(span.trace_id) or traces.setdefault(span.trace_id, Trace(span.trace_id)))
    conversations: dict[str, Trace] = {}
    _join_lone_calls(traces.values())
    for trace in traces.values():
        if (held := conversations.setdefault(trace.id, trace)) is not trace:
            held.scope = joined_scope(held.scope, trace.scope)
            held.calls += trace.calls
            held.runs += trace.runs
    return list(conversations.values())


def _join_lone_calls(traces: Iterable[Trace]) -> None:
    """Gives one id to the rounds of a loop that are each a trace: by the reply that one names, or by their opening."""
    lone = [(trace, call) for trace in traces if not trace.scope.explicit for call in _first_root(trace)]
    named = {_previous_reply(call.exchange) for _, call in lone} - {""}
    by_reply: dict[str, str] = {}
    for trace, call in sorted(lone, key=lambda pair: pair[1].exchange.started_at or 0):
        trace.id = by_reply.get(_previous_reply(call.exchange)) or _loop_id(call.exchange, trace.scope) or trace.id
        if named and call.reply.id in named:
            by_reply[call.reply.id] = trace.id


def _first_root(trace: Trace) -> list[Sighting]:
    return [call for call in trace.calls if call.is_root][:1]


def _previous_reply(exchange: Exchange) -> str:
    return server_ids(exchange.api, exchange.request.get)[0]


def _read(span: Span, trace: Trace) -> None:
    for dialect in DIALECTS:
        if (calls := dialect.model_calls(span)) is not None:
            break
    run = None if calls is not None else next(filter(None, (dialect.tool_run(span) for dialect in DIALECTS)), None)
    for call in calls or ():
        if trace.calls:
            share_with(trace.calls[-1].exchange, call.exchange)
        trace.calls.append(Sighting(call.exchange, (span.recorder, id(dialect)), not span.parent_id))
    if run:
        trace.runs.append(run)
    incomplete = max([call.incomplete for call in calls or ()], default="")
    if calls and span.parent_id and not (incomplete or span.first(*_LABELS)):
        return  # most spans are such, and say nothing of the whole
    scope = Scope(
        source="otlp",
        user=span.text(names.USER_ID),
        session=span.text(names.SESSION_ID, names.CONVERSATION_ID),
        tags=sorted({as_text(tag) for tag in as_list(span.value(names.TAGS, "tag.tags"))}),
        incomplete=incomplete,
    )
    agent = any(dialect.is_agent(span) for dialect in DIALECTS)
    if agent or (not span.parent_id and calls is None):
        scope.name = span.text(names.AGENT_NAME) if agent and span.text(names.AGENT_NAME) else span.name
        scope.started_at, scope.ended_at = span.started_at, span.ended_at
        # A server may hand the model's calls to its client, so the end of its span is not the end of the loop.
        whole_loop = not (span.kind == SERVER or span.parent_id or span.first(names.STITCHED))
        scope.explicit = whole_loop and span.ended_at is not None
        scope.error = span.failure()
    if scope != _UNKNOWN:
        trace.scope = joined_scope(trace.scope, scope)


def joined_scope(one: Scope, other: Scope) -> Scope:
    """Merges two scopes, in either order. The outermost span gives the name, the times and the error."""
    return replace(
        max(one, other, key=_reach),
        user=max(one.user, other.user),
        user_fingerprint=max((each.user, each.user_fingerprint) for each in (one, other))[1],
        session=max(one.session, other.session),
        tags=sorted({*one.tags, *other.tags}),
        incomplete=max(one.incomplete, other.incomplete),
    )


def _reach(scope: Scope) -> tuple[bool, int, int, str]:
    return scope.explicit, (scope.ended_at or 0) - (scope.started_at or 0), scope.ended_at or 0, scope.name


def _loop_id(exchange: Exchange, scope: Scope) -> str | None:
    """Makes one id for the rounds of a loop that has no span around it, where each round is a trace of its own."""
    opening = opening_of(exchange)
    return hashlib.sha256(dumps([scope.user, scope.session, *opening])).hexdigest()[:32] if opening else None


def news(trace: Trace, stored: Stored | None) -> Recording | None:
    """Gives what the store lacks as a partial recording, or None. Its scope is empty if that has not changed."""
    before = stored or Stored(_UNKNOWN)
    scope = joined_scope(before.scope, trace.scope)
    runs = list({run.id: run for run in trace.runs if run.id not in before.run_ids}.values())
    exchanges = new_rounds(trace.calls, before.rounds)
    if exchanges or runs or scope != before.scope:
        return Recording(trace.id, scope if not stored or scope != before.scope else Scope(), exchanges, runs)
    return None
