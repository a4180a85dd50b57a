"""Each tool: how it is used, what is wrong with its definition, and how each version of that has fared."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import htpy as h
import streamlit as st
from htpy import Node

from calltape.dashboard.panels import problems, tool_links, tool_versions
from calltape.dashboard.ui import auto_refresh, charts, downloads, figures, filters, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.replay.tones import Tone
from calltape.tracer.lint.engine import Advice, LintSettings, lint_conversations
from calltape.tracer.reports import cross_conversation, symptom_table, tool_table
from calltape.tracer.reports.presentation import counted
from calltape.tracer.reports.tool_table import ToolRow
from calltape.tracer.store import queries
from calltape.tracer.store.queries import Filter

PAGE = 25
_PROBLEMS = 24  # at first; a link shows more
_TONES: dict[str, Tone] = {"error": "bad", "warning": "warn", "note": "plain"}
_CSV_HEADER = ("tool", "offered", "calls", "errors", "mean_seconds", "faulty")
_COLUMNS = [
    ("Tool", "name"),
    ("With a finding", "number"),
    ("", "meter lesser"),
    ("Offered in", "number lesser"),
    ("Calls", "number"),
    ("Error rate", "number"),
    ("Mean time", "number lesser"),
    ("Versions", "number lesser"),
    ("Lint", "findings"),
]


def draw(workspace: Workspace) -> None:
    auto_refresh.follow(workspace)
    name = query_params.value("name")
    with st.container(horizontal=True, vertical_alignment="center"):
        back = h.a(href=query_params.to("tools", **filters.carried()))["Tools"]
        markup.show(h.h1[[back, " / ", tool_links.whole(name)] if name else "Tools"])
        if not name:
            query_params.search("q", "Find a tool", width=220)
        where = replace(filters.draw(workspace, tool=False), tool=name)
        rows = tool_table.tools(workspace.store, where)
        found = [row for row in rows if name or query_params.value("q").strip().casefold() in row.name.casefold()]
        downloads.button("CSV", "tools.csv", lambda: downloads.csv_of(map(_csv_row, found), _CSV_HEADER))
    if rows and not found:
        markup.show(markup.notice("No tool's name holds that text. ", h.a(href=query_params.here(q=None))["Show all."]))
    elif not found:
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
            tool_links.name(row.name),
            tool_links.count(row.name, row.faulty, symptom="any"),
            charts.bar("faulty", row.faulty, rows[0].faulty),
            f"{row.offered:,}" if row.offered else figures.UNKNOWN,
            f"{row.use.calls:,}",
            figures.rate(row.use.errors, row.use.calls),
            _mean_time(row),
            str(sum(bool(version.version) for version in row.versions)),
            h.span(".chips.lint")[lint] if lint else _no_advice(row),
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


def _no_advice(row: ToolRow) -> Node:
    if row.offered:
        return h.span(".note")["clean"]
    return markup.badge("never offered", "warn") if _is_unknown(row) else h.span(".note")["not recorded"]


def _one(workspace: Workspace, where: Filter, row: ToolRow) -> Node:
    use = row.use
    offering = "offer it" if row.offered == use.conversations else f"{row.offered:,} of them offer it"
    totals = markup.stats(
        ("Conversations", tool_links.count(row.name, use.conversations, offers=1), offering),
        ("Used in", tool_links.count(row.name, use.involved), "a call, or a finding"),
        ("With a finding", tool_links.count(row.name, row.faulty, symptom="any"), _share_of_use(row)),
        ("Calls", f"{use.calls:,}", None),
        ("Error rate", figures.rate(use.errors, use.calls), counted(use.errors, "failed call")),
        ("Mean time", _mean_time(row), counted(use.timed_runs, "timed run")),
    )
    advice = _advice(workspace, where, [row])[row.name]
    if row.offered:
        no_advice = markup.notice("Lint finds no flaw in the latest definition.", tone="good")
    elif _is_unknown(row):
        no_advice = markup.notice("The model calls this tool, but no request offers it.", tone="warn")
    else:
        no_advice = markup.notice("No definition of this tool was recorded, so its arguments are not checked.")
    return [
        h.section(".card")[totals],
        _advice_card("Lint advice on the latest definition", advice) or no_advice,
        _problems(workspace, where),
        tool_versions.section(workspace.store, where, row),
    ]


def _share_of_use(row: ToolRow) -> str | None:
    return f"{figures.rate(row.faulty, row.use.involved)} of those that use it" if row.use.involved else None


def _problems(workspace: Workspace, where: Filter) -> Node:
    most = query_params.number("problems", _PROBLEMS, 10**4)
    found = symptom_table.problems(workspace.store, replace(where, offers=True), most + 1)
    more = h.a(".button", href=query_params.here(problems=2 * most), data_stay=True)["Show more problems"]
    patterns = cross_conversation.patterns(workspace.store, where, None)
    return [
        problems.section("Problems", f"the first {most:,}" if found[most:] else None, found[:most]),
        bool(found[most:]) and h.div(".pager")[more],
        problems.section("Across conversations", "patterns over many runs", patterns),
    ]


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
    return h.section(".card")[h.h3[title], h.dl(".facts.airy.advice")[rows]] if advice else None


def _mean_time(row: ToolRow) -> str:
    return figures.duration(None if row.mean_seconds is None else row.mean_seconds * 1e9)


def _csv_row(row: ToolRow) -> dict[str, object]:
    cells = (row.name, row.offered, row.use.calls, row.use.errors, row.mean_seconds, row.faulty)
    return dict(zip(_CSV_HEADER, cells, strict=True))
