"""Mounts bridge.js, and tells a page which of its `markup.action` buttons was pressed."""

from importlib import resources

import streamlit as st

_SCRIPT = resources.files("calltape.dashboard.ui").joinpath("bridge.js").read_text("utf-8")


def listen(paths: list[str]) -> None:
    """`paths` are those of all pages, which share the reader's choice of theme."""
    bridge = st.components.v2.component("calltape_bridge", js=_SCRIPT)
    words = bridge(key="bridge", data=paths, on_action_change=lambda: None).get("action")
    st.session_state["pressed"] = tuple(str(words or "").split())


def pressed(*start: str) -> list[str] | None:
    """Gives the other words of a pressed action that starts with these, only once. So a reload never repeats it."""
    words = st.session_state.get("pressed", ())
    if words[: len(start)] != start:
        return None
    del st.session_state["pressed"]
    return list(words[len(start) :])
