"""The page's address is the only state of a view. So every view can be shared, and Back undoes every choice."""

from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlencode

import streamlit as st

from calltape.dashboard.ui.markup import visible

Value = str | int | None
_LONGEST = 500  # characters of a value
# The values that only narrow another one down, and so go when that is changed.
_DEPENDENTS = {"tool": ("cause", "version", "offers"), "symptom": ("cause", "confidence", "muted")}


def value(name: str) -> str:
    return str(st.query_params.get(name, ""))[:_LONGEST].replace("\0", "")


def number(name: str, default: int, most: int) -> int:
    """Reads a number from the address, and keeps it between 1 and `most`."""
    return bounded(value(name), default, most)


def bounded(text: str, default: int, most: int) -> int:
    return max(1, min(most, int(text) if text.isdecimal() else default))


def to(page: str, /, **values: Value) -> str:
    """A link to a page. Empty values are left out."""
    query = urlencode({name: given for name, given in values.items() if given}, errors="replace")
    return f"/{page}?{query}" if query else f"/{page}"


def here(**changes: Value) -> str:
    """A link to this view, with some values changed."""
    return "?" + to("", **{**_values(), **changes}).partition("?")[2]


def neighbours(name: str, current: int, last: int) -> tuple[str | None, str | None]:
    """Gives links to the previous and the next page or round, where there is one."""
    return here(**{name: current - 1}) if current > 1 else None, here(**{name: current + 1}) if current < last else None


def change(**changes: Value) -> None:
    """Changes values of the address, as one entry in the browser's history."""
    st.query_params.from_dict({name: str(given) for name, given in {**_values(), **changes}.items() if given})


def _values() -> dict[str, Value]:
    return {name: value(name) for name in st.query_params}


def choice(name: str, label: str, options: Mapping[str, str], *, width: int = 160, alias: str = "") -> None:
    """A drop-down for a value of the address. `options` gives each value's words, and the empty one is the default.

    `alias` is how a link may spell the default.
    """
    now = "" if value(name) == alias else value(name)
    words = {**options, now: options.get(now, now)}
    chosen = st.selectbox(
        label,
        list(words),
        list(words).index(now),
        format_func=lambda option: visible(words[option]),
        key=_key(name),
        label_visibility="collapsed",
        width=width,
    )
    _keep(name, now, chosen)


def search(name: str, label: str, *, width: int | Literal["stretch"] = "stretch") -> None:
    typed = st.text_input(
        label,
        value(name),
        key=_key(name),
        type="search",
        max_chars=_LONGEST,
        placeholder=label,
        label_visibility="collapsed",
        width=width,
    )
    _keep(name, value(name), typed)


def _key(name: str) -> str:
    """Each value of the address has a widget of its own, so one that differs from the address was changed by hand.

    bridge.js and frame.css know these widgets by the key's first word.
    """
    return f"address {name}={value(name)}"


def _keep(name: str, now: str, chosen: str) -> None:
    """Puts a changed choice into the address. A callback would not do, as a poll runs those with stale values."""
    if chosen != now:
        change(**{name: chosen, **dict.fromkeys(["page", *_DEPENDENTS.get(name, ())])})
        st.rerun()
