"""Counts an experiment's replies.

The conversation is the unit of every interval. Repeats of one conversation are not independent: they make its own
rate more exact, and never add to the number of observations.

A call that failed is in no figure, and a conclusion stands only if it holds whatever such calls would have brought.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import fmean, variance
from typing import Literal

from calltape.replay.live.reply_grade import Grade
from calltape.tracer.reports.proportions import Z_95, wilson_interval

INTERRUPTED = "Interrupted."
State = Literal["fixed", "sometimes", "not_fixed", "broken", "kept", "not_reproduced", "unclear", "no_reply"]
Conclusion = Literal["better", "worse", "mixed", "inconclusive"]


@dataclass(frozen=True, slots=True)
class Trial:
    """One live call, with its reply or its error."""

    grade: Grade
    reason: str
    reply: str  # its calls and the start of its text, redacted


@dataclass(frozen=True, slots=True)
class Result:
    """One conversation's replies."""

    id: str
    round: int
    question: str
    failing: bool
    old: Sequence[Trial]
    new: Sequence[Trial]
    dropped: bool = False  # its model kept failing, and the run went on without it

    @property
    def state(self) -> State:
        """What the change did to this conversation. A fix must hold in every repeat, and a break in half of them."""
        old, new = tally(self.old), tally(self.new)
        if not (old.total() and new.total()):
            return "no_reply"
        if self.failing:
            if 2 * old["bad"] < old.total():
                return "not_reproduced" if old["good"] >= old["unclear"] else "unclear"
            if new["good"] == len(self.new):
                return "fixed"
            return "sometimes" if new["good"] else "not_fixed" if new["bad"] >= new["unclear"] else "unclear"
        if 2 * old["good"] <= old.total():
            return "not_reproduced"
        if 2 * new["good"] > new.total():
            return "kept" if new["good"] * old.total() >= old["good"] * new.total() else "sometimes"
        return "broken" if new["bad"] >= new["unclear"] else "unclear"


def side_name(failing: bool, new: bool) -> str:
    return f"{'new' if new else 'old'} requests of {'failing' if failing else 'healthy'} conversations"


@dataclass(frozen=True, slots=True)
class CallError:
    """The calls that failed with one message."""

    message: str
    calls: int
    sides: list[str]


def _filled(trials: Sequence[Trial], grade: Grade) -> list[Trial]:
    return [replace(trial, grade=grade) if trial.grade == "no_reply" else trial for trial in trials]


def tally(trials: Sequence[Trial]) -> Counter[Grade]:
    """The grades of the replies that came."""
    return Counter(trial.grade for trial in trials if trial.grade != "no_reply")


@dataclass(frozen=True, slots=True)
class Share:
    """So many of so many conversations, with Wilson's 95% interval for the proportion."""

    count: int
    of: int
    low: float
    high: float


def share(count: int, of: int) -> Share:
    return Share(count, of, *(round(end, 4) for end in wilson_interval(count, of)))


@dataclass(frozen=True, slots=True)
class Shift:
    """The mean rate of good replies on each side, with a 95% interval for the new less the old."""

    conversations: int
    old: float
    new: float
    low: float
    high: float


def shift(rates: Sequence[tuple[float, float]]) -> Shift:
    """Estimates the change from each conversation's old and new rate of good replies.

    One wholly fixed and one wholly broken conversation are added, as Bonett and Price do for paired proportions.
    Without them, a few conversations that agree would give an interval of no width.
    """
    if not rates:
        return Shift(0, 0.0, 0.0, -1.0, 1.0)
    old, new = fmean(rate for rate, _ in rates), fmean(rate for _, rate in rates)
    steps = [after - before for before, after in rates] + [1.0, -1.0]
    middle, reach = fmean(steps), Z_95 * math.sqrt(variance(steps) / len(steps))
    low, high = max(-1.0, min(middle - reach, new - old)), min(1.0, max(middle + reach, new - old))
    return Shift(len(rates), *(round(value, 4) for value in (old, new, low, high)))


# The fewest failing conversations that can show a gain: so many must go from all bad replies to all good ones.
FEWEST_FAILING = next(amount for amount in count(1) if shift([(0.0, 1.0)] * amount).low > 0)


@dataclass(frozen=True)
class Report:
    symptom: str
    planned: int
    cases: list[Result]
    stopped: str = ""  # why it ended early
    dropped_models: Sequence[str] = ()  # those that kept failing, and were asked no further

    @property
    def interrupted(self) -> bool:
        return self.stopped == INTERRUPTED

    @property
    def calls(self) -> int:
        return sum(len(case.old) + len(case.new) for case in self.cases)

    @property
    def replies(self) -> int:
        return sum(tally([*case.old, *case.new]).total() for case in self.cases)

    @property
    def fixed(self) -> Share:
        """The share that the change fixes, among the failing conversations that fail again the old way."""
        return self._share(True, "fixed")

    @property
    def broken(self) -> Share:
        """The share that the change breaks, among the healthy conversations that are healthy again the old way."""
        return self._share(False, "broken")

    @property
    def failing(self) -> Shift:
        return self._shift(True)

    @property
    def healthy(self) -> Shift:
        return self._shift(False)

    @property
    def errors(self) -> list[CallError]:
        """Groups the failed calls by their message, the commonest first."""
        sides: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for case in self.cases:
            for new, trials in ((False, case.old), (True, case.new)):
                for trial in trials:
                    if trial.grade == "no_reply":
                        sides[trial.reason][side_name(case.failing, new)] += 1
        errors = [CallError(message, counts.total(), sorted(counts)) for message, counts in sides.items()]
        return sorted(errors, key=lambda error: -error.calls)

    def heard(self, failing: bool) -> tuple[int, int]:
        """How many conversations of one kind got a reply on both sides, and how many were planned."""
        states = [case.state for case in self.cases if case.failing == failing]
        return len(states) - states.count("no_reply"), len(states)

    def heard_enough(self, failing: bool) -> bool:
        """Whether half of one kind got a reply on both sides. Those of a dropped model are not expected to."""
        heard, planned = self.heard(failing)
        excused = sum(case.dropped and case.state == "no_reply" for case in self.cases if case.failing == failing)
        return 2 * heard >= planned - excused if heard else not planned

    @property
    def conclusion(self) -> Conclusion:
        return self._by_intervals() if self._is_founded() else "inconclusive"

    @property
    def ruined_by_errors(self) -> bool:
        """Whether failed calls kept the experiment from a result."""
        ended_too_soon = bool(self.stopped) and not self.interrupted and self.conclusion == "inconclusive"
        return bool(self.errors) and (ended_too_soon or not self._is_founded())

    def _is_founded(self) -> bool:
        """Whether enough was heard, and the missing replies would change nothing, at their best or at their worst."""
        extremes = (self._supposing(old="bad", new="good"), self._supposing(old="good", new="bad"))
        unchanged = all(extreme._by_intervals() == self._by_intervals() for extreme in extremes)
        return unchanged and self.heard_enough(failing=True) and self.heard_enough(failing=False)

    def _supposing(self, old: Grade, new: Grade) -> "Report":
        """The report as if each failed call had brought such a reply.

        A conversation with no reply on either side, as one of a retired model, is left out: the change is no cause.
        """
        compared = (case for case in self.cases if tally(case.old) or tally(case.new))
        cases = [replace(case, old=_filled(case.old, old), new=_filled(case.new, new)) for case in compared]
        return replace(self, cases=cases)

    def _by_intervals(self) -> Conclusion:
        """Concludes from the intervals that leave out zero. One broken conversation is enough to withhold "better"."""
        gained, lost = self.failing.low > 0, self.healthy.high < 0
        if gained:
            return "mixed" if lost or self.broken.count else "better"
        return "worse" if lost or self.failing.high < 0 else "inconclusive"

    def _share(self, failing: bool, state: State) -> Share:
        states = [case.state for case in self.cases if case.failing == failing]
        return share(states.count(state), sum(each not in ("not_reproduced", "no_reply") for each in states))

    def _shift(self, failing: bool) -> Shift:
        sides = [(tally(case.old), tally(case.new)) for case in self.cases if case.failing == failing]
        return shift([(old["good"] / old.total(), new["good"] / new.total()) for old, new in sides if old and new])
