"""Offers a stress test of a healthy conversation, and shows which faults the code survives."""

from pathlib import PurePath

import htpy as h
import streamlit as st
from htpy import Node

from calltape.dashboard.panels.runs import Run, Runs, awaited
from calltape.dashboard.ui import js_bridge, markup
from calltape.replay.faults.trials import Trial, obstacle_in
from calltape.replay.runner import Options
from calltape.replay.stored_replay import StoredReplay
from calltape.replay.tones import tone_of


def draw(stored: StoredReplay, headers: list[str]) -> None:
    name, target = stored.recorded.id, stored.target
    asked = js_bridge.pressed("stress", name)
    if obstacle_in(stored.recorded):
        return
    runs: Runs[None, list[Trial]] = st.session_state.setdefault(f"stress-{name}-{target}", Runs())

    def work(run: Run[None, list[Trial]]) -> None:
        run.result = []
        for trial in stored.stress_test().run(Options.of(headers=headers)):
            run.result.append(trial)

    label, words = ("Stress the whole command", ["confirmed"]) if target.needs_confirming else ("Stress test", [])
    about = "Changes one thing on the tape at a time, and shows which faults your code would not survive. No tool runs."
    markup.show(h.div(".offer")[markup.action(label, "stress", name, *words), h.span(".note")[about]])
    if asked == words:
        runs.start(len(runs.now()[0]), None, work)
    with st.empty():
        if ended := awaited(runs, _progress):
            markup.show(_report(ended[0]))


def _progress(run: Run[None, list[Trial]]) -> Node:
    return markup.notice(h.progress, f"Trying faults: {len(run.result or ())} done")


def _report(run: Run[None, list[Trial]]) -> Node:
    if run.error:
        return markup.notice(run.error, tone="bad")
    return markup.card("Stress test", None, _listing(run.result or []))


def _listing(trials: list[Trial]) -> Node:
    rows = ((h.dt[markup.badge(trial.outcome, tone_of(trial.outcome))], _details(trial)) for trial in trials)
    return h.div(".labelled")[h.dl(".facts.airy")[rows]]


def _details(trial: Trial) -> Node:
    place = trial.file and h.code[markup.line(f"{PurePath(trial.file).name}:{trial.line}")]
    advice = (place or trial.remedy) and h.div(".note")[place, " ", trial.remedy]
    return h.dd[h.b[trial.fault], " ", markup.line(trial.reason, 1000), advice]
