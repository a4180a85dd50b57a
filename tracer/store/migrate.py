"""Makes a store's tables, or brings them up to date. A store that is not ours, or is newer, is never written to."""

import logging
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, inspect

from calltape import migrations
from calltape.tracer.errors import StoreError
from calltape.tracer.store import disk_space
from calltape.tracer.store.compression import decompress
from calltape.tracer.store.database import Store, foreign
from calltape.tracer.store.location import Location
from calltape.tracer.store.tables import metadata

REVISIONS = ["0001", "0002", "0003"]  # known without Alembic, whose import is slow; a test compares them
_VERSION_TABLE = "calltape_version"
_SCRIPTS = Path(migrations.__file__).parent
_WAL_SECONDS = 10
_FULL_ENCODINGS = ("UTF8", "SQL_ASCII")  # the second keeps whatever bytes it is sent


def upgrade(store: Store) -> None:
    revision = revision_of(store)
    if revision is None:
        _prepare_database(store)
    if revision != REVISIONS[-1]:
        _upgrade(store)
    if store.file:
        _use_wal(store)


def _upgrade(store: Store) -> None:
    """A store on a nearly full disk must open too, to be pruned. The migration is one transaction, and so is safe."""
    with store.writing(alone=True) as connection:
        revision = _revision(store, connection)  # another process may have been first
        if revision == REVISIONS[-1]:
            return
        if revision is None:
            _create_tables(connection)
            return
        cramped = bool(store.file) and not _has_room_to_copy(store.location)
        if cramped:
            logging.getLogger("calltape").warning(
                "calltape: %s has no room for a backup, and is upgraded without.", store.location
            )
            connection.exec_driver_sql(
                "PRAGMA secure_delete = FAST"
            ).close()  # or each dropped page goes through the log
        elif store.file:
            _back_up(store.file.path, revision)
        _migrate(connection)
    if cramped:
        disk_space.zero_free_pages(store)


def _create_tables(connection: Connection) -> None:
    """Makes a new store in the latest format at once. A test holds it equal to what the migrations would make."""
    key = PrimaryKeyConstraint("version_num", name=f"{_VERSION_TABLE}_pkc")
    version = Table(_VERSION_TABLE, MetaData(), Column("version_num", String(32)), key)
    version.create(connection)
    connection.execute(version.insert().values(version_num=REVISIONS[-1]))
    metadata.create_all(connection, checkfirst=False)


def _has_room_to_copy(location: Location) -> bool:
    """Whether the disk has room for the backup, and for a log of the same size."""
    return not location.path or shutil.disk_usage(location.path.parent).free > 2 * location.path.stat().st_size


def revision_of(store: Store) -> str | None:
    """The store's format. None for a database that is no store yet, and can become one."""
    with store.reading() as connection:
        return _revision(store, connection)


def _prepare_database(store: Store) -> None:
    with store.outside_transactions() as connection:
        if store.is_sqlite:
            connection.exec_driver_sql(disk_space.SHRINK_IN_PLACE)
        elif (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) not in _FULL_ENCODINGS:
            raise StoreError(
                f"The database {store.location} is in {encoding}, which cannot hold every language. "
                "Use one that was made with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0."
            )


def _revision(store: Store, connection: Connection) -> str | None:
    names = set(inspect(connection).get_table_names())
    if _VERSION_TABLE not in names:
        if names and (store.is_sqlite or names & set(metadata.tables)):  # a server's database may be shared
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

    config = Config(attributes={"connection": connection, "decompress": decompress})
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
