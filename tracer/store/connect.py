"""The way into a store."""

from contextlib import suppress

from calltape.tracer.errors import InputError, StoreError
from calltape.tracer.hints import hint
from calltape.tracer.store import journal, migrate
from calltape.tracer.store.database import Store
from calltape.tracer.store.location import Database, Location, locate


def open_store(db: Database = None, *, create: bool = False, missing_ok: bool = False) -> Store:
    """Opens a store, upgrades it, and takes in the journals that wait for it.

    A store that is not there raises InputError, so that no gate passes and no backup is emptied for want of one.
    `create` makes it. With `missing_ok` it reads as empty and nothing is made, unless `db` names a file.
    """
    location = locate(db)
    return open_location(location, create=create, missing_ok=missing_ok and not (db and location.path))


def open_location(location: Location, *, create: bool = False, missing_ok: bool = False) -> Store:
    """Opens a store whose location is known. The options are those of `open_store`."""
    missing = not (create or exists(location))
    if missing and not missing_ok:
        raise InputError(f"There is no store at {location}. Record or import a conversation first. " + hint("db"))
    store = Store(location, empty=missing)
    try:
        make_ready(store)
        if _has_journals(location):
            from calltape.tracer.store import writer  # slow to import, and most commands find nothing waiting

            writer.take_in_journals(store)
    except BaseException:
        store.close()
        raise
    return store


def exists(location: Location) -> bool:
    """Whether the store has its tables, or recordings wait for it. Raises StoreError where that cannot be told."""
    if _has_journals(location):
        return True
    if location.path and not location.path.is_file():
        return location.path.exists()  # `make_ready` says what is wrong with it
    with Store(location, pooled=False) as store:
        return migrate.revision_of(store) is not None


def _has_journals(location: Location) -> bool:
    return any(map(journal.files, location.journals))


def make_ready(store: Store) -> None:
    """Makes or upgrades whatever store is at the location now. It may be called again, after the file was replaced."""
    if store.file:
        _make_file(store.location)
        store.file.adopt()
    migrate.upgrade(store)
    if store.file and not store.location.journal.exists():
        with suppress(OSError):
            store.location.prepare()


def _make_file(location: Location) -> None:
    """SQLite would make it readable by all. Its WAL files take their mode from it."""
    if location.path is None or location.path.is_file():
        return
    if location.path.is_dir():
        raise StoreError(f"{location} is a folder. Name the store's file, such as {location.path / 'calltape.db'}.")
    try:
        location.prepare()
        location.path.touch(0o600)
    except OSError as error:
        raise StoreError(f"A store cannot be made at {location}: {error.strerror}") from error
