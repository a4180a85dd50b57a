"""Makes a store's tables, or brings them up to date. A store that is not ours, or is newer, is never written to."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, inspect

from calltape import migrations
from calltape.tracer.errors import StoreError
from calltape.tracer.store.database import Store, foreign
from calltape.tracer.store.tables import metadata

REVISIONS = ["0001"]  # known without Alembic, whose import is slow; a test compares them
_VERSION_TABLE = "calltape_version"
_SCRIPTS = Path(migrations.__file__).parent
_WAL_SECONDS = 10


def upgrade(store: Store) -> None:
    with store.reading() as connection:
        current = _revision(store, connection) == REVISIONS[-1]
    if not current:
        with store.writing(alone=True) as connection:
            revision = _revision(store, connection)  # another process may have been first
            if revision != REVISIONS[-1]:
                if revision and store.location.path:
                    _back_up(store.location.path, revision)
                _migrate(connection)
    if store.location.path:
        _use_wal(store)


def _revision(store: Store, connection: Connection) -> str | None:
    """None for a database that can become a store."""
    names = set(inspect(connection).get_table_names())
    if _VERSION_TABLE not in names:
        if names and (store.location.path or names & set(metadata.tables)):  # a server's database may be shared
            raise foreign(store.location)
        return None
    revision: str | None = connection.exec_driver_sql(f"SELECT version_num FROM {_VERSION_TABLE}").scalar()
    if revision not in REVISIONS:
        raise StoreError(f"{store.location} was written by a newer calltape (format {revision}). Upgrade calltape.")
    return revision


def _back_up(path: Path, revision: str) -> None:
    """The caller holds the write lock, so the copy is exactly what the migration starts from."""
    copy = path.with_name(f"{path.name}.{revision}.backup")
    try:
        copy.touch(0o600)
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"{path} was not upgraded, because its backup {copy.name} failed: {error}") from error


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    command.upgrade(config, "head")


def _use_wal(store: Store) -> None:
    """SQLite does not wait for the lock that this change needs, so we do."""
    deadline = time.monotonic() + _WAL_SECONDS
    while True:
        try:
            with store.outside_transactions() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
            return
        except StoreError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
