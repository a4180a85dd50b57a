"""Each tool: how it is used, what is wrong with its definition, and how each version of that has fared."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import htpy as h
import streamlit as st
from htpy import Node

from calltape.dashboard.panels import diffs, findings, problems
from calltape.dashboard.ui import auto_refresh, charts, downloads, figures, filters, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.replay.tones import Tone
from calltape.tracer.lint.engine import Advice, LintSettings, lint_conversations
from calltape.tracer.model import Json, ToolDefinition
from calltape.tracer.reports import symptom_table
from calltape.tracer.reports.presentation import counted
from calltape.tracer.reports.symptom_table import ToolRow, ToolVersion
from calltape.tracer.store import queries
from calltape.tracer.store.queries import Filter

PAGE = 25
_VERSIONS = 12  # the newest
_TONES: dict[str, Tone] = {"error": "bad", "warning": "warn", "note": "plain"}
_COLUMNS = [
    ("Tool", "name"),
    *((name, "number") for name in ("Offered in", "Calls", "Error rate", "Mean time", "Versions", "With a finding")),
    ("", "meter"),
    ("Lint", "findings"),
]


def draw(workspace: Workspace) -> None:
    auto_refresh.follow(workspace)
    name = query_params.value("name")
    with st.container(horizontal=True, vertical_alignment="center"):
        back = h.a(href=query_params.to("tools", **filters.carried()))["Tools"]
        markup.show(h.h1[[back, " / ", markup.line(name)] if name else "Tools"])
        if not name:
            query_params.search("q", "Find a tool", width=220)
        where = replace(filters.draw(workspace, tool=False), tool=name)
        rows = symptom_table.tools(workspace.store, where)
        downloads.button("CSV", "tools.csv", lambda: downloads.csv_of(map(_csv_row, rows)))
    found = [
        row for row in rows if (row.name == name if name else query_params.value("q").casefold() in row.name.casefold())
    ]
    if not found:
        markup.show(markup.notice("No tool was offered or called in the conversations that match the filters."))
    elif name:
        markup.show(_one(workspace, where, found[0]))
    else:
        markup.show(_all(workspace, where, found))


def _all(workspace: Workspace, where: Filter, rows: Sequence[ToolRow]) -> Node:
    pages = (len(rows) - 1) // PAGE + 1
    page = query_params.number("page", 1, pages)
    shown = rows[(page - 1) * PAGE : page * PAGE]
    advice = _advice(workspace, where, shown)

    def cells(row: ToolRow) -> list[Node]:
        severities = [each.severity for each in advice[row.name]]
        lint = [
            markup.badge(counted(severities.count(kind), kind), tone)
            for kind, tone in _TONES.items()
            if kind in severities
        ]
        return [
            h.a(href=query_params.to("tools", **filters.carried(), name=row.name))[h.code[markup.line(row.name, 48)]],
            f"{row.offered:,}" if row.offered else _not_offered(row),
            f"{row.use.calls:,}",
            figures.rate(row.use.errors, row.use.calls),
            _mean_time(row),
            str(sum(bool(version.version) for version in row.versions)),
            f"{row.faulty:,}",
            charts.bar("faulty", row.faulty, rows[0].faulty),
            h.span(".chips")[lint] if lint else h.span(".note")["clean" if row.offered else figures.UNKNOWN],
        ]

    place = f"{(page - 1) * PAGE + 1:,} to {(page - 1) * PAGE + len(shown):,} of {len(rows):,}"
    return [
        markup.table(_COLUMNS, map(cells, shown)),
        pages > 1 and markup.pager(place, *query_params.neighbours("page", page, pages)),
        _advice_card("Advice on the requests", advice[""]),
    ]


def _is_unknown(row: ToolRow) -> bool:
    """Spans and chat logs often leave the definitions out, so a tool without one need not be the model's invention."""
    return any("unknown_tool" in version.symptoms for version in row.versions)


def _not_offered(row: ToolRow) -> Node:
    return markup.badge("never offered", "warn") if _is_unknown(row) else h.span(".note")["not recorded"]


def _one(workspace: Workspace, where: Filter, row: ToolRow) -> Node:
    def link(amount: int, **values: query_params.Value) -> Node:
        href = query_params.to("conversations", **filters.carried() | {"tool": row.name}, **values)
        return h.a(href=href)[f"{amount:,}"]

    versions = [version for version in row.versions if version.version]
    totals = markup.stats(
        ("Offered in", link(row.offered, offers=1), "conversations"),
        ("Calls", link(row.use.calls), None),
        ("Error rate", figures.rate(row.use.errors, row.use.calls), counted(row.use.errors, "failed call")),
        ("Mean time", _mean_time(row), counted(row.use.timed_runs, "timed run")),
        ("With a finding", link(row.faulty, symptom="any"), figures.rate(row.faulty, row.use.conversations)),
    )
    advice = _advice(workspace, where, [row])[row.name]
    if versions:
        no_advice = markup.notice("Lint finds no flaw in the latest definition.", tone="good")
    elif _is_unknown(row):
        no_advice = markup.notice("The model calls this tool, but no request offers it.", tone="warn")
    else:
        no_advice = markup.notice("No definition of this tool was recorded, so its arguments are not checked.")
    return [
        h.section(".card")[totals],
        _advice_card("Lint advice on the latest definition", advice) or no_advice,
        problems.section("Problems", None, symptom_table.problems(workspace.store, replace(where, offers=True), 6)),
        _versions(workspace, row, versions),
    ]


def _versions(workspace: Workspace, row: ToolRow, versions: Sequence[ToolVersion]) -> Node:
    """Shows a definition's versions, newest first, each with its difference from the one before."""
    name, recent = row.name, versions[-_VERSIONS - 1 :]
    documents = [_document(symptom_table.definition(workspace.store, name, version.version)) for version in recent]
    cards = []
    for index in reversed(range(len(recent))[-_VERSIONS:]):
        version, whole = recent[index], markup.passage(markup.pretty(documents[index]), code=True, shown=2400)
        seen = " to ".join(dict.fromkeys(map(figures.moment, (version.use.first_at, version.use.last_at))))
        use = version.use
        about = markup.dotted(counted(use.conversations, "conversation"), counted(use.calls, "call"), seen)
        change = index > 0 and [
            diffs.of_documents(documents[index - 1], documents[index]),
            h.details[h.summary["Whole definition"], whole],
        ]
        head = h.header[
            h.h3[h.code[version.version]],
            version.version == row.latest and markup.badge("latest"),
            h.span(".note")[about],
        ]
        cards.append(h.section(".card")[head, _rates(name, version), change or whole])
    aside = f"the newest {_VERSIONS} of {len(versions):,}" if len(versions) > _VERSIONS else "newest first"
    return [markup.heading("Versions of the definition", aside), cards] if cards else None


def _rates(name: str, version: ToolVersion) -> Node:
    def rate(symptom: str, amount: int) -> Node:
        href = query_params.to(
            "conversations", **filters.carried() | {"tool": name}, symptom=symptom, version=version.version
        )
        chip = findings.chip(symptom, symptom in version.certain)
        return h.a(href=href)[chip, f" {figures.rate(amount, version.use.conversations)}"]

    ranked = sorted(version.symptoms.items(), key=lambda item: -item[1])
    return h.div(".row")[[rate(*item) for item in ranked] or markup.badge("no finding", "good")]


def _document(tool: ToolDefinition | None) -> Json:
    return tool and {"description": tool.description, "parameters": tool.parameters, "strict": tool.strict}


def _advice(workspace: Workspace, where: Filter, rows: Sequence[ToolRow]) -> defaultdict[str, list[Advice]]:
    """Gives the lint advice for each tool, as it was offered in its newest conversation."""
    store = workspace.store
    latest = {
        name
        for row in rows
        if row.offered
        for name in queries.ids(store, replace(where, tool=row.name, version=row.latest), limit=1)
    }
    newest_first = sorted(queries.summaries(store, list(latest)), key=lambda summary: -summary.started_at)
    conversations = workspace.diagnoser.conversations([summary.id for summary in newest_first])
    by_tool = defaultdict[str, list[Advice]](list)
    for advice in lint_conversations(conversations, LintSettings.load()).advice:
        by_tool[advice.tool].append(advice)
    return by_tool


def _advice_card(title: str, advice: Sequence[Advice]) -> Node:
    rows = (
        (
            h.dt[markup.badge(each.severity, _TONES[each.severity])],
            h.dd[markup.line(each.message, 600), markup.note(markup.dotted(each.remedy, h.code[each.rule]))],
        )
        for each in advice
    )
    return h.section(".card")[h.h3[title], h.dl(".facts.airy")[rows]] if advice else None


def _mean_time(row: ToolRow) -> str:
    return figures.duration(None if row.mean_seconds is None else row.mean_seconds * 1e9)


def _csv_row(row: ToolRow) -> dict[str, object]:
    use = {"offered": row.offered, "calls": row.use.calls, "errors": row.use.errors, "mean_seconds": row.mean_seconds}
    return {"tool": row.name, **use, "faulty": row.faulty}
