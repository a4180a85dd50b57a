"""What the user gives a replay to run: a typed command or a function, and the tests that are exported from them."""

import functools
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from calltape import replay
from calltape.replay.process import command_line
from calltape.replay.stored_replay import StoredReplay
from calltape.tracer.errors import InputError
from calltape.tracer.files import tape
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store.connect import open_store
from tests.replay.hosts import (
    CLIENT,
    FUNCTIONS,
    LOOP,
    RIGHT_ID,
    TWO,
    UNEDITED,
    WRONG_ID,
    deeds,
    edited,
    home_of,
    record,
    weather,
)
from tests.support import ROOT, asks, calltape, calltape_json, says

pytestmark = pytest.mark.slow

ARGUMENTS = ["--user", "42", "--json", "--", "/help"]
SCRIPT = f"{edited(CLIENT + FUNCTIONS + LOOP, WRONG_ID)}\nassert sys.argv[1:] == {ARGUMENTS}\nanswer('two')\n"
ROUTED = edited(SCRIPT, ("answer('two')", "ask([{'role': 'user', 'content': 'route'}])\nanswer('two')"))


@pytest.fixture(autouse=True)
def offline(model):
    yield
    assert (model.seen, deeds()) == ([], [])


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return record(tmp_path_factory.mktemp("theirs"), SCRIPT, {"two": TWO}, discover=True, arguments=ARGUMENTS)["two"]


@pytest.fixture
def handed_over(recorded):
    """A colleague's tape, and their script."""
    Path("app.py").write_text(SCRIPT, "utf-8")
    Path("two.json").write_bytes(tape.dumps(recorded.recording))
    return "two.json"


def fix():
    Path("app.py").write_text(edited(Path("app.py").read_text("utf-8"), RIGHT_ID), "utf-8")


def pytest_code():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CALLTAPE_DB": "none.db"}
    return subprocess.run(command, env=environment, capture_output=True, timeout=300).returncode


@pytest.mark.parametrize("start", [["app.py"], ["python", "app.py"], [".venv/bin/python3.12", "-u", "-m", "app"]])
def test_a_typed_command_runs_unconfirmed_with_its_arguments(handed_over, start):
    assert calltape("replay", handed_over, "--", *start, *ARGUMENTS, code=1).stdout.startswith("reproduced")


def test_an_imported_conversation_needs_the_command_and_says_how_to_give_it(handed_over, recorded):
    calltape("import", handed_over)
    assert "-- app.py" in calltape("replay", recorded.id, "--yes", code=2).stderr
    fix()
    assert calltape("replay", recorded.id, "--", "app.py", *ARGUMENTS).stdout.startswith("fixed")
    assert "1 fixed" in calltape("replay", "--all", "--", "app.py", *ARGUMENTS).stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "python"], "starts no program"),
        (["--", "uv", "run", "app.py"], "There is no file 'uv'"),
        (["--entry", "app:answer", "--", "app.py"], "not both"),
    ],
)
def test_a_wrong_command_gets_one_line(handed_over, words, message):
    [line] = calltape("replay", handed_over, *words, code=2).stderr.splitlines()
    assert message in line


def test_a_test_is_written_from_a_tape_s_file_and_a_typed_command(handed_over):
    assert "nothing to run" in calltape("test", handed_over, "--out", "test_it.py", "--yes", code=2).stderr
    done = calltape("test", handed_over, "--out", "test_it.py", "--", "python", Path("app.py").absolute(), *ARGUMENTS)
    assert "The verdict now is reproduced" in done.stdout
    assert 'command=["app.py", "--user", "42", "--json", "--", "/help"]' in Path("test_it.py").read_text("utf-8")
    fix()
    assert pytest_code() == 0


def test_a_secret_in_a_typed_command_stays_out_of_the_test(handed_over):
    assert "Ab3Ab3" not in replay.as_test(handed_over, command=["app.py", "--api-key", "sk-" + "Ab3" * 12]).source


@pytest.fixture
def routed(monkeypatch):
    scenes = {"route": [says("weather")], "two": TWO}
    found = record(Path.cwd(), ROUTED, scenes, discover=True, arguments=ARGUMENTS)
    for name, value in home_of(Path.cwd()).items():
        monkeypatch.setenv(name, value)
    return found["two"].id


def test_a_test_that_is_written_before_the_fix_has_the_router_s_tape(routed):
    assert "test_it.2.tape.json" in calltape("test", routed, "--yes", "--out", "test_it.py").stdout
    assert pytest_code() == 1
    fix()
    assert pytest_code() == 0


def test_a_test_has_the_tape_of_the_conversation_that_follows_a_loop(monkeypatch):
    source = f"{CLIENT}{FUNCTIONS}{LOOP}\nanswer('loop')\nask([{{'role': 'user', 'content': 'next'}}])\n"
    scenes = {"loop": [asks(weather("Oslo", f"call_{n}")) for n in range(8)], "next": [says("Fine.")]}
    name = record(Path.cwd(), source, scenes, discover=True)["loop"].id
    for variable, value in home_of(Path.cwd()).items():
        monkeypatch.setenv(variable, value)
    calltape("test", name, "--yes", "--out", "test_it.py")
    Path("app.py").write_text(edited(source, ("range(8)", "range(4)")), "utf-8")
    assert pytest_code() == 0


def test_no_test_is_written_until_a_replay_has_shown_which_tapes_it_needs(routed):
    with open_store() as store:
        stored = StoredReplay(Diagnoser(store), routed)
    with pytest.raises(InputError, match="Replay it first"):  # as the dashboard asks
        stored.as_test("test_it.py")
    assert len(stored.as_test("test_it.py", stored.run()).tapes) == 2
    Path("app.py").write_text("import missing\n")
    assert "a replay must reach" in calltape("test", routed, "--yes", "--out", "test_it.py", code=2).stderr
    assert not Path("test_it.py").exists()


def test_a_colleague_s_router_is_served_from_the_imported_tapes(routed, monkeypatch):
    Path("all.jsonl").write_text(calltape("export").stdout, "utf-8")
    monkeypatch.setenv("CALLTAPE_DB", "mine.db")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("mine").absolute()))
    calltape("import", "all.jsonl")
    assert len(calltape_json("list")) == 2
    assert calltape("replay", routed, "--", "app.py", *ARGUMENTS, code=1).stdout.startswith("reproduced")


def test_a_test_that_an_earlier_release_wrote_still_works():
    for file in (ROOT / "tests" / "released" / "exported_0_2_0").iterdir():
        shutil.copy(file, file.name.removesuffix(".txt"))
    assert pytest_code() == 1
    fix()
    assert pytest_code() == 0


MODULE = f"""{UNEDITED}
from calltape import tracer
traced = tracer.loop(answer)

@tracer.loop
def marked(question): return answer(question)

def closure(): return lambda question: answer(question)

class Desk:
    def method(self, question): return answer(question)

    @classmethod
    def of_class(cls, question): return answer(question)
"""


@pytest.fixture
def desk(monkeypatch):
    Path("shop").mkdir()
    Path("shop/__init__.py").touch()
    Path("shop/desk.py").write_text(MODULE, "utf-8")
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("shop.desk")
    del sys.modules["shop.desk"], sys.modules["shop"]


@pytest.mark.parametrize("name", ["answer", "marked", "traced", "Desk.of_class"])
def test_a_function_can_be_the_entry(recorded, desk, name):
    function = functools.reduce(getattr, name.split("."), desk)
    assert replay.run(recorded, function).verdict == "fixed"
    assert f'entry="shop.desk:{name}"' in replay.as_test(recorded, function).source


def test_a_function_that_cannot_be_imported_is_refused(recorded, desk):
    for function in (desk.closure(), desk.Desk().method, functools.partial(desk.answer), len, 42):
        with pytest.raises(InputError, match="at the top of a module"):
            replay.run(recorded, function)


def test_a_script_can_replay_its_own_function(handed_over):
    main = "    from calltape import replay; print(replay.run('two.json', answer).verdict)\n"
    Path("app.py").write_text(f"{CLIENT}{FUNCTIONS}{LOOP}\nif __name__ == '__main__':\n{main}", "utf-8")
    assert subprocess.run([sys.executable, "app.py"], capture_output=True, text=True).stdout == "fixed\n"


@pytest.mark.parametrize("globals_", [{}, {"__file__": __file__}])
def test_a_function_of_a_notebook_must_move_to_a_module(recorded, globals_):
    exec(
        compile("def answer(question): pass", "/tmp/ipykernel_7/1.py", "exec"),
        cell := {"__name__": "__main__", **globals_},
    )
    for function in (replay.run, replay.as_test):
        with pytest.raises(InputError, match=r"answer is defined in a notebook.*Move it to a module"):
            function(recorded, cell["answer"])


@pytest.mark.parametrize(
    "command",
    [
        [],
        ["-i"],
        ["-m", "ipykernel_launcher", "-f", "kernel.json"],
        ["-Xfrozen_modules=off", "-m", "spyder_kernels.console"],
        ["/usr/bin/ipython3"],
        ["C:\\venv\\Scripts\\ipython.exe"],
        ["-m", "IPython"],
        ["-m", "asyncio"],
    ],
)
def test_no_second_kernel_is_started(command):
    with pytest.raises(InputError, match="move it to a module"):
        command_line.parse(command)


def test_a_script_with_a_like_name_is_no_notebook():
    assert [command_line.parse([name]).program for name in ("code.py", "ipython_bot.py")] == [
        "code.py",
        "ipython_bot.py",
    ]
