"""Tries an edit on every conversation with this one's symptom, and on healthy ones, the old way beside the new."""

from collections.abc import Mapping
from dataclasses import dataclass

import streamlit as st
from htpy import Node

from calltape.dashboard.panels import experiment_report, launcher, live_model_form
from calltape.dashboard.panels.draft import Draft
from calltape.dashboard.panels.experiment_report import Tried
from calltape.dashboard.panels.launcher import Launcher, Order
from calltape.dashboard.panels.live_model_form import Address, Edits
from calltape.dashboard.panels.runs import Run
from calltape.dashboard.ui import markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.replay.experiment import explanation as words
from calltape.replay.experiment import planner
from calltape.replay.experiment.planner import Plan
from calltape.replay.experiment.runner import Experiment
from calltape.replay.live.reply_grade import can_ask
from calltape.tracer.errors import InputError
from calltape.tracer.model import Api, Conversation, Finding
from calltape.tracer.reports.presentation import counted


@dataclass(frozen=True)
class _Count:
    """A plan, or why there is none. It is good until a setting changes, or a run has brought a report."""

    purpose: object
    plan: Plan | None = None
    error: str = ""


def draw(workspace: Workspace, conversation: Conversation) -> None:
    if not workspace.may_run:
        markup.show(markup.notice(live_model_form.OFF))
        return
    askable = [f for f in conversation.findings if can_ask(f) and not f.muted and f.round <= len(conversation.rounds)]
    if askable:
        _form(workspace, conversation, askable)
    else:
        start = "An experiment starts from a fault that another reply would fix, such as no_trigger or bad_args. "
        markup.show(markup.notice(start, "This conversation has none."))


def _form(workspace: Workspace, conversation: Conversation, askable: list[Finding]) -> None:
    faults = {finding.symptom: finding for finding in reversed(askable)}
    fault = faults.get(query_params.value("symptom"), askable[0])
    step, form = conversation.rounds[fault.round - 1], f"experiment-{conversation.id}-{fault.symptom}"
    runs, api = Launcher[Tried](workspace, form), step.exchange.api
    draft = Draft(workspace, locked=bool(runs.active))
    about = "Ask failing and healthy conversations again, with and without your edit. No tool runs."
    with live_model_form.introduction(draft, conversation.id, about):
        symptoms = {"" if f is askable[0] else name: name for name, f in faults.items()}
        query_params.choice("symptom", "Symptom", symptoms, alias=askable[0].symptom)
    live_model_form.advice([fault])
    edits = live_model_form.edits(draft, conversation.id, step, fault.tool)
    with st.container(horizontal=True, key="endpoint"):
        address = live_model_form.address(draft, api)
        repeats = live_model_form.number(draft, "Repeats", "repeats", planner.REPEATS, 1, 20)
        cap = live_model_form.number(draft, "Call limit", "experiment-cap", planner.MAX_CALLS, 4, 10_000)
    choices = {"the edit": edits, "the base URL": address.url, "the repeats": repeats, "the call limit": cap}
    reported = [run for run in runs.ended if run.result and run.result.report.replies]
    purpose = form, edits, repeats, cap, len(reported)
    count: _Count = st.session_state.get("count", _Count(None))
    count = count if count.purpose == purpose else _Count(purpose)
    with launcher.row():
        if st.button("Count the calls", type="secondary" if count.plan else "primary", disabled=draft.locked):
            try:
                st.session_state["count"] = _Count(purpose, _planned(workspace, fault, edits, repeats, cap, api))
            except InputError as error:
                st.session_state["count"] = _Count(purpose, error=str(error))
            launcher.reveal()
            st.rerun()
        offer = _offer(runs, count.plan, address, choices) if count.plan else None
        refusal = count.error and markup.notice(count.error, tone="warn")
        runs.status(_setback(runs.ended[0]) if runs.ended else None, refusal, offer)
    experiment_report.draw(reported, choices)


def _planned(workspace: Workspace, fault: Finding, edits: Edits, repeats: int, cap: int, api: Api) -> Plan:
    with st.spinner("Choosing conversations"):
        return planner.plan(workspace.store, fault.symptom, edits.changes(), repeats=repeats, max_calls=cap, api=api)


def _offer(runs: Launcher[Tried], plan: Plan, address: Address, choices: Mapping[str, object]) -> Node:
    """Draws the button that makes the calls, and gives the notices that state them."""
    calls, models = counted(plan.calls, "call"), ", ".join(filter(None, plan.models)) or "the model"

    def work(run: Run[Order, Tried]) -> None:
        experiment = Experiment(plan, run.progress)
        try:
            experiment.run(endpoint)
        finally:
            run.result = Tried.of(plan, experiment.report())

    try:
        endpoint = address.endpoint()
    except InputError as error:
        order, stated = None, markup.notice(str(error), map(markup.note, words.plan_notes(plan)), tone="warn")
    else:
        order = Order(models, plan.calls, endpoint.timeout, choices)
        stated = launcher.plan(f"{calls} to {markup.line(models)}", endpoint, words.plan_notes(plan))
    runs.button(f"Make {calls}", order, work)
    warning = words.plan_warning(plan)
    return [stated, warning and markup.notice(warning, tone="warn")]


def _setback(run: Run[Order, Tried]) -> Node:
    """Says why the last run gave no result, if it gave none."""
    if run.error or not run.result:
        return launcher.failure(run, run.error)
    report = run.result.report
    lines = [markup.note(markup.line(line, 800)) for line in words.error_lines(report)]
    if report.ruined_by_errors:
        return launcher.failure(run, report.errors[0].message, lines)
    return not report.replies and markup.notice("Stopped before the first reply.", tone="warn")
