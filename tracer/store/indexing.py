"""Keeps what diagnosis derives: summaries, findings, search text and counts. `tallies` always sums `marks`."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, case, delete, func, insert, select, tuple_, update

from calltape.tracer.formats.escapes import readable
from calltape.tracer.formats.jsontext import dumps
from calltape.tracer.model import Conversation
from calltape.tracer.store import tables
from calltape.tracer.store.compression import compress
from calltape.tracer.store.counting import marks_of, problem_of
from calltape.tracer.store.database import Store, insert_into
from calltape.tracer.store.tables import ALL_DAYS, ANY, DAY, FACETS, MEASURES, conversations, storable_name, tallies

SEARCHED_CHARACTERS = 8000
_LONGEST_QUESTION = 2000
_MOST_TAGS = 32
_DERIVED = (tables.findings, tables.marks, tables.tags, tables.texts)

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
    cost: float | None = None
    damage: str = ""  # why it could not be read; the conversation is then empty


def _other_rules(connection: Connection, rules: str) -> list[str]:
    """Skips through the index, so that it costs nothing when all are up to date."""
    lowest = select(func.min(conversations.c.rules))
    found, version = [], connection.scalar(lowest)
    while version is not None:
        found.append(version)
        version = connection.scalar(lowest.where(conversations.c.rules > version))
    return [version for version in found if version != rules]


def backlog(store: Store, rules: str) -> int:
    with store.reading() as connection:
        waiting = conversations.c.rules.in_(_other_rules(connection, rules))
        return connection.scalar(select(func.count()).where(waiting)) or 0


def stale(store: Store, rules: str, limit: int, before: Stale | None = None) -> list[Stale]:
    """Newest first."""
    c = conversations.c
    query = select(c.started_at, c.id, c.revision).order_by(c.started_at.desc(), c.id.desc()).limit(limit)
    if before:
        query = query.where(c.started_at <= before.started_at, tuple_(c.started_at, c.id) < before[:2])
    with store.reading() as connection:
        rows = [
            row for old in _other_rules(connection, rules) for row in connection.execute(query.where(c.rules == old))
        ]
    return sorted(map(Stale._make, rows), reverse=True)[:limit]


def stale_among(store: Store, rules: str, ids: Sequence[str]) -> list[Stale]:
    c = conversations.c
    with store.reading() as connection:
        rows = connection.execute(select(c.started_at, c.id, c.revision, c.rules).where(c.id.in_(ids)))
        return [Stale(*row[:3]) for row in rows if row.rules != rules]


def save(store: Store, rules: str, results: Iterable[Diagnosed]) -> None:
    """A conversation that changed while it was diagnosed is saved, and stays in the backlog."""
    prepared = {result.stale.id: (result.stale, _summary(result), _derived_rows(result)) for result in results}
    c = conversations.c
    with store.writing() as connection:
        query = select(c.id, c.revision, c.rules).where(c.id.in_(prepared)).order_by(c.id).with_for_update()
        revisions = {row.id: row.revision for row in connection.execute(query) if row.rules != rules}
        if not revisions:
            return
        changes = _Changes()
        _remove(connection, list(revisions), changes)
        summaries, rows = [], defaultdict[str, list[Row]](list)
        for name, revision in revisions.items():
            was, summary, derived = prepared[name]
            summaries.append({**summary, "which": name, "rules": rules if revision == was.revision else ""})
            changes.count(derived["marks"], [row["tag"] for row in derived["tags"]], +1)
            for table_name, added in derived.items():
                rows[table_name] += [{**row, "conversation_id": name} for row in added]
        connection.execute(update(conversations).where(c.id == bindparam("which")), summaries)
        for table in _DERIVED:
            if rows[table.name]:
                connection.execute(insert(table), rows[table.name])
        changes.apply(connection)


def forget(connection: Connection, ids: Sequence[str]) -> None:
    """Removes all that was derived from these conversations."""
    changes = _Changes()
    _remove(connection, ids, changes)
    changes.apply(connection)


def _remove(connection: Connection, ids: Sequence[str], changes: "_Changes") -> None:
    tags = defaultdict[str, list[str]](list)
    for owner, tag in connection.execute(select(tables.tags).where(tables.tags.c.conversation_id.in_(ids))):
        tags[owner].append(tag)
    for mark in connection.execute(select(tables.marks).where(tables.marks.c.conversation_id.in_(ids))):
        changes.count([mark._asdict()], tags[mark.conversation_id], -1)
    for table in _DERIVED:
        connection.execute(delete(table).where(table.c.conversation_id.in_(ids)))


class _Changes:
    """To `tallies`, gathered so that each row is written once."""

    _KEY = ("tag", "day", *FACETS, "model")

    def __init__(self) -> None:
        self._rows: dict[tuple[Any, ...], Row] = {}

    def count(self, marks: list[Row], tags: list[str], sign: int) -> None:
        for mark in marks:
            at, facets = mark["started_at"], [mark[name] for name in self._KEY[2:]]
            amounts = [(name, sign * mark[name]) for name in MEASURES if mark[name]]
            for key in ((tag, day, *facets) for tag in (ANY, *tags) for day in (ALL_DAYS, at // DAY)):
                if (row := self._rows.get(key)) is None:
                    row = self._rows[key] = dict(zip(self._KEY, key, strict=True), first_at=at, last_at=at)
                    row.update(dict.fromkeys(MEASURES, 0))
                row["first_at"], row["last_at"] = min(at, row["first_at"]), max(at, row["last_at"])
                for name, amount in amounts:
                    row[name] += amount

    def apply(self, connection: Connection) -> None:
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
    usages = [this.reply.usage for this in conversation.rounds if this.reply.usage]
    sent, received = sum(u.input_tokens for u in usages), sum(u.output_tokens for u in usages)
    return {
        "name": scope.name[:_LONGEST_QUESTION],
        "question": conversation.question[:_LONGEST_QUESTION],
        "source": scope.source,
        "model": storable_name(conversation.model),
        "user_id": scope.user,
        "session_id": scope.session,
        "parent_id": storable_name(scope.parent_id),
        "status": "damaged" if result.damage else "finished" if conversation.finished else "unfinished",
        "damage": result.damage,
        "round_count": len(conversation.rounds),
        "call_count": sum(len(this.calls) for this in conversation.rounds),
        "finding_count": sum(not finding.muted for finding in conversation.findings),
        "tokens": sent + received,
        "input_tokens": sent,
        "output_tokens": received,
        "cached_tokens": sum(usage.cached_tokens for usage in usages),
        "duration": _duration(conversation),
        "cost": -1 if result.cost is None else result.cost,
    }


def _duration(conversation: Conversation) -> int:
    recording = conversation.recording
    times = [recording.scope.started_at, recording.scope.ended_at]
    times += [moment for e in recording.exchanges for moment in (e.started_at, e.ended_at)]
    times += [moment for run in recording.runs for moment in (run.started_at, run.ended_at)]
    known = [moment for moment in times if moment]
    return max(known) - min(known) if len(known) > 1 else -1


def _derived_rows(result: Diagnosed) -> dict[str, list[Row]]:
    conversation = result.conversation
    shared = {"model": storable_name(conversation.model), "started_at": result.stale.started_at}
    marks = {} if result.damage else marks_of(conversation)
    return {
        "findings": [
            {
                **dict(zip(("symptom", "tool", "cause"), problem_of(finding), strict=True)),
                "position": position,
                "muted": finding.muted,
                "data": compress(dumps(dataclasses.asdict(finding))),
            }
            for position, finding in enumerate(conversation.findings)
        ],
        "marks": [
            {**dict(zip(FACETS, facets, strict=True)), **shared, **{name: counts[name] for name in MEASURES}}
            for facets, counts in marks.items()
        ],
        "tags": [{"tag": tag} for tag in {storable_name(tag) for tag in conversation.scope.tags[:_MOST_TAGS] if tag}],
        "texts": [{"text": _searched_text(conversation)}],
    }


def _searched_text(conversation: Conversation) -> str:
    """What people search for comes first, since only the start is kept."""
    scope = conversation.scope
    messages = [
        message for step in conversation.steps for message in (*step.new_messages, step.reply.message) if message
    ]
    pieces = [conversation.id, scope.name, scope.user, scope.session, *scope.tags]
    pieces += [message.text for role in ("user", "assistant") for message in messages if message.role == role]
    pieces += [
        f"{call.name} {readable(call.arguments[:SEARCHED_CHARACTERS])}"
        for message in messages
        for call in message.calls
    ]
    pieces += [readable(result.text[:SEARCHED_CHARACTERS]) for message in messages for result in message.results]
    distinct = dict.fromkeys(piece[: SEARCHED_CHARACTERS // 4] for piece in pieces if piece)
    return "\n".join(distinct)[:SEARCHED_CHARACTERS].casefold()
