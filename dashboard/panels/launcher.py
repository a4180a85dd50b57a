"""The button that starts calls to a live model, with Stop, and beside them the plan, the progress or the error.

Runs belong to the dashboard and not to a session, so a reload or a second tab finds them, and cannot start another.
"""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, Generic
from weakref import WeakKeyDictionary

import htpy as h
import streamlit as st
from htpy import Element, Node

from calltape.dashboard.panels.runs import Result, Run, Runs
from calltape.dashboard.ui import figures, markup
from calltape.dashboard.ui.workspace import Workspace
from calltape.replay.live.client import Endpoint
from calltape.tracer.reports.presentation import counted

_EVERY = 0.5  # seconds between looks at a run
_LONGEST_ERROR = 800  # characters
_SCRIPT = resources.files("calltape.dashboard.panels").joinpath("launcher.js").read_text("utf-8")
_RUNS: WeakKeyDictionary[Workspace, dict[str, Runs["Order", Any]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Order:
    """What a run was started with. Every tab may show it, so it holds no key."""

    model: str
    most_calls: int
    timeout: float
    choices: Mapping[str, object] = field(default_factory=dict)  # on which the result depends, by the words for each
    first_round: int | None = None  # of a fork


class Launcher(Generic[Result]):
    """The runs of one form, as they stand when the page is drawn."""

    def __init__(self, workspace: Workspace, form: str) -> None:
        self._form = form
        self._runs: Runs[Order, Result] = _RUNS.setdefault(workspace, {}).setdefault(form, Runs())
        self.ended, self.active = self._runs.now()
        # The run that this tab was showing as under way, if it has ended since.
        self.just_ended: Run[Order, Result] | None = None
        if self.active:
            st.session_state[f"{form}-watched"] = self.active
        elif watched := st.session_state.pop(f"{form}-watched", None):
            self.just_ended = watched
            reveal()
        pressed_late = st.session_state.pop(f"{form}-pressed", len(self.ended)) < len(self.ended)
        self._was_overtaken = pressed_late and not self.just_ended

    def button(self, label: str, order: Order | None, work: Callable[[Run[Order, Result]], None]) -> None:
        """Draws the button. Without an order a press starts nothing, and only brings the reason into view."""
        seen = len(self.ended)

        def note_press() -> None:
            st.session_state[f"{self._form}-pressed"] = seen
            reveal()

        # Each run has a button of its own, so a press on a page that was drawn before the last run is not heard.
        key = f"{self._form}-start-{seen}"
        if st.button(label, key, type="primary", disabled=bool(self.active), on_click=note_press) and order:
            self._runs.start(seen, order, work)
            ended, active = self._runs.now()
            st.session_state[f"{self._form}-watched"] = active or ended[0]
            st.rerun()

    def status(self, *idle: Node) -> None:
        """Draws Stop and the progress while a run is under way, and else the given notices."""
        if self.active:
            stop = self.active.progress.stop
            st.button("Stop", f"{self._form}-stop-{len(self.ended)}", on_click=stop.set, disabled=stop.is_set())
        with st.container(key="run-status"):
            if self.active:
                _follow(self.active)
            else:
                late = "Another tab has made a run meanwhile, so this click started none."
                markup.show(self._was_overtaken and markup.notice(late, tone="warn"), *idle)


@contextmanager
def row() -> Iterator[None]:
    """Draws the box for a form's buttons and its status, or for what a run has led to."""
    with st.container(horizontal=True, key="launcher"):
        yield
        token = st.session_state.pop("reveal", "")
        st.components.v2.component("calltape_reveal", js=_SCRIPT)(key="unseen-reveal", data=token)


def reveal() -> None:
    """Has the row scrolled into view when it is next drawn."""
    st.session_state["reveal"] = secrets.token_hex(4)


def plan(calls: str, endpoint: Endpoint, notes: list[str]) -> Element:
    """States the calls before any is made."""
    return markup.notice(f"{calls} at {endpoint}.", map(markup.note, [*endpoint.notes, *notes]))


def failure(run: Run[Order, Any], error: str, *more: Node) -> Node:
    """Shows why a run failed, with the error as the headline."""
    when = markup.note(f"From the run of {figures.moment(run.started_at)}.")
    return markup.notice(h.strong[markup.line(error, _LONGEST_ERROR)], more, when, tone="bad")


def _follow(run: Run[Order, Any]) -> None:
    @st.fragment(run_every=_EVERY)
    def watch() -> None:
        if run.ended.is_set():
            st.rerun()
        markup.show(_progress(run))

    watch()


def _progress(run: Run[Order, Any]) -> Node:
    order, progress, waits = run.settings, run.progress, run.progress.waits()
    replies = f"{len(waits)} replies" if len(waits) > 1 else "a reply"
    if order.first_round:
        replies = f"round {order.first_round + progress.done}"
    awaited = f"Waiting for {replies} from {markup.line(order.model)}: {max(waits, default=0):.0f} s."
    made = f"{progress.done:,} of at most {counted(order.most_calls, 'call')} made."
    return markup.notice(
        h.progress(value=progress.done or None, max=order.most_calls),
        "Stopping. No further call is sent." if progress.stop.is_set() else awaited if waits else "Working.",
        markup.note(f"{made} The run ends if a reply takes over {order.timeout:g} s."),
        markup.note(progress.retried_error and f"Trying again after {progress.retried_error}"),
    )
