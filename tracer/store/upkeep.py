"""Deleting conversations, and with them the content that nothing else shares.

A deletion runs alone, so no writer can come to rely on a blob between the check that it is unused and its removal.
"""

import time
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import ColumnElement, delete, exists, func, literal_column, or_, select

from calltape.tracer.store import indexing
from calltape.tracer.store.database import Store, in_chunks
from calltape.tracer.store.tables import blobs, conversations, links, losses, metadata, mutes, spans

# A host leaves out of its journal what it sent for the same conversation in the last ten minutes.
REST_SECONDS = 15 * 60
_ROW_BYTES = 2000  # roughly what a conversation costs beside its content
_STEP = 0.8  # of the excess, since weights are estimates and too much must not go


def with_descendants(store: Store, ids: Sequence[str]) -> list[str]:
    """Forks and child conversations repeat their parent's content. The store must have been diagnosed."""
    found, added = dict.fromkeys(ids), list(ids)
    with store.reading() as connection:
        while added:
            queries = [select(conversations.c.id).where(conversations.c.parent_id.in_(c)) for c in in_chunks(added)]
            added = [name for query in queries for name in connection.scalars(query) if name not in found]
            found.update(dict.fromkeys(added))
    return list(found)


def remove(store: Store, ids: Sequence[str], *, resting_only: bool = False) -> int:
    """Counts those that were removed. Follow it with `compact`."""
    removed = 0
    for wanted in in_chunks(ids):
        with store.writing(alone=True) as connection:
            query = select(conversations.c.id).where(conversations.c.id.in_(wanted))
            chunk = connection.scalars(query.where(_resting()) if resting_only else query).all()
            used = connection.scalars(select(links.c.blob).where(links.c.conversation_id.in_(chunk)).distinct()).all()
            indexing.forget(connection, chunk)
            for table in (links, spans, mutes):
                connection.execute(delete(table).where(table.c.conversation_id.in_(chunk)))
            connection.execute(delete(conversations).where(conversations.c.id.in_(chunk)))
            for names in in_chunks(used):
                unused = ~exists().where(links.c.blob == blobs.c.hash)
                connection.execute(delete(blobs).where(blobs.c.hash.in_(names), unused))
        removed += len(chunk)
    return removed


def _resting() -> ColumnElement[bool]:
    c = conversations.c
    return or_(c.updated_at < time.time_ns() - REST_SECONDS * 10**9, c.source.in_(["import", "otlp", "fork"]))


def older_than(store: Store, moment: int) -> list[str]:
    """Those that started before it, and that no host can still be adding to."""
    with store.reading() as connection:
        return list(
            connection.scalars(select(conversations.c.id).where(conversations.c.started_at < moment, _resting()))
        )


def forget_losses(store: Store, before: int) -> None:
    with store.writing() as connection:
        connection.execute(delete(losses).where(losses.c.at < before))


def oldest_over(store: Store, limit: int, share: float = 1.0) -> list[str]:
    """The oldest resting conversations whose removal would free about this share of the bytes over the limit."""
    if (total := size(store) - _free_bytes(store)) <= limit:
        return []
    c = conversations.c
    own = select(func.sum(func.length(spans.c.data))).where(spans.c.conversation_id == c.id)
    linked = select(func.sum(func.length(blobs.c.data))).join(links, links.c.blob == blobs.c.hash)
    parts = [func.coalesce(q.scalar_subquery(), 0) for q in (own, linked.where(links.c.conversation_id == c.id))]
    with store.reading() as connection:
        rows = connection.execute(
            select(c.id, parts[0] + parts[1] + _ROW_BYTES, _resting()).order_by(c.started_at)
        ).all()
    left = share * (total - limit) / total * sum(int(weight) for _, weight, _ in rows)
    chosen = []
    for name, weight, resting in rows:
        if resting and left > 0:
            chosen.append(name)
            left -= int(weight)
    return chosen


def shrink(store: Store, limit: int) -> int:
    """Removes the oldest conversations until the store fits, or only active ones are left. Counts them."""
    removed = 0
    compact(store, reclaim=True)
    while count := remove(store, oldest_over(store, limit, _STEP), resting_only=True):
        removed += count
        compact(store, reclaim=True)
    return removed


def size(store: Store) -> int:
    """In bytes: a SQLite store's pages, or a server's live rows, as its files do not shrink."""
    with store.reading() as connection:
        if store.location.path:
            pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return int(connection.exec_driver_sql(pages).scalar_one())
        tables = metadata.tables.values()
        sizes = [select(func.sum(func.pg_column_size(literal_column(f"{t.name}.*")))).select_from(t) for t in tables]
        return sum(int(connection.scalar(query) or 0) for query in sizes)


def _free_bytes(store: Store) -> int:
    """What earlier deletions left unused in a SQLite file."""
    if not store.location.path:
        return 0
    with store.reading() as connection:
        pages = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        return int(connection.exec_driver_sql(pages).scalar_one())


def compact(store: Store, *, reclaim: bool = False) -> bool:
    """Whether no copy of deleted rows is left in SQLite's log, which a long reader can hold open.

    SQLite has zeroed the rows themselves. `reclaim` also rewrites its file, to give the space back.
    """
    with store.outside_transactions() as connection:
        if not store.location.path:
            connection.exec_driver_sql(f"VACUUM {', '.join(metadata.tables)}")
            return True
        if reclaim:
            connection.exec_driver_sql("VACUUM")
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]


def backups(store: Store) -> list[Path]:
    """The copies that migrations made. Deletion does not reach into them."""
    if not (path := store.location.path):
        return []
    return sorted(copy for copy in path.parent.glob("*.backup") if copy.name.startswith(f"{path.name}."))
