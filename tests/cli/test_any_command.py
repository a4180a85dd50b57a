"""`calltape run -- COMMAND` records Pythons of other environments, and a replay runs in the one that was recorded."""

import ast
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from calltape import replay
from calltape.cli import run_command
from calltape.replay.plan import pytest_command
from calltape.replay.plan.target import target_of
from calltape.tracer.capture import interpreters, launcher
from calltape.tracer.errors import InputError
from calltape.tracer.model import Entry, Recording, Scope
from calltape.tracer.redaction import signed_entry
from calltape.version import __version__
from tests.replay.hosts import RIGHT_ID, TWO, UNEDITED, WRONG_ID, edited
from tests.support import ROOT, calltape, calltape_json
from tests.tracer.capture.hosts import only

FAULTY = edited(UNEDITED, WRONG_ID)
ID = "a" * 32


def environment(name, *, with_calltape=True, **modules):
    """Makes a virtual environment with these modules, and gives its Python and its packages' folder."""
    venv.create(name, symlinks=True)
    packages = next(Path(name).absolute().glob("lib/python*/site-packages"))
    if with_calltape:
        (packages / "calltape.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    for module, source in modules.items():
        write(packages / f"{module}.py", source)
    return str(Path(name, "bin", "python").absolute()), packages


def write(path, text, mode=0o644):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")
    Path(path).chmod(mode)


def recording(**fields):
    entry = Entry(str(Path.cwd()), ["app.py"], **fields)
    return Recording(ID, Scope(entry=signed_entry.signed(entry, ID)))


def pytest_code(*arguments):
    return subprocess.run([sys.executable, "-m", "pytest", "-q", *arguments], capture_output=True).returncode


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


@pytest.mark.slow
def test_each_conversation_is_replayed_in_its_own_python_until_that_is_gone(model):
    model.queue = [*TWO, *TWO]
    first, packages = environment("first", only_first="")
    second, _ = environment("second", only_second="")
    write("one.py", "import only_first\n" + FAULTY)
    write("two.py", "import only_second\n" + UNEDITED)
    done = calltape("run", "--", "sh", "-c", f"{first} one.py one; {second} two.py two")
    assert ("recorded 2 conversations" in done.stderr, "calltape-slim" in done.stderr) == (True, False)
    name = calltape_json("list", "--symptom", "id_mismatch")[0]["id"]
    assert f"This runs {first} one.py one in" in calltape("replay", name, code=2).stderr
    assert "1 passed, 1 reproduced" in calltape("replay", "--all", "--yes", code=1).stdout
    write("one.py", "import only_first\n" + UNEDITED)
    assert calltape("replay", name, "--entry", "one:answer").stdout.startswith("fixed")

    write(packages / "calltape" / "__init__.py", "")
    write(packages / "calltape" / "version.py", "__version__ = '0.3.0'")
    assert "has calltape 0.3.0. Uninstall it" in calltape("replay", name, "--yes", code=2).stderr
    shutil.rmtree(packages)
    advice = f"has no calltape. Install calltape-slim {__version__} in {Path('first').absolute()}."
    assert advice in calltape("replay", name, "--yes", code=2).stderr
    shutil.rmtree("first")
    assert f"{first}, is gone" in calltape("replay", name, "--yes", code=2).stderr
    assert "1 passed, 1 undecided" in calltape("replay", "--all", "--yes", code=3).stdout
    elsewhere = os.environ | {"CALLTAPE_PYTHON": second}  # which lacks a package, and that is no fault of the code
    assert calltape("replay", name, "--yes", env=elsewhere, code=3).stdout.startswith("undecided")


@pytest.mark.slow
def test_a_start_scripts_folder_and_path_are_replayed_and_exported_without_its_python(model):
    model.queue = list(TWO)
    python, _ = environment("env", bot="raise SystemExit('This stale copy must stay hidden.')")
    write("pyproject.toml", "")
    write("src/bot.py", FAULTY)
    write("service/helper.py", "")
    write("service/bin/main.py", "import bot, helper; bot.answer('two')")
    write("start.sh", f"export PYTHONPATH=$PWD/src:$PYTHONPATH; cd service; exec {python} bin/main.py")
    calltape("run", "--", "sh", "start.sh")
    write("src/sitecustomize.py", "open('/' + __file__ + '.ran', 'w')")
    assert "verdict now is reproduced" in calltape("test", only().id, "--yes", "--out", "test_it.py").stdout
    assert "1 reproduced" in calltape("replay", "--all", "--yes", code=1).stdout
    assert not list(Path("src").glob("*.ran"))
    assert str(Path.cwd()) not in Path("test_it.py").read_text("utf-8") + Path("test_it.tape.json").read_text("utf-8")
    shutil.rmtree("env")
    write("src/bot.py", edited(FAULTY, RIGHT_ID))
    assert pytest_code("test_it.py") == 0


@pytest.mark.slow
def test_a_conversation_under_pytest_replays_its_own_test_alone(model):
    model.queue = list(TWO)
    write("app.py", FAULTY)
    write("conftest.py", "")
    write("tests/test_a.py", "def test_other(): assert False")
    write("tests/test_b.py", "import app\ndef test_it(): app.answer('two')")
    calltape("run", "--", Path(sys.executable).with_name("pytest"), "-q", "tests", code=1)
    calltape("test", only().id, "--yes", "--out", "tests/test_0.py")
    assert 'command=["pytest", "tests/test_b.py::test_it", "-q"]' in Path("tests/test_0.py").read_text("utf-8")
    write("app.py", UNEDITED)
    assert pytest_code("tests/test_0.py") == 0


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("-m pytest", "-m pytest TEST"),
        ("/env/bin/pytest -x . --cov . -k slow", "/env/bin/pytest TEST -x --cov . -k slow"),
        ("-m pytest --data data ../tests/test_a.py::other test_b.py", "-m pytest TEST --data data"),
        ("-m pytest --ignore-glob *_slow.py --verbose .", "-m pytest TEST --ignore-glob *_slow.py --verbose"),
        ("-u -c exec(eval(sys.stdin.readline()))", "-m pytest -n0 TEST"),
        ("run_tests.py test_a.py", "run_tests.py test_a.py"),
    ],
)
def test_pytests_command_keeps_its_options(command, wanted):
    write("tests/test_a.py", "")
    write("tests/data/cities.json", "")
    entry = Entry(str(Path("tests").absolute()), command.split(), test="tests/test_a.py::TestA::test_it")
    assert pytest_command.narrowed(entry) == wanted.replace("TEST", "test_a.py::TestA::test_it").split()


@pytest.mark.slow
def test_only_a_python_that_could_call_a_model_is_named_and_each_runs_as_usual():
    helper, _ = environment("helper", with_calltape=False, requests="")
    bare, _ = environment("bare", with_calltape=False, openai="", sitecustomize="print('own')")
    broken, packages = environment("broken", with_calltape=False, openai="")
    write(packages / "calltape" / "__init__.py", "import msgspec")
    uses = "-c 'import openai; print(1)'"
    done = calltape(
        "run", "--", "sh", "-c", f"{helper} -c 0; {bare} {uses}; {bare} {uses}; {broken} {uses}; exit 9", code=9
    )
    install = f"Install calltape-slim {__version__} in {Path.cwd()}"
    assert done.stdout == "own\n1\nown\n1\n1\n"
    assert done.stderr.splitlines() == [
        f"calltape: {bare} imported openai, but was not recorded, as it has no calltape. {install}/bare.",
        f"calltape: {broken} imported openai, but was not recorded, as its calltape does not start "
        f"(No module named 'msgspec'). {install}/broken.",
        "calltape: no model call was recorded.",
    ]
    assert f"{helper} imported requests" in calltape("run", "--", helper, "-c", "import requests").stderr


@pytest.mark.slow
def test_a_python_that_skips_the_hook_is_explained_and_counts_if_it_records_itself(model):
    model.queue = list(TWO)
    assert "-S option skips it" in calltape("run", "--", sys.executable, "-S", "-c", "0").stderr
    write("app.py", "from calltape import tracer; tracer.init()\n" + UNEDITED)
    assert "recorded 1 conversation" in calltape("run", "--", sys.executable, "-E", "app.py", "two").stderr


@pytest.mark.slow
def test_a_commands_signal_is_ours_too():
    calltape("run", "--", "sh", "-c", "kill -TERM $$", code=-signal.SIGTERM)


@pytest.mark.slow
@pytest.mark.cold
def test_a_command_runs_as_in_a_shell():
    write("bot.py", "print('own')")
    write("bin/main.py", "import bot")
    python, _ = environment("env", bot="print('installed')")
    write("start", f"printf 天气 | wc -m; PYTHONPATH=lib:$PYTHONPATH {python} bin/main.py", 0o755)  # it has no #! line
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG", "PYTHON"))}
    direct = subprocess.run(["sh", "-c", "./start"], env=plain, capture_output=True, text=True).stdout
    assert calltape("run", "--", "./start", env=plain).stdout == direct
    assert direct.split() == ["6", "own"]


@pytest.mark.slow
def test_a_module_on_the_recorded_path_never_runs_outside_the_sandbox(model):
    model.queue = [*TWO] * 3
    write("app.py", UNEDITED)
    write("src/helper.py", "")
    calltape(
        "run", "--", "sh", "-c", f"for n in 1 2 3; do PYTHONPATH=src:$PYTHONPATH {sys.executable} app.py two; done"
    )
    for optional in ("zstandard", "brotli", "ctypes"):
        write(f"src/{optional}.py", f"open({str(Path('ran').absolute())!r}, 'w'); raise ImportError")
    calltape("replay", "--all", "--yes", code=None)
    assert not Path("ran").exists()


@pytest.mark.parametrize("old", ["old", "new/.worktrees/old"])
@pytest.mark.parametrize("given", [{}, {"entry": "app:answer", "from_outside": True}])
def test_another_checkout_is_replayed_with_its_own_code(old, given):
    old, new = Path(old).absolute(), Path("new").absolute()
    write(old / ".git", "")
    write(new / ".git", "")
    where = {"python": f"{old}/.venv/bin/python", "python_path": [f"{old}/src", "/lib"], "file": f"{old}/app.py"}
    entry = signed_entry.signed(Entry(str(old), ["-i"], function="app:answer", **where), ID)
    target = target_of(Recording(ID, Scope(entry=entry)), cwd=new, **given)
    assert (target.python, target.python_path) == ("", (f"{new}/src", "/lib"))
    assert target.file == ("" if given else f"{new}/app.py")


def test_an_environment_that_another_user_left_in_a_shared_folder_is_not_used(monkeypatch):
    environment("shared/.venv")
    write("shared/.git", "")
    write("shared/mine/app.py", "")
    (shared := Path("shared").absolute()).chmod(0o1777)
    assert interpreters.for_project(shared / "mine") == str(shared / ".venv/bin/python")
    owner = shared.stat().st_uid + 1
    lstat = Path.lstat
    monkeypatch.setattr(Path, "lstat", lambda path: os.stat_result((*lstat(path)[:4], owner, *lstat(path)[5:])))
    assert {interpreters.for_project(folder) for folder in (shared, shared / "mine")} == {sys.executable}


def test_the_hook_has_no_syntax_that_an_old_python_lacks():
    tree = ast.parse((ROOT / "tracer/capture/startup/sitecustomize.py").read_text("utf-8"), feature_version=(3, 4))
    assert not [node for node in ast.walk(tree) if getattr(node, "returns", None) or getattr(node, "annotation", None)]


def test_a_command_that_cannot_start_is_bad_input():
    write("start", "#!/no/such/shell\n", 0o755)
    with pytest.raises(InputError, match="start cannot be started"):
        launcher.run(["./start"], os.environ, print)


@pytest.mark.parametrize(
    ("name", "text", "mode", "alone", "after_dashes"),
    [
        ("app.py", "", 0o644, False, False),
        ("app.py", "", 0o755, False, False),
        ("app.py", "#!/other/bin/python", 0o755, False, True),
        ("manage", "import sys", 0o644, False, False),
        ("manage", "#!/usr/bin/env python3", 0o755, False, True),
        ("start", "#!/bin/sh", 0o755, True, True),
    ],
)
def test_a_script_is_told_from_a_command(name, text, mode, alone, after_dashes):
    write(name, text, mode)
    found = [run_command.is_command([f"./{name}"], after_dashes=dashes) for dashes in (False, True)]
    assert found == [alone, after_dashes]


def test_a_script_runs_in_the_projects_python(monkeypatch):
    here = Path.cwd()
    assert interpreters.for_project(here) == sys.executable
    unused, _ = environment(".venv")
    assert interpreters.for_project(here) == unused
    active, _ = environment("active", with_calltape=False)
    monkeypatch.setenv("VIRTUAL_ENV", "active")
    assert interpreters.for_project(here) == sys.executable  # ours may be the program's, and it can record
    assert str(here / "active") in run_command.passed_over(["app.py"], module=False)[0]
    write("tools/calltape/uv-receipt.toml", "")
    monkeypatch.setattr(sys, "prefix", str(here / "tools" / "calltape"))
    assert interpreters.for_project(here) == active
    monkeypatch.setattr(sys, "prefix", str(here / ".venv"))
    assert interpreters.for_project(here) == sys.executable
    monkeypatch.setenv("CALLTAPE_PYTHON", "nowhere/python")
    with pytest.raises(InputError, match="CALLTAPE_PYTHON is 'nowhere/python'"):
        interpreters.for_project(here)


@pytest.mark.parametrize("claim", [{"python": "/bin/other"}, {"python_path": ["/other"]}, {"test": "other.py::test"}])
@pytest.mark.parametrize("signed", [{}, {"python": "/env/bin/python"}], ids=["older", "newer"])
def test_a_claim_that_was_not_signed_runs_nothing(signed, claim):
    forged = recording(**signed)
    assert target_of(forged).python == signed.get("python", "")
    forged.scope.entry = replace(forged.scope.entry, **claim)
    with pytest.raises(InputError, match="not recorded by you"):
        replay.run(forged, confirmed=True)
    target = target_of(forged, "app:answer", from_outside=True)
    assert (target.python, target.python_path) == ("", ())


def test_what_is_given_runs_in_the_recorded_python_only_from_outside_and_in_the_same_project():
    recorded = recording(python="/env/bin/python", python_path=["/lib"])
    typed, _ = environment("typed")
    write("app.py", "")
    write("checkout/pyproject.toml", "")
    assert str(target_of(recorded)) == f"PYTHONPATH=/lib /env/bin/python app.py in {Path.cwd()}"
    assert target_of(recorded, "app:answer").python == ""
    assert target_of(recorded, "app:answer", from_outside=True).python == "/env/bin/python"
    assert target_of(recorded, "app:answer", cwd="checkout", from_outside=True).python == ""
    assert target_of(recorded, command=["typed/bin/python", "app.py"], from_outside=True).python == typed
