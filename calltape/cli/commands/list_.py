"""`calltape list`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from calltape.cli import console, filters, render
from calltape.cli.options import AsJson, Db
from calltape.tracer.reports import json_output
from calltape.tracer.store import queries

if TYPE_CHECKING:
    from calltape.tracer.search.hits import Hit
    from calltape.tracer.store.database import Store

_COUNTED_AHEAD = 10_000  # to count every match of a common word would take seconds in a large store
_SEARCH = "Only conversations with all of these words. Put a phrase in double quotes."


def command(
    limit: Annotated[int, typer.Option(min=0, max=10**12, help="How many to list, or 0 for all.")] = 20,
    search: Annotated[str, typer.Option(metavar="WORDS", help=_SEARCH)] = "",
    muted: Annotated[bool, typer.Option("--muted", help="Show only the findings that are muted.")] = False,
    symptom: filters.SymptomName = "",
    since: filters.Since = "",
    until: filters.Until = "",
    model: filters.Model = "",
    tool: filters.Tool = "",
    tag: filters.Tag = "",
    user: filters.User = "",
    session: filters.Session = "",
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """List conversations, newest first. `--symptom any` gives all that have a finding."""
    where = filters.filter_of(since, until, model, tool, tag, symptom, user=user, session=session)
    where = replace(where, search=(search := search.strip()), muted=muted)
    with filters.diagnosed_store(db, missing_ok=True) as store:
        filters.symptom_names([symptom], "--symptom", store)
        summaries = list(queries.summaries(store, queries.best_first(store, where, limit=limit or None)))
        hits = _hits(store, summaries, search) if search else {}
        empty = filters.say_if_empty(store, as_json)
        if as_json:
            console.print_json([json_output.summary(each, hits.get(each.id)) for each in summaries])
        elif not (summaries or empty):
            console.out.print("No conversation matches the filters.")
        elif summaries:
            results = (render.search_result(each, hits.get(each.id, []), muted=muted) for each in summaries)
            console.out.print(*results if search else [render.conversation_table(summaries, muted=muted)])
            most = limit + _COUNTED_AHEAD if search else None
            if len(summaries) == limit and (total := queries.count(store, where, at_most=most)) > limit:
                among = f"{'at least ' * (total == most)}{total:,}"
                console.out.print(f"{limit:,} of {among}. `--limit 0` lists all.", style="dim")
        for note in render.loss_notes(queries.losses(store)):
            console.err.print(note)


def _hits(store: "Store", summaries: list[queries.Summary], search: str) -> dict[str, list["Hit"]]:
    from calltape.tracer.redaction.masking import project_redactor
    from calltape.tracer.reports.search_hits import listed_hits

    return listed_hits(store, project_redactor(), summaries, search)
