"""`calltape symptoms`."""

from dataclasses import asdict
from typing import Annotated

import typer

from calltape.cli import console, filters, render
from calltape.cli.options import AsJson, Db
from calltape.tracer.reports import cross_conversation, json_output, symptom_table
from calltape.tracer.reports.presentation import counted
from calltape.tracer.reports.symptom_table import Problem, SymptomRow, SymptomTable
from calltape.tracer.store import health, queries

_SHOWN_PROBLEMS = 5
_FAIL_ON = "Exit with 1 if this symptom is in the table. Repeat it, use commas, or give `any`."


def command(
    fail_on: Annotated[list[str] | None, typer.Option(metavar="SYMPTOM", help=_FAIL_ON)] = None,
    all_problems: Annotated[bool, typer.Option("--all", help="Print every problem, not the top five.")] = False,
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
    """Print the symptom table: what goes wrong, how often, and what to check."""
    where = filters.filter_of(since, until, model, tool, tag, user=user, session=session)
    limit = None if all_problems or as_json else _SHOWN_PROBLEMS
    with filters.diagnosed_store(db, missing_ok=not fail_on) as store:
        gate = filters.symptom_names(fail_on or [], "--fail-on", store)
        table = symptom_table.symptom_table(store, where)
        problems, across = symptom_table.problems(store, where, limit), cross_conversation.patterns(store, where, limit)
        losses, empty = queries.losses(store), filters.say_if_empty(store, as_json)
        blind_spot = health.blind_spot(store, where)
    if as_json:
        console.print_json(
            {
                "conversations": table.conversations,
                "faulty": table.faulty,
                "symptoms": [_document(row) for row in table.rows],
                "problems": [_document(problem) for problem in (*problems, *across)],
                "losses": losses,
            }
        )
    elif not empty:
        _print(table, {"Top problems": problems, "Across conversations": across})
    for note in render.loss_notes(losses):
        console.err.print(note)
    if blind_spot:
        console.err.print(blind_spot, style="yellow")
    if any(row.symptom in gate or "any" in gate for row in table.rows):
        raise typer.Exit(console.FAULT_FOUND)


def _document(row: SymptomRow | Problem) -> json_output.Document:
    fields = {name: value for name, value in asdict(row).items() if name != "where"}
    return fields | {name: json_output.timestamp(fields[name]) for name in ("first_seen", "last_seen")}


def _print(table: SymptomTable, sections: dict[str, list[Problem]]) -> None:
    console.out.print(f"{counted(table.conversations, 'conversation')}, {table.faulty:,} with a finding.")
    if table.rows:
        console.out.print()
        console.out.print(render.symptom_table(table))
    for title, problems in sections.items():
        if problems:
            console.out.print(f"\n{title}", style="bold underline")
        for problem in problems:
            console.out.print(render.problem_block(problem))
    if table.rows:
        console.out.print("\nNext: `calltape show ID`, `calltape replay ID` or `calltape ui`.", style="dim")
