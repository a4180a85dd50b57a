"""`calltape cost`."""

from dataclasses import asdict
from typing import Annotated

import typer
from rich.table import Column, Table

from calltape.cli import console, filters
from calltape.cli.chosen_conversations import chosen_conversations
from calltape.cli.console import number_column, plain
from calltape.cli.options import AsJson, Db
from calltape.tracer.cost.ledger import LAST_ROUND
from calltape.tracer.cost.prices import Prices
from calltape.tracer.cost.report import CostReport, cost_report, report_of
from calltape.tracer.cost.token_estimate import PART_TITLES
from calltape.tracer.reports.presentation import cost_notes, counted, dollars
from calltape.tracer.store import cost_sums

_SHOWN_ROUNDS = (1, 2, 3, 4, 5, 10, 15, 20)
_SHOWN_TOOLS = 8
_LONGEST_NAME = 200  # a name is folded, not cut: long ones often differ only at their end
_IDS = "Only these conversations. Default: all that match the filters."


def command(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help=_IDS)] = None,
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
    """Show where tokens go, and what would save them."""
    where = filters.filter_of(since, until, model, tool, tag, user=user, session=session)
    with filters.diagnosed_store(db, missing_ok=True) as store:
        called = cost_sums.ever_called(store)
        if ids:
            with chosen_conversations(store, where, ids) as conversations:
                report = cost_report(conversations, Prices.load(), model, called)
        else:
            report = report_of(cost_sums.total(store, where), called)
        empty = filters.say_if_empty(store, as_json)
    if as_json:
        console.print_json(asdict(report))
    elif not (report.total.rounds or empty):
        console.out.print("None of the chosen conversations has a request that got a reply.")
    elif not empty:
        console.out.print(f"{counted(report.conversations, 'conversation')}, {counted(report.total.rounds, 'round')}.")
        for table in (_models(report), _split(report), _growth(report), _unused(report), _savings(report)):
            if table.row_count:
                console.out.print()
                console.out.print(table)
        console.out.print()
        for note in _notes(report):
            console.out.print(note)


def _share(tokens: float, whole: float) -> str:
    return f"{tokens / whole:.0%}" if whole else ""


def _models(report: CostReport) -> Table:
    table = console.table(
        Column("Model", overflow="fold"), *map(number_column, ("Rounds", "Input", "Cached", "Output", "Cost"))
    )
    for row in [*report.models, *[report.total] * (len(report.models) > 1)]:
        name = "All" if row is report.total else row.model or "(not named)"
        about = "~" * bool(row.estimated_rounds)
        partly = "+" * bool(row.dollars is not None and row.unpriced_rounds)
        counts = (f"{about}{row.input_tokens:,}", f"{row.cached_tokens:,}", f"{about}{row.output_tokens:,}")
        table.add_row(plain(name, limit=_LONGEST_NAME), f"{row.rounds:,}", *counts, dollars(row.dollars) + partly)
    return table


def _split(report: CostReport) -> Table:
    table = console.table("Input spent on (estimate)", number_column("Tokens"), number_column("Share"))
    for part, tokens in asdict(report.split).items():
        table.add_row(PART_TITLES[part], f"{tokens:,}", _share(tokens, report.split.total))
    return table


def _growth(report: CostReport) -> Table:
    table = console.table(*map(number_column, ("Round", "Conversations", "Mean input", "History", "Results")))
    for row in report.growth if len(report.growth) > 1 else []:
        if row.round in _SHOWN_ROUNDS or row is report.growth[-1]:
            counts = (row.conversations, row.mean.total, row.mean.history, row.mean.results)
            table.add_row(f"{row.round}{'+' * (row.round == LAST_ROUND)}", *(f"{count:,}" for count in counts))
    return table


def _unused(report: CostReport) -> Table:
    table = console.table(
        Column("Paid for, never called", overflow="fold"), *map(number_column, ("Offered in", "Tokens", "Cost"))
    )
    for row in report.unused_tools[:_SHOWN_TOOLS]:
        table.add_row(
            plain(row.tool, limit=_LONGEST_NAME), f"{row.conversations:,}", f"{row.tokens:,}", dollars(row.dollars)
        )
    if more := report.unused_tools[_SHOWN_TOOLS:]:
        table.add_row(f"and {len(more):,} more", "", f"{sum(row.tokens for row in more):,}")
    return table


def _savings(report: CostReport) -> Table:
    by = "Of cost" if report.total.dollars else "Of tokens"
    table = console.table("Savings (estimates; they overlap)", *map(number_column, ("Tokens", "Cost", by)))
    for row in report.savings:
        share = report.share_of(row)
        table.add_row(row.title, f"{row.tokens:,}", dollars(row.dollars), "" if share is None else f"{share:.0%}")
    return table


def _notes(report: CostReport) -> list[str]:
    loops, notes = report.loops, []
    if loops.rounds:
        where = f"{counted(loops.rounds, 'round')} of {counted(loops.conversations, 'conversation')}"
        notes.append(f"Loops burnt {loops.tokens:,} tokens ({dollars(loops.dollars)}) in {where}.")
    return notes + cost_notes(report)
