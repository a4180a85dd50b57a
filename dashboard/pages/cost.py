"""Where tokens go, and what would save them."""

from dataclasses import asdict

import htpy as h
import pandas as pd
import streamlit as st
from htpy import Node

from calltape.dashboard.ui import auto_refresh, charts, downloads, figures, filters, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.cost.ledger import LAST_ROUND
from calltape.tracer.cost.report import CostReport, ModelCost, report_of
from calltape.tracer.cost.token_estimate import PART_TITLES
from calltape.tracer.reports.presentation import cost_notes, counted
from calltape.tracer.store import cost_sums

_ROWS = 12


def draw(workspace: Workspace) -> None:
    auto_refresh.follow(workspace)
    with st.container(horizontal=True, vertical_alignment="center"):
        markup.show(h.h1["Cost"])
        where = filters.draw(workspace)
        report = report_of(cost_sums.total(workspace.store, where))
        downloads.button("CSV", "cost.csv", lambda: downloads.csv_of(map(asdict, report.models)))
    if not report.total.rounds:
        markup.show(markup.notice("None of the chosen conversations has a request that got a reply."))
        return
    markup.show(
        h.section(".card")[_totals(report)],
        h.div(".halves")[_split(report), _growth(report)],
        _savings(report),
        h.div(".halves")[_models(report), _unused(report)],
        h.div[map(markup.note, cost_notes(report))],
    )


def _totals(report: CostReport) -> Node:
    total, loops = report.total, report.loops
    priced = f"{total.rounds - total.unpriced_rounds:,} of {counted(total.rounds, 'round')} priced"
    cached = f"{figures.rate(total.cached_tokens, total.input_tokens)} cached"
    looped = figures.tokens(loops.tokens) if loops.tokens else "0"
    return markup.stats(
        ("Conversations", f"{report.conversations:,}", "all that match"),
        ("Cost", figures.dollars(total.dollars), priced),
        ("Input tokens", _tokens(total, total.input_tokens), cached),
        ("Output tokens", _tokens(total, total.output_tokens), None),
        ("Burnt in loops", looped, f"tokens, in {counted(loops.rounds, 'round')}"),
    )


def _split(report: CostReport) -> Node:
    whole, parts = report.split.total, asdict(report.split)
    rows = (
        [
            name,
            charts.bar(kind, parts[kind], max(parts.values())),
            figures.tokens(parts[kind]),
            h.b[figures.rate(parts[kind], whole)],
        ]
        for kind, name in PART_TITLES.items()
    )
    columns = [("Part", "tight"), ("", "meter"), ("Tokens", "number"), ("Share", "number")]
    return markup.card("Where input tokens go", "estimated", markup.table(columns, rows))


def _growth(report: CostReport) -> Node:
    labels = [f"Round {row.round}{'+' * (row.round == LAST_ROUND)}" for row in report.growth]
    table = pd.DataFrame([asdict(row.mean) for row in report.growth], labels)
    return markup.card("How a request grows", "mean input tokens", charts.columns(table, PART_TITLES, "", height=156))


def _savings(report: CostReport) -> Node:
    whole = report.total.input_tokens + report.total.output_tokens
    rows = [
        [
            row.title,
            charts.bar("request", row.tokens, report.savings[0].tokens),
            figures.tokens(row.tokens),
            h.b[figures.rate(row.tokens, whole)],
            figures.dollars(row.dollars),
        ]
        for row in report.savings
    ]
    columns = [("Change", ""), ("", "meter"), ("Tokens", "number"), ("Share of all", "number"), ("Cost", "number")]
    card = markup.card("What would save them", "estimated; savings overlap", markup.table(columns, rows))
    return card if rows else None


def _models(report: CostReport) -> Node:
    rows = (
        [
            h.a(href=query_params.here(model=row.model))[markup.line(row.model, 40)] if row.model else "not named",
            f"{row.rounds:,}",
            _tokens(row, row.input_tokens),
            _tokens(row, row.output_tokens),
            figures.dollars(row.dollars) + "+" * bool(row.dollars is not None and row.unpriced_rounds),
        ]
        for row in report.models[:_ROWS]
    )
    columns = [("Model", ""), *((name, "number") for name in ("Rounds", "Input", "Output", "Cost"))]
    return markup.card("By model", _first_of(len(report.models)), markup.table(columns, rows))


def _unused(report: CostReport) -> Node:
    rows: list[list[Node]] = [
        [
            h.a(href=query_params.to("tools", name=row.tool))[h.code[markup.line(row.tool, 40)]],
            f"{row.conversations:,}",
            figures.tokens(row.tokens),
            figures.dollars(row.dollars),
        ]
        for row in report.unused_tools[:_ROWS]
    ]
    columns = [("Tool", "name"), *((name, "number") for name in ("Offered in", "Tokens", "Cost"))]
    body = markup.table(columns, rows) if rows else markup.note("Every tool that was offered was called.")
    return markup.card("Paid for, never called", _first_of(len(report.unused_tools)), body)


def _first_of(amount: int) -> str:
    return f"the largest {_ROWS} of {amount:,}" * (amount > _ROWS)


def _tokens(row: ModelCost, amount: int) -> str:
    return "~" * bool(row.estimated_rounds and amount) + figures.tokens(amount)
