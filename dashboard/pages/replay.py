"""A conversation, run again: stepped through, replayed against today's code, forked, or made part of an experiment."""

from dataclasses import replace

import htpy as h
import streamlit as st

from calltape.dashboard import address, filters, following, markup
from calltape.dashboard.panels import experiment, fork, listing, masthead, playback, verdict
from calltape.dashboard.workspace import Workspace
from calltape.tracer.store import queries

_PANELS = {"steps": playback.draw, "code": verdict.draw, "fork": fork.draw, "experiment": experiment.draw}
_OFFERED = 20


def draw(workspace: Workspace) -> None:
    if not address.value("id"):
        _choose(workspace)
        return
    conversation = workspace.diagnostician.conversation(address.value("id"))
    view = address.value("view") if address.value("view") in _PANELS else "steps"
    masthead.draw(workspace, conversation, view)
    if conversation.steps:
        _PANELS[view](workspace, conversation)
    else:
        markup.show(markup.notice("No request to a model was recorded, so there is nothing to replay."))


def _choose(workspace: Workspace) -> None:
    store = workspace.store
    following.follow(workspace)
    with st.container(horizontal=True, vertical_alignment="center"):
        markup.show(h.h1["Replay"])
        where = filters.draw(store)
    faulty = queries.ids(store, replace(where, faulty=True), limit=_OFFERED)
    ids = faulty or queries.ids(store, where, limit=_OFFERED)
    words = "Choose a conversation to step through, replay against your current code, or fork. These are the newest"
    everyone = h.a(href=address.to("conversations", **filters.carried()))["all conversations"]
    markup.show(
        h.p[words, " with a finding" * bool(faulty), "; see also ", everyone, "."],
        listing.table(queries.summaries(store, ids), lambda summary: address.to("replay", id=summary.id)),
    )
