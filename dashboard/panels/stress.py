"""Offers a stress test of a healthy conversation, and shows which faults the code survives."""

from pathlib import PurePath

import htpy as h
import streamlit as st
from htpy import Node

from calltape.dashboard.ui import js_bridge, markup
from calltape.replay.faults.trials import Trial, obstacle_in
from calltape.replay.runner import Options
from calltape.replay.stored_replay import StoredReplay
from calltape.replay.tones import tone_of
from calltape.tracer.errors import CalltapeError


def draw(stored: StoredReplay) -> None:
    name, target = stored.recorded.id, stored.target
    asked = js_bridge.pressed("stress", name)
    if obstacle_in(stored.recorded):
        return
    key = f"stress-{name}-{target}"
    label, words = ("Stress the whole command", ["confirmed"]) if target.needs_confirming else ("Stress test", [])
    about = "Changes one thing on the tape at a time, and shows which faults your code would not survive. No tool runs."
    markup.show(h.div(".offer")[markup.action(label, "stress", name, *words), h.span(".note")[about]])
    with st.empty():
        if asked == words:
            st.session_state.pop(key, None)
            try:
                st.session_state[key] = _run(stored)
            except CalltapeError as error:
                markup.show(markup.notice(str(error), tone="bad"))
        if trials := st.session_state.get(key):
            markup.show(markup.card("Stress test", None, _listing(trials)))


def _run(stored: StoredReplay) -> list[Trial]:
    test, trials = stored.stress_test(), list[Trial]()
    markup.show(markup.notice(h.progress, "Trying faults"))
    for trial in test.run(Options.of()):
        trials.append(trial)
        markup.show(markup.notice(h.progress(value=len(trials), max=len(test.tapes)), "Trying faults"))
    return trials


def _listing(trials: list[Trial]) -> Node:
    return h.dl(".facts.airy")[
        ((h.dt[markup.badge(trial.outcome, tone_of(trial.outcome))], _details(trial)) for trial in trials)
    ]


def _details(trial: Trial) -> Node:
    place = trial.file and h.code[markup.line(f"{PurePath(trial.file).name}:{trial.line}")]
    advice = (place or trial.remedy) and h.div(".note")[place, " ", trial.remedy]
    return h.dd[h.b[trial.fault], " ", markup.line(trial.reason, 400), advice]
