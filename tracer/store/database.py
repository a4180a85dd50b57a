"""An open store: connections, transactions and locks, alike on SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Self, TypeVar

from sqlalchemy import Column, Connection, Engine, NullPool, StaticPool, Table, create_engine, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from calltape.tracer.errors import DiskFullError, InputError, StoreError
from calltape.tracer.hints import hint
from calltape.tracer.store.location import Location
from calltape.tracer.store.sqlite_file import StoreFile

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

Item = TypeVar("Item")
_IN_CLAUSE = 500
_LOCK = 0x63616C6C74617065  # "calltape": PostgreSQL's advisory locks are named by number


class Store:
    """Get one from `connect.open_store`. Threads may share it. Database faults come out of it as StoreError.

    A SQLite file is open only during a transaction, so that it can be copied, replaced or removed between two.
    """

    def __init__(
        self, location: Location, *, lock_timeout: float = 30, pooled: bool = True, empty: bool = False
    ) -> None:
        """`lock_timeout` is in seconds. An `empty` one stands in memory for a store not yet made."""
        self.location, self.empty, self.is_sqlite = location, empty, empty or bool(location.path)
        self.file = StoreFile(location.path, location.journal, lock_timeout) if location.path and not empty else None
        self.engine = _sqlite(self.file, lock_timeout) if self.is_sqlite else _server(location, pooled)
        self.profile = 0  # whose findings the queries show; a diagnosis sets it, see `profiles`

    @property
    def replaced(self) -> bool:
        """Whether the file that was opened has since been removed, or another put in its place."""
        return self.file is not None and self.file.replaced

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Sees one state of the store throughout."""
        with self._connection() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self, *, alone: bool = False) -> Iterator[Connection]:
        """A transaction. On SQLite writers always take turns; on a server only one that asks to be `alone` waits."""
        with self._connection() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # a deferred one fails at once when it must upgrade
                if self.file:
                    self.file.note_log()
            else:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock{'' if alone else '_shared'}({_LOCK})")
            yield connection
            connection.commit()

    @contextmanager
    def outside_transactions(self) -> Iterator[Connection]:
        with self._connection() as connection:
            yield connection if self.is_sqlite else connection.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            with self.file.connection(self.engine) if self.file else self.engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            code = getattr(error.orig, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_NOTADB:
                raise foreign(self.location) from error
            reason = next(iter(str(error.orig).strip().splitlines()), type(error.orig).__name__)
            kind = DiskFullError if code == sqlite3.SQLITE_FULL else StoreError
            raise kind(f"The store at {self.location} cannot be used: {reason}") from error

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def foreign(location: Location) -> StoreError:
    return StoreError(f"{location} is not a calltape store. " + hint("db"))


def insert_into(connection: Connection, table: Table) -> "postgresql.Insert | sqlite.Insert":
    """An INSERT that takes ON CONFLICT."""
    dialect = import_module(f"sqlalchemy.dialects.{connection.dialect.name}")  # the other one is slow to import
    statement: postgresql.Insert | sqlite.Insert = dialect.insert(table)
    return statement


def insert_new(connection: Connection, table: Table, rows: Sequence[Sequence[object]]) -> None:
    """Inserts those of the rows whose key is not there. Each has a value for every column, in order."""
    if rows:
        names = table.columns.keys()
        values = [dict(zip(names, row, strict=True)) for row in rows]
        connection.execute(insert_into(connection, table).on_conflict_do_nothing(), values)


def absent(connection: Connection, column: Column[bytes], hashes: Sequence[bytes]) -> list[bytes]:
    """Gives, in order, those of the hashes that no row has in this column."""
    queries = (select(column).where(column.in_(some)).distinct() for some in in_chunks(hashes))
    return sorted(set(hashes).difference(*map(connection.scalars, queries)))


def in_chunks(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Few enough for one IN clause."""
    return (items[start : start + _IN_CLAUSE] for start in range(0, len(items), _IN_CLAUSE))


def _sqlite(file: StoreFile | None, lock_timeout: float) -> Engine:
    def connect() -> sqlite3.Connection:
        address = f"{file.path.as_uri()}?mode=rw" if file else ":memory:"  # never makes a file that was removed
        # With no isolation level the driver begins nothing by itself, and Store can choose how.
        connection = sqlite3.connect(
            address, timeout=lock_timeout, isolation_level=None, check_same_thread=False, uri=True
        )
        connection.execute("PRAGMA secure_delete = ON").close()
        return connection

    return create_engine("sqlite://", creator=connect, poolclass=NullPool if file else StaticPool, hide_parameters=True)


def _server(location: Location, pooled: bool) -> Engine:
    try:
        url = make_url(location.target)
        if "+" not in url.drivername:
            url = url.set(drivername="postgresql+psycopg")
        url = url.set(query={"connect_timeout": "5", **url.query, "client_encoding": "utf8"})
        return create_engine(url, poolclass=None if pooled else NullPool, pool_pre_ping=pooled, hide_parameters=True)
    except ImportError as error:
        raise InputError(f"A PostgreSQL store needs calltape's `postgres` extra: {error}") from error
    except (ArgumentError, ValueError):
        raise InputError(f"{location} is not a valid database URL.") from None  # the cause may show the password
