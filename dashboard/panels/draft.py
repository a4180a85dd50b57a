"""What a visitor has typed into the forms that call a model. It outlasts a change of round or tab, and a reload.

A reload starts a new Streamlit session, so the server keeps a copy for each browser, which a cookie tells apart. The
copy is in memory alone. A tab that is open goes on with what it shows, whatever is typed in another.
"""

import secrets
from collections.abc import Callable, Iterable
from importlib import resources
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import streamlit as st

from calltape.dashboard.ui.workspace import Workspace

Value = TypeVar("Value")

_COOKIE = "calltape_draft"
_SCRIPT = resources.files("calltape.dashboard.panels").joinpath("draft.js").read_text("utf-8")
_BY_BROWSER: WeakKeyDictionary[Workspace, dict[str, dict[str, Any]]] = WeakKeyDictionary()


class Draft:
    """Its fields are `locked` while a run is under way, since the page may be drawn anew as that ends."""

    def __init__(self, workspace: Workspace, *, locked: bool) -> None:
        self.locked = locked
        self._kept = _BY_BROWSER.setdefault(workspace, {}).setdefault(_browser(), {})
        self.typed: dict[str, Any] = st.session_state.setdefault("draft", dict(self._kept))

    def field(self, widget: Callable[..., object], label: str, name: str, usual: Value, **options: object) -> Value:
        """Draws a widget and gives its value, which is `usual` until the visitor changes it."""
        value: Value = self.typed.get(name, usual)
        # A late report of the text that another round showed must not pass for an edit.
        key = f"{name}-{hash(usual)}" if usual and isinstance(usual, str) else name
        if st.session_state.get(key) != value:
            st.session_state[key] = value

        def keep() -> None:
            if st.session_state[key] == usual:
                self.forget([name])
            else:
                self.typed[name] = self._kept[name] = st.session_state[key]

        widget(label, key=key, on_change=keep, disabled=self.locked, **options)
        return value

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            self.typed.pop(name, None)
            self._kept.pop(name, None)


def _browser() -> str:
    name = str(st.session_state.setdefault(_COOKIE, st.context.cookies.get(_COOKIE) or secrets.token_hex(16)))
    st.components.v2.component(_COOKIE, js=_SCRIPT)(key="unseen-draft", data=f"{_COOKIE}={name}")
    return name
