"""Writes recordings. Every write is idempotent, and packets may arrive in any order, from any number of processes."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection, Table, case, select

from calltape.tracer.errors import StoreError
from calltape.tracer.formats.jsontext import loads
from calltape.tracer.model import Recording
from calltape.tracer.store import journal
from calltape.tracer.store.compression import compress
from calltape.tracer.store.database import Store, insert_into
from calltape.tracer.store.packing import Packet, packets_of
from calltape.tracer.store.tables import blobs, conversations, links, losses, spans

Item = TypeVar("Item")
_BATCH_BYTES = 4 * 2**20
_BATCH_PACKETS = 4000
_IN_CLAUSE = 500
_NEWER_WINS = """(conversation_id, kind, id) DO UPDATE
SET version = excluded.version, started_at = excluded.started_at, data = excluded.data
WHERE excluded.version > spans.version"""


def add(store: Store, recordings: Sequence[Recording], stored_at: Mapping[str, int] | None = None) -> int:
    """Stores whole recordings in one transaction, and counts the new ones. An id that is there is left as it is.

    `stored_at` dates, by id, those that have no times of their own and come from another store.
    """
    by_id = {recording.id: recording for recording in reversed(recordings)}
    with store.reading() as connection:
        for ids in in_chunks(list(by_id)):
            for known in connection.scalars(select(conversations.c.id).where(conversations.c.id.in_(ids))):
                del by_id[known]
    packets = [packet for recording in reversed(by_id.values()) for packet in packets_of(recording)]
    if stored_at:
        for packet in packets:
            packet.version = stored_at.get(packet.conversation_id, packet.version)
    write(store, packets)
    return len(by_id)


def take_in_journals(store: Store) -> None:
    """Once this returns, all that any process had journalled before it is in the store."""
    if store.empty:
        return
    try:
        for path in journal.claim(store.location.journal):
            for batch in _batches(journal.packets(path)):
                write(store, batch)
            path.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"The journal at {store.location.journal} cannot be taken in: {error}") from error


def _batches(packets: Iterable[Packet]) -> Iterator[list[Packet]]:
    batch: list[Packet] = []
    size = 0
    for packet in packets:
        batch.append(packet)
        size += len(packet.data) + sum(map(len, packet.blobs.values()))
        if size > _BATCH_BYTES or len(batch) >= _BATCH_PACKETS:
            yield batch
            batch, size = [], 0
    yield batch


def in_chunks(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Few enough for one IN clause."""
    return (items[start : start + _IN_CLAUSE] for start in range(0, len(items), _IN_CLAUSE))


def write(store: Store, packets: Sequence[Packet]) -> None:
    """One transaction. Rows go in key order, so that writers on a server cannot deadlock."""
    if not packets:
        return
    parts = [packet for packet in packets if packet.kind != "loss"]
    with store.writing() as connection:
        if parts:
            _write_content(connection, parts)
            _write_spans(connection, parts)
            _touch_conversations(connection, parts)
        _write_losses(connection, [packet for packet in packets if packet.kind == "loss"])


def _write_content(connection: Connection, packets: Sequence[Packet]) -> None:
    new = {name: data for packet in packets for name, data in packet.blobs.items()}
    for names in in_chunks(list(new)):
        for known in connection.scalars(select(blobs.c.hash).where(blobs.c.hash.in_(names))):
            del new[known]
    if new:
        _insert_all(connection, blobs, [(name, compress(new[name])) for name in sorted(new)])
    if chained := sorted({(packet.conversation_id, *link) for packet in packets for link in packet.links}):
        _insert_all(connection, links, chained)


def _write_spans(connection: Connection, packets: Sequence[Packet]) -> None:
    latest = {(p.conversation_id, p.kind, p.span_id): p for p in sorted(packets, key=lambda packet: packet.version)}
    rows = [
        (*key, packet.version, packet.position, packet.started_at or 0, compress(packet.data))
        for key, packet in sorted(latest.items())
    ]
    _insert_all(connection, spans, rows, _NEWER_WINS)


def _insert_all(connection: Connection, table: Table, rows: list[Any], on_conflict: str = "DO NOTHING") -> None:
    """Tuples in the order of the columns, straight to the driver: binding them by type takes as long as the insert."""
    names = ", ".join(f'"{column.name}"' for column in table.columns)
    marks = ", ".join(["?" if connection.dialect.paramstyle == "qmark" else "%s"] * len(table.columns))
    connection.exec_driver_sql(f"INSERT INTO {table.name} ({names}) VALUES ({marks}) ON CONFLICT {on_conflict}", rows)


def _touch_conversations(connection: Connection, packets: Sequence[Packet]) -> None:
    """One that has no times of its own, as a chat log has not, starts when it is stored."""
    starts: dict[str, int] = {}
    for packet in packets:
        start = packet.started_at or packet.version
        starts[packet.conversation_id] = min(start, starts.get(packet.conversation_id, start))
    now = time.time_ns()
    rows = [{"id": name, "started_at": starts[name], "updated_at": now, "revision": 1} for name in sorted(starts)]
    insert = insert_into(connection, conversations)
    new, old = insert.excluded, conversations.c
    changes = {
        "started_at": case((new.started_at < old.started_at, new.started_at), else_=old.started_at),
        "updated_at": new.updated_at,
        "revision": old.revision + 1,
        "rules": "",
    }
    connection.execute(insert.on_conflict_do_update(index_elements=[old.id], set_=changes), rows)


def _write_losses(connection: Connection, packets: Sequence[Packet]) -> None:
    for packet in sorted(packets, key=lambda packet: packet.span_id):
        note = loads(packet.data)
        row = {"id": packet.span_id, "reason": note["reason"], "at": packet.version, "amount": note["count"]}
        connection.execute(insert_into(connection, losses).on_conflict_do_nothing(), row)
