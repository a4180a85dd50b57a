"""`calltape export`."""

import itertools
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from calltape.cli import console, filters
from calltape.cli.options import Db
from calltape.tracer.errors import DamageError, InputError
from calltape.tracer.reports.presentation import counted

_IDS = "The conversations to export. Default: all that match the filters."
_FORMAT = "The format to write: tape, otlp or chat. A chat log keeps less than the others."
_OUT = "Where to write JSON Lines. A .json file is indented, .gz is compressed, and a folder gets one file for each."


def command(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help=_IDS)] = None,
    form: Annotated[Literal["tape", "chat", "otlp"], typer.Option("--format", help=_FORMAT)] = "tape",
    out: Annotated[str, typer.Option("--out", "-o", metavar="PATH", help=_OUT)] = "-",
    since: filters.Since = "",
    until: filters.Until = "",
    model: filters.Model = "",
    tool: filters.Tool = "",
    tag: filters.Tag = "",
    user: filters.User = "",
    session: filters.Session = "",
    symptom: filters.SymptomName = "",
    db: Db = None,
) -> None:
    """Write conversations as tapes, chat logs or OTLP JSON. `calltape import` reads them all back."""
    from calltape.tracer.store import loader, queries
    from calltape.tracer.store.connect import open_store
    from calltape.tracer.transfer import exporter

    where = filters.filter_of(since, until, model, tool, tag, symptom, user=user, session=session)
    filtered = where != queries.Filter()
    if ids and filtered:
        raise InputError("Give ids or filters, not both.")
    damaged: list[DamageError] = []
    with filters.diagnosed_store(db) if where.needs_diagnosis else open_store(db) as store:
        filters.symptom_names([symptom], "--symptom", store)
        if store.location.path == Path(out).resolve():
            raise InputError(f"{out} is the store itself. Give --out another name.")
        if not queries.count(store, at_most=1) and _has_content(Path(out)):
            raise InputError(f"The store at {store.location} holds no conversation, so {out} is left as it is.")
        chosen = list(dict.fromkeys(loader.resolve(store, prefix) for prefix in ids or ()))
        chosen = chosen or queries.ids(store, where, descending=False)
        notes = exporter.store_notes(store) if form == "tape" and not (ids or filtered) else []
        with console.progress() as bar:
            named = exporter.documents(store, chosen, form, damaged.append)
            if out == "-":
                bar.stop()
                exporter.write_lines(sys.stdout.buffer, itertools.chain(notes, named))
            else:
                folder = out.endswith(("/", "\\")) or Path(out).is_dir()
                shown = itertools.chain(notes, bar.track(named, len(chosen), description="Exporting"))
                (exporter.write_folder if folder else exporter.write_file)(Path(out), shown, form)
    for error in damaged:
        console.complain(str(error))
    if out != "-":
        written = counted(len(chosen) - len(damaged), "conversation")
        console.say(f"Exported {written} to {out}.", to=console.err)
    if damaged:
        raise typer.Exit(console.BAD_INPUT)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0
