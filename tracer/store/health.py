"""Looks for damage in a store, reading all of it."""

from collections.abc import Iterator

from sqlalchemy import exists, func, select

from calltape.tracer.errors import DamageError
from calltape.tracer.store import loading, queries
from calltape.tracer.store.database import Store
from calltape.tracer.store.tables import blobs, links


def faults(store: Store) -> Iterator[str]:
    with store.reading() as connection:
        if store.location.path:
            verdicts = connection.exec_driver_sql("PRAGMA integrity_check(3)").scalars().all()
            yield from (f"SQLite reports: {verdict}" for verdict in verdicts if verdict != "ok")
        dangling = select(func.count(links.c.conversation_id.distinct())).where(
            ~exists().where(blobs.c.hash == links.c.blob)
        )
        if lacking := connection.scalar(dangling):
            yield f"Messages are missing from {lacking:,} of its conversations."
    damaged = [name for name, found in loading.recordings(store, queries.ids(store)) if isinstance(found, DamageError)]
    if damaged:
        yield f"{len(damaged):,} cannot be read, such as {damaged[0]}. `calltape delete ID` removes one."
