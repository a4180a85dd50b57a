"""The list of conversations: searched, filtered, sorted and paged in the database."""

from dataclasses import asdict, replace
from typing import cast

import htpy as h
import streamlit as st
from htpy import Node

from calltape.dashboard.panels import conversation_table
from calltape.dashboard.ui import auto_refresh, downloads, filters, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.reports import json_output, symptom_table
from calltape.tracer.reports.search_hits import listed_hits
from calltape.tracer.search import words
from calltape.tracer.store import queries
from calltape.tracer.store.queries import Filter, Sort, Summary
from calltape.tracer.symptoms import catalogue

PAGE = 50
_COUNTED_AHEAD = 1000  # counting every match would cost as much as reading the store
_MOST_IN_CSV = 10_000
_LAST_PAGE = 10**6
# Filters that only a link sets.
_NARROWERS = ("cause", "version", "offers", "parent")


def draw(workspace: Workspace) -> None:
    store = workspace.store
    auto_refresh.follow(workspace)
    markup.show(h.h1["Conversations"])
    sort = cast(
        Sort, query_params.value("sort") if query_params.value("sort") in conversation_table.SORTS else "started_at"
    )
    descending = query_params.value("order") != "ascending"
    is_ranked = descending and not query_params.value("sort") and bool(words.as_phrase(query_params.value("q")))
    with st.container(horizontal=True, vertical_alignment="center"):
        where = _filter(workspace)

        def listed(limit: int, offset: int = 0) -> list[str]:
            if is_ranked:
                return queries.best_first(store, where, limit=limit, offset=offset)
            return queries.ids(store, where, sort=sort, descending=descending, limit=limit, offset=offset)

        def csv() -> bytes:
            return downloads.csv_of(map(_csv_row, queries.summaries(store, listed(_MOST_IN_CSV))))

        downloads.button("CSV", "conversations.csv", csv, f"The first {_MOST_IN_CSV:,} that match the filters.")
    page = query_params.number("page", 1, _LAST_PAGE)
    skipped = (page - 1) * PAGE
    ids = listed(PAGE + 1, skipped)
    if not ids:
        again = h.a(href=query_params.here(page=None) if skipped else "/conversations")["Start again."]
        markup.show(_narrowers(where), markup.notice("No conversation matches the filters. ", again))
        return
    most, shown = skipped + _COUNTED_AHEAD, ids[:PAGE]
    total = queries.count(store, where, at_most=most + 1) if ids[PAGE:] else skipped + len(ids)

    def header(column: str, name: str) -> Node:
        is_current = column == sort and not is_ranked
        link = query_params.here(sort=column, order="ascending" if is_current and descending else None, page=None)
        return h.a(href=link, data_stay=True)[name, is_current and (" ↓" if descending else " ↑")]

    def link(summary: Summary) -> str:
        finding = {"symptom": where.symptom, "tool": where.tool, "cause": where.cause}
        return query_params.to("conversation", id=summary.id, **finding, q=where.search)

    summaries = list(queries.summaries(store, shown))
    hits = listed_hits(store, workspace.diagnoser.redactor, summaries, where.search)

    place = f"{skipped + 1:,} to {skipped + len(shown):,} of {f'more than {most:,}' if total > most else f'{total:,}'}"
    markup.show(
        _narrowers(where),
        conversation_table.table(summaries, link, header, hits, muted=where.muted),
        markup.pager(place, *query_params.neighbours("page", page, page + 1 if ids[PAGE:] else page)),
    )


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
        certain=symptom == "certain",
        muted=symptom == "muted",
        search=query_params.value("q").strip(),
        cause=query_params.value("cause") if named else "",
        version=query_params.value("version"),
        offers=bool(query_params.value("offers")),
        parent_id=query_params.value("parent"),
    )


def _narrowers(where: Filter) -> Node:
    """What the drop-downs do not show, each with a way to lift it; and what the chosen symptom means."""
    links = [
        h.a(".button", href=query_params.here(**{name: None, "page": None}), title="Remove this filter")[
            "offered, even if not called" if name == "offers" else f"{name}: {markup.line(given, 40)}", " ✕"
        ]
        for name in _NARROWERS
        if (given := query_params.value(name))
    ]
    entry = catalogue.entry(where.symptom)
    meaning = where.symptom and h.span[h.b[entry.title, ". "], entry.seen_when, " ", h.span(".note")[entry.check]]
    return h.div(".narrowers")[meaning, links] if links or meaning else None


def _csv_row(summary: Summary) -> dict[str, object]:
    return asdict(summary) | {
        "started_at": json_output.timestamp(summary.started_at),
        "duration": None if summary.duration is None else summary.duration / 1e9,
        "tags": " ".join(summary.tags),
        "findings": " ".join(finding.symptom for finding in summary.findings),
        "muted_findings": " ".join(finding.symptom for finding in summary.muted_findings),
    }
