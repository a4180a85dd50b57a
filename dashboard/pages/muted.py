"""What is muted: problems, and single findings. Each can be unmuted here."""

import math
from urllib.parse import quote, unquote

import htpy as h
from htpy import Node

from calltape.dashboard.panels import findings
from calltape.dashboard.ui import auto_refresh, figures, js_bridge, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.store import mute_list, queries
from calltape.tracer.store.queries import Summary
from calltape.tracer.store.rollup_rows import ProblemKey

PAGE = 50  # single findings
_PROBLEM_COLUMNS = [("Symptom", "symptom"), ("Tool", "name"), ("Cause", ""), ("", "number")]
_FINDING_COLUMNS = [("Conversation", "wide"), ("Finding", "prose"), ("", "number")]


def draw(workspace: Workspace) -> None:
    _act(workspace)
    auto_refresh.follow(workspace)
    mutes = mute_list.read(workspace.store)
    back = h.a(href="/")["Symptoms"]
    markup.show(
        h.h1[back, " / Muted"],
        markup.note("A muted finding is kept, and is left out of all figures and checks."),
        not (mutes.problems or mutes.findings) and markup.notice("Nothing is muted."),
        _problems(sorted(mutes.problems)),
        _findings(workspace, sorted(mutes.findings)),
    )


def _act(workspace: Workspace) -> None:
    match js_bridge.pressed("unmute"):
        case ["problem", named] if named.count("/") == 2:
            symptom, tool, cause = map(unquote, named.split("/"))
            mute_list.set_problem(workspace.store, symptom, tool, cause, muted=False)
        case ["finding", conversation_id, key]:
            mute_list.set_finding(workspace.store, conversation_id, key, muted=False)
            workspace.diagnoser.refresh_these([conversation_id])


def _problems(problems: list[ProblemKey]) -> Node:
    def row(problem: ProblemKey) -> list[Node]:
        symptom, tool, cause = problem
        href = query_params.to("conversations", symptom=symptom, tool=tool, cause=cause, muted=1)
        return [
            h.a(href=href)[findings.muted_chip(symptom)],
            h.code[markup.line(tool, 60)] if tool else h.span(".note")["any"],
            markup.line(cause.replace("_", " ")) or h.span(".note")["any"],
            markup.action("Unmute", "unmute", "problem", "/".join(quote(part, safe="") for part in problem)),
        ]

    heading = markup.heading("Problems", "muted in all conversations, future ones too")
    return [heading, markup.table(_PROBLEM_COLUMNS, map(row, problems))] if problems else None


def _findings(workspace: Workspace, muted: list[tuple[str, str]]) -> Node:
    if not muted:
        return None
    pages = math.ceil(len(muted) / PAGE)
    page = query_params.number("page", 1, pages)
    skipped = (page - 1) * PAGE
    shown = muted[skipped : skipped + PAGE]
    summaries = {each.id: each for each in queries.summaries(workspace.store, [*dict(shown)])}
    place = f"{skipped + 1:,} to {skipped + len(shown):,} of {len(muted):,}"
    return [
        markup.heading("Single findings"),
        markup.table(_FINDING_COLUMNS, (_finding(summaries.get(name, Summary(name)), key) for name, key in shown)),
        pages > 1 and markup.pager(place, *query_params.neighbours("page", page, pages)),
    ]


def _finding(summary: Summary, key: str) -> list[Node]:
    # Until its conversation is diagnosed again, a finding that was just muted is among the others.
    finding = next((each for each in (*summary.muted_findings, *summary.findings) if each.key == key), None)
    href = query_params.to("conversation", id=summary.id, finding=key, muted=1)
    short = summary.id[: figures.SHORT_ID]
    return [
        [
            h.a(".lead", href=href, dir="auto")[markup.line(summary.question or summary.name, 160) or short],
            h.div(".note")[h.code[short]],
        ],
        [findings.muted_chip(finding.symptom), " ", markup.line(finding.message, 240)]
        if finding
        else h.span(".note")["No rule reports it now."],
        markup.action("Unmute", "unmute", "finding", summary.id, key),
    ]
