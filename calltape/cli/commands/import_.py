"""`calltape import`."""

from pathlib import Path
from typing import Annotated

import typer

from calltape.cli import console
from calltape.cli.hints import TERMINAL
from calltape.cli.options import AsJson, Db
from calltape.tracer.hints import worded
from calltape.tracer.reports.presentation import counted

_MOST_COMPLAINTS = 20  # for one file; --json has them all


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help="Files, folders, or - for standard input.", readable=False),
    ] = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Import chat logs, requests with their replies, other programs' logs, tapes or OpenTelemetry spans."""
    from calltape.tracer.transfer.importer import Importer, sources

    found = sources(paths or [])
    errors = []
    with Importer(db) as importer, console.progress() as bar:
        size = sum(source.size for source in found)
        task, done = bar.add_task("Importing (KiB)", total=size // 1024 or None), 0
        for source in found:
            bad = 0
            for error in importer.read(source, lambda at: bar.update(task, completed=(done + at) // 1024)):  # noqa: B023
                bad, message = bad + 1, worded(error.message, TERMINAL)
                if as_json:
                    errors.append({"file": source.name, "line": error.line, "message": message})
                if bad <= _MOST_COMPLAINTS:
                    console.complain(f"{source.name}{f', line {error.line}' if error.line else ''}: {message}")
            if bad > _MOST_COMPLAINTS:
                console.complain(f"{source.name}: {bad - _MOST_COMPLAINTS:,} more cannot be read. --json lists all.")
            done += source.size
    tally = importer.tally
    if as_json:
        counts = {"imported": tally.new, "extended": tally.extended, "known": tally.known, "mutes": tally.mutes}
        console.print_json({**counts, "errors": errors})
    elif tally.new or tally.extended or tally.known or tally.mutes or not tally.bad:
        notes = (
            tally.extended and f"Added to {tally.extended:,} that had grown.",
            tally.known and f"{tally.known:,} {'was' if tally.known == 1 else 'were'} there already.",
            tally.mutes and f"Muted {counted(tally.mutes, 'problem')}.",
            tally.bad and f"{tally.bad:,} could not be read.",
        )
        console.out.print(f"Imported {counted(tally.new, 'conversation')}.", *filter(None, notes), soft_wrap=True)
    if tally.bad:
        raise typer.Exit(console.BAD_INPUT)
