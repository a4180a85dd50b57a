import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from calltape.tracer.errors import InputError, StoreError
from calltape.tracer.store import loader, migrate, queries, tables, writer
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.location import locate
from tests.postgres import free_port
from tests.samples import fill, weather
from tests.support import ROOT


def files():
    return {path: path.read_bytes() for path in Path.cwd().rglob("*") if path.is_file()}


def schema(connection):
    inspector = inspect(connection)
    parts = [inspector.get_columns, inspector.get_pk_constraint, inspector.get_indexes]
    if connection.dialect.name == "sqlite":
        parts.append(inspector.get_table_options)
    tables = {name: [repr(part(name)) for part in parts] for name in inspector.get_table_names()}
    if connection.dialect.name == "sqlite":
        tables["index"] = connection.exec_driver_sql("SELECT sql FROM sqlite_master WHERE name = 'passages_fts'").all()
    return tables, connection.exec_driver_sql("SELECT * FROM calltape_version").all()


def test_the_migrations_make_the_tables_that_a_new_store_has_and_the_code_uses(store):
    with store.writing(alone=True) as connection:
        new = schema(connection)
        for name in inspect(connection).get_table_names():
            connection.exec_driver_sql(f"DROP TABLE IF EXISTS {name}")  # FTS5 takes its own tables along
        migrate._migrate(connection)
        assert schema(connection) == new
        # Each engine's own full-text index is made by plain SQL, and is compared above.
        options = {"version_table": "calltape_version", "include_name": lambda name, *_: "passages_" not in str(name)}
        assert compare_metadata(MigrationContext.configure(connection, opts=options), tables.metadata) == []


def test_the_known_revisions_are_those_of_the_migrations():
    scripts = ScriptDirectory(str(ROOT / "migrations"))
    assert [script.revision for script in scripts.walk_revisions()][::-1] == migrate.REVISIONS


def test_reading_before_anything_is_recorded_makes_no_file():
    with open_store(missing_ok=True) as store:
        assert queries.ids(store) == []
    assert list(Path.cwd().iterdir()) == []


def test_a_store_that_is_named_must_exist():
    with pytest.raises(InputError, match="There is no store at"):
        open_store("typo.db", missing_ok=True)


def test_the_default_store_is_private_and_ignored_by_git(monkeypatch):
    monkeypatch.delenv("CALLTAPE_DB")
    with open_store(create=True) as store:
        writer.add(store, [weather("a")])
        with store.reading() as connection:
            connection.exec_driver_sql("SELECT * FROM spans").all()
            assert {path.stat().st_mode & 0o077 for path in Path.cwd().rglob("*")} == {0}
            assert Path(".calltape/calltape.db-wal").exists()
    assert Path(".calltape/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize("name", ["sqlite:///a b/记录.db", "a b/记录.db", "./x/../a b/记录.db"])
def test_a_path_or_a_url_names_the_same_file(name):
    assert locate(name).path == Path.cwd() / "a b" / "记录.db"


@pytest.mark.parametrize("name", ["what?.db", "100%.db", "a#b.db"])
def test_a_path_may_hold_what_a_url_cannot(name):
    open_store(name, create=True).close()
    assert Path(name).stat().st_size > 0


def test_a_file_that_is_no_store_is_refused_and_left_alone():
    Path("notes.txt").write_text("not a database\n" * 100)
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE customers (name)")
    before = files()
    for name in ("notes.txt", "other.db"):
        with pytest.raises(StoreError, match="is not a calltape store"):
            open_store(name, create=True)
    assert files() == before


def test_a_store_from_a_newer_release_is_refused_and_left_alone(db):
    with open_store(create=True) as store, store.writing() as connection:
        connection.exec_driver_sql("UPDATE calltape_version SET version_num = '9999'")
    before = files()
    with pytest.raises(StoreError, match=r"newer calltape \(format 9999\)"):
        open_store()
    assert files() == before


@pytest.mark.slow
def test_processes_that_start_together_share_one_new_store(db):
    code = (
        "import sys; from calltape.tracer.store import connect as opening, writer;"
        "from calltape.tracer.model import Recording;"
        "print(flush=True); input();"
        "writer.add(opening.open_store(create=True), [Recording(sys.argv[1] * 32)])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    children = [subprocess.Popen([sys.executable, "-c", code, digit], **pipes) for digit in "1234"]
    for child in children:
        child.stdout.readline()
    for child in children:
        child.stdin.write(b"\n")
    for child in children:
        child.communicate(timeout=120)
    assert [child.returncode for child in children] == [0] * 4
    with open_store() as store:
        assert queries.count(store) == 4


@pytest.fixture
def next_release(tmp_path, monkeypatch):
    """Installs a further migration with the given body."""

    def install(body):
        scripts = shutil.copytree(ROOT / "migrations", tmp_path / "scripts")
        head = f"from alembic import op\nrevision = 'next'\ndown_revision = {migrate.REVISIONS[-1]!r}\n"
        (scripts / "versions" / "next.py").write_text(f"{head}def upgrade():\n    {body}\n")
        monkeypatch.setattr(migrate, "_SCRIPTS", scripts)
        monkeypatch.setattr(migrate, "REVISIONS", [*migrate.REVISIONS, "next"])

    return install


def test_a_migration_first_backs_a_sqlite_store_up(next_release):
    recording, revision = weather("a"), migrate.REVISIONS[-1]
    with open_store(create=True) as old, old.outside_transactions() as reader:
        reader.exec_driver_sql(
            "SELECT * FROM spans"
        ).all()  # while it is open, new rows are only in the write-ahead log
        writer.add(old, [recording])
        next_release("op.execute('DELETE FROM spans')")
        open_store().close()
    backup = Path(f"{os.environ['CALLTAPE_DB']}.{revision}.backup")
    assert backup.stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(backup)) as copy:
        assert copy.execute("SELECT version_num, (SELECT count(*) FROM spans) FROM calltape_version").fetchall() == [
            (revision, 4)
        ]


def test_a_migration_that_fails_changes_nothing(store, next_release):
    writer.add(store, [recording := weather("a")])
    next_release("op.execute('DROP TABLE spans'); op.execute('no such statement')")
    with pytest.raises(StoreError):
        open_store()
    assert loader.recording(store, recording.id) == recording


def test_an_unreachable_server_is_named_without_its_password():
    port = free_port()
    with pytest.raises(StoreError, match=f"postgresql://127.0.0.1:{port}/tapes cannot be used") as caught:
        open_store(f"postgresql://kim:s3cret@127.0.0.1:{port}/tapes?password=s3cret")
    assert "s3cret" not in str(caught.value)


def test_a_new_password_finds_the_same_journal():
    old, new, other = (
        locate(f"postgresql://kim:{rest}") for rest in ("a@127.0.0.1/x", "b@127.0.0.1/x", "a@127.0.0.1/y")
    )
    assert old.journal == new.journal != other.journal


@pytest.mark.parametrize(
    ("name", "message"), [("mysql://127.0.0.1/x", "names no store"), (":memory:", "would be lost")]
)
def test_a_database_that_cannot_be_a_store_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        open_store(name)


def test_a_database_with_no_tables_is_no_store_and_reading_does_not_make_it_one(db):
    if location := locate().path:
        locate().prepare()  # as when only the file was deleted, and a shell has made an empty one
        location.touch()
    for _ in range(2):
        with pytest.raises(InputError, match="There is no store at"):
            open_store()
        with open_store(missing_ok=True) as store:
            assert (store.empty, queries.count(store)) == (True, 0)


@pytest.mark.parametrize("encoding", ["LATIN1", "EUC_CN"])
def test_a_database_that_cannot_hold_every_language_is_refused_by_name(postgres, encoding):
    with pytest.raises(StoreError, match=f"is in {encoding}.*ENCODING 'UTF8'"):
        open_store(postgres.new_database(encoding), create=True)


@pytest.mark.parametrize(("encoding", "client"), [("SQL_ASCII", ""), ("UTF8", "LATIN1")])
def test_chinese_is_kept_whatever_encoding_the_connection_would_have(postgres, monkeypatch, encoding, client):
    if client:
        monkeypatch.setenv("PGCLIENTENCODING", client)
    with open_store(postgres.new_database(encoding), create=True) as store:
        ids = fill(store, weather("天气", city="成都"))
        assert [summary.name for summary in queries.summaries(store, ids)] == ["天气"]
        assert queries.ids(store, queries.Filter(search="成都")) == ids
