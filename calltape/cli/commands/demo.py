"""`calltape demo`."""

import os
import shlex
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from calltape import full_package
from calltape.cli import console, filters, render
from calltape.demo.model import serving
from calltape.demo.probe import own_environment
from calltape.demo.script import SCENES
from calltape.tracer.errors import CalltapeError, InputError
from calltape.tracer.reports import symptom_table
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.reports.presentation import counted
from calltape.tracer.store import queries
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.location import DEFAULT, Location, locate

_FOLDER, _HELPDESK = Path("calltape-demo"), "helpdesk.py"
_DB = "The store to use. Default: CALLTAPE_DB, or else one in --dir."


def command(
    folder: Annotated[Path, typer.Option("--dir", help="Folder for the help desk and its store.")] = _FOLDER,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Port for the dashboard.")] = None,
    ui: Annotated[bool, typer.Option("--ui/--no-ui", help="Open the dashboard afterwards.")] = True,
    db: Annotated[str | None, typer.Option(metavar="PATH|URL", help=_DB)] = None,
) -> None:
    """Record a faulty help desk against a scripted model, and open the dashboard. It needs no key or network."""
    location = locate(db or os.environ.get("CALLTAPE_DB") or folder / DEFAULT)
    with open_store(location.target, create=True) as store:
        Diagnoser(store).refresh()
        recorded = {
            summary.question
            for summary in queries.summaries(store, queries.ids(store, queries.Filter(model="scripted")))
        }
    _copy_helpdesk(folder)
    console.out.print("The model in this demo is scripted, and runs on this machine. The loop and the SDK are real.\n")
    if questions := [question for question in SCENES if question not in recorded]:
        _record(folder, location, questions)
    with filters.diagnosed_store(location.target) as store:
        table = symptom_table.symptom_table(store, queries.Filter())
        examples = queries.ids(store, queries.Filter(symptom="id_mismatch", model="scripted"), limit=1)
        healthy = queries.ids(store, queries.Filter(faulty=False, tool="get_weather", model="scripted"), limit=1)
    console.out.print(f"{counted(table.conversations, 'conversation')}, {table.faulty} with a finding.\n")
    console.out.print(render.symptom_table(table))
    for example, sound in zip(examples, healthy, strict=False):
        _print_next_steps(folder, location, example[: render.SHORT_ID], sound[: render.SHORT_ID])
    if ui and (advice := full_package.lacking("calltape ui")):
        console.say(f"The dashboard was not opened. {advice}")
    elif ui:
        from calltape.cli import application

        os.chdir(folder)
        arguments = ["ui", "--db", location.target, *(["--port", str(port)] if port else [])]
        application("ui")(arguments, prog_name="calltape")


def _copy_helpdesk(folder: Path) -> None:
    """Copies the help desk into the folder. An existing copy is kept, as the user may have fixed it."""
    source = resources.files("calltape.demo").joinpath(_HELPDESK).read_text("utf-8")
    copy = folder / _HELPDESK
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not copy.exists():
            copy.write_text(source, "utf-8")
        elif not copy.read_bytes().startswith(source.partition(":")[0].encode()):  # any release's opening words
            raise InputError(f"{copy} is not the demo's, and will not be run. Name another folder with --dir.")
    except OSError as error:
        raise InputError(f"The demo cannot be put in {folder}: {error.strerror}. Name another with --dir.") from error


def _record(folder: Path, location: Location, questions: list[str]) -> None:
    with serving() as variables, console.err.status("Recording"):
        environment = own_environment(CALLTAPE_DB=location.target, PYTHONIOENCODING="utf-8", **variables)
        command = [sys.executable, _HELPDESK, *questions]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise CalltapeError(f"{folder / _HELPDESK} failed: {done.stderr.strip().rpartition(chr(10))[2]}")


def _print_next_steps(folder: Path, location: Location, example: str, healthy: str) -> None:
    at_home = location == locate(folder / DEFAULT)
    db = "" if at_home or not location.path else f" --db {shlex.quote(location.target)}"
    activate = Path(sys.executable).with_name("activate")  # `make demo` runs us from an environment that is not active
    steps = [
        *[f"source {shlex.quote(str(activate))}"] * (activate.exists() and not shutil.which("calltape")),
        f"cd {shlex.quote(str(folder))}",
        f"calltape show {example}{db}",
        f"calltape replay {example}{db}    # reproduced",
        f"# in {_HELPDESK}, change calls[0].id to call.id",
        f"calltape replay {example}{db}    # fixed",
        f"calltape stress {healthy}{db}    # the faults that the loop would not survive",
    ]
    console.say("\n  ".join(["\nTo verify a fix offline:", *steps]) + "\n")
