"""The way into a store."""

from calltape.tracer.errors import InputError, StoreError
from calltape.tracer.store import schema, writer
from calltape.tracer.store.database import Store
from calltape.tracer.store.location import Database, Location, locate


def open_store(db: Database = None, *, create: bool = False) -> Store:
    """Opens a store, upgrades it, and takes in the journals that wait beside it.

    Reading makes no file. Without `create`, a store that is not there is an error where `db` names it. Where it is
    the default or CALLTAPE_DB's, nothing has been recorded yet, and it reads as empty.
    """
    location = locate(db)
    missing = not (create or location.exists())
    if missing and db:
        raise InputError(f"There is no store at {location}. Record a conversation or import a file first.")
    store = Store(location, empty=missing)
    try:
        make_ready(store)
        writer.take_in_journals(store)
    except BaseException:
        store.close()
        raise
    return store


def make_ready(store: Store) -> None:
    if not store.empty:
        _make_file(store.location)
    schema.upgrade(store)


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
