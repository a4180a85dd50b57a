"""What surrounds every page: the routes, the top bar, the styles, and what is said when a page cannot be drawn."""

from collections.abc import Callable
from functools import partial
from importlib import resources
from urllib.parse import quote

import htpy as h
import streamlit as st

from calltape.dashboard.pages import conversation, conversations, cost, muted, replay, symptoms, tools, welcome
from calltape.dashboard.ui import auto_refresh, filters, js_bridge, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.errors import CalltapeError, DamageError, StoreError
from calltape.tracer.store import queries

# By path: the name in the top bar, and the page. A name there leads to the first of its paths.
PAGES: dict[str, tuple[str, Callable[[Workspace], None]]] = {
    "": ("Symptoms", symptoms.draw),
    "symptoms": ("Symptoms", symptoms.draw),
    "muted": ("Symptoms", muted.draw),
    "conversations": ("Conversations", conversations.draw),
    "conversation": ("Conversations", conversation.draw),
    "replay": ("Replay", replay.draw),
    "tools": ("Tools", tools.draw),
    "cost": ("Cost", cost.draw),
}
_FILES = resources.files("calltape.dashboard")
_STYLE = "".join(file.read_text("utf-8") for file in sorted(_FILES.iterdir(), key=str) if file.name.endswith(".css"))
_LOGO = _FILES.joinpath("logo.svg").read_text("utf-8")
_LOGO_URL = f"data:image/svg+xml,{quote(_LOGO)}"


def draw(workspace: Workspace) -> None:
    pages = [
        st.Page(partial(draw_page, workspace, path), title=title, url_path=path or "home", default=not path)
        for path, (title, _) in PAGES.items()
    ]
    st.navigation(pages, position="hidden").run()


def draw_page(workspace: Workspace, path: str) -> None:
    title, page = PAGES[path]
    st.set_page_config(f"{title} · calltape", _LOGO, layout="wide")
    st.html(f"<style>{_STYLE}</style>")
    with st.container(key="frame"):
        js_bridge.listen([f"/{each}" for each in PAGES])
        markup.show(_top_bar(workspace, path))
    with workspace.drawing(), st.container(key=f"page-{path}"):
        try:
            if workspace.store.empty or not queries.count(workspace.store, at_most=1):
                page = welcome.draw
            page(workspace)
        except CalltapeError as error:
            markup.show(markup.notice(str(error), tone="bad"))
            if isinstance(error, StoreError) and not isinstance(error, DamageError):  # a server may come back
                auto_refresh.try_again()
    markup.show(h.span(data_view=path + query_params.here(raw=None)))


def _top_bar(workspace: Workspace, path: str) -> h.Element:
    """Makes the top bar, whose links keep the filters."""
    kept = filters.carried()
    if query_params.value("id"):  # on one conversation's pages, `tool` names that of a finding, and is no filter
        kept["tool"] = None
    targets = {title: target for target, (title, _) in reversed(PAGES.items())}

    def link(title: str) -> h.Element:
        opens_the_tool = title == "Tools" and path != "tools"  # that page has no such filter, but a view of one tool
        href = query_params.to(targets[title], **kept, name=kept["tool"] if opens_the_tool else None)
        return h.a(href=href, aria_current=title == PAGES[path][0] and "page")[title]

    return h.header(".top")[
        h.a(".brand", href="/")[h.img(src=_LOGO_URL, alt="", width=24), "calltape"],
        h.nav[map(link, reversed(targets))],
        h.span(".store", title=str(workspace.store.location))[workspace.label],
    ]


def apologise(error: Exception) -> bool:
    """Shows a short notice in place of Streamlit's traceback, which it has written to the terminal."""
    words = f"This page failed with {type(error).__name__}. The traceback is in the terminal that runs calltape ui."
    markup.show(markup.notice(words, tone="bad"))
    return True
