"""Keeps a conversation's past, asks a live model from one round on, and sets the two side by side."""

from collections.abc import Iterable

import htpy as h
import streamlit as st
from htpy import Node

from calltape.dashboard.panels import findings, launcher, live_model_form
from calltape.dashboard.panels.comparison import side_by_side
from calltape.dashboard.panels.draft import Draft
from calltape.dashboard.panels.launcher import Launcher, Order
from calltape.dashboard.panels.runs import Run
from calltape.dashboard.ui import figures, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.replay.fork.ending import Ending, Stop, ending_of
from calltape.replay.fork.runner import MAX_CALLS, Fork, Outcome
from calltape.replay.live.conversation_diff import compare
from calltape.replay.plan.inputs import diagnosed
from calltape.replay.tones import Tone
from calltape.tracer.errors import DamageError, InputError
from calltape.tracer.hints import hint
from calltape.tracer.model import Conversation, Round
from calltape.tracer.reports.presentation import counted
from calltape.tracer.store import queries
from calltape.tracer.store.queries import Summary

_LISTED = 20  # forks
_TONES: dict[Stop, Tone] = {"answered": "plain", "error": "bad"}
_NEXT_STEPS: dict[Stop, str] = {
    "unrecorded_call": " To go on, try again: the form asks for that result.",
    "max_calls": " " + hint("max_calls"),
}


def draw(workspace: Workspace, conversation: Conversation) -> None:
    if name := query_params.value("with"):
        other = workspace.diagnoser.conversation(name)
        back = "← Try another change" if workspace.may_run else "← All forks"
        again = h.div(".row")[h.a(".button", href=query_params.here(**{"with": None}))[back]]
        with launcher.row():
            markup.show(again, _ending(ending_of(other.scope)))
        markup.show(side_by_side(compare(conversation, other)))
        return
    forks = _earlier_forks(workspace, conversation)
    with st.container():
        if workspace.may_run:
            _form(workspace, conversation, (name for _, ending in forks if ending for name in ending.unanswered))
        else:
            markup.show(markup.notice(live_model_form.OFF))
    if forks:
        columns = [("Fork", "tight"), ("How it ended", "prose"), ("Findings", "findings"), ("Tokens", "number lesser")]
        table = markup.table(columns, (_row(*fork) for fork in forks))
        markup.show(markup.heading("Earlier forks", "open one to compare it"), table)


def _earlier_forks(workspace: Workspace, conversation: Conversation) -> list[tuple[Summary, Ending | None]]:
    """Lists the newest forks. One never changes, so each is read only once for its ending."""
    endings: dict[str, Ending | None] = st.session_state.setdefault("fork-endings", {})
    ids = queries.ids(workspace.store, queries.Filter(parent_id=conversation.id), limit=_LISTED)
    forks = [summary for summary in queries.summaries(workspace.store, ids) if summary.source == "fork"]
    for fork in (fork for fork in forks if fork.id not in endings):
        try:
            endings[fork.id] = ending_of(workspace.diagnoser.conversation(fork.id).scope)
        except DamageError:
            endings[fork.id] = None
    return [(fork, endings[fork.id]) for fork in forks]


def _row(fork: Summary, ending: Ending | None) -> list[Node]:
    link = h.a(href=query_params.here(**{"with": fork.id}))[h.code[fork.id[: figures.SHORT_ID]]]
    return [
        [link, " ", h.span(".note")[figures.moment(fork.started_at)]],
        markup.line(ending.message, 200) if ending else figures.UNKNOWN,
        findings.chips(fork.findings) if fork.findings else h.span(".note")["no finding"],
        figures.tokens(fork.input_tokens + fork.output_tokens),
    ]


def _form(workspace: Workspace, conversation: Conversation, unanswered: Iterable[str]) -> None:
    runs = Launcher[Outcome](workspace, f"fork-{conversation.id}")
    if runs.just_ended and (outcome := runs.just_ended.result) and outcome.id and outcome.stop != "error":
        query_params.change(**{"with": outcome.id})
        st.rerun()
    unstored = [run.result for run in runs.ended if run.result and run.result.unstored]
    draft = Draft(workspace, locked=bool(runs.active))
    step = _chosen_round(draft, conversation)
    in_round = (f for f in conversation.findings if f.round == step.number and not f.muted)
    faults = [f for f in in_round if f.side == "model" or f.symptom == "tool_error"]
    live_model_form.advice(faults)
    edits = live_model_form.edits(draft, conversation.id, step, faults[0].tool if faults else "")
    with st.container(horizontal=True, key="endpoint"):
        address = live_model_form.address(draft, step.exchange.api)
        cap = live_model_form.number(draft, "Call limit", "fork-cap", MAX_CALLS, 1, 200)
    results = _results(draft, conversation.id, {*unanswered, *(name for each in unstored for name in each.unanswered)})

    def work(run: Run[Order, Outcome]) -> None:
        run.result = fork.run(workspace.store, endpoint, progress=run.progress)
        if run.result.id:
            workspace.diagnoser.refresh_these([run.result.id])

    try:
        fork = Fork(conversation, step.number, edits.changes(), results=results, max_calls=cap)
        endpoint = address.endpoint()
    except InputError as error:
        order, plan = None, markup.notice(str(error), tone="warn")
    else:
        order = Order(fork.model or "the model", cap, endpoint.timeout, first_round=fork.round)
        calls = f"From round {fork.round}, at most {counted(cap, 'call')} to {markup.line(order.model)}"
        plan = launcher.plan(calls, endpoint, fork.notes)
    with launcher.row():
        runs.button("Fork and compare", order, work)
        runs.status(_setback(runs.ended[0]) if runs.ended else None, plan)
    for outcome in unstored:
        markup.show(_unstored(workspace, conversation, outcome))


def _chosen_round(draft: Draft, conversation: Conversation) -> Round:
    steps = conversation.steps
    first = next((f for f in conversation.findings if f.side != "host" and not f.muted), None)
    usual = min(first.round if first else 1, len(steps))
    about = "Edit the request and ask a live model again. Recorded results answer its calls; no tool runs."
    with live_model_form.introduction(draft, conversation.id, about):
        choices = {"" if n == usual else str(n): f"From round {n}" for n in range(1, len(steps) + 1)}
        query_params.choice("round", "Round", choices, alias=str(usual))
    return steps[query_params.number("round", usual, len(steps)) - 1]


def _results(draft: Draft, conversation_id: str, tools: set[str]) -> dict[str, str]:
    """Draws a field for each tool at whose call an earlier fork had to stop, and gives what is typed in them."""
    results = {}
    for name in sorted(tools):
        with st.container(gap="xxsmall"):
            about = ["The result to send for a call to ", h.code[markup.line(name)], " that was never recorded"]
            markup.show(h.p[about])
            field = f"result-{conversation_id}-{name}"
            results[name] = draft.field(st.text_input, "Result", field, "", label_visibility="collapsed")
    return {name: text for name, text in results.items() if text}


def _setback(run: Run[Order, Outcome]) -> Node:
    """Says why the last run led to no comparison, if it did not."""
    outcome = run.result
    if not outcome or run.error:
        return launcher.failure(run, run.error)
    if outcome.stop == "error":
        link = h.a(href=query_params.here(**{"with": outcome.id}))["Compare the rounds so far"]
        return launcher.failure(run, outcome.message, outcome.id and outcome.calls > 1 and h.p[link])
    return not outcome.calls and markup.notice(outcome.message, tone="warn")


def _ending(ending: Ending | None) -> Node:
    if not ending:
        return None
    next_step = _NEXT_STEPS.get(ending.stop)
    return markup.notice(markup.line(ending.message, 600), next_step, tone=_TONES.get(ending.stop, "warn"))


def _unstored(workspace: Workspace, conversation: Conversation, outcome: Outcome) -> Node:
    if not outcome.unstored:
        return None
    return [
        markup.notice(markup.line(outcome.message, 600), tone="warn"),
        side_by_side(compare(conversation, diagnosed(outcome.unstored, workspace.diagnoser.rules)), is_stored=False),
    ]
