"""The full-text index: FTS5 on SQLite, and a GIN index of tsvectors on PostgreSQL.

A passage (see `search.words`) is indexed once, under its hash, however many conversations and profiles hold it. It is
kept for as long as a row of `postings` names it. FTS5 keeps no text, and must be told a passage's words to forget them,
so on SQLite `passages` holds them, compressed.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import (
    ColumnElement,
    Connection,
    and_,
    cast,
    column,
    delete,
    exists,
    false,
    func,
    insert,
    select,
    table,
)
from sqlalchemy.types import UserDefinedType

from calltape.tracer.model import Conversation
from calltape.tracer.search import words
from calltape.tracer.search.pieces import pieces
from calltape.tracer.search.words import Term
from calltape.tracer.store.compression import compress, decompress
from calltape.tracer.store.database import absent, in_chunks, insert_new
from calltape.tracer.store.tables import FTS, passages, postings, summaries

Passages = Mapping[bytes, str]  # by hash
# The condition that a posting's passage holds a term, twice: to go from the index to the postings, and to test the
# postings of one conversation. The second wraps its column in an expression, or each match would be tried on each.
_Posted = tuple[ColumnElement[bool], ColumnElement[bool]]

_REPLACED = 0  # as a posting's profile: an earlier diagnosis held the passage
_FEW = 500  # conversations: so many are looked up by id, and more are met soon enough in the list's own order
_index = table(FTS, column(FTS), column("rowid"), column("words"))


class _Query(UserDefinedType[str]):
    cache_ok = True

    def get_col_spec(self, **options: object) -> str:
        return "tsquery"


def passages_of(conversation: Conversation) -> Passages:
    found = (passage for piece in pieces(conversation) for passage in words.passages(piece.text))
    return {hashlib.blake2b(passage.encode(), digest_size=12).digest(): passage for passage in found}


def put(connection: Connection, profile: int, held: Mapping[str, Passages]) -> None:
    """Makes these the passages of each conversation, whose row the caller has locked.

    Only a writer that runs alone may delete a passage. So one that a conversation no longer holds is still posted to
    it, under no profile, and goes when the conversation does.
    """
    p = postings.c
    own = (p.conversation_id.in_(held), p.profile + 0 == profile)
    old = {(name, passage) for name, passage in connection.execute(select(p.conversation_id, p.passage).where(*own))}
    new = {(name, passage) for name, each in held.items() for passage in each}
    texts = {passage: held[name][passage] for name, passage in new - old}
    _add(connection, {passage: texts[passage] for passage in absent(connection, passages.c.hash, list(texts))})
    for name, passage in old - new:
        connection.execute(
            delete(postings).where(p.conversation_id == name, p.profile == profile, p.passage == passage)
        )
    rows = [
        (name, owner, passage)
        for owner, pairs in ((profile, new - old), (_REPLACED, old - new))
        for name, passage in pairs
    ]
    insert_new(connection, postings, sorted(rows))


def _add(connection: Connection, new: Passages) -> None:
    if connection.dialect.name != "sqlite":
        insert_new(connection, passages, [(name, None, _vector(text)) for name, text in new.items()])
    elif new:
        # FTS5 is compact and quick only with small numbers that rise.
        numbered = list(enumerate(new.items(), 1 + (connection.scalar(select(func.max(passages.c.number))) or 0)))
        insert_new(connection, passages, [(name, number, compress(text.encode())) for number, (name, text) in numbered])
        connection.execute(insert(_index), [{"rowid": number, "words": text} for number, (_, text) in numbered])


def _vector(passage: str) -> str:
    """Spells a tsvector out, so that no locale or dictionary of the server has a say. No word holds a quote."""
    positions = defaultdict[str, list[str]](list)
    for position, word in enumerate(passage.split(), 1):
        positions[word].append(str(position))
    return " ".join(f"'{word}':{','.join(each)}" for word, each in positions.items())


def forget(connection: Connection, ids: Sequence[str], profile: int | None = None) -> None:
    """Removes these conversations from one profile or all, with the passages that no other holds. Run it alone."""
    own = [postings.c.conversation_id.in_(ids)]
    own += [] if profile is None else [(postings.c.profile + 0).in_([profile, _REPLACED])]
    held = connection.scalars(select(postings.c.passage).where(*own).distinct()).all()
    connection.execute(delete(postings).where(*own))
    for names in in_chunks(absent(connection, postings.c.passage, held)):
        chosen = passages.c.hash.in_(names)
        if connection.dialect.name == "sqlite":
            rows = connection.execute(select(passages.c.number, passages.c.words).where(chosen).order_by("number"))
            gone = [{FTS: "delete", "rowid": number, "words": decompress(data).decode()} for number, data in rows]
            connection.execute(insert(_index), gone)
        connection.execute(delete(passages).where(chosen))


def conditions(
    connection: Connection, profile: int, terms: Iterable[Term], *, whole: bool = False
) -> list[ColumnElement[bool]]:
    """Chooses the rows of `summaries` whose conversations hold every term. With no term, it chooses none.

    A common term is looked for row by row, which soon fills a page. Where the `whole` result is read, as for a count,
    it is quicker to list the term's holders once.
    """
    p, s = postings.c, summaries.c
    found: list[ColumnElement[bool]] = []
    for term in terms:
        from_index, from_postings = (_in_fts if connection.dialect.name == "sqlite" else _in_gin)(term)
        holders = select(p.conversation_id).where(from_index, p.profile + 0 == profile)
        if whole:
            found.append(s.conversation_id.in_(holders))
            continue
        if not (few := connection.scalars(holders.limit(_FEW + 1)).all()):
            return [false()]
        holds = exists().where(p.conversation_id == s.conversation_id, p.profile == s.profile, from_postings)
        found.append(s.conversation_id.in_(set(few)) if len(few) <= _FEW else holds)
    return found or [false()]


def _in_fts(term: Term) -> _Posted:
    matches = _index.c[FTS].op("MATCH")(f'"{" ".join(term.words)}"' + "*" * term.open_ended)
    posted, number = postings.c.passage == passages.c.hash, passages.c.number
    return (
        and_(matches, number == _index.c.rowid, posted),
        and_(posted, (number + 0).in_(select(_index.c.rowid).where(matches).correlate(None))),
    )


def _in_gin(term: Term) -> _Posted:
    query = " <-> ".join(f"'{word}'" for word in term.words) + ":*" * term.open_ended
    matches = select(passages.c.hash).where(passages.c.words.op("@@")(cast(query, _Query())))
    # Citus can run such a query first, by itself. And no LIMIT tempts the planner to scan the table for an early match.
    hashes = select(matches.cte().prefix_with("MATERIALIZED").c.hash)
    return postings.c.passage.in_(hashes), func.coalesce(postings.c.passage, b"").in_(hashes)
