"""The demo's verdicts, and the examples of docs/replay.md and docs/tests.md, which run on it."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from calltape.demo.script import SCENES
from calltape.replay.faults.catalogue import FAULTS
from tests.docs import blocks, commands, examples
from tests.support import ROOT, calltape, calltape_json

pytestmark = pytest.mark.slow

MENDS = {
    "calls[0].id": "call.id",
    'choice.finish_reason == "stop":': "not calls:",
    "except LookupError as": "except Exception as",
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    home = {"CALLTAPE_DB": str(folder / "calltape.db"), "XDG_CONFIG_HOME": str(folder / "config")}
    calltape("demo", "--no-ui", "--dir", folder, env=os.environ | home, cwd=folder)
    found = calltape_json("list", "--symptom", "id_mismatch", env=os.environ | home, cwd=folder)
    return folder, home, (folder / "helpdesk.py").read_text("utf-8"), found[0]["id"][:8]


@pytest.fixture
def example(recorded, model, monkeypatch):
    """The id of a conversation with a wrong id, in the demo as it comes."""
    folder, home, source, name = recorded
    monkeypatch.chdir(folder)
    for variable, value in home.items():
        monkeypatch.setenv(variable, value)
    Path("helpdesk.py").write_text(source, "utf-8")
    Path("pyproject.toml").write_text("")
    yield name
    assert model.seen == []


def mend(*bugs):
    for bug in bugs:
        Path("helpdesk.py").write_text(Path("helpdesk.py").read_text("utf-8").replace(bug, MENDS[bug]), "utf-8")


def verdicts():
    questions = {each["id"]: each["question"] for each in calltape_json("list", "--limit", 0)}
    return {questions[each["id"]]: each["verdict"] for each in calltape_json("replay", "--all", code=1)}


def test_the_demo_as_it_comes_passes_or_reproduces(example):
    assert verdicts() == {question: "reproduced" if scene.symptom else "passed" for question, scene in SCENES.items()}


def test_the_demo_s_mends_fix_the_host_s_faults_and_no_others(example):
    def wanted(scene):
        crashed = scene.symptom == "bad_json" or "town" in str(scene.rounds)
        return "fixed" if crashed or scene.symptom in ("id_mismatch", "ignored_call") else "reproduced"

    mend(*MENDS)
    assert verdicts() == {question: wanted(scene) if scene.symptom else "passed" for question, scene in SCENES.items()}


def test_the_commands_of_the_replay_page(example):
    Path("pyproject.toml").write_text(*blocks("replay.md", "toml"))
    for arguments in commands("replay.md"):
        done = calltape(*(word.replace("ID", example) for word in arguments), input="continue\n", code=1)
        assert "reproduced" in done.stdout


def test_the_output_that_the_replay_page_shows(example):
    mend("calls[0].id")
    [shown] = blocks("replay.md", "text")
    assert re.fullmatch(re.escape(shown).replace(re.escape("..."), ".*"), calltape("replay", example).stdout)


def test_the_examples_of_the_tests_page(example):
    [arguments], [shown, api] = commands("tests.md"), examples("tests.md")
    calltape(*(word.replace("ID", example) for word in arguments))
    written = ast.parse(Path("tests/test_ids.py").read_text("utf-8"))
    del written.body[-1].body[0]  # the docstring
    assert ast.dump(written) == ast.dump(ast.parse(shown))
    done = subprocess.run([sys.executable, "-c", api.replace("ID", example)], capture_output=True, encoding="utf-8")
    assert done.stdout.startswith("reproduced ['id_mismatch', 'api_error']\n"), done.stderr
    assert done.stdout.endswith("['test_ids.tape.json']\n")


def test_the_examples_of_the_stress_page(example):
    printed = calltape("demo", "--no-ui", "--dir", ".").stdout
    healthy = re.search(r"calltape stress (\w+)", printed)[1]
    for arguments in commands("stress.md"):
        assert "bad_json" in calltape(*(word.replace("ID", healthy) for word in arguments), code=1).stdout
    (api,) = examples("stress.md")
    done = subprocess.run([sys.executable, "-c", api.replace("ID", healthy)], capture_output=True, encoding="utf-8")
    assert done.stdout == "bad_json failed\nunknown_tool survived\n", done.stderr
    assert re.findall(r"(?m)^\| `(\w+)` \| [^|]+ \| [a-z]", (ROOT / "docs/stress.md").read_text("utf-8")) == [*FAULTS]
