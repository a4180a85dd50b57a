"""The home page: what goes wrong, how often, and what to check."""

from dataclasses import asdict, fields

import htpy as h
import pandas as pd
import streamlit as st
from htpy import Node

from calltape.dashboard.panels import findings, problems
from calltape.dashboard.ui import auto_refresh, charts, downloads, figures, filters, markup, query_params, trends
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.reports import cross_conversation, json_output, symptom_table
from calltape.tracer.reports.presentation import counted
from calltape.tracer.reports.symptom_table import SymptomRow, SymptomTable
from calltape.tracer.store import health, mute_list, queries
from calltape.tracer.store.database import Store
from calltape.tracer.store.tables import ANY, FAULTY
from calltape.tracer.symptoms import catalogue

_PROBLEMS, _PATTERNS, _ROWS = 6, 3, 100
_COLUMNS = [
    ("Symptom", "symptom"),
    ("Certain", "number"),
    ("Suspected", "number"),
    ("Rate", "number"),
    ("Trend", "tight lesser"),
    ("Likely cause", "prose"),
    ("What to check", "prose"),
]
_SERIES = {"faulty": "With a finding", "sound": "Without"}


def draw(workspace: Workspace) -> None:
    store = workspace.store
    auto_refresh.follow(workspace)
    with st.container(horizontal=True, vertical_alignment="center"):
        markup.show(h.h1["Symptoms"])
        where = filters.draw(workspace)
        table = symptom_table.symptom_table(store, where)
        downloads.button("CSV", "symptoms.csv", lambda: _csv(table))
    if not table.conversations:
        markup.show(markup.notice("No diagnosed conversation matches these filters."))
        return
    trend = trends.trend(store, where)
    blind_spot = health.blind_spot(store, where)
    markup.show(
        blind_spot and markup.notice(blind_spot, tone="warn"),
        h.section(".card.overview")[_totals(table), _chart(trend)],
    )
    healthy = markup.notice(f"No finding in {counted(table.conversations, 'conversation')}.", tone="good")
    rows = (_row(row, trend) for row in table.rows[:_ROWS])
    markup.show(markup.table(_COLUMNS, rows) if table.rows else healthy, _muted(store))
    markup.show(
        problems.section(
            "Top problems",
            "findings that share a symptom, tool and cause",
            symptom_table.problems(store, where, _PROBLEMS),
        ),
        problems.section(
            "Across conversations", "patterns over many runs", cross_conversation.patterns(store, where, _PATTERNS)
        ),
        [
            markup.notice(f"Not kept, {counted(amount, 'time')}: {reason}.", tone="warn")
            for reason, amount in queries.losses(store).items()
        ],
    )


def _csv(table: SymptomTable) -> bytes:
    def cells(row: SymptomRow) -> dict[str, object]:
        return asdict(row) | {name: json_output.timestamp(getattr(row, name)) for name in ("first_seen", "last_seen")}

    return downloads.csv_of(map(cells, table.rows), (field.name for field in fields(SymptomRow)))


def _muted(store: Store) -> Node:
    amounts = {"problem": len(mute_list.read(store, []).problems), "finding": mute_list.count_findings(store)}
    words = " and ".join(counted(amount, kind) for kind, amount in amounts.items() if amount)
    return words and markup.note(["Muted, and left out of these figures: ", h.a(href="/muted")[words], "."])


def _count(amount: int, **narrowers: query_params.Value) -> Node:
    """A number of conversations, which opens their list."""
    return h.a(".count", href=query_params.to("conversations", **filters.carried(), **narrowers))[f"{amount:,}"]


def _totals(table: SymptomTable) -> Node:
    latest = max((row.last_seen for row in table.rows), default=0)
    return markup.stats(
        ("Conversations", _count(table.conversations, forks="no"), "not counting forks"),
        ("With a finding", _count(table.faulty, symptom="any"), figures.rate(table.faulty, table.conversations)),
        ("Symptoms", str(len(table.rows)), f"last {figures.moment(latest)}" if latest else None),
    )


def _chart(trend: trends.Trend) -> Node:
    table = pd.DataFrame({"faulty": trend.of(FAULTY), "sound": trend.of(ANY) - trend.of(FAULTY)}).set_axis(trend.labels)
    return charts.columns(table, _SERIES, f"Conversations, {trend.caption}", height=64)


def _row(row: SymptomRow, trend: trends.Trend) -> list[Node]:
    link = query_params.to("conversations", **filters.carried(), symptom=row.symptom)
    entry, rates, direction = catalogue.entry(row.symptom), trend.rates(row.symptom), trend.direction(row.symptom)
    return [
        h.a(href=link, title=entry.seen_when)[findings.chip(row.symptom, row.certain > 0), h.span[entry.title]],
        *(
            _count(amount, symptom=row.symptom, confidence=confidence) if amount else h.span(".note")[figures.UNKNOWN]
            for confidence, amount in (("certain", row.certain), ("suspected", row.suspected))
        ),
        h.b[figures.rate(row.rate)],
        [
            charts.spark(rates)
            if trend.timed
            else h.span(".note", title="These have no times of their own")[figures.UNKNOWN],
            direction and h.span(f".direction.{direction}")[{"rising": "↑ ", "falling": "↓ "}[direction], direction],
        ],
        row.likely_cause,
        row.check,
    ]
