"""The head of one conversation's pages: its question, what is known of it, its tape, and the tabs between them."""

import htpy as h
import streamlit as st
from htpy import Node

from calltape.dashboard.ui import downloads, figures, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.files import tape
from calltape.tracer.model import Conversation
from calltape.tracer.reports.presentation import counted
from calltape.tracer.store import queries

# By the Replay page's `view`.
VIEWS = {"steps": "Step through", "code": "Replay against code", "fork": "Fork", "experiment": "Experiment"}


def draw(workspace: Workspace, conversation: Conversation, view: str = "") -> None:
    short = conversation.id[: figures.SHORT_ID]
    title = markup.line(conversation.question or conversation.scope.name, 140) or f"Conversation {short}"
    with st.container(horizontal=True, key="masthead"):
        markup.show(
            h.div[h.h1(".question", dir="auto", title=title)[title], markup.note(_about(workspace, conversation))]
        )
        downloads.button("Tape", f"{short}.json", lambda: tape.dumps(conversation.recording))
    links = {"": ("Conversation", query_params.to("conversation", id=conversation.id))}
    links |= {name: (words, query_params.to("replay", id=conversation.id, view=name)) for name, words in VIEWS.items()}
    tabs = (h.a(href=href, aria_current=name == view and "page")[words] for name, (words, href) in links.items())
    markup.show(h.nav(".tabs")[tabs])


def _about(workspace: Workspace, conversation: Conversation) -> Node:
    scope, store = conversation.scope, workspace.store
    summary = next(queries.summaries(store, [conversation.id]), None)
    cost = workspace.diagnoser.prices.cost(conversation)
    used = sum(
        usage.input_tokens + usage.output_tokens for round_ in conversation.rounds if (usage := round_.reply.usage)
    )
    related = queries.count(store, queries.Filter(parent_id=conversation.id))
    parent = h.a(href=query_params.to("conversation", id=scope.parent_id))[scope.parent_id[: figures.SHORT_ID]]

    def others(name: str, value: str) -> Node:
        return value and h.a(href=query_params.to("conversations", **{name: value}))[f"{name} {markup.line(value, 40)}"]

    return markup.dotted(
        h.code(title=conversation.id)[conversation.id[: figures.SHORT_ID]],
        markup.line(scope.name, 60),
        summary is not None and figures.moment(summary.started_at),
        counted(len(conversation.rounds), "round"),
        bool(used) and counted(used, "token"),
        cost is not None and figures.dollars(cost),
        not conversation.finished and "unfinished",
        scope.parent_id and ["fork of " if scope.source == "fork" else "run by ", parent],
        bool(related)
        and h.a(href=query_params.to("conversations", parent=conversation.id))[f"forks and children: {related:,}"],
        others("user", scope.user),
        others("session", scope.session),
        *(others("tag", tag) for tag in scope.tags[:8]),
    )
