"""The reports of a form's experiments. Each was paid for, so a later run replaces none of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import htpy as h
import streamlit as st
from htpy import Node

from calltape.dashboard.panels import diffs
from calltape.dashboard.panels.launcher import Order
from calltape.dashboard.panels.runs import Run
from calltape.dashboard.ui import downloads, figures, markup, query_params
from calltape.dashboard.ui.hints import DASHBOARD
from calltape.replay.experiment import explanation as words
from calltape.replay.experiment.planner import Plan
from calltape.replay.experiment.statistics import Report, Result
from calltape.replay.json_diff import NOTHING, Difference, differences
from calltape.replay.tones import tone_of
from calltape.tracer.jsontext import dumps
from calltape.tracer.symptoms.analysis.message_format import listed

_MOST_DIFFERENCES = 20
_COLUMNS = [
    ("Question", "wide"),
    ("Was", "tight"),
    ("Good, old", "number"),
    ("Good, new", "number"),
    ("Result", "tight"),
]


@dataclass(frozen=True)
class Tried:
    report: Report
    edit: list[Difference]  # as it shows in the first conversation's request

    @classmethod
    def of(cls, plan: Plan, report: Report) -> "Tried":
        first = plan.cases[0]
        return cls(report, list(islice(differences(first.old, first.new, NOTHING), _MOST_DIFFERENCES)))


def draw(runs: Sequence[Run[Order, Tried]], choices: Mapping[str, object]) -> None:
    """Shows the newest report that errors have not ruined, and offers the others. `choices` are the form's now."""
    tried = [(run, run.result) for run in runs if run.result]
    if not tried:
        return
    labels = [
        f"Run {len(tried) - index}, {figures.moment(run.started_at)}: {each.report.conclusion}"
        for index, (run, each) in enumerate(tried)
    ]
    chosen = next((index for index, (_, each) in enumerate(tried) if not each.report.ruined_by_errors), 0)
    with st.container(horizontal=True, vertical_alignment="bottom", key="report-head"):
        markup.show(markup.heading("Report", len(tried) == 1 and figures.moment(runs[0].started_at)))
        if len(tried) > 1:
            chosen = labels.index(st.selectbox("Run", labels, chosen, label_visibility="collapsed", width=290))
        run, shown = tried[chosen]
        downloads.button("Report", "experiment.json", lambda: dumps(words.as_json(shown.report, DASHBOARD), indent=2))
    changed = [name for name, value in run.settings.choices.items() if choices[name] != value]
    outdated = changed and f"This report is from other settings than the form has now: {listed(changed)}."
    markup.show(markup.notice(outdated, tone="warn") if outdated else None, _report(shown))


def _report(tried: Tried) -> Node:
    report = tried.report
    errors = [markup.line(line, 800) for line in words.error_lines(report)]
    broken_first = sorted((c for c in report.cases if c.old or c.new), key=lambda case: case.state != "broken")
    totals = markup.stats(*((each.label, each.value or figures.UNKNOWN, each.note) for each in words.figures(report)))
    return [
        markup.notice(errors[0], [h.p[line] for line in errors[1:]], tone="warn") if errors else None,
        markup.verdict(report.conclusion, h.p[words.explanation(report)]),
        h.section(".card.totals")[totals],
        markup.table(_COLUMNS, map(_row, broken_first)),
        markup.card("What was tried", "− old, + new", diffs.of_requests(tried.edit)),
    ]


def _row(case: Result) -> list[Node]:
    question = h.a(".lead", href=query_params.to("conversation", id=case.id))[markup.line(case.question) or case.id]
    return [
        [question, h.div(".note")[markup.line(words.reason_of(case), 200)]],
        "failing" if case.failing else "healthy",
        words.good_replies(case.old),
        words.good_replies(case.new),
        markup.badge(case.state.replace("_", " "), tone_of(case.state)),
    ]
