"""Sums over the counts of `rollup_rows`. Whole days come from `tallies`, and a range's odd hours from `marks`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Select, Table, exists, func, select

from calltape.tracer.store import labels, profiles
from calltape.tracer.store.database import Store
from calltape.tracer.store.queries import Filter, counted_rounds
from calltape.tracer.store.tables import (
    ALL_DAYS,
    ANY,
    DAY,
    MEASURES,
    conversations,
    marks,
    storable_name,
    tags,
    tallies,
)

# symptoms: the rows of the filter's tool, or of any. tools: the same rows for each tool. problems: those with a cause.
Level = Literal["symptoms", "tools", "problems"]
Key = tuple[Any, ...]
_END = 2**62


@dataclass
class Sum:
    conversations: int = 0
    certain: int = 0  # conversations where a finding is certain
    findings: int = 0
    roots: int = 0  # conversations where a finding is not the effect of another
    calls: int = 0  # of a symptom: the calls that have it
    errors: int = 0
    timed_runs: int = 0
    run_microseconds: int = 0
    involved: int = 0  # conversations where the tool was called, or a finding is about it
    first_at: int = _END
    last_at: int = 0

    def add(self, other: "Sum") -> None:
        for name in MEASURES:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.first_at, self.last_at = min(self.first_at, other.first_at), max(self.last_at, other.last_at)


def sums(store: Store, where: Filter, level: Level, by: Sequence[str]) -> dict[Key, Sum]:
    """`by` names some of day, model, tool, symptom, cause, version and timed. Days count from the epoch, in UTC."""
    found: dict[Key, Sum] = {}
    with profiles.reading(store) as connection:
        for query in list(_queries(connection, store.profile, where, level, by)):
            for row in connection.execute(query):
                found.setdefault(tuple(row[: len(by)]), Sum()).add(Sum(*map(int, row[len(by) :])))
    if where.tool and not where.offers and level == "symptoms":  # as in a list, an offer alone does not count
        return {key: replace(n, conversations=n.involved) for key, n in found.items() if n.involved}
    return found


def latest(store: Store, where: Filter, limit: int) -> list[tuple[int, set[str]]]:
    """The start and the symptoms of each of the newest conversations that `sums` counts, oldest first."""
    own, other = marks.c, marks.alias("other").c
    tool = storable_name(where.tool)
    found: dict[tuple[int, str], set[str]] = {}
    with profiles.reading(store) as connection:
        newest = select(own.conversation_id, own.started_at, own.model).where(*_each(connection, store.profile, where))
        chosen = newest.order_by(own.started_at.desc(), own.conversation_id.desc()).limit(limit).subquery().c
        query = select(chosen.started_at, chosen.conversation_id, other.symptom).where(
            other.conversation_id == chosen.conversation_id, other.tool == tool, other.cause.concat("") == ANY
        )
        query = query.where(other.profile == store.profile, other.model == chosen.model)
        for started_at, name, symptom in connection.execute(query):
            found.setdefault((started_at, name), set()).add(symptom)
    return [(key[0], found[key]) for key in sorted(found)]


def offers(store: Store, where: Filter) -> list[tuple[int, str]]:
    """The start of each conversation that offers the filter's tool, with the version offered, oldest first."""
    with profiles.reading(store) as connection:
        chosen = _each(connection, store.profile, replace(where, offers=True))
        query = select(marks.c.started_at, marks.c.version).where(*chosen, marks.c.version != ANY)
        return [(at, version) for at, version in connection.execute(query.order_by(marks.c.started_at))]


def _each(connection: Connection, profile: int, where: Filter) -> Iterator[ColumnElement[bool]]:
    """Chooses one mark of each conversation that the filter leaves."""
    c = marks.c
    yield from (c.profile == profile, c.tool == storable_name(where.tool), c.symptom == ANY, c.cause == ANY)
    yield from (c.started_at >= (where.since or 0), c.started_at < (where.until or _END))
    yield c.involved >= int(not where.offers)
    yield from counted_rounds(marks, where)
    yield from _owned(connection, profile, where, marks)
    if where.tag:
        yield _tagged(marks, where.tag)


def _tagged(table: Table, tag: str) -> ColumnElement[bool]:
    same = [tags.c[name] == table.c[name] for name in ("conversation_id", "profile")]
    return exists().where(*same, tags.c.tag == storable_name(tag))


def _queries(
    connection: Connection, profile: int, where: Filter, level: Level, by: Sequence[str]
) -> Iterator[Select[Any]]:
    for table, chosen in sources(connection, profile, where, tallies, marks, by_day="day" in by):
        c = table.c
        tool: ColumnElement[str]
        if table is tallies:
            query, tool = _summed(table, [c[name] for name in by], c.first_at, c.last_at), c.tool
        else:
            keys = [(c.started_at // DAY).label("day") if name == "day" else c[name] for name in by]
            # As an expression, `tool` keeps the planner off the index by facet, which spans all time.
            query, tool = _summed(table, keys, c.started_at, c.started_at), c.tool.concat("")
        yield query.where(*chosen, *_conditions(table, tool, where, level, by))


def sources(
    connection: Connection, profile: int, where: Filter, summed: Table, single: Table, *, by_day: bool = False
) -> Iterator[tuple[Table, list[ColumnElement[bool]]]]:
    """Chooses the rows that add up to the filter's time, tag, user and session: sums, or else single conversations."""
    since, until = max(0, where.since or 0), _END if where.until is None else where.until
    of_sums = [summed.c.profile == profile, summed.c.tag == storable_name(where.tag)]
    of_single = [single.c.profile + 0 == profile, *([_tagged(single, where.tag)] if where.tag else [])]
    if owned := _owned(connection, profile, where, single):
        yield single, [*of_single, *owned, single.c.started_at.between(since, until - 1)]
        return
    if where.since is None and where.until is None and not by_day:
        yield summed, [*of_sums, summed.c.day == ALL_DAYS]
        return
    # A range that leaves out nothing of its first or last day takes that day whole.
    first = since // DAY + _any_between(connection, since // DAY * DAY, since)
    end = until // DAY + (not _any_between(connection, until, (until // DAY + 1) * DAY))
    if first < end:
        yield summed, [*of_sums, summed.c.day >= first, summed.c.day < end]
    for start, stop in [(since, first * DAY), (end * DAY, until)] if first < end else [(since, until)]:
        if start < stop:
            in_range = select(conversations.c.id).where(conversations.c.started_at.between(start, stop - 1))
            yield single, [*of_single, single.c.conversation_id.in_(in_range)]


def _owned(connection: Connection, profile: int, where: Filter, table: Table) -> list[ColumnElement[bool]]:
    return [table.c.conversation_id.in_(ids) for ids in labels.owned(connection, profile, where.user, where.session)]


def _any_between(connection: Connection, start: int, stop: int) -> bool:
    return bool(connection.scalar(select(exists().where(conversations.c.started_at.between(start, stop - 1)))))


def _summed(table: Table, keys: list[Any], first: ColumnElement[int], last: ColumnElement[int]) -> Select[Any]:
    measures = [func.sum(table.c[name]) for name in MEASURES]
    return select(*keys, *measures, func.min(first), func.max(last)).group_by(*keys)


def _conditions(
    table: Table, tool: ColumnElement[str], where: Filter, level: Level, by: Sequence[str]
) -> Iterator[ColumnElement[bool]]:
    yield table.c.cause != ANY if level == "problems" else table.c.cause == ANY
    if where.tool or level == "symptoms":
        yield tool == storable_name(where.tool)
    elif level == "tools":
        yield tool != ANY
    yield from counted_rounds(table, where, by_model="model" in by)
