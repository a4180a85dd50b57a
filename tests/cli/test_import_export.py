import gzip
import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from calltape.tracer.store import mute_list, writer
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.packet import loss_packet
from tests import docs
from tests.receiving import diagnosed, export, genai_loop, recordings, symptoms
from tests.recordings import delegating, everything
from tests.samples import fill, weather
from tests.support import COMMAND, calltape, calltape_json, says, user
from tests.transfer import imported, write_lines

LOG = {"messages": [user("你好"), says("你好。")]}


def test_bad_lines_are_named_the_rest_is_kept_and_the_exit_code_says_so():
    Path("logs.jsonl").write_text(
        f'{json.dumps(LOG)}\n{{"messages": [\n\n{json.dumps(LOG | {"id": "b"})}\n{{"\\u001b": 1}}'
    )
    done = calltape("import", "logs.jsonl", code=2)
    assert done.stdout == "Imported 2 conversations. 2 could not be read.\n"
    first, second = done.stderr.splitlines()
    assert first == "calltape: logs.jsonl, line 2: Not JSON: Expecting value at column 15."
    assert (second.startswith("calltape: logs.jsonl, line 5: "), "\x1b" in second) == (True, False)
    report = calltape_json("import", "logs.jsonl", code=2)
    assert [(error["file"], error["line"]) for error in report.pop("errors")] == [("logs.jsonl", 2), ("logs.jsonl", 5)]
    assert report == {"imported": 0, "extended": 0, "known": 2, "mutes": 0}


def test_a_missing_file_stops_the_import_before_it_starts():
    assert "typo.json cannot be read" in calltape("import", write_lines("good.json", LOG), "typo.json", code=2).stderr
    assert recordings() == []


def test_an_export_can_be_piped_gzipped_into_an_import():
    imported(LOG, LOG | {"id": "b"})
    wanted = recordings()[1]
    data = gzip.compress(calltape("export", wanted.id[:8]).stdout.encode())
    subprocess.run([COMMAND, "import", "-", "--db", "copy.db"], input=data, check=True, timeout=300)
    assert recordings("copy.db") == [wanted]


def test_an_export_never_overwrites_the_store():
    imported(LOG)
    assert "is the store itself" in calltape("export", "--out", "store/calltape.db", code=2).stderr
    assert len(recordings()) == 1


def test_a_damaged_conversation_is_named_and_the_others_are_exported():
    imported(LOG, LOG | {"id": "b"})
    bad, good = recordings()
    with closing(sqlite3.connect("store/calltape.db")) as connection, connection:
        connection.execute("UPDATE spans SET data = x'00' WHERE conversation_id = ?", [bad.id])
    done = calltape("export", code=2)
    assert (json.loads(done.stdout)["id"], f"{bad.id} is damaged" in done.stderr) == (good.id, True)


def test_a_sqlite_store_moves_to_postgresql_whole(postgres):
    with open_store(create=True) as store:
        faulty = [weather("a", "bad_args"), weather("b", "bad_args"), weather("c", "id_mismatch")]
        fill(store, *faulty, everything(), delegating())
        mute_list.set_finding(store, faulty[0].id, next(c for c in diagnosed() if c.id == faulty[0].id).findings[0].key)
        mute_list.set_problem(store, "id_mismatch")
        writer.write(store, [loss_packet("one", "the disk was full", 3)])
    imported(LOG, export(*genai_loop()))
    server = postgres.new_database()
    calltape("export", "--out", "store.jsonl.gz")
    reports = [calltape_json("import", "store.jsonl.gz", "--db", server) for _ in range(2)]
    assert [(report["imported"], report["known"], report["mutes"]) for report in reports] == [(7, 0, 1), (0, 7, 0)]
    assert diagnosed(server) == diagnosed()
    for command in ("list", "symptoms"):
        assert (moved := calltape_json(command, "--db", server)) == calltape_json(command)
    assert moved["losses"] == {"the disk was full": 3}


def test_the_manuals_commands_run(postgres):
    Path("logs.jsonl").write_text(docs.blocks("import-export.md", "json")[0])
    server = postgres.new_database()
    for arguments in docs.commands("import-export.md"):
        calltape(*(server if argument.startswith("postgresql:") else argument for argument in arguments))
    [moved] = diagnosed(server)
    assert (moved.scope.name, symptoms(moved)) == ("porto", ["id_mismatch"])
    assert json.loads(Path("faulty.jsonl").read_text()) == json.loads(Path("logs.jsonl").read_text())
    assert [path.name for path in Path("tapes").iterdir()] == [f"{moved.id}.json"]
    assert moved.id in Path("spans.json").read_text()
