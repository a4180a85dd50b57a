"""Tries an edit on every conversation with this one's symptom, and on healthy ones, the old way beside the new."""

from collections import Counter
from collections.abc import Sequence
from itertools import count

import htpy as h
import streamlit as st
from htpy import Node

from calltape.dashboard import address, downloads, figures, markup
from calltape.dashboard.markup import Tone
from calltape.dashboard.panels import asking
from calltape.dashboard.workspace import Workspace
from calltape.replay import experiment_plan
from calltape.replay.changes import Changes
from calltape.replay.experiment import Experiment
from calltape.replay.experiment_judge import can_ask
from calltape.replay.experiment_plan import Plan
from calltape.replay.experiment_report import Report, Result, Share, Shift, Trial, tally
from calltape.replay.live import Endpoint
from calltape.tracer.formats.jsontext import dumps
from calltape.tracer.model import Conversation

_CONCLUSIONS: dict[str, tuple[Tone, str]] = {
    "better": ("good", "More failing conversations get a good reply, and no healthy one that was asked broke."),
    "worse": ("bad", "Fewer conversations get a good reply."),
    "mixed": ("warn", "More failing conversations get a good reply, but healthy ones broke."),
    "inconclusive": ("warn", "Chance could explain the change. More conversations narrow the intervals."),
}
_TONES: dict[str, Tone] = {"fixed": "good", "broken": "bad", "not_fixed": "bad", "sometimes": "warn", "unclear": "warn"}
_COLUMNS = [
    ("Question", "wide"),
    ("Was", "tight"),
    ("Good, old", "number"),
    ("Good, new", "number"),
    ("Result", "tight"),
]


def draw(workspace: Workspace, conversation: Conversation) -> None:
    if not workspace.may_run:
        markup.show(markup.notice(asking.OFF))
        return
    askable = [f for f in conversation.findings if can_ask(f) and not f.muted and f.round <= len(conversation.rounds)]
    faults = {finding.symptom: finding for finding in reversed(askable)}
    if not faults:
        words = "An experiment starts from a fault that another reply would mend, such as no_trigger or bad_args. "
        markup.show(markup.notice(words, "This conversation has none."))
        return
    fault = faults.get(address.value("symptom"), askable[0])
    step, key = conversation.rounds[fault.round - 1], f"experiment-{conversation.id}-{fault.symptom}"
    with st.container(horizontal=True, vertical_alignment="center"):
        markup.show(
            h.p["Try an edit on conversations with this symptom and on healthy ones, old beside new. No tool runs."]
        )
        address.choice(
            "symptom",
            "Symptom",
            {"" if f is askable[0] else name: name for name, f in faults.items()},
            alias=askable[0].symptom,
        )
    asking.advice([fault])
    changes = asking.changes(conversation.id, step, fault.tool)
    with st.container(horizontal=True):
        endpoint = asking.endpoint(step.exchange.api)
        repeats = st.number_input("Repeats", 1, 20, experiment_plan.REPEATS, key="repeats", width=130)
        cap = st.number_input("Most calls", 4, 10_000, experiment_plan.MAX_CALLS, key="experiment-cap", width=130)
    asked = (key, changes, repeats, cap)
    if st.button("Count the calls", type="secondary" if st.session_state.get("plan", [()])[0] == asked else "primary"):
        if changes == Changes():
            markup.show(markup.notice("Change a description, the prompt or the model first.", tone="warn"))
        else:
            with st.spinner("Choosing conversations"):
                made = experiment_plan.plan(
                    workspace.store, fault.symptom, changes, repeats=repeats, max_calls=cap, api=step.exchange.api
                )
            st.session_state["plan"] = asked, made
            st.rerun()
    planned_for, plan = st.session_state.get("plan", (None, None))
    if planned_for == asked:
        _offer(plan, endpoint, (key, changes))
    (ran_for, tried), experiment = st.session_state.get("experiment", ((None, None), None))
    if ran_for == key and (report := experiment.report()).calls:
        earlier = tried != changes and markup.notice("These results are for an earlier edit.", tone="warn")
        markup.show(earlier, _report(report))
        downloads.button("Report", "experiment.json", lambda: dumps(report.as_json(), indent=2))


def _offer(plan: Plan, endpoint: Endpoint | None, purpose: tuple[str, Changes]) -> None:
    calls = figures.plural(plan.calls, "call")
    sample = f"{len(plan.failing)} failing and {len(plan.healthy)} healthy conversations"
    sample += f", old and new, {figures.plural(plan.repeats, 'time')} each."
    asking.plan(f"{calls} to {markup.line(', '.join(plan.models))}", endpoint, [sample, *plan.notes])
    if not (st.button(f"Make {calls}", type="primary", disabled=not endpoint) and endpoint):
        return
    experiment, done = Experiment(plan), count(1)
    st.session_state["experiment"] = purpose, experiment  # first, so that a run that is stopped keeps its replies
    place = st.empty()
    with place.container(horizontal=True, vertical_alignment="center"):
        bar = st.progress(0.0)
        st.button("Stop")  # any press ends this run of the script, at its next step of the bar

    def advance(trial: Trial) -> None:
        bar.progress(min(1.0, next(done) / plan.calls))

    try:
        experiment.run(endpoint, on_trial=advance)
    finally:
        place.empty()


def _report(report: Report) -> Node:
    tone, words = _CONCLUSIONS[report.conclusion]
    stopped = report.stopped and f"Stopped after {report.calls} of {report.planned} calls. {report.stopped}"
    totals = markup.stats(
        _share("Fixed", report.fixed),
        _share("Broken", report.broken),
        _shift("Good replies, failing", report.failing),
        _shift("Good replies, healthy", report.healthy),
    )
    return [
        markup.verdict(report.conclusion, tone, h.p[words], markup.note(stopped)),
        h.section(".card")[totals],
        markup.table(_COLUMNS, (_row(case) for case in report.cases if case.old or case.new)),
    ]


def _share(label: str, share: Share) -> tuple[str, Node, Node]:
    return label, f"{share.count} of {share.of}", bool(share.of) and f"95% interval {share.low:.0%} to {share.high:.0%}"


def _shift(label: str, shift: Shift) -> tuple[str, Node, Node]:
    if not shift.conversations:
        return label, figures.UNKNOWN, None
    return (
        label,
        f"{shift.old:.0%} → {shift.new:.0%}",
        f"95% interval {shift.low * 100:+.0f} to {shift.high * 100:+.0f} points",
    )


def _row(case: Result) -> list[Node]:
    reasons = [trial.reason for trial in case.new if trial.grade != "good"] or [trial.reason for trial in case.new]
    reason = Counter(reasons).most_common(1)[0][0] if reasons else ""
    question = h.a(".lead", href=address.to("conversation", id=case.id))[markup.line(case.question) or case.id]
    return [
        [question, h.div(".note.one-line")[markup.line(reason, 200)]],
        "failing" if case.failing else "healthy",
        _good(case.old),
        _good(case.new),
        markup.badge(case.state.replace("_", " "), _TONES.get(case.state, "plain")),
    ]


def _good(trials: Sequence[Trial]) -> str:
    grades = tally(trials)
    return f"{grades['good']} of {grades.total()}"
