"""`prune`, `delete` and `doctor`."""

import json
import random
import re
import time
from contextlib import suppress
from pathlib import Path

import pytest
import typer

from calltape.cli.commands import doctor as doctor_command
from calltape.demo import probe
from calltape.tracer.redaction.masking import masked
from calltape.tracer.redaction.redactor import Redactor
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import disk_space, queries, retention, writer
from calltape.tracer.store.connect import open_store
from tests.samples import weather
from tests.support import ROOT, calltape


def names(store):
    Diagnoser(store).refresh()
    return {summary.name for summary in queries.summaries(store, queries.ids(store))}


def test_prune_asks_first_and_then_deletes_by_age(store):
    writer.add(store, [weather("old"), weather("new", at=time.time_ns())])
    told = calltape("prune", "--older-than", "2025-06-01", "--dry-run").stdout
    assert "Would delete 1 conversation that started before 2025-06-01 00:00" in told
    assert "--yes" in calltape("prune", "--older-than", "30d", code=2).stderr
    assert names(store) == {"old", "new"}
    assert "Deleted 1 conversation." in calltape("prune", "--older-than", "30d", "--yes").stdout
    assert names(store) == {"new"}


def test_prune_by_size_says_why_it_kept_more(store):
    writer.add(store, [weather("imported"), weather("running", source="capture")])
    assert "are kept" in calltape("prune", "--max-size", "1kB", "--yes").stdout
    assert names(store) == {"running"}


def test_prune_by_size_gives_free_space_back_before_it_deletes_anything():
    with open_store(create=True) as store:
        big = weather("big", city=random.Random(1).randbytes(500_000).hex())
        writer.add(store, [weather("kept"), big])
        retention.remove(store, [big.id])
        assert disk_space.size(store) > 500_000
        assert calltape("prune", "--max-size", "300kB").stdout.startswith("Nothing to delete")
        assert (names(store), disk_space.size(store) < 300_000) == ({"kept"}, True)


@pytest.mark.parametrize(
    "arguments", [["prune"], *(["prune", "--max-size", size] for size in ("500", "5big", "1,500MB")), ["delete"]]
)
def test_nothing_is_deleted_on_a_vague_request(arguments):
    assert calltape(*arguments, "--yes", code=2).stderr.count("\n") == 1


def test_delete_takes_a_user_or_an_id_with_its_forks(store):
    kim, other = weather("kim's", user="kim"), weather("other")
    writer.add(store, [kim, other, weather("fork", source="fork", parent_id=kim.id), weather("kept", user="kimberly")])
    calltape("delete", "--user", "kim", "--yes")
    calltape("delete", other.id[:8], "ffff", "--yes", code=2)
    assert names(store) == {"other", "kept"}
    calltape("delete", other.id[:8], "--yes")
    assert names(store) == {"kept"}


def test_delete_finds_a_user_whose_name_a_rule_of_the_program_masked():
    redactor = Redactor([r"\w+@example\.com"])
    with open_store(create=True) as store:
        writer.add(store, [masked(weather(name, user=f"{name}@example.com"), redactor) for name in ("kim", "lee")])
        calltape("delete", "--user", "kim@example.com", "--yes")
        assert names(store) == {"lee"}


def test_delete_does_not_pass_for_done_when_the_first_release_masked_the_name():
    Path("pyproject.toml").write_text("[tool.calltape.record]\nredact = ['[a-z]+@example.com']\n")
    with open_store(create=True) as store:
        writer.add(store, [weather("before the rule", user="kim@example.com"), weather("after", user="[REDACTED]")])
        assert "'[REDACTED]'" in calltape("delete", "--user", "kim@example.com", "--yes", code=2).stderr
        assert names(store) == {"after"}


def doctor(code):
    return {
        check["check"]: (check["ok"], check["detail"])
        for check in json.loads(calltape("doctor", "--json", code=code).stdout)
    }


@pytest.mark.slow
def test_doctor_proves_capture_without_touching_the_store():
    with open_store(create=True) as store:
        writer.add(store, [weather("a")])
        checks = doctor(0)
        assert queries.count(store) == 1
    assert list(checks) == ["store", "losses", "privacy", "journal", "settings", "package", "openai", "anthropic"]
    assert checks["openai"][1].endswith("recorded: chat, streamed, async, responses")


@pytest.mark.slow
def test_doctor_names_each_fault(monkeypatch):
    Path("file").write_text("")
    Path("pyproject.toml").write_text("[tool.calltape.problems]\nnever_called_after = 0\n")
    monkeypatch.setenv("CALLTAPE_DB", "file/calltape.db")
    assert [name for name, (ok, _) in doctor(1).items() if not ok] == ["journal", "settings"]


@pytest.fixture
def settings_check(monkeypatch, capsys):
    """In this process and with no test calls, which is far quicker."""
    monkeypatch.setattr(probe, "installed_sdks", list)

    def check():
        with suppress(typer.Exit):
            doctor_command.command(as_json=True)
        return next((c["ok"], c["detail"]) for c in json.loads(capsys.readouterr().out) if c["check"] == "settings")

    return check


@pytest.mark.parametrize(
    ("variable", "table", "ok", "told"),
    [
        ("", "record]\nredact = ['(']", False, "'('"),
        ("", "recording]\nredact = ['secret']", False, "tool.calltape.recording is not read"),
        ("", "record]\nsample = 0.005", True, "0.5% of conversations"),
        ("CALLTAPE_SAMPLE=10%", "record]", False, "CALLTAPE_SAMPLE"),
        ("CALLTAPE_RECORD=no", "record]", False, "CALLTAPE_RECORD"),
        ("CALLTAPE_RECORD=0", "record]", True, "recording is switched off"),
    ],
)
def test_doctor_says_why_less_would_be_recorded_or_masked(settings_check, monkeypatch, variable, table, ok, told):
    if variable:
        monkeypatch.setenv(*variable.split("="))
    Path("pyproject.toml").write_text(f"[tool.calltape.{table}\n")
    passed, detail = settings_check()
    assert (passed, told in detail) == (ok, True), detail


def test_doctor_reads_every_table_that_the_manual_has(settings_check):
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    tables = set(re.findall(r"\[tool\.calltape\.\w+]", manual))
    assert len(tables) > 5
    for table in tables:
        Path("pyproject.toml").write_text(f"{table}\n")
        assert settings_check()[0], table
        Path("pyproject.toml").write_text(f"{table}\nnonsense = 1\n")
        assert not settings_check()[0], table
