"""`calltape run`: records each Python that a command starts, and reports on what that run recorded."""

import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from calltape.cli import render, run_command, unrecorded
from calltape.cli.console import BAD_INPUT, FAULT_FOUND, UNDECIDED, complain, err, plain
from calltape.cli.filters import symptom_names
from calltape.cli.options import Db
from calltape.tracer.capture import interpreters, launcher, program_folders
from calltape.tracer.capture.http import sightings
from calltape.tracer.capture.python_notes import PythonNotes
from calltape.tracer.config import record_settings
from calltape.tracer.errors import CalltapeError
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
_PROGRAM = "Your script and its arguments. After `--`, any command, such as: uvicorn app:app"
_UNREACHED = (
    "Recording started in no Python. It starts through environment variables, which a container, sudo and env -i "
    "drop. Python's -S option skips it. Where calltape is missing or an editable install, so do -I, -E, and a script "
    "that replaces PYTHONPATH."
)


def command(
    program: Annotated[list[str], typer.Argument(metavar="SCRIPT [ARGS]...", help=_PROGRAM)],
    module: Annotated[bool, typer.Option("-m", help="Run SCRIPT as a module, like python -m.")] = False,
    fail_on: Annotated[list[str] | None, typer.Option("--fail-on", metavar="SYMPTOM", help=_FAIL_ON)] = None,
    db: Db = None,
) -> None:
    """Record a Python program without editing it."""
    after_dashes = sys.argv[-len(program) - 1 :][0] == "--"  # the parser drops them
    is_command = not module and run_command.is_command(program, after_dashes=after_dashes)
    words = _command_line(program, module=module, is_command=is_command)
    # The program itself could only log a wrong setting, and would then run unrecorded.
    record_settings.switched_on()
    project_redactor()
    gate = symptom_names(fail_on or [], "--fail-on")
    _check_store(location := locate(db))
    with tempfile.TemporaryDirectory(prefix="calltape-") as folder:
        (run_manifest := Path(folder, "roster")).touch(0o600)
        environment = launcher.environment_for("calltape.tracer.capture.lifecycle:start_under_run")
        environment = launcher.with_callers_locale(environment)
        environment |= {"CALLTAPE_DB": location.target, record_settings.RUN_MANIFEST: str(run_manifest)}
        pythons = PythonNotes(Path(folder))
        code = launcher.run(words, environment | pythons.variables, lambda: _name_pythons(pythons))
        enrolled = run_manifest.read_bytes().splitlines()
        reasons = [] if enrolled else list(unrecorded.reasons(sightings.read(run_manifest)))
        _name_pythons(pythons, with_http_clients=not enrolled)
    if is_command and not (pythons.has_recorder or pythons.named or reasons):
        reasons.append(_UNREACHED)
    elif code and not is_command and words[0] == sys.executable:
        reasons += run_command.passed_over(program, module=module)
    try:
        verdict = _judge(_report(enrolled, reasons), gate)
    except CalltapeError as error:
        complain(str(error))
        verdict = BAD_INPUT if gate else 0
    launcher.end_as(code or verdict)


def _command_line(program: list[str], *, module: bool, is_command: bool) -> list[str]:
    """Gives all the words to run, and includes the program's settings, which the summary and the gate go by too."""
    arguments = [*["-m"] * module, *program]
    words = program if is_command else [run_command.python_for(program, module=module), *arguments]
    if not is_command or interpreters.is_python(words[0]):
        program_folders.include_command(words[1:])
    else:
        program_folders.include_named(words[1:])
    return words


def _name_pythons(pythons: PythonNotes, *, with_http_clients: bool = False) -> None:
    for problem in pythons.problems(with_http_clients=with_http_clients) if record_settings.switched_on() else ():
        err.print(plain(f"calltape: {problem}"), style="yellow", soft_wrap=True)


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
