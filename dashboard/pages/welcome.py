"""What an empty store shows: how to record the first conversation."""

import htpy as h
import streamlit as st

from calltape.dashboard.ui import auto_refresh, markup
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.store.location import locate

EXAMPLE = """from calltape import tracer

tracer.init()

@tracer.tool
def get_weather(city): ...

@tracer.loop
def answer(question): ...  # your loop, unchanged
"""
_WAYS = [
    ("Run your program as it is", "calltape run app.py", None),
    ("Or mark its loop and tools", EXAMPLE, "python"),
    ("Or read logs that you already have", "calltape import conversations.jsonl", None),
]


def draw(workspace: Workspace) -> None:
    auto_refresh.follow(workspace)
    with st.container(width=680):
        where = ["This page watches ", h.code[workspace.label], ", and fills in as soon as one is there."]
        elsewhere = locate().target != workspace.store.location.target
        setting = "Programs that are started here use another store, so first set CALLTAPE_DB to this one."
        markup.show(h.h1["Record your first conversation"], markup.note(where), elsewhere and markup.notice(setting))
        for title, code, language in _WAYS:
            markup.show(h.h3[title])
            st.code(code, language, wrap_lines=True)
        demo = "The demo records a faulty help desk with no key and no network, and opens a dashboard of its own."
        markup.show(markup.heading("Only looking?"), markup.note(demo))
        st.code("calltape demo", None)
