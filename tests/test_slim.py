"""calltape-slim: what it holds, what it says of the parts that it lacks, and how it lives beside the full package."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

from tests.replay.hosts import TWO, UNEDITED
from tests.support import ROOT, calltape
from tests.test_project import imports, source_files

FULL, SLIM = "calltape", "calltape-slim"
[LEFT_OUT] = map(ast.literal_eval, re.findall(r"(?m)^LEFT_OUT = (.+)", (ROOT / "slim/setup.py").read_text("utf-8")))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Built without the links, which a checkout on Windows lacks. The slim wheel is built from its sdist."""
    tree = tmp_path_factory.mktemp("tree")
    settings = [ROOT / name for name in ("pyproject.toml", "README.md", "LICENSE", "calltape.pth")]
    for path in (*settings, *filter(Path.is_file, (ROOT / "slim").iterdir()), *source_files().values()):
        (copy := tree / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    run(sys.executable, "-m", "build", "--no-isolation", "--wheel", tree)
    run(sys.executable, "-m", "build", "--no-isolation", tree / "slim")
    return {FULL: next(tree.glob("dist/*.whl")), SLIM: next(tree.glob("slim/dist/*.whl"))}


@pytest.mark.slow
def test_each_wheel_holds_every_file_of_the_tree_and_they_share_none(wheels):
    def files(package):
        with zipfile.ZipFile(wheels[package]) as archive:
            return {name for name in archive.namelist() if ".dist-info/" not in name}

    assert files(FULL) == {"calltape.pth", *source_files()}
    assert files(SLIM) == {"calltape_slim.pth", *(f"calltape_slim/{name}" for name in source_files())}


@pytest.mark.slow
def test_slim_needs_what_the_full_package_does_but_for_the_dashboard(wheels):
    with zipfile.ZipFile(wheels[SLIM]) as archive:
        [metadata] = (message_from_bytes(archive.read(name)) for name in archive.namelist() if "/METADATA" in name)
    full = set(tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"])
    slim = {line for line in metadata.get_all("Requires-Dist") if "extra ==" not in line}
    assert slim < full
    assert {line.partition(">")[0] for line in full - slim} == LEFT_OUT
    assert metadata["Version"] == wheels[FULL].name.split("-")[1]
    assert (ROOT / "slim/LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("order", [(FULL, SLIM), (SLIM, FULL)], ids="-then-".join)
@pytest.mark.parametrize(("removed", "kept"), [(FULL, SLIM), (SLIM, FULL)])
def test_either_package_runs_when_the_other_is_removed(wheels, order, removed, kept):
    venv.create(home := Path("home").absolute(), symlinks=True)
    python, command = home / "bin/python", home / "bin/calltape"
    with_libraries = {**os.environ, "PYTHONPATH": sysconfig.get_path("purelib")}

    def pip(*arguments):
        run(sys.executable, "-m", "pip", "--python", python, *arguments)

    def install(package):
        pip("install", "--no-index", "--no-deps", "--no-compile", "--force-reinstall", wheels[package])

    def running():
        return run(python, "-c", "from calltape import full_package; print(full_package.installed())").split()[0]

    for package in order:
        install(package)
    assert running() == FULL
    version = run(command, "--version", env=with_libraries)
    pip("uninstall", "--yes", removed)
    assert running() == kept
    assert run(python, "-m", "calltape", "--version", env=with_libraries) == version
    install(kept)  # pip took the launcher, which both had written
    assert run(command, "--version", env=with_libraries) == version


@pytest.mark.slow
@pytest.mark.parametrize("package", [FULL, SLIM])
def test_a_python_that_drops_our_folder_from_its_path_is_recorded(wheels, model, package):
    venv.create(home := Path("home").absolute(), symlinks=True)
    python = home / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", wheels[package])
    (next(home.glob("lib/python*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"), "utf-8")
    model.queue = [*TWO, *TWO]
    Path("app.py").write_text(f"{UNEDITED}\nprint(sys.path, file=open('paths', 'a'))", "utf-8")
    script = f"PYTHONPATH=src {python} app.py two; {python} -I app.py two"
    assert "recorded 2 conversations" in calltape("run", "--", "sh", "-c", script).stderr
    model.queue = [*TWO, *TWO]
    run("sh", "-c", script)
    paths = Path("paths").read_text("utf-8").splitlines()
    assert (len(paths), paths[:2]) == (4, paths[2:])


def test_only_the_parts_that_say_what_to_install_import_what_slim_lacks():
    lacked = (*LEFT_OUT, "calltape.dashboard", "calltape.frames")
    importing = {module for module, name in imports() if any(f"{name}.".startswith(f"{each}.") for each in lacked)}
    assert {module for module in importing if not module.startswith("calltape.dashboard.")} == {
        "calltape.cli.commands.ui",
        "calltape.cli.commands.serve",
        "calltape.frames",
    }


@pytest.mark.parametrize(
    ("hidden", "code", "arguments", "status", "needs"),
    [
        (LEFT_OUT, "import calltape.__main__", ["ui"], 2, "`calltape ui` needs streamlit"),
        (LEFT_OUT, "import calltape.__main__", ["serve"], 2, "`calltape serve` needs starlette"),
        (["htpy"], "import calltape.__main__", ["serve", "--port=0"], 2, "needs htpy"),  # as beside FastAPI
        (LEFT_OUT, "import calltape.frames", [], 1, "ModuleNotFoundError: `calltape.frames` needs pandas"),
    ],
)
def test_a_part_that_slim_lacks_says_what_to_install(hidden, code, arguments, status, needs):
    hiding = f"import sys; sys.modules.update(dict.fromkeys({hidden})); {code}"
    done = subprocess.run([sys.executable, "-c", hiding, *arguments], capture_output=True, encoding="utf-8")
    last = done.stderr.splitlines()[-1]
    assert (done.returncode, needs in last, last.endswith("pip install PATH/TO/calltape")) == (status, True, True)
    assert not arguments or done.stderr == f"{last}\n"
