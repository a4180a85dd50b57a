"""Keeps each profile's summaries, findings, counts, ledgers and search index. `tallies` always sums `marks`."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, Table, bindparam, case, delete, insert, select, tuple_

from calltape.tracer.cost.ledger import Ledger, whole_cost
from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Conversation
from calltape.tracer.store import cost_sums, tables, text_index
from calltape.tracer.store.compression import compress
from calltape.tracer.store.database import Store, insert_into
from calltape.tracer.store.labels import labels_of
from calltape.tracer.store.rollup_rows import marks_of, problem_of, steps_by_model
from calltape.tracer.store.tables import (
    ALL_DAYS,
    ANY,
    DAY,
    DERIVED,
    FACETS,
    FLAGS,
    MEASURES,
    backlog,
    conversations,
    storable_name,
    tallies,
)

_LONGEST_QUESTION = 2000
_MOST_TAGS = 32
_MOST_TEXT = 4 * 2**20  # characters to index in one transaction, which keeps other writers waiting

Row = dict[str, Any]


class Stale(NamedTuple):
    """A conversation that waits for diagnosis."""

    started_at: int
    id: str
    revision: int


@dataclass
class Diagnosed:
    stale: Stale
    conversation: Conversation
    ledgers: Mapping[str | None, Ledger] = field(default_factory=dict)
    damage: str = ""  # why it could not be read; the conversation is then empty


class _Prepared(NamedTuple):
    revision: int
    rows: dict[Table, list[Row]]
    passages: text_index.Passages


def _waiting(profile: int) -> Select[Any]:
    b = backlog.c
    query = select(b.started_at, b.conversation_id, conversations.c.revision).where(b.profile == profile)
    return query.join(conversations, conversations.c.id == b.conversation_id)


def stale(store: Store, profile: int, limit: int, before: Stale | None = None) -> list[Stale]:
    """Gives the newest conversations that wait for diagnosis in a profile."""
    b = backlog.c
    query = _waiting(profile).order_by(b.started_at.desc(), b.conversation_id.desc()).limit(limit)
    if before:
        query = query.where(b.started_at <= before.started_at, tuple_(b.started_at, b.conversation_id) < before[:2])
    with store.reading() as connection:
        return list(map(Stale._make, connection.execute(query)))


def stale_among(store: Store, profile: int, ids: Sequence[str]) -> list[Stale]:
    with store.reading() as connection:
        return list(map(Stale._make, connection.execute(_waiting(profile).where(backlog.c.conversation_id.in_(ids)))))


def save(store: Store, profile: int, results: Iterable[Diagnosed]) -> None:
    """A conversation that changed while it was diagnosed is saved, and stays in the backlog."""
    prepared: dict[str, _Prepared] = {}
    size = 0
    for result in results:
        passages = text_index.passages_of(result.conversation)
        prepared[result.stale.id] = _Prepared(result.stale.revision, _derived_rows(result), passages)
        if (size := size + sum(map(len, passages.values()))) > _MOST_TEXT:
            _save(store, profile, prepared)
            prepared, size = {}, 0
    _save(store, profile, prepared)


def _save(store: Store, profile: int, prepared: Mapping[str, _Prepared]) -> None:
    c, b = conversations.c, backlog.c
    with store.writing() as connection:
        lock = select(c.id).where(c.id == bindparam("id")).with_for_update()
        for name in sorted(prepared):  # one at a time, as Citus asks
            connection.execute(lock, {"id": name}).all()
        waiting = list(map(Stale._make, connection.execute(_waiting(profile).where(b.conversation_id.in_(prepared)))))
        changes, rows = _Changes(), defaultdict[Table, list[Row]](list)
        _remove(connection, [each.id for each in waiting], changes, profile)
        for each in waiting:
            derived = prepared[each.id].rows
            changes.count(profile, derived, [row["tag"] for row in derived[tables.tags]], +1)
            for table, added in derived.items():
                rows[table] += [{**row, "conversation_id": each.id, "profile": profile} for row in added]
        for table in DERIVED:
            if rows[table]:
                connection.execute(insert(table), rows[table])
        text_index.put(connection, profile, {each.id: prepared[each.id].passages for each in waiting})
        changes.apply(connection)
        unchanged = [each.id for each in waiting if each.revision == prepared[each.id].revision]
        connection.execute(delete(backlog).where(b.conversation_id.in_(unchanged), b.profile == profile))


def update_statistics(store: Store) -> None:
    """Call it after saving many. Until a server has seen how many rows there are, it plans a search as if for one."""
    for table in () if store.is_sqlite else (tables.summaries, tables.postings, tables.passages):
        with store.outside_transactions() as connection:
            connection.exec_driver_sql(f"ANALYZE {table.name}")


def forget(connection: Connection, ids: Sequence[str]) -> None:
    """Removes all that any profile has derived from these conversations. Run it alone."""
    changes = _Changes()
    _remove(connection, ids, changes, None)
    changes.apply(connection)
    text_index.forget(connection, ids)
    connection.execute(delete(backlog).where(backlog.c.conversation_id.in_(ids)))


def _remove(connection: Connection, ids: Sequence[str], changes: "_Changes", profile: int | None) -> None:
    def own(table: Table) -> list[ColumnElement[bool]]:
        # The sum keeps the planner off the indexes by profile, which span all conversations.
        return [table.c.conversation_id.in_(ids), *([] if profile is None else [table.c.profile + 0 == profile])]

    tags = defaultdict[tuple[str, int], list[str]](list)
    for row in connection.execute(select(tables.tags).where(*own(tables.tags))):
        tags[row.conversation_id, row.profile].append(row.tag)
    for table in (tables.marks, tables.ledgers):
        for row in connection.execute(select(table).where(*own(table))):
            changes.count(row.profile, {table: [row._asdict()]}, tags[row.conversation_id, row.profile], -1)
    for table in DERIVED:
        connection.execute(delete(table).where(*own(table)))


class _Changes:
    """Changes to `tallies` and `ledger_sums`, gathered so that each row is written once."""

    _KEY = ("profile", "tag", "day", *FACETS, *FLAGS)

    def __init__(self) -> None:
        self._rows: dict[tuple[Any, ...], Row] = {}
        self._costs = cost_sums.Changes()

    def count(self, profile: int, derived: Mapping[Table, list[Row]], tags: list[str], sign: int) -> None:
        self._costs.count(profile, derived.get(tables.ledgers, []), tags, sign)
        for mark in derived.get(tables.marks, []):
            at, facets = mark["started_at"], [mark[name] for name in (*FACETS, *FLAGS)]
            amounts = [(name, sign * mark[name]) for name in MEASURES if mark[name]]
            for key in ((profile, tag, day, *facets) for tag in (ANY, *tags) for day in (ALL_DAYS, at // DAY)):
                if (row := self._rows.get(key)) is None:
                    row = self._rows[key] = dict(zip(self._KEY, key, strict=True), first_at=at, last_at=at)
                    row.update(dict.fromkeys(MEASURES, 0))
                row["first_at"], row["last_at"] = min(at, row["first_at"]), max(at, row["last_at"])
                for name, amount in amounts:
                    row[name] += amount

    def apply(self, connection: Connection) -> None:
        self._costs.apply(connection)
        if not (rows := [self._rows[key] for key in sorted(self._rows)]):
            return
        statement = insert_into(connection, tallies)
        new, old = statement.excluded, tallies.c
        sums: Row = {name: old[name] + new[name] for name in MEASURES}
        sums["first_at"] = case((new.first_at < old.first_at, new.first_at), else_=old.first_at)
        sums["last_at"] = case((new.last_at > old.last_at, new.last_at), else_=old.last_at)
        connection.execute(statement.on_conflict_do_update(index_elements=tallies.primary_key, set_=sums), rows)
        if fewer := [{name: row[name] for name in self._KEY} for row in rows if row["conversations"] < 0]:
            same = [old[name] == bindparam(name) for name in self._KEY]
            connection.execute(delete(tallies).where(*same, old.conversations <= 0), fewer)


def _summary(result: Diagnosed) -> Row:
    conversation, scope = result.conversation, result.conversation.scope
    usages = [round_.reply.usage for round_ in conversation.rounds if round_.reply.usage]
    sent, received = sum(u.input_tokens for u in usages), sum(u.output_tokens for u in usages)
    return {
        "name": scope.name[:_LONGEST_QUESTION],
        "question": conversation.question[:_LONGEST_QUESTION],
        "started_at": result.stale.started_at,
        "model": storable_name(conversation.model),
        "user_id": scope.user,
        "session_id": scope.session,
        "status": "damaged" if result.damage else "finished" if conversation.finished else "unfinished",
        "damage": result.damage,
        "round_count": len(conversation.rounds),
        "call_count": sum(len(round_.calls) for round_ in conversation.rounds),
        "finding_count": sum(not finding.muted for finding in conversation.findings),
        "tokens": sent + received,
        "input_tokens": sent,
        "output_tokens": received,
        "cached_tokens": sum(usage.cached_tokens for usage in usages),
        "duration": max(times) - min(times) if len(times := _times(conversation)) > 1 else -1,
        "cost": -1 if (cost := whole_cost(result.ledgers.get(None, {}))) is None else cost,
    }


def _times(conversation: Conversation) -> list[int]:
    """Every time that was recorded. A chat log has none, and is dated by its import."""
    recording = conversation.recording
    times = [recording.scope.started_at, recording.scope.ended_at]
    times += [moment for e in recording.exchanges for moment in (e.started_at, e.ended_at)]
    times += [moment for run in recording.runs for moment in (run.started_at, run.ended_at)]
    return [moment for moment in times if moment]


def _derived_rows(result: Diagnosed) -> dict[Table, list[Row]]:
    conversation = result.conversation
    when = {"started_at": result.stale.started_at, "timed": bool(_times(conversation))}
    marks = {} if result.damage else marks_of(conversation)
    tags = {storable_name(tag) for tag in conversation.scope.tags[:_MOST_TAGS] if tag}
    return {
        tables.summaries: [_summary(result)],
        tables.findings: [
            {
                **dict(zip(("symptom", "tool", "cause"), problem_of(finding), strict=True)),
                "position": position,
                "muted": finding.muted,
                "data": compress(dumps(dataclasses.asdict(finding))),
            }
            for position, finding in enumerate(conversation.findings)
        ],
        tables.marks: [
            {**facets._asdict(), **when, **{name: counts[name] for name in MEASURES}}
            for facets, counts in marks.items()
        ],
        tables.models: [{"model": model} for model in steps_by_model(conversation) if model],
        tables.tags: [{"tag": tag} for tag in tags],
        tables.labels: [{"label": label} for label in labels_of(conversation)],
        tables.ledgers: cost_sums.rows_of(result.ledgers, result.stale.started_at),
    }
