"""A store as pandas DataFrames, for notebooks.

Each function takes the store (default: CALLTAPE_DB, else the project's) and the same filters, which choose
conversations. `model` also chooses among rounds, and `tool` and `symptom` among rows with such a column. They join on
`conversation_id` and `round`. Columns and their types are the same when a frame is empty. Columns are promised: add
one, and never rename or remove one.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict, Unpack

from calltape import full_package
from calltape.tracer.model import Conversation, Usage
from calltape.tracer.reports import json_output, symptom_names
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.reports.retrieval import as_shown
from calltape.tracer.reports.time_filters import moment
from calltape.tracer.store import queries
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.location import Database

if _advice := full_package.lacking("calltape.frames"):
    raise ModuleNotFoundError(_advice, name="pandas")

import pandas as pd

__all__ = ["conversations", "findings", "rounds", "tool_calls"]

_TEXT, _COUNT, _NUMBER, _FLAG, _TIME, _ANY = "string", "Int64", "Float64", "boolean", "datetime64[ns, UTC]", "object"

_Row = dict[str, Any]


class _Filters(TypedDict, total=False):
    since: datetime | timedelta | str  # a timedelta, or text such as "7d", is an age; a time without a zone is local
    until: datetime | timedelta | str
    model: str
    tool: str
    tag: str
    symptom: str
    user: str
    session: str
    search: str
    limit: int  # the newest so many conversations; 0 for all


_CONVERSATIONS = {
    **dict.fromkeys(("conversation_id", "name", "question", "source", "status", "model", "user", "session"), _TEXT),
    "parent_id": _TEXT,
    "tags": _ANY,
    "started_at": _TIME,
    "seconds": _NUMBER,
    **dict.fromkeys(("round_count", "call_count", "input_tokens", "output_tokens", "cached_tokens"), _COUNT),
    "cost": _NUMBER,
    "finding_count": _COUNT,
    "symptoms": _ANY,
}
_ROUNDS = {
    "conversation_id": _TEXT,
    "round": _COUNT,
    "follows": _COUNT,
    "api": _TEXT,
    "model": _TEXT,
    "status": _COUNT,
    "streamed": _FLAG,
    "started_at": _TIME,
    "seconds": _NUMBER,
    "first_chunk_seconds": _NUMBER,
    **dict.fromkeys(("message_count", "call_count", "input_tokens", "output_tokens", "cached_tokens"), _COUNT),
    **dict.fromkeys(("finish_reason", "text", "error"), _TEXT),
}
_TOOL_CALLS = {
    "conversation_id": _TEXT,
    "round": _COUNT,
    "call_index": _COUNT,
    **dict.fromkeys(("call_id", "tool", "arguments", "result", "capture", "error"), _TEXT),
    "started_at": _TIME,
    "seconds": _NUMBER,
}
_FINDINGS = {
    "conversation_id": _TEXT,
    "round": _COUNT,
    "call_index": _COUNT,
    **dict.fromkeys(("key", "symptom", "cause", "confidence", "side", "tool", "call_id", "path", "message"), _TEXT),
    **dict.fromkeys(("evidence", "expected", "likely_cause", "remedy", "caused_by"), _TEXT),
}


def conversations(db: Database = None, **filters: Unpack[_Filters]) -> pd.DataFrame:
    """A row for each conversation, newest first. `cost` is in US dollars."""
    return _frame(_CONVERSATIONS, db, filters, _conversation_rows)


def rounds(db: Database = None, **filters: Unpack[_Filters]) -> pd.DataFrame:
    """A row for each model request and its reply."""
    return _frame(_ROUNDS, db, filters, _each(_round_rows))


def tool_calls(db: Database = None, **filters: Unpack[_Filters]) -> pd.DataFrame:
    """A row for each call that a model asked for, with its raw arguments, its result and the run that answered it."""
    return _frame(_TOOL_CALLS, db, filters, _each(_call_rows))


def findings(db: Database = None, **filters: Unpack[_Filters]) -> pd.DataFrame:
    """A row for each finding of the chosen conversations that is not muted."""
    return _frame(_FINDINGS, db, filters, _each(_finding_rows) if filters.get("model") else _stored_finding_rows)


_Rows = Callable[[Diagnoser, list[str]], Iterable[_Row]]


def _frame(columns: dict[str, str], db: Database, filters: _Filters, rows_of: _Rows) -> pd.DataFrame:
    if unknown := sorted(filters.keys() - _Filters.__optional_keys__):
        raise TypeError(f"There is no filter {unknown[0]!r}. The filters are {', '.join(_Filters.__annotations__)}.")
    exact = _exact(filters)
    since, until = _nanoseconds(filters.get("since"), "since"), _nanoseconds(filters.get("until"), "until")
    if exact.get("symptom") == "any":
        exact.update(symptom="", faulty=True)
    where = queries.Filter(since, until, **exact)
    narrowing: _Row = {name: exact[name] for name in ("tool", "symptom") if name in columns and exact.get(name)}
    if "round" in columns and where.model:
        narrowing["model"] = where.model
    values: dict[str, list[Any]] = {name: [] for name in columns}
    with open_store(db, missing_ok=True) as store:
        if store.empty:
            logging.getLogger("calltape").warning("calltape: there is no store at %s.", store.location)
        diagnoser = Diagnoser(store)
        diagnoser.refresh()
        symptom_names.check({where.symptom} - {""}, "symptom", store)
        chosen = queries.ids(store, as_shown(where, diagnoser.redactor), limit=filters.get("limit") or None)
        for row in rows_of(diagnoser, chosen):
            if all(row[name] == wanted for name, wanted in narrowing.items()):
                for name, column in values.items():
                    column.append(row[name])
    return pd.DataFrame({name: _series(values[name], kind) for name, kind in columns.items()})


def _exact(filters: _Filters) -> dict[str, Any]:
    """The filters that name a value. None is no filter."""
    given = {name: value for name, value in filters.items() if value is not None}
    for name, value in given.items():
        if _Filters.__annotations__[name] is str and not isinstance(value, str):
            raise TypeError(f"The filter {name} takes one string, not {value!r}.")
    return {name: value for name, value in given.items() if name not in ("since", "until", "limit")}


def _series(values: list[Any], kind: str) -> "pd.Series[Any]":
    if kind == _TIME:  # through integers: floats would round the nanoseconds
        return pd.to_datetime(pd.Series(values, dtype="Int64"), unit="ns", utc=True)
    if kind == _TEXT:  # Arrow refuses lone surrogates
        values = [value and value.encode("utf-8", "backslashreplace").decode() for value in values]
    return pd.Series(values, dtype=kind)


def _nanoseconds(when: datetime | timedelta | str | None, name: str) -> int | None:
    if isinstance(when, timedelta):
        when = datetime.now(UTC) - when
    return moment(str(when or ""), name)


def _seconds(start: int | None, end: int | None) -> float | None:
    return None if start is None or end is None else (end - start) / 1e9


def _conversation_rows(diagnoser: Diagnoser, ids: list[str]) -> Iterator[_Row]:
    for summary in queries.summaries(diagnoser.store, ids):
        yield vars(summary) | {
            "conversation_id": summary.id,
            "parent_id": summary.parent_id or None,
            "seconds": _seconds(0, summary.duration),
            "finding_count": len(summary.findings),
            "symptoms": sorted({finding.symptom for finding in summary.findings}),
        }


def _stored_finding_rows(diagnoser: Diagnoser, ids: list[str]) -> Iterator[_Row]:
    for summary in queries.summaries(diagnoser.store, ids):
        for finding in summary.findings:
            yield {"conversation_id": summary.id, **json_output.finding(finding)}


def _finding_rows(conversation: Conversation) -> Iterator[_Row]:
    """Yields the findings with the model of each finding's round, which the stored findings lack."""
    models = {step.number: step.model for step in conversation.steps}
    for finding in conversation.findings:
        if not finding.muted:
            model = models.get(finding.round)
            yield {"conversation_id": conversation.id, "model": model, **json_output.finding(finding)}


def _each(rows_of: Callable[[Conversation], Iterable[_Row]]) -> _Rows:
    return lambda diagnoser, ids: (row for each in diagnoser.conversations(ids) for row in rows_of(each))


def _round_rows(conversation: Conversation) -> Iterator[_Row]:
    for round_ in conversation.rounds:
        exchange, reply = round_.exchange, round_.reply
        yield {
            "conversation_id": conversation.id,
            "round": round_.number,
            "follows": round_.follows,
            "api": exchange.api,
            "model": round_.model,
            "status": exchange.status,
            "streamed": exchange.streamed,
            "started_at": exchange.started_at,
            "seconds": _seconds(exchange.started_at, exchange.ended_at),
            "first_chunk_seconds": _seconds(exchange.started_at, exchange.first_chunk_at),
            "message_count": len(round_.messages),
            "call_count": len(round_.calls),
            **{name: reply.usage and getattr(reply.usage, name) for name in Usage.__match_args__},
            "finish_reason": reply.finish_reason or None,
            "text": reply.message and reply.message.text,
            "error": reply.error and f"{reply.error.type}: {reply.error.message}",
        }


def _call_rows(conversation: Conversation) -> Iterator[_Row]:
    for round_ in conversation.rounds:
        for index, (call, result) in enumerate(zip(round_.calls, round_.results, strict=True)):
            run = round_.run_of(index)
            yield {
                "conversation_id": conversation.id,
                "round": round_.number,
                "model": round_.model,
                "call_index": index,
                "call_id": call.id,
                "tool": call.name,
                "arguments": call.arguments,
                "result": result and result.text,
                "capture": run and run.capture,
                "error": run and run.error and f"{run.error.type}: {run.error.message}",
                "started_at": run and run.started_at,
                "seconds": run and _seconds(run.started_at, run.ended_at),
            }
