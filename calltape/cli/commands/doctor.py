"""`calltape doctor`."""

import os
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import NamedTuple

import typer
from rich.filesize import decimal
from rich.table import Column
from rich.text import Text

from calltape import full_package
from calltape.cli import console
from calltape.cli.hints import TERMINAL
from calltape.cli.options import AsJson, Db
from calltape.demo import probe
from calltape.replay.runner import Options
from calltape.tracer import config
from calltape.tracer.config import record_settings as recording
from calltape.tracer.cost.prices import Prices
from calltape.tracer.errors import CalltapeError
from calltape.tracer.hints import worded
from calltape.tracer.lint.engine import LintSettings
from calltape.tracer.redaction import masking
from calltape.tracer.reports import cross_conversation
from calltape.tracer.reports.presentation import counted
from calltape.tracer.store import disk_space, health, journal, migrate, queries
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.location import Location, locate
from calltape.tracer.symptoms.engine import Rules

# What reads each table of [tool.calltape].
_TABLES: dict[str, Callable[[], object]] = {
    "record": masking.project_redactor,
    "symptoms": Rules.load,
    "problems": lambda: config.table("problems", cross_conversation.Settings),
    "prices": Prices.load,
    "lint": LintSettings.load,
    "replay": Options.of,
}


class Check(NamedTuple):
    check: str
    ok: bool
    detail: str


def command(as_json: AsJson = False, db: Db = None) -> None:
    """Check the store and the settings, and that calls of the installed SDKs are recorded. Exit with 1 on a fault."""
    package = Check("package", True, full_package.installed())
    checks = [*_store(db), *_journal(locate(db)), _settings(), package, *_capture()]
    if as_json:
        console.print_json([check._asdict() | {"detail": worded(check.detail, TERMINAL)} for check in checks])
    else:
        rows = console.table("Check", "Result", Column("Detail", overflow="fold"))
        for name, ok, detail in checks:
            rows.add_row(name, Text("ok", "green") if ok else Text("FAULT", "bold red"), console.plain(detail))
        console.out.print(rows)
    if not all(check.ok for check in checks):
        raise typer.Exit(console.FAULT_FOUND)


def _store(db: str | None) -> Iterator[Check]:
    try:
        with open_store(db, missing_ok=True) as store:
            if store.empty:
                yield Check("store", True, f"{store.location} will be made by the first recording")
                return
            faults = list(health.faults(store))
            held = f"{counted(queries.count(store), 'conversation')} in {decimal(disk_space.size(store))}"
            about = f"{store.location}, format {migrate.REVISIONS[-1]}, {held}"
            yield Check("store", not faults, " ".join([f"{about}.", *faults]))
            losses = [f"{amount:,} × {reason}" for reason, amount in queries.losses(store).items()]
            forgetting = "`calltape prune --older-than` clears old ones"
            yield Check("losses", not losses, "; ".join([*losses, forgetting]) if losses else "none")
            if (path := store.location.path) and os.name == "posix":
                private = not path.stat().st_mode & 0o077
                detail = "only its owner can read the store" if private else f"others can read it: run chmod 600 {path}"
                yield Check("privacy", private, detail)
    except CalltapeError as error:
        yield Check("store", False, str(error))


def _journal(location: Location) -> Iterator[Check]:
    nearest = next(folder for folder in (location.journal, *location.journal.parents) if os.path.lexists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        yield Check("journal", False, f"{nearest} is not a folder that can be written to, so nothing can be recorded")
    else:
        waiting = len(journal.files(location.journal))
        yield Check("journal", True, f"{location.journal}, {counted(waiting, 'file')} waiting")


def _settings() -> Check:
    """Checks every table of settings. A traced program would only log a wrong one, and then record nothing."""
    try:
        config.check()
        for load in _TABLES.values():
            load()
        files, share = config.project_files(), recording.load().sample if recording.switched_on() else 0
    except CalltapeError as error:
        return Check("settings", False, str(error))
    source = f"read from {', '.join(map(str, files))}" if files else "the defaults"
    if share < 1:
        source += f"; {share * 100:g}% of conversations are recorded" if share else "; recording is switched off"
    return Check("settings", True, source)


def _capture() -> Iterator[Check]:
    for sdk in probe.installed_sdks():
        ok, detail = probe.probe(sdk)
        yield Check(sdk, ok, f"{version(sdk)}, {detail}")
