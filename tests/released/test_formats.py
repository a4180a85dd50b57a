"""What a release wrote opens, whole, in every later one. Never change a folder's files: add a new folder."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import calltape, calltape_json

FOLDERS = sorted(Path(__file__).parent.glob("format_*"))
DERIVED = ("findings", "muted_findings", "cost")  # better rules and newer prices may change these


def missing(then, now, path=""):
    """The places where `now` does not hold what `then` did. It may hold more."""
    if isinstance(then, dict) and isinstance(now, dict):
        kept = [key for key in then if key not in DERIVED]
        return [place for key in kept for place in missing(then[key], now.get(key, ...), f"{path}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [place for n, pair in enumerate(zip(then, now, strict=True)) for place in missing(*pair, f"{path}[{n}]")]
    return [] if then == now else [path]


def lines(text):
    return sorted(map(json.loads, text.splitlines()), key=lambda tape: tape.get("id", ""))


def assert_whole(folder):
    shown = json.loads((folder / "shown.json").read_text("utf-8"))
    assert len(calltape_json("list")) == len(shown) == 5
    assert missing(shown, calltape_json("show", *(conversation["id"] for conversation in shown))) == []
    tapes = [{**tape, "version": ...} for tape in lines((folder / "tapes.jsonl").read_text("utf-8"))]
    assert missing(tapes, [{**tape, "version": ...} for tape in lines(calltape("export").stdout)]) == []


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


def test_a_released_store_opens_whole_with_its_journal_and_mutes(folder):
    shutil.copytree(folder, "store")
    assert list(Path("store/calltape.db.journal").iterdir())
    assert_whole(folder)
    assert "check_stock" in calltape("mute").stdout


def test_released_tapes_open_whole_on_either_engine(folder, db):
    calltape("import", folder / "tapes.jsonl")
    assert_whole(folder)


def test_a_lost_or_changed_value_would_be_noticed():
    assert missing({"a": [1, {"b": 2}], "c": None}, {"a": [1, {"b": 3}], "d": 0}) == [".a[1].b", ".c"]
