"""`calltape run`: records a Python program that has not been edited, and reports on what that run recorded."""

import re
import shlex
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from calltape.cli import render, unrecorded
from calltape.cli.console import BAD_INPUT, FAULT_FOUND, UNDECIDED, complain, err, plain
from calltape.cli.filters import symptom_names
from calltape.cli.options import Db
from calltape.tracer.capture import launcher
from calltape.tracer.capture.http import sightings
from calltape.tracer.capture.program_folders import include_command
from calltape.tracer.config import record_settings
from calltape.tracer.errors import CalltapeError, InputError
from calltape.tracer.jsontext import loads
from calltape.tracer.redaction.masking import project_redactor
from calltape.tracer.reports.presentation import counted
from calltape.tracer.store.location import Location, locate

if TYPE_CHECKING:
    from calltape.tracer.store.queries import Summary

OPTIONS = {"context_settings": {"allow_interspersed_args": False}}
_SQLITE_HEADER = b"SQLite format 3"
_LISTED = 5  # faulty conversations
_FAIL_ON = "Exit with 1 if this run has this symptom. Repeat it, use commas, or give `any`."


def command(
    program: Annotated[list[str], typer.Argument(metavar="SCRIPT [ARGS]...", help="Your script and its arguments.")],
    module: Annotated[bool, typer.Option("-m", help="Run SCRIPT as a module, like python -m.")] = False,
    fail_on: Annotated[list[str] | None, typer.Option("--fail-on", metavar="SYMPTOM", help=_FAIL_ON)] = None,
    db: Db = None,
) -> None:
    """Record a Python program without editing it."""
    if not module:
        _check_script(program)
    arguments = [*["-m"] * module, *program]
    include_command(arguments)  # the summary and the gate go by the program's settings too
    # The program itself could only log a wrong setting, and would then run unrecorded.
    record_settings.switched_on()
    project_redactor()
    gate = symptom_names(fail_on or [], "--fail-on")
    _check_store(location := locate(db))
    with tempfile.TemporaryDirectory(prefix="calltape-") as folder:
        (run_manifest := Path(folder, "roster")).touch(0o600)
        environment = launcher.environment_for("calltape.tracer.capture.lifecycle:start_under_run")
        environment |= {"CALLTAPE_DB": location.target, record_settings.RUN_MANIFEST: str(run_manifest)}
        code = launcher.run([sys.executable, *arguments], environment)
        enrolled = run_manifest.read_bytes().splitlines()
        reasons = [] if enrolled else list(unrecorded.reasons(sightings.read(run_manifest)))
    try:
        verdict = _judge(_report(enrolled, reasons), gate)
    except CalltapeError as error:
        complain(str(error))
        verdict = BAD_INPUT if gate else 0
    launcher.end_as(code or verdict)


def _check_script(program: list[str]) -> None:
    script = Path(program[0])
    if re.fullmatch(r"python[\d.]*(\.exe)?", script.name):
        raise InputError(
            f"Leave out {script}, as calltape starts Python itself: calltape run {shlex.join(program[1:])}"
        )
    if not script.exists():
        hint = "" if script.suffix == ".py" else f" For a module, use: calltape run -m {shlex.join(program)}"
        raise InputError(f"There is no file {script}.{hint}")


def _check_store(location: Location) -> None:
    """Refuses a file that is not a store. One that is only busy or out of reach must not stop the program."""
    if location.path and location.path.exists():
        with suppress(OSError), location.path.open("rb") as file:
            if _SQLITE_HEADER.startswith(file.read(len(_SQLITE_HEADER))):
                return
        from calltape.tracer.store.connect import open_store

        open_store(location.target).close()


def _report(enrolled: list[bytes], reasons: list[str]) -> list["Summary"]:
    """Prints what the run recorded, store by store, since a program may name a store of its own."""
    stores: defaultdict[str, list[str]] = defaultdict(list)
    for target, conversation_id in map(loads, enrolled):
        stores[target].append(conversation_id)
    if not stores:
        why = "" if record_settings.switched_on() else ", as CALLTAPE_RECORD switches recording off"
        err.print(Text(f"calltape: no model call was recorded{why}."))
        for reason in [] if why else reasons:
            err.print(plain(reason), soft_wrap=True)
    return [summary for target, ids in stores.items() for summary in _report_store(target, ids)]


def _report_store(target: str, ids: list[str]) -> list["Summary"]:
    from calltape.tracer.reports.diagnosis import Diagnoser
    from calltape.tracer.store import queries
    from calltape.tracer.store.connect import open_store

    with open_store(target, create=True) as store:
        Diagnoser(store).refresh_these(ids)
        summaries = list(queries.summaries(store, ids))
    faulty = [summary for summary in summaries if summary.findings]
    rounds = counted(sum(summary.round_count for summary in summaries), "round")
    lines = [plain(f"calltape: recorded {counted(len(summaries), 'conversation')}, {rounds}, in {store.location}")]
    if len(summaries) < len(ids):
        lines.append(Text(f"{len(ids) - len(summaries):,} more could not be kept.", "yellow"))
    if unfinished := sum(summary.status == "unfinished" for summary in summaries):
        lines.append(Text(f"{unfinished:,} unfinished.", "yellow"))
    marks = render.symptom_marks(finding for summary in faulty for finding in summary.findings)
    lines.append(Text.assemble(f"{len(faulty):,} with findings: ", marks) if faulty else Text("No findings."))
    for line in lines:
        err.print(line, soft_wrap=True)
    if faulty:
        err.print(render.conversation_table(faulty[:_LISTED]))
        err.print(Text(f"Next: calltape show {faulty[0].id[: render.SHORT_ID]}, or calltape ui", "dim"))
    return summaries


def _judge(summaries: list["Summary"], gate: set[str]) -> int:
    if gate and not summaries:
        complain("--fail-on has nothing to judge, as no conversation was recorded.")
        return UNDECIDED
    shown = {finding.symptom for summary in summaries for finding in summary.findings}
    if failed := shown if "any" in gate else shown & gate:
        complain(f"--fail-on: this run shows {', '.join(sorted(failed))}.")
        return FAULT_FOUND
    return 0
