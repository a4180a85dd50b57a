"""`calltape stress`."""

from collections import Counter
from pathlib import Path, PurePath
from typing import Annotated, get_args

import typer
from rich.table import Column
from rich.text import Text

from calltape.cli import console, pytest_files, replay_options
from calltape.cli.hints import TERMINAL
from calltape.cli.options import AsJson, Db, option
from calltape.cli.render import colour_of
from calltape.replay.faults.trials import Outcome, Trial, as_json
from calltape.replay.runner import Options
from calltape.tracer.errors import InputError
from calltape.tracer.reports.presentation import counted

_LONGEST = 300  # characters of what happened


def command(
    name: Annotated[str, typer.Argument(metavar="ID [-- COMMAND]", help=replay_options.IDS)],
    fault: Annotated[list[str] | None, option("--fault", "NAME", "Try only this fault. May be repeated.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the faults as a pytest file.")] = None,
    entry: replay_options.Entry = "",
    typed: replay_options.Typed = None,
    allow_io: replay_options.AllowIo = None,
    no_sandbox: replay_options.NoSandbox = False,
    header: replay_options.Header = None,
    timeout: replay_options.Timeout = None,
    force: pytest_files.Force = False,
    yes: replay_options.Yes = False,
    json_wanted: AsJson = False,
    db: Db = None,
) -> None:
    """From one healthy conversation, find the faults that your loop would not survive. It runs offline."""
    sandbox = False if no_sandbox else None
    options = Options.of((), allow_io or (), timeout=timeout, sandbox=sandbox, headers=header or ())
    stored = replay_options.prepared(name, db, entry, typed or [])
    test = stored.stress_test(fault or ())
    if not test.tapes:
        raise InputError(f"In this conversation {', '.join(test.left_out)} cannot happen. Choose another fault.")
    if out:
        pytest_files.check(out, stored.as_stress_test(out.absolute(), test), force)
    replay_options.confirm(stored.target, options, yes)
    with console.progress() as bar:
        trials = list(bar.track(test.run(options), len(test.tapes), description="Trying faults"))
    if json_wanted:
        console.print_json([as_json(trial, TERMINAL) for trial in trials])
    else:
        _print_table(trials, test.left_out)
    if out:
        written = stored.as_stress_test(
            out.absolute(), test, allow_io=allow_io, sandbox=sandbox, headers=options.headers
        )
        console.say(pytest_files.write(out, written, force), to=console.err if json_wanted else console.out)
    outcomes = {trial.outcome for trial in trials}
    if "failed" in outcomes:
        raise typer.Exit(console.FAULT_FOUND)
    if outcomes == {"undecided"}:
        raise typer.Exit(console.UNDECIDED)


def _print_table(trials: list[Trial], left_out: list[str]) -> None:
    if len({(trial.outcome, trial.reason) for trial in trials}) == 1 and trials[0].outcome == "undecided":
        console.say(
            Text.assemble(("undecided", f"bold {colour_of('undecided')}"), ": ", console.plain(trials[0].reason))
        )
        return
    rows = console.table(
        Column("Fault", no_wrap=True), Column("Outcome", no_wrap=True), "What happened", "Line", "Remedy"
    )
    for trial in trials:
        place = f"{PurePath(trial.file).name}:{trial.line}" if trial.file else ""
        outcome, reason = Text(trial.outcome, colour_of(trial.outcome)), console.plain(trial.reason, limit=_LONGEST)
        rows.add_row(trial.fault, outcome, reason, console.plain(place), trial.remedy or "")
    console.out.print(rows)
    counts = Counter(trial.outcome for trial in trials)
    totals = (Text(f"{counts[name]} {name}", colour_of(name)) for name in get_args(Outcome) if counts[name])
    console.out.print(Text.assemble(f"{counted(len(trials), 'fault')}: ", Text(", ").join(totals), "."))
    if left_out:
        console.say(f"Left out, as it cannot happen in this conversation: {', '.join(left_out)}.", "dim")
