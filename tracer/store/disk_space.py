"""Measures a store, and gives the space of deleted rows back to the disk, even to one that is nearly full."""

import shutil
from contextlib import suppress

from sqlalchemy import func, literal_column, select

from calltape.tracer.errors import DiskFullError
from calltape.tracer.store.database import Store
from calltape.tracer.store.tables import FTS, metadata

# Lets a SQLite file give free pages back without being copied. It holds from the first table, or the next VACUUM.
SHRINK_IN_PLACE = "PRAGMA auto_vacuum = INCREMENTAL"
_LOG_PAGES_A_PAGE = 8  # moving one page also rewrites those that point at it
_MOST_PAGES = 5000  # in one transaction


def size(store: Store) -> int:
    """Gives the store's size in bytes: SQLite's pages, or a server's live rows, as its files do not shrink."""
    if store.is_sqlite:
        return _pragma(store, "page_count") * _pragma(store, "page_size")
    tables = metadata.tables.values()
    sizes = [select(func.sum(func.pg_column_size(literal_column(f"{t.name}.*")))).select_from(t) for t in tables]
    with store.reading() as connection:
        return sum(int(connection.scalar(query) or 0) for query in sizes)


def unused_bytes(store: Store) -> int:
    """What deletions have left free inside a SQLite file."""
    return _pragma(store, "freelist_count") * _pragma(store, "page_size") if store.is_sqlite else 0


def compact(store: Store, *, reclaim: bool = False) -> bool:
    """Empties SQLite's log, and tells whether it could: a long reader holds it open, with copies of deleted rows.

    SQLite has zeroed the rows themselves. `reclaim` also gives their space back, as far as the disk has room to.
    """
    if not store.is_sqlite:
        with store.outside_transactions() as connection:
            connection.exec_driver_sql(f"VACUUM {', '.join(metadata.tables)}")
        return True
    with suppress(DiskFullError):  # it must not keep a full disk from being freed, and the next call goes on with it
        _merge_index(store)
    if reclaim:
        with suppress(DiskFullError):
            _cut_off_free_pages(store)
            _rewrite(store)
    return _empty_log(store)


def _merge_index(store: Store) -> None:
    """FTS5 only notes a deletion, and holds the words until it merges its segments. A step frees what it read."""
    sign = -1  # a negative number starts a merge of all segments, and a positive one goes on with it
    while True:
        pages = _step(store, _MOST_PAGES)
        with store.writing() as connection:
            before = connection.scalar(select(func.total_changes()))
            connection.exec_driver_sql(f"INSERT INTO {FTS} ({FTS}, rank) VALUES ('merge', ?)", (sign * pages,))
            if connection.scalar(select(func.total_changes() - before < 2)):  # the command itself counts as one
                return
        sign = 1


def zero_free_pages(store: Store) -> None:
    """Overwrites, a few at a time, the pages that were freed without `secure_delete`."""
    page_size = _pragma(store, "page_size")
    while free := _pragma(store, "freelist_count"):
        size = _step(store, free) * page_size
        with store.writing() as connection:
            connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS zeros (filler)")
            connection.exec_driver_sql("INSERT INTO zeros VALUES (zeroblob(?))", (size,))
    with store.writing() as connection:
        connection.exec_driver_sql("PRAGMA secure_delete = FAST").close()
        connection.exec_driver_sql("DROP TABLE IF EXISTS zeros")


def _step(store: Store, pages: int) -> int:
    """Empties the log, and tells how many of these pages one transaction has room to change."""
    _empty_log(store)
    return min(pages, _MOST_PAGES, max(1, _room(store) // _pragma(store, "page_size") // _LOG_PAGES_A_PAGE))


def _cut_off_free_pages(store: Store) -> None:
    """Needs next to no room. It does nothing to a file of calltape 0.1 that has never been rewritten."""
    before = None
    while (free := _pragma(store, "freelist_count")) and free != before:
        pages = _step(store, free)
        with store.writing() as connection:
            for _ in range(pages):  # the driver stops the statement after one page
                connection.exec_driver_sql("PRAGMA incremental_vacuum(1)").close()
        before = free
    _empty_log(store)


def _rewrite(store: Store) -> None:
    """Closes the gaps inside pages too. The whole new file passes through the log, so it needs that much room."""
    if _room(store) > size(store) - unused_bytes(store):
        with store.outside_transactions() as connection:
            connection.exec_driver_sql(SHRINK_IN_PLACE)
            connection.exec_driver_sql("VACUUM")


def _empty_log(store: Store) -> bool:
    with store.outside_transactions() as connection:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]


def _room(store: Store) -> int:
    return shutil.disk_usage(store.file.path.parent).free if store.file else 0


def _pragma(store: Store, name: str) -> int:
    with store.reading() as connection:
        return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())
