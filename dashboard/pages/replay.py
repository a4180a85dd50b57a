"""A conversation, run again: stepped through, replayed against today's code, forked, or made part of an experiment."""

from dataclasses import replace

import htpy as h
import streamlit as st

from calltape.dashboard.panels import conversation_table, experiment, fork, header, playback, verdict
from calltape.dashboard.ui import auto_refresh, filters, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.store import queries

_PANELS = {"steps": playback.draw, "code": verdict.draw, "fork": fork.draw, "experiment": experiment.draw}
_OFFERED = 20


def draw(workspace: Workspace) -> None:
    if not query_params.value("id"):
        _choose(workspace)
        return
    conversation = workspace.diagnoser.conversation(query_params.value("id"))
    view = query_params.value("view") if query_params.value("view") in _PANELS else "steps"
    header.draw(workspace, conversation, view)
    if conversation.steps:
        _PANELS[view](workspace, conversation)
    else:
        markup.show(markup.notice("No request to a model was recorded, so there is nothing to replay."))


def _choose(workspace: Workspace) -> None:
    store = workspace.store
    auto_refresh.follow(workspace)
    with st.container(horizontal=True, vertical_alignment="center"):
        markup.show(h.h1["Replay"])
        where = filters.draw(workspace)
    faulty = queries.ids(store, replace(where, faulty=True), limit=_OFFERED)
    ids = faulty or queries.ids(store, where, limit=_OFFERED)
    words = "Choose a conversation to step through, replay against your current code, or fork. These are the newest"
    everyone = h.a(href=query_params.to("conversations", **filters.carried()))["all conversations"]
    markup.show(
        h.p[words, " with a finding" * bool(faulty), "; see also ", everyone, "."],
        conversation_table.table(
            queries.summaries(store, ids), lambda summary: query_params.to("replay", id=summary.id)
        ),
    )
