"""`calltape diff`."""

from itertools import groupby
from typing import Annotated

import typer
from rich.table import Column
from rich.text import Text

from calltape.cli import console
from calltape.cli.options import AsJson, Db
from calltape.cli.render import SHORT_ID, colour_of
from calltape.replay.live.conversation_diff import Comparison, compare
from calltape.replay.live.failed_calls import error_text
from calltape.tracer.model import Round
from calltape.tracer.providers.endings import is_refusal
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store.connect import open_store

_LONGEST = 300  # characters of a reply, unless all is asked for


def command(
    a: Annotated[str, typer.Argument(metavar="A", help="A conversation's id, or the start of it.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The conversation to compare it with, such as a fork of it.")],
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long replies.")] = False,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Compare two conversations: their requests, their replies side by side, and their findings."""
    with open_store(db) as store:
        diagnoser = Diagnoser(store)
        comparison = compare(diagnoser.conversation(a), diagnoser.conversation(b))
    if as_json:
        console.print_json(comparison.as_json())
    else:
        print_comparison(comparison, full=full)


def print_comparison(comparison: Comparison, *, full: bool = False) -> None:
    for row in comparison.rows:
        for difference in row.request:
            console.out.print(console.plain(f"Round {row.numbers}, {difference.path}", "bold"))
            for line in difference.lines():
                console.say(f"  {line}", "red" if line[0] == "-" else "green")
    heads = (f"{side} {each.id[:SHORT_ID]}" for side, each in (("A", comparison.a), ("B", comparison.b)))
    rows = console.table(Column("Round", no_wrap=True), *(Column(head, overflow="fold") for head in heads))
    for same, group in groupby(comparison.rows, lambda row: row.same_reply):
        run = list(group)
        if same and len(run) > 1:
            span = f"{run[0].numbers} to {run[-1].numbers}"
            rows.add_row(span, f"{len(run)} replies", "the same", style="dim")
        else:
            for row in run:
                rows.add_row(row.numbers, _reply(row.a, full), Text("the same", "dim") if same else _reply(row.b, full))
    console.out.print(rows)
    for fate, findings in comparison.findings.items():
        for finding in findings:
            about = console.plain(f"{finding.symptom}, {finding.message}", limit=None if full else _LONGEST)
            console.say(Text.assemble((f"{fate}: ", f"bold {colour_of(fate)}"), about))
    if comparison.unsettled:
        console.out.print("Unsettled: B has no such finding, but nothing in it shows the fault fixed.", style="dim")


def _reply(round_: Round | None, full: bool) -> Text:
    if round_ is None:
        return Text("-", "dim")
    said, error = round_.reply.message, error_text(round_)
    parts = [(said.text if said else "", ""), *((f"{call.name}({call.arguments})", "cyan") for call in round_.calls)]
    parts += [("(a refusal)", "yellow")] if is_refusal(round_.reply) else []
    parts += [(f"error {error}", "red")] if error else []
    lines = [console.plain(text, style, limit=None if full else _LONGEST) for text, style in parts if text]
    return Text("\n").join(lines) if lines else Text("no reply", "dim")
