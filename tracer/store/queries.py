"""Lists of conversations: filtered, sorted and paged in the database. They show what has been diagnosed so far."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection, Row, Select, exists, func, or_, select

from calltape.tracer.formats.jsontext import loads
from calltape.tracer.model import Finding
from calltape.tracer.store import tables
from calltape.tracer.store.compression import decompress
from calltape.tracer.store.database import Store, in_chunks
from calltape.tracer.store.tables import ALL_DAYS, ANY, FAULTY, conversations, marks, storable_name, tallies

Sort = Literal["started_at", "round_count", "tokens", "cost", "duration", "finding_count"]
_WATCHED = 50  # conversations: a page of the list


@dataclass(frozen=True)
class Filter:
    """Every field that is set must hold. Reports heed the first five."""

    since: int | None = None
    until: int | None = None  # not included
    model: str = ""
    tool: str = ""  # it was called, or a finding is about it; with `symptom`, that finding is
    tag: str = ""
    symptom: str = ""
    cause: str = ""  # with `symptom` and `tool`, even an empty one, it names a problem
    certain: bool = False  # only where such a finding is certain
    faulty: bool | None = None  # with any finding, or with none; either leaves forks out
    search: str = ""  # every word must occur, in any case
    user: str = ""
    session: str = ""
    parent_id: str = ""  # the children and forks of a conversation
    offers: bool = False  # it is enough that `tool` was offered
    version: str = ""  # of `tool`'s definition


@dataclass
class Summary:
    id: str
    name: str
    question: str
    source: str
    model: str
    user: str
    session: str
    parent_id: str
    status: str  # finished, unfinished or damaged; empty until it is first diagnosed
    damage: str
    started_at: int
    duration: int | None
    round_count: int
    call_count: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: float | None  # US dollars
    tags: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # without the muted ones


def _matching(where: Filter, sort: Sort | None = None, descending: bool = True) -> Select[Any]:
    c = conversations.c
    query: Select[Any] = select(c.id)
    started_at, key = c.started_at, c.id
    if where.tool or where.symptom or where.faulty or where.certain:
        symptom = storable_name(where.symptom) or (FAULTY if where.faulty or where.certain else ANY)
        facets = {"tool": storable_name(where.tool), "symptom": symptom, "cause": storable_name(where.cause)}
        query = query.join(marks, marks.c.conversation_id == c.id).where(*(marks.c[k] == v for k, v in facets.items()))
        started_at, key = marks.c.started_at, marks.c.conversation_id
        if where.certain:
            query = query.where(marks.c.certain > 0)
        if where.version:
            query = query.where(marks.c.version == where.version)
        if not (symptom or where.offers or where.version):
            query = query.where(or_(marks.c.calls > 0, marks.c.findings > 0))
    if where.faulty is False:
        # The sum keeps the planner off that column's index, which would then sort nearly every row.
        query = query.where(c.finding_count + 0 == 0, c.status.in_(["finished", "unfinished"]), c.source != "fork")
    if where.since is not None:
        query = query.where(started_at >= where.since)
    if where.until is not None:
        query = query.where(started_at < where.until)
    exact = {"model": storable_name(where.model), "user_id": where.user, "session_id": where.session}
    query = query.where(*(c[name] == value for name, value in {**exact, "parent_id": where.parent_id}.items() if value))
    if where.tag:
        query = query.where(
            exists().where(tables.tags.c.conversation_id == c.id, tables.tags.c.tag == storable_name(where.tag))
        )
    if words := where.search.casefold().split()[:20]:
        found = [tables.texts.c.text.contains(word[:200], autoescape=True) for word in words]
        query = query.where(exists().where(tables.texts.c.conversation_id == c.id, *found))
    if sort:
        order = (started_at, key) if sort == "started_at" else (c[sort], c.id)
        query = query.order_by(*(column.desc() if descending else column for column in order))
    return query


def ids(
    store: Store,
    where: Filter | None = None,
    *,
    sort: Sort = "started_at",
    descending: bool = True,
    limit: int | None = None,
    offset: int = 0,
) -> list[str]:
    with store.reading() as connection:
        return list(connection.scalars(_matching(where or Filter(), sort, descending).limit(limit).offset(offset)))


def count(store: Store, where: Filter | None = None, *, at_most: int | None = None) -> int:
    """`at_most` bounds the work."""
    matching = _matching(where or Filter()).limit(at_most).subquery()
    with store.reading() as connection:
        return connection.scalar(select(func.count()).select_from(matching)) or 0


def summaries(store: Store, conversation_ids: Sequence[str]) -> Iterator[Summary]:
    """In the order given. One that is gone is passed over."""
    for chunk in in_chunks(conversation_ids):
        with store.reading() as connection:
            found = _summaries(connection, chunk)
        yield from (found[name] for name in chunk if name in found)


def _summaries(connection: Connection, chunk: Sequence[str]) -> dict[str, Summary]:
    found = {
        row.id: _summary(row) for row in connection.execute(select(conversations).where(conversations.c.id.in_(chunk)))
    }
    t, f = tables.tags.c, tables.findings.c
    for owner, tag in connection.execute(select(tables.tags).where(t.conversation_id.in_(chunk)).order_by(t.tag)):
        found[owner].tags.append(tag)
    query = select(f.conversation_id, f.data).where(f.conversation_id.in_(chunk), ~f.muted).order_by(f.position)
    for owner, data in connection.execute(query):
        try:
            found[owner].findings.append(msgspec.convert(loads(decompress(data)), Finding))
        except (ValueError, TypeError, zlib.error) as error:
            found[owner].status, found[owner].damage = "damaged", f"A finding cannot be read: {error}"
    return found


def _summary(row: Row[Any]) -> Summary:
    fields = {name: value for name, value in row._mapping.items() if name in Summary.__annotations__}
    fields.update((name, None) for name in ("duration", "cost") if fields[name] < 0)
    return Summary(**fields, user=row.user_id, session=row.session_id)


def choices(store: Store) -> dict[str, list[str]]:
    """The values that the filters `model`, `tool` and `tag` can take. Models and tools come commonest first."""
    t = tallies.c
    totals = select(t.model, t.tool, t.conversations).where(t.tag == ANY, t.day == ALL_DAYS, t.symptom == ANY)
    seen = defaultdict[str, defaultdict[str, int]](lambda: defaultdict(int))
    with store.reading() as connection:
        for model, tool, amount in connection.execute(totals):
            seen["tool" if tool else "model"][tool or model] += amount
        tags = _tags(connection)
    ranked = {
        kind: sorted(filter(None, seen[kind]), key=seen[kind].__getitem__, reverse=True) for kind in ("model", "tool")
    }
    return {**ranked, "tag": tags}


def _tags(connection: Connection, most: int = 200) -> list[str]:
    """Skips through the index: a tag may be on every conversation."""
    found = [ANY]
    following = select(func.min(tables.tags.c.tag))
    while len(found) <= most and (tag := connection.scalar(following.where(tables.tags.c.tag > found[-1]))):
        found.append(tag)
    return found[1:]


def losses(store: Store) -> dict[str, int]:
    """What could not be kept, by reason."""
    c = tables.losses.c
    with store.reading() as connection:
        return {
            reason: int(n) for reason, n in connection.execute(select(c.reason, func.sum(c.amount)).group_by(c.reason))
        }


def waiting(store: Store, limit: int) -> list[str]:
    """Those that are new or have changed since any diagnosis, newest first."""
    c = conversations.c
    with store.reading() as connection:
        return list(connection.scalars(select(c.id).where(c.rules == "").order_by(c.started_at.desc()).limit(limit)))


def stamp(store: Store, conversation_id: str = "") -> tuple[Any, ...]:
    """Changes when that conversation does; without one, when the newest ones or the totals do. It is cheap to poll."""
    c, t = conversations.c, tallies.c
    newest = select(c.id, c.revision, c.rules).order_by(c.started_at.desc(), c.id.desc()).limit(_WATCHED)
    totals = select(t.conversations, t.findings, t.calls).where(
        t.tag == ANY, t.tool == ANY, t.cause == ANY, t.day == ALL_DAYS
    )
    asked = [select(c.revision).where(c.id == conversation_id)] if conversation_id else [newest, totals]
    with store.reading() as connection:
        return tuple(tuple(row) for query in asked for row in connection.execute(query))
