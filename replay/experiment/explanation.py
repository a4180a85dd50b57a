"""Puts an experiment's report into words, once for the terminal, the JSON and the dashboard."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from calltape.replay.experiment.planner import Plan
from calltape.replay.experiment.statistics import FEWEST_FAILING, CallError, Report, Result, Share, Shift, Trial, tally
from calltape.tracer.hints import PYTHON, worded
from calltape.tracer.model import Json
from calltape.tracer.symptoms.analysis.message_format import listed

_MOST_ERRORS = 3  # different ones that are spelled out
_CONCLUSIONS = {
    "better": "More failing conversations get a good reply, and no healthy one that got a reply broke.",
    "worse": "Fewer conversations get a good reply.",
    "mixed": "More failing conversations get a good reply, but healthy ones broke.",
    "inconclusive": "Chance could explain the change. More conversations narrow the intervals.",
}


@dataclass(frozen=True, slots=True)
class Figure:
    label: str
    value: str  # empty where no conversation gives one
    note: str


def plan_notes(plan: Plan) -> list[str]:
    """Says which conversations an experiment will ask, and what it leaves out."""
    sample = f"{len(plan.failing)} failing and {len(plan.healthy)} healthy conversations"
    return [f"{sample}, old and new, {plan.repeats} {'time' if plan.repeats == 1 else 'times'} each.", *plan.notes]


def plan_warning(plan: Plan) -> str:
    """Says so where no replies, however good, could show that the change is better."""
    if len(plan.failing) >= FEWEST_FAILING:
        return ""
    return _too_few(len(plan.failing)) + " The calls can still show each reply, and what the change breaks."


def _too_few(failing: int) -> str:
    return f"Too few conversations fail to conclude that a change is better: it takes {FEWEST_FAILING}, not {failing}."


def error_lines(report: Report) -> list[str]:
    """Says what went wrong with the calls, the commonest error first. These lines come before any result."""
    errors = report.errors
    lines = [_error_line(error, report.calls) for error in errors[:_MOST_ERRORS]]
    if others := sum(error.calls for error in errors[_MOST_ERRORS:]):
        lines.append(f"No reply to {others} more, with other errors.")
    if report.stopped:
        lines.append(f"Stopped after {report.calls} of {report.planned} calls. " + report.stopped)
    elif report.dropped_models:
        lines.append(f"Calls to {listed(report.dropped_models)} kept failing, so the run went on without the rest.")
    return lines


def _error_line(error: CallError, calls: int) -> str:
    among = f", among the {listed(error.sides)}" if error.calls < calls else ""
    return f"No reply to {error.calls} of {calls} calls{among}: {error.message}"


def explanation(report: Report) -> str:
    """Says why the report has its conclusion."""
    if not report.calls:
        return "No call was made."
    for kind, failing in (("failing", True), ("healthy", False)):
        if not report.heard_enough(failing):
            heard, planned = report.heard(failing)
            return f"Too few {kind} conversations got a reply on both sides: {heard} of {planned}."
    if report.ruined_by_errors:
        return "Errors kept replies from coming, and those could have changed the result."
    if report.conclusion == "inconclusive" and not report.fixed.of:
        return "No conversation fails again the old way, so there is nothing for the change to fix."
    if report.conclusion == "inconclusive" and report.failing.conversations < FEWEST_FAILING:
        return _too_few(report.failing.conversations)
    if report.conclusion == "better" and not report.healthy.conversations:
        return "More failing conversations get a good reply. No healthy one was asked."
    return _CONCLUSIONS[report.conclusion]


def figures(report: Report) -> list[Figure]:
    return [
        _share("Fixed", report.fixed, "that fail again the old way"),
        _share("Broken", report.broken, "that are healthy again the old way"),
        _shift("failing", report.failing),
        _shift("healthy", report.healthy),
    ]


def _share(label: str, share: Share, which: str) -> Figure:
    interval = f" (95% interval {share.low:.0%} to {share.high:.0%})" if share.of else ""
    return Figure(label, f"{share.count} of {share.of}", which + interval)


def _shift(kind: str, shift: Shift) -> Figure:
    if not shift.conversations:
        return Figure(f"Good replies, {kind}", "", "")
    interval = f"(95% interval of the change {shift.low * 100:+.0f} to {shift.high * 100:+.0f} points)"
    return Figure(f"Good replies, {shift.conversations} {kind}", f"{shift.old:.0%} → {shift.new:.0%}", interval)


def good_replies(trials: Sequence[Trial]) -> str:
    """Counts one side of one conversation, such as `2 of 2, 1 failed`."""
    grades = tally(trials)
    failed = len(trials) - grades.total()
    parts = [(grades.total(), f"{grades['good']} of {grades.total()}"), (failed, f"{failed} failed")]
    return ", ".join(text for amount, text in parts if amount) or "not asked"


def reason_of(case: Result) -> str:
    """Says what kept a conversation from being compared, or else what its new replies mostly did, faults first."""
    errors = [trial for trial in (*case.old, *case.new) if trial.grade == "no_reply" and case.state == "no_reply"]
    telling = errors or [trial for trial in case.new if trial.grade != "good"] or case.new
    return Counter(trial.reason for trial in telling).most_common(1)[0][0] if telling else ""


def as_json(report: Report, hints: Mapping[str, str] = PYTHON) -> dict[str, Json]:
    """Gives the report as a document. `hints` has the front end's words for what to do next."""
    return {
        "error": "\n".join(worded(line, hints) for line in error_lines(report)) if report.errors else None,
        "symptom": report.symptom,
        "conclusion": report.conclusion,
        "explanation": explanation(report),
        "planned_calls": report.planned,
        "calls": report.calls,
        "stopped": worded(report.stopped, hints) or None,
        "errors": [asdict(error) for error in report.errors],
        **{name: asdict(getattr(report, name)) for name in ("fixed", "broken", "failing", "healthy")},
        "cases": [{"state": case.state, **asdict(case)} for case in report.cases],
    }
