"""The page's address is the only state of a view. So every view can be shared, and Back undoes every choice."""

from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlencode

import streamlit as st

from calltape.dashboard.markup import visible

Value = str | int | None
_LONGEST = 500  # characters of a value


def value(name: str) -> str:
    return str(st.query_params.get(name, ""))[:_LONGEST].replace("\0", "")


def number(name: str, default: int, most: int) -> int:
    """From 1 to `most`, whatever the address says."""
    text = value(name)
    return max(1, min(most, int(text) if text.isdecimal() else default))


def to(page: str, /, **values: Value) -> str:
    """A link to a page. Empty values are left out."""
    query = urlencode({name: given for name, given in values.items() if given}, errors="replace")
    return f"/{page}?{query}" if query else f"/{page}"


def here(**changes: Value) -> str:
    """A link to this view, with some values changed."""
    return "?" + to("", **{**_values(), **changes}).partition("?")[2]


def change(**changes: Value) -> None:
    """One entry in the browser's history."""
    st.query_params.from_dict({name: str(given) for name, given in {**_values(), **changes}.items() if given})


def _values() -> dict[str, Value]:
    return {name: value(name) for name in st.query_params}


def choice(name: str, label: str, options: Mapping[str, str], *, width: int = 160, alias: str = "") -> None:
    """A drop-down for a value of the address. `options` gives each value's words, and the empty one is the default.

    `alias` is how a link may spell the default.
    """
    now = _show(name, "" if value(name) == alias else value(name))
    words = {**options, now: options.get(now, now)}
    st.selectbox(
        label,
        list(words),
        format_func=lambda option: visible(words[option]),
        key=name,
        on_change=_keep,
        args=(name,),
        label_visibility="collapsed",
        width=width,
    )


def search(name: str, label: str, *, width: int | Literal["stretch"] = "stretch") -> None:
    _show(name, value(name))
    st.text_input(
        label,
        key=name,
        type="search",
        max_chars=_LONGEST,
        placeholder=label,
        on_change=_keep,
        args=(name,),
        label_visibility="collapsed",
        width=width,
    )


def _show(name: str, now: str) -> str:
    """Only a change is sent to the widget: a page that follows a program must not wipe what is being typed."""
    if st.session_state.get(name) != now:
        st.session_state[name] = now
    return now


def _keep(name: str) -> None:
    change(**{name: st.session_state[name], "page": None})
