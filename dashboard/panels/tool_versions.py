"""The versions of a tool's definition: a card for each period of use, with its rates and what had changed."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache

import htpy as h
from htpy import Node

from calltape.dashboard.panels import definition_diff, findings, tool_links
from calltape.dashboard.ui import figures, markup, query_params
from calltape.tracer.model import Json
from calltape.tracer.reports import definition_periods, tool_table
from calltape.tracer.reports.definition_periods import Period
from calltape.tracer.reports.presentation import counted
from calltape.tracer.reports.tool_table import ToolRow, ToolVersion
from calltape.tracer.store.database import Store
from calltape.tracer.store.queries import Filter

PAGE = 12


def section(store: Store, where: Filter, row: ToolRow) -> Node:
    if not (periods := definition_periods.periods(store, where)):
        return None

    @cache
    def document(version: str) -> Json:
        tool = tool_table.definition(store, row.name, version)
        return tool and {"description": tool.description, "parameters": tool.parameters, "strict": tool.strict}

    def card(index: int) -> Node:
        period = periods[index]
        counts = definition_periods.figures_of(store, where, row, period)
        standing = index == 0 and markup.badge("in use" if where.until is None else "latest")
        return h.section(".card.version")[
            h.header[
                h.h3[h.code[period.version]],
                standing,
                bool(period.since) and markup.badge("brought back"),
                _use(row.name, period, counts),
            ],
            _rates(row.name, period, counts),
            _change(period, periods[index + 1 :], document),
        ]

    pages = (len(periods) - 1) // PAGE + 1
    page = query_params.number("page", 1, pages)
    shown = range(len(periods))[(page - 1) * PAGE : page * PAGE]
    place = f"{shown[0] + 1:,} to {shown[-1] + 1:,} of {len(periods):,}"
    return [
        markup.heading("Versions of the definition", "the latest in use first" if periods[1:] else None),
        map(card, shown),
        pages > 1 and markup.pager(place, *query_params.neighbours("page", page, pages), stay=True),
    ]


def _narrowers(period: Period) -> dict[str, query_params.Value]:
    """Gives the values of an address that choose the period's conversations."""
    epoch, ends = datetime.fromtimestamp(0, UTC), {"since": period.since, "until": period.until}
    times = {name: epoch + timedelta(microseconds=at // 1000) for name, at in ends.items() if at}
    written = {name: at.isoformat().replace("+00:00", "Z") for name, at in times.items()}
    return {"version": period.version, **written}


def _use(tool: str, period: Period, counts: ToolVersion) -> Node:
    offered = counts.use.conversations
    listed = tool_links.count(tool, offered, counted(offered, "conversation"), **_narrowers(period))
    seen = " to ".join(dict.fromkeys(map(figures.moment, (period.first_at, period.last_at))))
    return h.span(".note")[markup.dotted(listed, counted(counts.use.calls, "call"), seen)]


def _rates(tool: str, period: Period, counts: ToolVersion) -> Node:
    def line(symptom: str) -> Node:
        rate, found = counts.rate(symptom), counts.symptoms[symptom]

        def listed(words: str) -> Node:
            return tool_links.count(tool, found.conversations, words, symptom=symptom, **_narrowers(period))

        part: Node = f"{rate.affected:,} of {counted(rate.among, rate.unit)}"
        if rate.unit == "call":
            part = [part, ", in ", listed(counted(found.conversations, "conversation"))]
        else:
            part = [listed(str(part)), " that offer it" if rate.among == counts.use.conversations else " that use it"]
        return h.li[findings.chip(symptom, found.certain > 0), h.b[figures.rate(rate.share)], h.span[part]]

    if counts.symptoms:
        ranked = sorted(counts.symptoms, key=lambda symptom: (-counts.symptoms[symptom].conversations, symptom))
        return h.ul(".rates")[map(line, ranked)]
    if not counts.use.calls:
        return h.div(".row")[markup.badge("never called"), markup.note("Nothing shows how the model would use it.")]
    return h.div(".row")[markup.badge(f"no finding in {counted(counts.use.calls, 'call')}", "good")]


def _change(period: Period, earlier: Sequence[Period], document: Callable[[str], Json]) -> Node:
    whole = markup.passage(markup.pretty(document(period.version)), code=True, shown=2400)
    before = next((each for each in earlier if each.version != period.version), None)
    if not before:
        return whole
    relation = "Changed from " if definition_periods.replaced(before, period) else "Ran side by side with "
    return [
        markup.note([relation, h.code[before.version], ":"]),
        definition_diff.of(document(before.version), document(period.version)),
        h.details[h.summary["Whole definition"], whole],
    ]
