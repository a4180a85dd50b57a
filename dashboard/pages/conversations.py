"""The list of conversations: searched, filtered, sorted and paged in the database."""

from dataclasses import asdict, fields, replace
from functools import partial
from typing import cast

import htpy as h
import streamlit as st
from htpy import Node

from calltape.dashboard.panels import conversation_table
from calltape.dashboard.ui import auto_refresh, downloads, filters, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.reports import json_output, symptom_table
from calltape.tracer.reports.presentation import counted
from calltape.tracer.reports.search_hits import listed_hits
from calltape.tracer.search import words
from calltape.tracer.store import queries
from calltape.tracer.store.queries import Filter, Sort, Summary
from calltape.tracer.symptoms import catalogue

PAGE = 50
_MOST_IN_CSV = 10_000
_LAST_PAGE = 10**6
_LINE = 22  # pixels
# Filters that only a link sets, and the words for each.
_NARROWERS = {
    "cause": "cause: {}",
    "confidence": "only {}",
    "muted": "only muted",
    "version": "version: {}",
    "offers": "offered, even if not called",
    "parent": "parent: {}",
    "forks": "without forks",
    "timed": "with times of their own",
}


def draw(workspace: Workspace) -> None:
    store = workspace.store
    auto_refresh.follow(workspace)
    sort = cast(
        Sort, query_params.value("sort") if query_params.value("sort") in conversation_table.SORTS else "started_at"
    )
    descending = query_params.value("order") != "ascending"
    is_ranked = descending and not query_params.value("sort") and bool(words.as_phrase(query_params.value("q")))
    with st.container(horizontal=True, vertical_alignment="center", key="masthead"):
        markup.show(h.h1["Conversations"])
        download = st.container(width="content")
    with st.container(horizontal=True, vertical_alignment="center"):
        where = _filter(workspace)

    def listed(limit: int, offset: int = 0) -> list[str]:
        if is_ranked:
            return queries.best_first(store, where, limit=limit, offset=offset)
        return queries.ids(store, where, sort=sort, descending=descending, limit=limit, offset=offset)

    def csv() -> bytes:
        rows = map(_csv_row, queries.summaries(store, listed(_MOST_IN_CSV)))
        return downloads.csv_of(rows, (field.name for field in fields(Summary)))

    def header(column: str, name: str) -> Node:
        is_current = column == sort and not is_ranked
        link = query_params.here(sort=column, order="ascending" if is_current and descending else None, page=None)
        order = is_current and ("descending" if descending else "ascending")
        return h.a(href=link, data_stay=True, data_order=order)[name]

    with download:
        downloads.button("CSV", "conversations.csv", csv, f"The first {_MOST_IN_CSV:,} that match the filters.")
    page = query_params.number("page", 1, _LAST_PAGE)
    skipped = (page - 1) * PAGE
    ids = listed(PAGE + 1, skipped)
    if not ids:
        again = h.a(href=query_params.here(page=None) if skipped else "/conversations")["Start again."]
        markup.show(_narrowers(where), markup.notice("No conversation matches the filters. ", again))
        return
    summaries = list(queries.summaries(store, ids[:PAGE]))
    hits = listed_hits(store, workspace.diagnoser.redactor, summaries, where.search)
    if narrowers := _narrowers(where):
        markup.show(narrowers)
    about = st.container(height=_LINE, border=False)  # of a fixed height, so that the rows stay where they are
    markup.show(conversation_table.table(summaries, partial(_link, where), header, hits, muted=where.muted))
    # The rows are sent first: counting the matches of a search may take longer than finding a page of them.
    total = queries.count(store, where) if ids[PAGE:] else skipped + len(ids)
    with about:
        markup.show(h.b(".total")[counted(total, "conversation")])
    place = f"{skipped + 1:,} to {skipped + len(summaries):,} of {total:,}"
    if total > PAGE:
        markup.show(markup.pager(place, *query_params.neighbours("page", page, page + 1 if ids[PAGE:] else page)))


def _link(where: Filter, summary: Summary) -> str:
    finding = {"symptom": where.symptom, "tool": where.tool, "cause": where.cause}
    return query_params.to("conversation", id=summary.id, **finding, muted=int(where.muted), q=where.search)


def _filter(workspace: Workspace) -> Filter:
    store = workspace.store
    query_params.search("q", 'Search for words, or a "phrase"')
    seen = {row.symptom: row.symptom for row in symptom_table.symptom_table(store, Filter()).rows}
    kinds = {"": "With or without findings", "any": "With any finding", "certain": "With a certain finding"}
    kinds |= {"muted": "With a muted finding", "none": "With no finding"}
    query_params.choice("symptom", "Findings", kinds | seen, width=210)
    symptom = query_params.value("symptom")
    named = "" if symptom in kinds else symptom
    return replace(
        filters.draw(workspace),
        symptom=named,
        faulty={"any": True, "none": False}.get(symptom),
        certain="certain" in (symptom, query_params.value("confidence")),
        suspected=query_params.value("confidence") == "suspected",
        muted=symptom == "muted" or bool(query_params.value("muted")),
        search=query_params.value("q").strip(),
        cause=query_params.value("cause") if named else "",
        version=query_params.value("version"),
        offers=bool(query_params.value("offers")),
        parent_id=query_params.value("parent"),
        counted=bool(query_params.value("forks")),
        timed=bool(query_params.value("timed")),
    )


def _narrowers(where: Filter) -> Node:
    """What the drop-downs do not show, each with a way to lift it; and what the chosen symptom means."""
    links = [
        h.a(".button", href=query_params.here(**{name: None, "page": None}), title="Remove this filter")[
            label.format(markup.line(given, 40)), " ✕"
        ]
        for name, label in _NARROWERS.items()
        if (given := query_params.value(name))
    ]
    entry = catalogue.entry(where.symptom)
    meaning = where.symptom and h.p[h.b[entry.title, ". "], entry.seen_when, " ", h.span(".note")[entry.check]]
    return h.div(".narrowers")[meaning, links] if links or meaning else None


def _csv_row(summary: Summary) -> dict[str, object]:
    return asdict(summary) | {
        "started_at": json_output.timestamp(summary.started_at),
        "duration": None if summary.duration is None else summary.duration / 1e9,
        "tags": " ".join(summary.tags),
        "findings": " ".join(finding.symptom for finding in summary.findings),
        "muted_findings": " ".join(finding.symptom for finding in summary.muted_findings),
    }
