"""Writes recordings. Every write is idempotent, and packets may arrive in any order, from any number of processes."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, case, delete, func

from calltape.tracer.errors import StoreError
from calltape.tracer.files.fuller_copy import Extension
from calltape.tracer.jsontext import loads
from calltape.tracer.model import Recording
from calltape.tracer.store import journal, loader, log_index, profiles
from calltape.tracer.store.compression import compress
from calltape.tracer.store.database import Store, absent, in_chunks, insert_into, insert_new
from calltape.tracer.store.encode import packets_of
from calltape.tracer.store.packet import Packet
from calltape.tracer.store.tables import blobs, conversations, links, losses, spans

_BATCH_BYTES = 2**20  # small, since a traced process keeps the memory that its largest batch took
_BATCH_PACKETS = 1000
_LOCKED_BYTES = 2 * 2**20  # the most that is compressed while the store is locked

Prefixes = Mapping[str, Sequence[bytes]]  # by conversation id; see `log_index`


def add(
    store: Store,
    recordings: Sequence[Recording],
    stored_at: Mapping[str, int] | None = None,
    logs: Prefixes | None = None,
) -> int:
    """Stores whole recordings in one transaction, and counts the new ones. An id that is there is left as it is.

    `stored_at` dates, by id, those that have no times of their own and come from another store.
    """
    by_id = {recording.id: recording for recording in reversed(recordings)}
    for known in loader.revisions(store, list(by_id)):
        del by_id[known]
    packets = [packet for recording in reversed(by_id.values()) for packet in packets_of(recording)]
    if stored_at:
        for packet in packets:
            packet.version = stored_at.get(packet.conversation_id, packet.version)
    write(store, packets, logs={name: hashes for name, hashes in (logs or {}).items() if name in by_id})
    return len(by_id)


def extend(store: Store, change: Extension, logs: Prefixes) -> None:
    """Writes what a fuller copy adds to a stored conversation, in one transaction."""
    everything = list(packets_of(change.recording))
    packets = [packet for packet in everything if (packet.kind, packet.span_id) in change.taken]
    # A message travels with the first span that holds it, which need not be among these.
    packets[0].links = [link for packet in everything for link in packet.links]
    packets[0].blobs = {name: data for packet in everything for name, data in packet.blobs.items()}
    write(store, packets, dropped=[(change.recording.id, *key) for key in change.dropped], logs=logs)


def take_in_journals(store: Store) -> None:
    """Once this returns, all that any process had journalled before it is in the store."""
    if store.empty:
        return
    try:
        for path in (path for folder in store.location.journals for path in journal.claim(folder)):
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


def write(
    store: Store,
    packets: Sequence[Packet],
    *,
    dropped: Sequence[tuple[str, str, str]] = (),
    logs: Prefixes | None = None,
) -> None:
    """One transaction. Rows go in key order, so that writers on a server cannot deadlock.

    `dropped` names spans to delete first, by conversation, kind and id. `logs` are indexed along with the packets.
    """
    if not packets:
        return
    parts = [packet for packet in packets if packet.kind != "loss"]
    contents = {name: data for packet in parts for name, data in packet.blobs.items()}
    # Only new blobs need compressing, but for a large batch that would keep other writers waiting.
    large = sum(map(len, contents.values())) > _LOCKED_BYTES
    compressed = {name: compress(data) for name, data in contents.items()} if large else {}
    rows = _span_rows(parts)
    with store.writing() as connection:
        if dropped:
            key = spans.primary_key.columns.keys()
            same = delete(spans).where(*(spans.c[name] == bindparam(name) for name in key))
            connection.execute(same, [dict(zip(key, each, strict=True)) for each in sorted(dropped)])
        if parts:
            _write_blobs(connection, contents, compressed)
            insert_new(connection, links, sorted({(p.conversation_id, *link) for p in parts for link in p.links}))
            _write_spans(connection, rows)
            _touch_conversations(connection, parts)
        if logs:
            log_index.put(connection, logs)
        _write_losses(connection, [packet for packet in packets if packet.kind == "loss"])


def _write_blobs(connection: Connection, contents: Mapping[bytes, bytes], compressed: Mapping[bytes, bytes]) -> None:
    new = absent(connection, blobs.c.hash, list(contents))
    insert_new(connection, blobs, [(name, compressed.get(name) or compress(contents[name])) for name in new])


def _span_rows(packets: Sequence[Packet]) -> list[dict[str, Any]]:
    latest = {(p.conversation_id, p.kind, p.span_id): p for p in sorted(packets, key=lambda packet: packet.version)}
    rows = ((*key, p.version, p.position, p.started_at or 0, compress(p.data)) for key, p in sorted(latest.items()))
    return [dict(zip(spans.columns.keys(), row, strict=True)) for row in rows]


def _write_spans(connection: Connection, rows: list[dict[str, Any]]) -> None:
    """Of a span's states, the one with the highest version stays."""
    statement = insert_into(connection, spans)
    state = {name: statement.excluded[name] for name in ("version", "started_at", "data")}
    is_newer = statement.excluded.version > spans.c.version
    connection.execute(
        statement.on_conflict_do_update(index_elements=spans.primary_key, set_=state, where=is_newer), rows
    )


def _touch_conversations(connection: Connection, packets: Sequence[Packet]) -> None:
    """One that has no times of its own, as a chat log has not, starts when it is stored."""
    starts: dict[str, int] = {}
    origins: dict[str, tuple[str, str]] = {}
    for packet in packets:
        if packet.kind == "scope":
            scope = loads(packet.data)
            origins[packet.conversation_id] = scope.get("source", "capture"), scope.get("parent_id", "")
        start = packet.started_at or packet.version
        starts[packet.conversation_id] = min(start, starts.get(packet.conversation_id, start))
    now = time.time_ns()
    rows = [(name, starts[name], now, 1, *origins.get(name, ("", ""))) for name in sorted(starts)]
    statement = insert_into(connection, conversations)
    new, old = statement.excluded, conversations.c
    touched = {
        "started_at": case((new.started_at < old.started_at, new.started_at), else_=old.started_at),
        "updated_at": new.updated_at,
        "revision": old.revision + 1,
        **{name: func.coalesce(func.nullif(new[name], ""), old[name]) for name in ("source", "parent_id")},
    }
    upsert = statement.on_conflict_do_update(index_elements=conversations.primary_key, set_=touched)
    connection.execute(upsert, [dict(zip(old.keys(), row, strict=True)) for row in rows])
    for names in in_chunks(sorted(starts)):
        profiles.requeue(connection, conversations.c.id.in_(names))


def _write_losses(connection: Connection, packets: Sequence[Packet]) -> None:
    notes = ((packet, loads(packet.data)) for packet in sorted(packets, key=lambda packet: packet.span_id))
    insert_new(connection, losses, [(p.span_id, note["reason"], p.version, note["count"]) for p, note in notes])
