"""Judges a replay. Where several verdicts fit, the order is regressed, undecided, reproduced, fixed, passed.

`fixed` and `passed` are what is left when no reason for another is found, so each doubt must be listed here.
"""

from collections.abc import Collection, Iterator

from calltape.replay.json_diff import Ignore, first_difference
from calltape.replay.plan.served_masks import served_tags
from calltape.replay.plan.standalone_check import has_lost_argument
from calltape.replay.plan.tape_matcher import is_answered, issued_ids, user_texts
from calltape.replay.process.job import EXITED
from calltape.replay.process.supervisor import ReplayRun
from calltape.replay.verdict.error_handling import is_crossed
from calltape.replay.verdict.finding_status import OF_A_CALL, fates_of
from calltape.replay.verdict.request_drift import Drift
from calltape.replay.verdict.result import Result, Verdict
from calltape.tracer.hints import hint
from calltape.tracer.model import Conversation, Finding, Round, ToolRun
from calltape.tracer.redaction import masks

_CUT_OFF = ("past_end", "after_answer")
_FORK = "The tape cannot tell what the model would say now. " + hint("live_model")


def judge(
    recorded: Conversation,
    take: ReplayRun,
    ignore: Ignore,
    allowed: Collection[str],
    *,
    strict: bool,
    ignore_prompt: bool,
) -> Result:
    """Compares a diagnosed recording with its diagnosed replay, and gives the verdict."""
    ignore = ignore.sparing(issued_ids(recorded)).expecting(served_tags(recorded, allowed))
    case = _VerdictBuilder(recorded, take, ignore, allowed)
    number, difference = next(iter(case.differences.items()), (None, None))
    verdict, reason = case.verdict()
    if strict and verdict not in ("regressed", "reproduced") and (departure := case.departure(number)):
        verdict, reason = "regressed", f"{departure}, which a strict replay does not allow."
    fates = case.fates
    return Result(
        recorded.id,
        verdict,
        reason,
        fates.gone,
        fates.stayed,
        fates.came,
        fates.unsettled,
        difference,
        number,
        len(take.served),
        len(recorded.rounds),
        take.companions,
        take.output,
        take.replayed,
    )


class _VerdictBuilder:
    def __init__(self, recorded: Conversation, take: ReplayRun, ignore: Ignore, allowed: Collection[str]) -> None:
        self._recorded, self._take, self._ignore, self._allowed = recorded, take, ignore, allowed
        self._pairs = [
            (recorded.steps[number - 1], now)
            for number, now in zip(take.numbers, take.replayed.rounds, strict=True)
            if number
        ]
        self.differences = {  # each round's first, by its number on the tape
            then.number: difference
            for then, now in self._pairs
            if (difference := first_difference(then.request, now.request, ignore))
        }
        self._faults = [finding for finding in recorded.findings if not finding.muted]
        self._unplayed = [
            round_ for round_ in recorded.rounds if is_answered(round_) and round_.number not in take.served
        ]
        self._error = take.replayed.scope.error
        self.fates = fates_of(recorded, take, allowed)
        self._old_crash = self._take_out_old_crash()

    def departure(self, first_different: int | None) -> str:
        if first_different:
            return f"The request of round {first_different} differs from the recorded one"
        if 0 in self._take.numbers:
            return "Your code sends a request that is not in the recording"
        return f"Your code never sends the request of round {self._unplayed[0].number}" if self._is_unfinished() else ""

    def verdict(self) -> tuple[Verdict, str]:
        if reason := next(self._regressions(), ""):
            # A stand-in for what could not be kept may itself be what the program tripped over.
            return ("undecided", f"{reason} " + lossy) if (lossy := self._lossy()) else ("regressed", reason)
        if reason := next(self._doubts(), ""):
            return "undecided", reason
        if reason := next(self._recurrences(), ""):
            return "reproduced", reason
        for finding in self.fates.unclear:
            return "undecided", (
                f"The call to {finding.tool} in round {finding.round} fails, and your code's answer does not say so. "
                'The model may take it for a result. Quote the exception, or send {"error": ...}.'
            )
        if self._is_unfinished() and not self.fates.cut_short:
            return "undecided", f"The faults are gone, but your code stops before round {self._unplayed[0].number}."
        if reason := self._breaking_off():
            return "undecided", reason
        if self._goes_on_after_answer():
            return "undecided", "Your code asks the model again after its final answer, and may never stop."
        stop = self._take.stop
        unseen = " The rest could not be replayed. " + stop.reason if stop and stop.ending in _CUT_OFF else ""
        if self._faults:
            return "fixed", self._fixes() + unseen
        return "passed", "The recording had no fault, and the replay has none." + unseen

    def _take_out_old_crash(self) -> Finding | None:
        """Without a scope, a crash that the program's caller caught left no trace but a recording that stops."""
        scope, last = self._recorded.scope, self._recorded.steps[-1:]
        crash = next((finding for finding in self.fates.came if finding.symptom == "host_crash"), None)
        if not crash or scope.explicit or scope.error or not last or self._unplayed:
            return None
        if not (last[0].calls or last[0].reply.error or any(each.round == last[0].number for each in self._faults)):
            return None
        if self._skipped_runs() or (last[0].calls and crash.cause in ("NameError", "UnboundLocalError", "ImportError")):
            return None
        self.fates.came.remove(crash)
        self.fates.stayed.append(crash)
        return crash

    def _is_unfinished(self) -> bool:
        return not self._take.stop and bool(self._unplayed)

    def _breaking_off(self) -> str:
        """An exit, a cancellation or an exception that was caught further out is no crash, and no answer either."""
        then, now = self._recorded.scope, self._take.replayed.scope
        if self._error or now.returned or (self.fates.cut_short and self._take.broke_off == EXITED):
            return ""
        looped = then.returned and now.entry and now.entry.arguments is not None
        left = looped and not (self._take.stop or self.fates.cut_short)
        return self._take.broke_off or ("The loop no longer returns." if left else "")

    def _goes_on_after_answer(self) -> bool:
        if self._take.numbers[-1:] != [0] or len(rounds := self._take.replayed.rounds) < 2:
            return False
        answered, extra = rounds[-2:]
        said = answered.reply.message
        if not (said and said.text) or said.calls or answered.reply.error:
            return False
        return user_texts(extra.messages) == user_texts(answered.messages)

    def _regressions(self) -> Iterator[str]:
        for finding in self.fates.came:
            if finding.side == "host" and finding.symptom != "rule_error":
                yield f"Your code has a new fault, which is not in the recording: {finding.symptom}."
        if self._faults or self._take.stop:
            return
        if self._unplayed and (self._take.served or not self._take.companions):
            yield f"Your code stops after {len(self._take.served)} of the {len(self._recorded.rounds)} recorded rounds."
        for run, answered in self._skipped_runs():
            if not answered:
                yield f"Your code no longer runs {run.name}."

    def _doubts(self) -> Iterator[str]:
        stop, fates = self._take.stop, self.fates
        mismatched = any(finding.symptom == "id_mismatch" for finding in fates.stayed)
        drift = Drift(self._recorded, self._ignore)
        for then, now in self._pairs:
            if then.number in self.differences and (changed := drift.between(then, now)):
                yield f"In round {then.number}, {changed} changed. " + _FORK
            if now.results != then.results and is_crossed(now) and not mismatched:
                yield f"A call of round {then.number} is answered with the result of another."
        if stop and stop.ending == "blocked":
            yield stop.reason
        if stop and stop.ending == "no_result" and not self._is_gone("ignored_call", stop.round, stop.call_index):
            yield stop.reason
        if stop and stop.ending == "changed_request" and not self._is_gone("api_error", stop.round, None):
            yield stop.reason + " Nothing shows that the cause of the refusal is gone. " + _FORK
        if not self._take.numbers and self._recorded.rounds:
            yield "Your code never sends this conversation's first request."
        for finding in fates.unsettled:
            stopped = stop and stop.ending != "past_end"
            if finding.symptom != "host_crash" or stopped or finding.round not in self._take.served:
                what = f"The replay does not show whether the {finding.symptom} of round {finding.round} is fixed."
                yield f"{what} " + stop.reason if stop else what
        for finding in (*fates.came, *fates.stayed):
            if finding.symptom == "rule_error":
                yield f"The replay could not be diagnosed: {finding.message}"
            elif not self._faults and finding is not self._old_crash:
                yield f"The replay shows {finding.symptom}, which the recording did not."
        for run, answered in [] if fates.cut_short else self._skipped_runs():
            if answered:
                yield (
                    f"Your code answers a call to {run.name} without the function that was recorded. If another "
                    f'function ran, it ran for real: mark it with @tracer.tool(name="{run.name}").'
                )
            elif not (stop and stop.ending == "no_result") and not self._error and self._has_a_fix():
                yield f"Your code no longer runs {run.name}."

    def _recurrences(self) -> Iterator[str]:
        fates = self.fates
        if self._old_crash:
            yield "Your code crashes where the recording stopped."
        for finding in fates.stayed:
            # A failure that the tape serves is as the model's faults are: the program can only cope with it.
            served = finding.symptom == "tool_error" and finding.tool not in self._allowed
            if finding.side == "host" and not served:
                yield f"The {finding.symptom} of round {finding.round} happens again."
        for finding in fates.unsettled:
            if any(other.symptom == "loop" for other in fates.stayed) and self._take.stop:
                yield "The loop now goes on past the end of the tape."
            yield f"Your code no longer crashes, but does not tell the model what went wrong in round {finding.round}."
        if fates.stayed and not self._has_a_fix():
            finding = fates.stayed[0]
            advice = dict.fromkeys(("no_trigger", "false_claim"), " Only the model can fix it. " + hint("live_model"))
            advice["tool_error"] = " The tool's failure comes from the tape. " + hint("allow", finding.tool)
            yield f"The {finding.symptom} of round {finding.round} happens again." + advice.get(finding.symptom, "")
        if self._error and self._recorded.scope.error and not fates.cut_short:
            yield f"The loop still ends with {self._error.type}."

    def _has_a_fix(self) -> bool:
        gone = (each for each in self.fates.gone if each.symptom != "tool_error" or each.tool in self._allowed)
        return any(gone) or bool(self.fates.survived)

    def _is_gone(self, symptom: str, number: int, call_index: int | None) -> bool:
        return any((f.symptom, f.round, f.call_index) == (symptom, number, call_index) for f in self.fates.gone)

    def _fixes(self) -> str:
        fates = self.fates
        gone = _names([finding for finding in fates.gone if not (fates.cut_short and finding.symptom == "loop")])
        fixes = [
            f"now ends the loop after {len(self._take.served)} rounds" * fates.cut_short,
            f"no longer causes {gone}" * bool(gone),
            f"now handles {_names(fates.survived)}" * bool(fates.survived),
        ]
        return f"Your code {', and '.join(filter(None, fixes))}."

    def _skipped_runs(self) -> list[tuple[ToolRun, bool]]:
        """Recorded runs of sound calls that the program has left out, and whether it answered the call all the same."""
        taken = {note.recorded for note in self._take.runs}
        broken = {(each.round, each.call_index) for each in self._recorded.findings if each.symptom in OF_A_CALL}
        return [
            (run, _has_result(now, run))
            for then, now in self._pairs
            if then.number in self._take.served
            for run in then.tool_runs
            if run.capture != "inferred" and run.finished and run.id not in taken and run.name not in self._allowed
            if (then.number, run.call_index) not in broken
        ]

    def _lossy(self) -> str:
        taken, entry = {note.recorded for note in self._take.runs}, self._recorded.scope.entry
        if run := next((run for run in self._recorded.recording.runs if run.lossy and run.id in taken), None):
            return f"But what {run.name} returned could not be recorded exactly, which may be the cause."
        if entry and has_lost_argument(entry) and self._error:
            return "But an argument of the loop could not be recorded, which may be the cause. " + hint("entry")
        if self._error and masks.is_in(self._error.message):
            return "But it fails on a value that was masked, and might work with the real one."
        return ""


def _has_result(round_: Round, run: ToolRun) -> bool:
    return run.call_index is not None and run.call_index < len(round_.results) and bool(round_.results[run.call_index])


def _names(findings: list[Finding]) -> str:
    return ", ".join(dict.fromkeys(finding.symptom for finding in findings))
