"""A table of conversations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import htpy as h
from htpy import Element, Node

from calltape.dashboard.panels import findings
from calltape.dashboard.panels.hits import line as hit_line
from calltape.dashboard.ui import figures, markup
from calltape.tracer.search.hits import Hit
from calltape.tracer.store.queries import Summary

# By the name that sorts it: a column's header and class.
_COLUMNS = {
    "": ("Question", "wide"),
    "finding_count": ("Findings", "findings"),
    "round_count": ("Rounds", "number"),
    "tokens": ("Tokens", "number lesser"),
    "cost": ("Cost", "number"),
    "duration": ("Duration", "number lesser"),
    "started_at": ("Started", "number"),
}
SORTS = tuple(filter(None, _COLUMNS))


def table(
    summaries: Iterable[Summary],
    link: Callable[[Summary], str],
    header: Callable[[str, str], Node] | None = None,
    hits: Mapping[str, Sequence[Hit]] | None = None,
    *,
    muted: bool = False,
) -> Element:
    """`header` makes a column's header from its sort and its name. `muted` shows those findings instead."""
    columns = [(header(sort, name) if header and sort else name, kind) for sort, (name, kind) in _COLUMNS.items()]
    rows = (_row(summary, link(summary), (hits or {}).get(summary.id, ()), muted) for summary in summaries)
    return markup.table(columns, rows)


def _row(summary: Summary, href: str, hits: Sequence[Hit], muted: bool) -> list[Node]:
    short = summary.id[: figures.SHORT_ID]
    question = markup.line(summary.question or summary.name, 160) or f"Conversation {short}"
    about = (markup.line(text, 40) for text in (summary.name, summary.model, summary.user, *summary.tags[:3]))
    read = summary.status in ("finished", "unfinished")
    return [
        [
            h.a(".lead", href=href, dir="auto")[question],
            h.div(".note.one-line")[markup.dotted(h.code[short], *about)],
            (hit_line(hit, f"{href}&round={hit.round}") for hit in hits),
        ],
        _standing(summary, muted),
        str(summary.round_count) if read else figures.UNKNOWN,
        figures.tokens(summary.input_tokens + summary.output_tokens),
        figures.dollars(summary.cost),
        figures.duration(summary.duration),
        h.span(".note")[figures.moment(summary.started_at)],
    ]


def _standing(summary: Summary, muted: bool) -> Node:
    if summary.status == "damaged":
        return h.span(title=summary.damage)[markup.badge("damaged", "bad")]
    if not summary.status:
        return h.span(".note")["waiting for diagnosis"]
    states = [markup.badge(state) for state in (summary.status, summary.source) if state in ("unfinished", "fork")]
    shown = [replace(finding, muted=False) for finding in summary.muted_findings] if muted else summary.findings
    chips = findings.chips(shown) if shown else h.span(".note")["none"]
    return h.span(".chips")[chips, muted and markup.badge("muted"), states]
