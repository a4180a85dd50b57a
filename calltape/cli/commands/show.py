"""`calltape show`."""

from typing import Annotated

import typer

from calltape.cli import console, render
from calltape.cli.options import AsJson, Db
from calltape.tracer.model import Conversation
from calltape.tracer.reports import json_output
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.reports.presentation import counted
from calltape.tracer.store import loader, queries
from calltape.tracer.store.connect import open_store


def command(
    prefixes: Annotated[list[str], typer.Argument(metavar="ID...", help="Conversation ids, or the start of each.")],
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long messages.")] = False,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Play conversations back round by round, with their findings in place. None of your code runs."""
    with open_store(db) as store:
        ids = [loader.resolve(store, prefix) for prefix in prefixes]
        diagnoser = Diagnoser(store)
        diagnoser.refresh_these(ids)
        found = ((summary, diagnoser.conversation(summary.id)) for summary in queries.summaries(store, ids))
        if as_json:
            console.print_json(json_output.conversation(*pair) for pair in found)
        else:
            for summary, conversation in found:
                _print(summary, conversation, full)


def _print(summary: queries.Summary, conversation: Conversation, full: bool) -> None:
    facts = [summary.name, console.local_time(summary.started_at), counted(summary.round_count, "round")]
    facts += ["unfinished"] * (summary.status == "unfinished")
    if summary.parent_id:
        facts.append(f"{'fork' if summary.source == 'fork' else 'child'} of {summary.parent_id[: render.SHORT_ID]}")
    console.out.print(
        console.plain(summary.id, "bold"), console.plain(", ".join(filter(None, facts)), "dim", limit=200)
    )
    if owners := render.owners_of(summary):
        console.say(", ".join(owners), "dim")
    console.out.print(render.symptom_marks(summary.findings) or "No findings.")
    if conversation.scope.incomplete:
        console.out.print(console.plain(f"Incomplete: {conversation.scope.incomplete}", "yellow"))
    for part in render.playback(conversation, full=full):
        console.out.print(part)
    console.out.print()
