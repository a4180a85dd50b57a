"""Where tokens go, and what would save them."""

from collections.abc import Sequence
from dataclasses import asdict, fields

import htpy as h
import pandas as pd
import streamlit as st
from htpy import Node

from calltape.dashboard.panels import tool_links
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
        report = report_of(cost_sums.total(workspace.store, where), cost_sums.ever_called(workspace.store))
        header = [field.name for field in fields(ModelCost)]
        downloads.button("CSV", "cost.csv", lambda: downloads.csv_of(map(asdict, report.models), header))
    if not report.total.rounds:
        markup.show(markup.notice("None of the chosen conversations has a request that got a reply."))
        return
    markup.show(
        h.section(".card.cost-totals")[_totals(report)],
        h.div(".halves")[_split(report), _growth(report)],
        _savings(report),
        h.div(".halves")[_models(report), _unused(report)],
        h.div[map(markup.note, cost_notes(report))],
    )


def _totals(report: CostReport) -> Node:
    total, loops = report.total, report.loops
    priced = f"{total.rounds - total.unpriced_rounds:,} of {counted(total.rounds, 'round')} priced"
    has_usage = total.estimated_rounds < total.rounds
    cached = has_usage and f"{figures.rate(total.cached_tokens, total.input_tokens)} cached"
    looped = _tokens(total, loops.tokens) if loops.tokens else "0"
    return markup.stats(
        ("Conversations", f"{report.conversations:,}", "all that match"),
        ("Cost", _dollars(total), priced),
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
    columns = [("Part", "label"), ("", "meter lesser"), ("Tokens", "number"), ("Share", "number")]
    return markup.card("Where input tokens go", "estimated", markup.table(columns, rows))


def _growth(report: CostReport) -> Node:
    labels = [f"Round {row.round}{'+' * (row.round == LAST_ROUND)}" for row in report.growth]
    table = pd.DataFrame([asdict(row.mean) for row in report.growth], labels)
    return markup.card("How a request grows", "mean input tokens", charts.columns(table, PART_TITLES, "", height=156))


def _savings(report: CostReport) -> Node:
    if not report.savings:
        return None
    shares, is_priced = [*map(report.share_of, report.savings)], bool(report.total.dollars)
    rows = (
        [
            row.title,
            charts.bar("request", share or 0, shares[0] or 0),
            figures.UNKNOWN if share is None else h.b[figures.rate(share)],
            figures.dollars(row.dollars),
            figures.tokens(row.tokens),
        ]
        for row, share in zip(report.savings, shares, strict=True)
    )
    columns = [
        ("Change", "sentence"),
        ("", "meter lesser"),
        ("Share of cost" if is_priced else "Share of tokens", "number"),
        ("Cost", "number" if is_priced else "number lesser"),
        ("Tokens", "number lesser" if is_priced else "number"),
    ]
    partly = is_priced and report.total.unpriced_rounds
    aside = "estimated; savings overlap" + "; ranked by the rounds that have a price" * bool(partly)
    return markup.card("What would save them", aside, markup.table(columns, rows))


def _models(report: CostReport) -> Node:
    def name(model: str) -> Node:
        return h.a(".whole-name", href=query_params.here(model=model))[tool_links.whole(model)]

    rows = [
        [
            name(row.model) if row.model else "not named",
            f"{row.rounds:,}",
            _tokens(row, row.input_tokens),
            _tokens(row, row.output_tokens),
            _dollars(row),
        ]
        for row in report.models
    ]
    columns = [
        ("Model", "label"),
        ("Rounds", "number lesser"),
        *((name, "number") for name in ("Input", "Output", "Cost")),
    ]
    return _ranking("By model", "models", columns, rows)


def _unused(report: CostReport) -> Node:
    title, aside = "Paid for, never called", "in the whole store"
    rows = [
        [tool_links.name(row.tool), f"{row.conversations:,}", figures.tokens(row.tokens), figures.dollars(row.dollars)]
        for row in report.unused_tools
    ]
    if not rows:
        return markup.card(title, aside, markup.note("Every tool that was offered was called."))
    columns = [("Tool", "name"), ("Offered in", "number lesser"), ("Tokens", "number"), ("Cost", "number")]
    return _ranking(title, "tools", columns, rows, aside)


def _ranking(
    title: str, subject: str, columns: Sequence[tuple[str, str]], rows: Sequence[Sequence[Node]], aside: str = ""
) -> Node:
    """A card with the first rows of a table, and a link to all of them."""
    shown = rows if query_params.value("all") == subject else rows[:_ROWS]
    everything = h.a(href=query_params.here(all=subject), data_stay=True)[f"show all {len(rows):,}"]
    return markup.card(title, markup.dotted(aside, len(shown) < len(rows) and everything), markup.table(columns, shown))


def _dollars(row: ModelCost) -> str:
    return figures.dollars(row.dollars) + "+" * bool(row.dollars is not None and row.unpriced_rounds)


def _tokens(row: ModelCost, amount: int) -> str:
    return "~" * bool(row.estimated_rounds and amount) + figures.tokens(amount)
