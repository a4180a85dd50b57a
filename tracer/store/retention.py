"""Deletes conversations, and with them the content that nothing else shares. It needs no diagnosis.

A deletion runs alone, so no writer can come to rely on a blob between the check that it is unused and its removal.
"""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, delete, func, or_, select

from calltape.tracer.errors import DiskFullError
from calltape.tracer.store import disk_space, findings_index
from calltape.tracer.store.database import Store, absent, in_chunks
from calltape.tracer.store.tables import blobs, conversations, links, losses, mutes, prefixes, spans

REST_SECONDS = 15 * 60  # a recording that was added to more recently may still go on
_ROW_BYTES = 2000  # roughly what a conversation costs beside its content
_STEP = 0.8  # of the excess, since weights are estimates and too much must not go


def with_descendants(store: Store, ids: Sequence[str]) -> list[str]:
    """Adds forks and child conversations, which repeat their parent's content."""
    found, added = dict.fromkeys(ids), list(ids)
    with store.reading() as connection:
        while added:
            queries = [select(conversations.c.id).where(conversations.c.parent_id.in_(c)) for c in in_chunks(added)]
            added = [name for query in queries for name in connection.scalars(query) if name not in found]
            found.update(dict.fromkeys(added))
    return list(found)


def remove(store: Store, ids: Sequence[str], *, resting_only: bool = False) -> int:
    """Counts those that were removed. Follow it with `disk_space.compact`."""
    return sum(_remove_in_steps(store, chunk, resting_only) for chunk in in_chunks(ids))


def _remove_in_steps(store: Store, ids: Sequence[str], resting_only: bool) -> int:
    """SQLite logs each page that it zeroes, so on a nearly full disk only a few can go at a time."""
    try:
        return _remove(store, ids, resting_only)
    except DiskFullError:
        if len(ids) == 1:
            raise
    disk_space.compact(store)
    middle = len(ids) // 2
    return sum(_remove_in_steps(store, half, resting_only) for half in (ids[:middle], ids[middle:]))


def _remove(store: Store, ids: Sequence[str], resting_only: bool) -> int:
    with store.writing(alone=True) as connection:
        query = select(conversations.c.id).where(conversations.c.id.in_(ids))
        chosen = connection.scalars(query.where(_resting()) if resting_only else query).all()
        used = connection.scalars(select(links.c.blob).where(links.c.conversation_id.in_(chosen)).distinct()).all()
        findings_index.forget(connection, chosen)
        for table in (links, spans, mutes, prefixes):
            connection.execute(delete(table).where(table.c.conversation_id.in_(chosen)))
        connection.execute(delete(conversations).where(conversations.c.id.in_(chosen)))
        for names in in_chunks(absent(connection, links.c.blob, used)):
            connection.execute(delete(blobs).where(blobs.c.hash.in_(names)))
    return len(chosen)


def _resting() -> ColumnElement[bool]:
    c = conversations.c
    return or_(c.updated_at < time.time_ns() - REST_SECONDS * 10**9, c.source.in_(["import", "otlp", "fork"]))


def older_than(store: Store, moment: int) -> list[str]:
    """Gives the conversations that started before a time, and that no program can still be adding to."""
    with store.reading() as connection:
        old = select(conversations.c.id).where(conversations.c.started_at < moment, _resting())
        return list(connection.scalars(old.order_by(conversations.c.started_at)))


def forget_losses(store: Store, before: int) -> None:
    with store.writing() as connection:
        connection.execute(delete(losses).where(losses.c.at < before))


def oldest_over(store: Store, limit: int, share: float = 1.0) -> list[str]:
    """The oldest resting conversations whose removal would free about this share of the bytes over the limit."""
    if (total := disk_space.size(store) - disk_space.unused_bytes(store)) <= limit:
        return []
    c = conversations.c
    with store.reading() as connection:
        rows = connection.execute(select(c.id, _resting()).order_by(c.started_at)).all()
        weights = Counter[str]()
        for ids in in_chunks([name for name, _ in rows]):
            weights.update(_weights(connection, ids))
    left = share * (total - limit) / total * weights.total()
    chosen = []
    for name, resting in rows:
        if resting and left > 0:
            chosen.append(name)
            left -= weights[name]
    return chosen


def _weights(connection: Connection, ids: Sequence[str]) -> Counter[str]:
    """Estimates each conversation's bytes. What several share counts for each of them."""
    weights = Counter(dict.fromkeys(ids, _ROW_BYTES))
    own = select(spans.c.conversation_id, func.sum(func.length(spans.c.data))).group_by(spans.c.conversation_id)
    weights.update({name: int(size) for name, size in connection.execute(own.where(spans.c.conversation_id.in_(ids)))})
    linked = connection.execute(
        select(links.c.conversation_id, links.c.blob).where(links.c.conversation_id.in_(ids))
    ).all()
    sizes: dict[bytes, int] = {}
    for names in in_chunks(list({blob for _, blob in linked})):
        query = select(blobs.c.hash, func.length(blobs.c.data)).where(blobs.c.hash.in_(names))
        sizes.update((blob, size) for blob, size in connection.execute(query))
    for name, blob in linked:
        weights[name] += sizes.get(blob, 0)
    return weights


def shrink(store: Store, limit: int) -> int:
    """Removes the oldest conversations until the store fits, or only active ones are left. Counts them."""
    removed = 0
    disk_space.compact(store, reclaim=True)
    while count := remove(store, oldest_over(store, limit, _STEP), resting_only=True):
        removed += count
        disk_space.compact(store, reclaim=True)
    return removed


def backups(store: Store) -> list[Path]:
    """The copies that migrations made, and a log that was set aside. Deletion does not reach into them."""
    if not (path := store.location.path):
        return []
    copies = (copy for copy in path.parent.iterdir() if copy.suffix in (".backup", ".stale"))
    return sorted(copy for copy in copies if copy.name.startswith((f"{path.name}.", f"{path.name}-wal.")))
