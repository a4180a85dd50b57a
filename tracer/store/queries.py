"""Lists of conversations: filtered, sorted and paged in the database. They show what is diagnosed so far."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec
from sqlalchemy import ColumnElement, Connection, FromClause, Select, Table, and_, exists, func, select

from calltape.tracer.jsontext import loads
from calltape.tracer.model import Finding
from calltape.tracer.search import words
from calltape.tracer.store import labels, profiles, tables, text_index
from calltape.tracer.store.compression import decompress
from calltape.tracer.store.database import Store, in_chunks
from calltape.tracer.store.tables import ALL_DAYS, ANY, FAULTY, backlog, conversations, marks, storable_name, tallies

Sort = Literal["started_at", "round_count", "tokens", "cost", "duration", "finding_count"]
_WATCHED = 50  # conversations: a page of the list
_MOST_TAGS = 200  # offered as choices


@dataclass(frozen=True)
class Filter:
    """Every field that is set must hold. Reports heed the first five, `user`, `session`, `offers` and `timed`."""

    since: int | None = None
    until: int | None = None  # not included
    model: str = ""  # a round asked it; then only the calls and findings of its rounds count
    tool: str = ""  # it was called, or a finding is about it; with `symptom`, that finding is
    tag: str = ""
    symptom: str = ""
    cause: str = ""  # with `symptom` and `tool`, even an empty one, it names a problem
    certain: bool = False  # only where such a finding is certain
    faulty: bool | None = None  # with any finding, or with none; either leaves forks out
    search: str = ""  # see `search.words.terms`
    together: bool = False  # the words of `search` must stand as a phrase
    muted: bool = False  # with a muted finding; `symptom`, `tool` and `cause` then describe that finding
    user: str = ""  # as it is shown, or the real name behind a mask
    session: str = ""
    parent_id: str = ""  # the children and forks of a conversation
    offers: bool = False  # it is enough that `tool` was offered
    version: str = ""  # of `tool`'s definition
    timed: bool = False  # only those with times of their own; the others are dated by their import
    suspected: bool = False  # only where there is such a finding, and none of them is certain
    counted: bool = False  # only those that the reports count: diagnosed, and no fork

    @property
    def needs_diagnosis(self) -> bool:
        """Whether it asks for something that is known only of a diagnosed conversation."""
        return replace(self, since=None, until=None, parent_id="") != Filter()

    @property
    def needs_marks(self) -> bool:
        """Whether it chooses among the conversations that the reports count."""
        of_findings = self.symptom or self.faulty or self.certain or self.suspected
        return bool(of_findings or self.tool or self.timed or self.counted) and not self.muted


@dataclass
class Summary:
    """Until a conversation is first diagnosed, only its id, source, parent and start are known."""

    id: str
    name: str = ""
    question: str = ""
    source: str = ""
    model: str = ""  # of its first round
    user: str = ""
    session: str = ""
    parent_id: str = ""
    status: str = ""  # finished, unfinished or damaged
    damage: str = ""
    started_at: int = 0
    duration: int | None = None
    round_count: int = 0
    call_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None  # US dollars
    tags: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # without the muted ones
    muted_findings: list[Finding] = field(default_factory=list)


def matching(
    connection: Connection,
    profile: int,
    where: Filter,
    sort: Sort | None = None,
    descending: bool = True,
    *,
    whole: bool = False,
) -> Select[Any]:
    """Gives a query for the ids of the conversations that match. `whole` says that all its rows will be read."""
    c, s = conversations.c, tables.summaries.c
    query: Select[Any] = select(c.id)
    started_at, key = c.started_at, c.id
    if where.needs_diagnosis or sort not in (None, "started_at"):
        query = _diagnosed(connection, profile, where, whole)
        started_at, key = s.started_at, s.conversation_id
    if where.muted:
        query = _muted(query, profile, where)
    elif where.needs_marks:
        query = _marked(query, where)
        started_at, key = marks.c.started_at, marks.c.conversation_id
    if where.since is not None:
        query = query.where(started_at >= where.since)
    if where.until is not None:
        query = query.where(started_at < where.until)
    if where.parent_id:
        query = query.where(c.parent_id == storable_name(where.parent_id), c.id == key)
    if sort:
        order = (started_at, key) if sort == "started_at" else (s[sort], s.conversation_id)
        query = query.order_by(*(column.desc() if descending else column for column in order))
    return query


def _diagnosed(connection: Connection, profile: int, where: Filter, whole: bool) -> Select[Any]:
    s = tables.summaries.c
    query: Select[Any] = select(s.conversation_id).where(s.profile == profile)
    if where.faulty is False:
        is_fork = exists().where(conversations.c.id == s.conversation_id, conversations.c.source == "fork")
        # The sum keeps the planner off that column's index, which would then sort nearly every row.
        query = query.where(s.finding_count + 0 == 0, s.status != "damaged", ~is_fork.correlate(tables.summaries))
    query = query.where(*map(s.conversation_id.in_, labels.owned(connection, profile, where.user, where.session)))
    for column, value in ((tables.models.c.model, where.model), (tables.tags.c.tag, where.tag)):
        if value:
            query = query.where(exists().where(*_of_summary(column.table), column == storable_name(value)))
    if where.search.strip():
        terms = words.as_phrase(where.search) * where.together + words.terms(where.search)
        query = query.where(*text_index.conditions(connection, profile, terms, whole=whole))
    return query


def _muted(query: Select[Any], profile: int, where: Filter) -> Select[Any]:
    f, named = tables.findings.c, {"symptom": where.symptom, "tool": where.tool, "cause": where.cause}
    alike = [f[name] == storable_name(value) for name, value in named.items() if value]
    labelled = tables.summaries.c.conversation_id.in_(labels.having(profile, labels.MUTED))
    return query.where(labelled, exists().where(*_of_summary(tables.findings), f.muted, *alike))


def _facets(table: Table, where: Filter) -> Iterator[ColumnElement[bool]]:
    """Chooses among `marks` or `tallies` those of the filter's tool, symptom, cause, version and rounds."""
    symptom = where.symptom or (FAULTY if where.faulty or where.certain or where.suspected else ANY)
    for name, value in {"tool": where.tool, "symptom": symptom, "cause": where.cause}.items():
        yield table.c[name] == storable_name(value)
    if where.version:
        yield table.c.version == where.version
    yield from counted_rounds(table, where)


def _marked(query: Select[Any], where: Filter) -> Select[Any]:
    query = query.join(marks, and_(*_of_summary(marks))).where(*_facets(marks, where))
    if where.certain:
        query = query.where(marks.c.certain > 0)
    if where.suspected:
        query = query.where(marks.c.certain == 0)
    if not (where.offers or where.version):
        query = query.where(marks.c.involved > 0)
    return query


def _of_summary(table: FromClause) -> list[ColumnElement[bool]]:
    return [table.c[name] == tables.summaries.c[name] for name in ("conversation_id", "profile")]


def counted_rounds(table: Table, where: Filter, *, by_model: bool = False) -> Iterator[ColumnElement[bool]]:
    """Chooses among `marks` or `tallies` those of the filter's model, of each model, or else of all rounds."""
    if where.model:
        yield table.c.model == storable_name(where.model)
    else:
        yield table.c.model != ANY if by_model else table.c.overall
    if where.timed:
        yield table.c.timed


def ids(
    store: Store,
    where: Filter | None = None,
    *,
    sort: Sort = "started_at",
    descending: bool = True,
    limit: int | None = None,
    offset: int = 0,
) -> list[str]:
    with profiles.reading(store) as connection:
        query = matching(connection, store.profile, where or Filter(), sort, descending)
        return list(connection.scalars(query.limit(limit).offset(offset)))


def best_first(store: Store, where: Filter, *, limit: int | None = None, offset: int = 0) -> list[str]:
    """Gives ids newest first, but starts with the conversations in which a search's words stand together."""
    if not words.as_phrase(where.search):
        return ids(store, where, limit=limit, offset=offset)
    end = None if limit is None else offset + limit
    best = ids(store, replace(where, together=True), limit=end)
    return list(dict.fromkeys(best if len(best) == end else best + ids(store, where, limit=end)))[offset:end]


def count(store: Store, where: Filter | None = None, *, at_most: int | None = None) -> int:
    """`at_most` bounds the work. Without it, a count that the store keeps a total of costs the same at any size."""
    where = where or Filter()
    with profiles.reading(store) as connection:
        if at_most is None and _is_tallied(where):
            return int(connection.scalar(_tally(store.profile, where)) or 0)
        chosen = matching(connection, store.profile, where, whole=at_most is None).limit(at_most).subquery()
        return connection.scalar(select(func.count()).select_from(chosen)) or 0


def _is_tallied(where: Filter) -> bool:
    of_all_time = where.since is None and where.until is None
    by_single_rows = where.search.strip() or where.user or where.session or where.parent_id or where.faulty is False
    return where.needs_marks and of_all_time and not by_single_rows and not (where.certain and where.suspected)


def _tally(profile: int, where: Filter) -> Select[Any]:
    t = tallies.c
    matched = t.conversations if where.offers or where.version else t.involved
    measure = t.certain if where.certain else matched - t.certain if where.suspected else matched
    whole = [t.profile == profile, t.tag == storable_name(where.tag), t.day == ALL_DAYS]
    return select(func.sum(measure)).where(*whole, *_facets(tallies, where))


def summaries(store: Store, conversation_ids: Sequence[str]) -> Iterator[Summary]:
    """Yields summaries in the given order, and skips a conversation that has been deleted."""
    for chunk in in_chunks(conversation_ids):
        with profiles.reading(store) as connection:
            found = _summaries(connection, store.profile, chunk)
        yield from (found[name] for name in chunk if name in found)


def _summaries(connection: Connection, profile: int, chunk: Sequence[str]) -> dict[str, Summary]:
    def own(table: Table) -> Select[Any]:
        # The sum keeps the planner off the indexes by profile, which span all conversations.
        return select(table).where(table.c.conversation_id.in_(chunk), table.c.profile + 0 == profile)

    diagnosed = {row.conversation_id: row._asdict() for row in connection.execute(own(tables.summaries))}
    found = {
        row.id: _summary(diagnosed.get(row.id, {}) | row._asdict())
        for row in connection.execute(select(conversations).where(conversations.c.id.in_(chunk)))
    }
    for row in connection.execute(own(tables.tags).order_by("tag")):
        found[row.conversation_id].tags.append(row.tag)
    for row in connection.execute(own(tables.findings).order_by("position")):
        summary = found[row.conversation_id]
        try:
            (summary.muted_findings if row.muted else summary.findings).append(
                msgspec.convert(loads(decompress(row.data)), Finding)
            )
        except (ValueError, TypeError, zlib.error) as error:
            summary.status, summary.damage = "damaged", f"A finding cannot be read: {error}"
    return found


def _summary(row: dict[str, Any]) -> Summary:
    fields = {name: value for name, value in row.items() if name in Summary.__annotations__}
    fields.update((name, None) for name in ("duration", "cost") if fields.get(name, 0) < 0)
    return Summary(**fields, user=row.get("user_id", ""), session=row.get("session_id", ""))


def choices(store: Store) -> dict[str, list[str]]:
    """The values that the filters `model`, `tool` and `tag` can take. Models and tools come commonest first."""
    t = tallies.c
    totals = select(t.model, t.tool, t.overall, t.conversations).where(
        t.profile == store.profile, t.tag == ANY, t.day == ALL_DAYS, t.symptom == ANY
    )
    models, tools = Counter[str](), Counter[str]()
    with profiles.reading(store) as connection:
        for model, tool, overall, amount in connection.execute(totals):
            if tool and overall:
                tools[tool] += amount
            elif model and not tool:
                models[model] += amount
        tags = _tags(connection, store.profile)
    return {"model": list(dict(models.most_common())), "tool": list(dict(tools.most_common())), "tag": tags}


def _tags(connection: Connection, profile: int) -> list[str]:
    """Skips through the index: a tag may be on every conversation."""
    found = [ANY]
    following = select(func.min(tables.tags.c.tag)).where(tables.tags.c.profile == profile)
    while len(found) <= _MOST_TAGS and (tag := connection.scalar(following.where(tables.tags.c.tag > found[-1]))):
        found.append(tag)
    return found[1:]


def losses(store: Store) -> dict[str, int]:
    """What could not be kept, by reason."""
    c = tables.losses.c
    with profiles.reading(store) as connection:
        return {
            reason: int(n) for reason, n in connection.execute(select(c.reason, func.sum(c.amount)).group_by(c.reason))
        }


def stamp(store: Store, conversation_id: str = "") -> tuple[Any, ...]:
    """Changes when that conversation does; without one, when the newest ones or the totals do. It is cheap to poll."""
    c, t = conversations.c, tallies.c
    waits = exists().where(backlog.c.conversation_id == c.id, backlog.c.profile == store.profile)
    newest = select(c.id, c.revision, waits).order_by(c.started_at.desc(), c.id.desc()).limit(_WATCHED)
    totals = select(t.conversations, t.findings, t.calls).where(
        t.profile == store.profile, t.tag == ANY, t.tool == ANY, t.cause == ANY, t.day == ALL_DAYS
    )
    asked = [select(c.revision).where(c.id == conversation_id)] if conversation_id else [newest, totals]
    with profiles.reading(store) as connection:
        return tuple(tuple(row) for query in asked for row in connection.execute(query))
