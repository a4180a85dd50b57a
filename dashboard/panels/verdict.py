"""Replays a conversation against today's code, shows the verdict, and offers it as a pytest.

What runs is chosen in the session and started by a press: no address can choose or start it.
"""

from dataclasses import dataclass

import htpy as h
import streamlit as st
from htpy import Node

from calltape.dashboard.panels import diffs, live_model_form, stress
from calltape.dashboard.panels.runs import Run, Runs, awaited
from calltape.dashboard.ui import downloads, figures, js_bridge, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.replay.process.job import Target
from calltape.replay.runner import Options
from calltape.replay.stored_replay import StoredReplay
from calltape.replay.tones import tone_of
from calltape.replay.verdict.result import CallReport, Result
from calltape.tracer.errors import InputError
from calltape.tracer.model import Conversation
from calltape.tracer.reports.presentation import counted

_LONGEST_REASON = 1000  # characters
_SHOWN_OUTPUT = 4000  # characters, from the end


@dataclass(frozen=True)
class _Settings:
    """What a verdict depends on, beside the code. It is shown only under the offer that led to it."""

    target: Target
    allow: list[str]
    headers: list[str]


def draw(workspace: Workspace, conversation: Conversation) -> None:
    asked = js_bridge.pressed("replay", conversation.id)
    if not workspace.may_run:
        markup.show(markup.notice(live_model_form.OFF))
        return
    top = st.container(horizontal=True, vertical_alignment="center", key="introduction")
    entry, allow, headers = _choices(conversation)
    report = st.empty()
    try:
        stored = StoredReplay(workspace.diagnoser, conversation.id, entry)
    except InputError as error:
        with top:
            markup.show(markup.notice(str(error), tone="warn"))
        return
    settings = _Settings(stored.target, allow, headers)
    runs: Runs[_Settings, Result] = st.session_state.setdefault(f"replay-{conversation.id}", Runs())

    def work(run: Run[_Settings, Result]) -> None:
        run.result = stored.run(Options.of(allow, headers=headers), cancel=run.progress.stop)

    if asked == ["confirmed"] or (asked is not None and not stored.target.needs_confirming):
        runs.start(len(runs.now()[0]), settings, work)
    with report:
        ended = awaited(runs, lambda run: markup.notice(h.progress, "Replaying"))
    last = ended[0] if ended and ended[0].settings == settings else None
    with top:
        markup.show(_offer(conversation, stored.target, allow, again=bool(last)))
        no_test = _offer_test(stored, allow, headers, last.result if last else None)
    with report:
        markup.show(_report(conversation, last) if last else None, markup.note(no_test))
    stress.draw(stored, headers)


def _choices(conversation: Conversation) -> tuple[str, list[str], list[str]]:
    names = list(dict.fromkeys(call.name for round_ in conversation.rounds for call in round_.calls))
    with st.container(horizontal=True, key="replay-choices"):
        hint = "module:function, or empty for what was recorded"
        entry = st.text_input("Entry", key=f"entry-{conversation.id}", placeholder=hint, persist_state="session")
        chosen = st.multiselect(
            "Tools that may really run",
            range(len(names)),
            format_func=lambda index: markup.visible(names[index]),
            key=f"allow-{conversation.id}",
            placeholder="None: results come from the tape",
        )
        header = ""
        if conversation.scope.web_requests:
            example = "Authorization: Bearer ..., if your app needs it"
            header = st.text_input("Header", key=f"header-{conversation.id}", type="password", placeholder=example)
    return entry.strip(), [names[index] for index in chosen], [header] if header.strip() else []


def _offer(conversation: Conversation, target: Target, allow: list[str], *, again: bool) -> Node:
    tools = f"These tools really run: {markup.line(', '.join(allow))}." if allow else "No real tool runs."
    if target.needs_confirming:
        button = markup.action("Run the whole command", "replay", conversation.id, "confirmed", primary=True)
        rest = "runs in a sandbox" if Options.of().sandbox else "really happens"
        caution = h.b[f" Everything else that the command does {rest}."]
    else:
        button = markup.action("Replay again" if again else "Replay", "replay", conversation.id, primary=True)
        caution = None
    words = ["Runs ", h.code[markup.line(str(target), 400)], " as it is now. Replies come from the tape. ", tools]
    return h.div(".offer")[button, h.span(".note")[words, caution]]


def _offer_test(stored: StoredReplay, allow: list[str], headers: list[str], after: Result | None) -> str:
    """Draws the button that downloads a test. Where no test can be made, it returns the reason."""
    stem = f"test_{stored.recorded.id[: figures.SHORT_ID]}"
    try:
        test = stored.as_test(f"tests/{stem}.py", after, allow=allow, headers=headers)
    except InputError as error:
        return str(error)
    files = {f"tests/{name}": text for name, text in {f"{stem}.py": test.source, **test.tapes}.items()}
    hint = "The test and its tape. Unpack it in the folder that your program runs in."
    downloads.button("Pytest", f"{stem}.zip", lambda: downloads.zip_of(files), hint)
    return ""


def _report(conversation: Conversation, run: Run[_Settings, Result]) -> Node:
    if (result := run.result) is None:
        return markup.notice(run.error, tone="bad")
    allowed = run.settings.allow and f"with {markup.line(', '.join(run.settings.allow))} allowed to really run"
    played = f"played {result.rounds_played} of {counted(result.rounds_recorded, 'recorded round')}"
    fork = h.a(href=query_params.to("replay", id=conversation.id, view="fork"))["A fork asks a live model"]
    about = markup.dotted(figures.moment(run.started_at), played, allowed, result.verdict == "undecided" and fork)
    crashed = not result.rounds_played or any(finding.symptom == "host_crash" for finding in result.came)
    output = markup.passage(result.output[-_SHOWN_OUTPUT:], code=True, shown=_SHOWN_OUTPUT)
    return [
        markup.verdict(result.verdict, h.p[markup.line(result.reason, _LONGEST_REASON)], markup.note(about)),
        diffs.of_findings(result.findings),
        bool(result.checks) and markup.card("What was checked", None, _checks(result)),
        [markup.card(f"Round {call.round}: {markup.line(call.tool, 60)}", None, _steps(call)) for call in result.calls],
        result.difference is not None
        and markup.card(
            "First difference between the requests",
            "− recorded, + now",
            diffs.of_requests([result.difference], f"Round {result.difference_round}: "),
        ),
        result.output.strip() and h.details(".fold", open=crashed)[h.summary["What your program printed"], output],
    ]


def _checks(result: Result) -> Node:
    rows = (
        (h.dt[markup.badge(check.state, tone_of(check.state))], h.dd[markup.line(check.text, _LONGEST_REASON)])
        for check in result.checks
    )
    return h.div(".labelled")[h.dl(".facts")[rows]]


def _steps(call: CallReport) -> Node:
    steps = ((label.capitalize(), markup.passage(text, code=True)) for label, text in call.steps.items())
    return h.div(".labelled")[markup.facts(*steps)]
