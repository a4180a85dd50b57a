"""A released store becomes searchable on either engine, even if the upgrade is killed on the way."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData

from calltape.tracer.store.compression import decompress
from calltape.tracer.store.database import Store
from calltape.tracer.store.location import locate
from tests.released.test_formats import assert_whole
from tests.support import ROOT, calltape_json

pytestmark = pytest.mark.slow

# Diagnoses two conversations at a time, and dies once it has sent a statement so often.
KILLED = """
import os, sys
from sqlalchemy import Engine, event
from calltape.tracer.reports import diagnosis

diagnosis._BATCH, seen = 2, []

@event.listens_for(Engine, "after_cursor_execute")
def die(connection, cursor, statement, *rest):
    seen.extend([statement] * (sys.argv[1] in statement))
    if len(seen) == int(sys.argv[2]):
        os.kill(os.getpid(), 9)

diagnosis.open_diagnosed()
"""


def copy_to_server(file, location):
    """Makes the tables of the file's format, and fills them with its rows."""
    with closing(sqlite3.connect(file)) as old, Store(location) as store, store.writing() as connection:
        config = Config(attributes={"connection": connection, "decompress": decompress})
        config.set_main_option("script_location", str(ROOT / "migrations"))
        command.upgrade(config, *old.execute("SELECT * FROM calltape_version").fetchone())
        old.row_factory = sqlite3.Row
        (tables := MetaData()).reflect(connection, only=lambda name, _: name != "calltape_version")
        for name, table in tables.tables.items():
            if rows := list(map(dict, old.execute(f"SELECT * FROM {name}"))):
                connection.execute(table.insert(), rows)


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_a_released_store_is_indexed_and_survives_kills(db, name):
    folder, location = Path(__file__).with_name(name), locate()
    shutil.copytree(folder, "store")
    if not location.path:
        copy_to_server("store/calltape.db", location)
        shutil.copytree("store/calltape.db.journal", location.journal, dirs_exist_ok=True)
    for statement, count in (("CREATE TABLE passages", 1), ("INSERT INTO postings", 2)):
        assert subprocess.run([sys.executable, "-c", KILLED, statement, str(count)]).returncode == -signal.SIGKILL
    assert_whole(folder)
    shown = json.loads((folder / "shown.json").read_text("utf-8"))
    assert len(calltape_json("list", "--search", '"no product has the SKU" 還有貨')) == 2
    assert len(calltape_json("list", "--user", "u1", "--muted")) == 2
    cost = calltape_json("cost")
    assert (cost["conversations"], cost) == (5, calltape_json("cost", *(each["id"] for each in shown)))
