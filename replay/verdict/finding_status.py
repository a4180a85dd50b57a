"""Says what became of each recorded finding in a replay, and which findings are new.

A finding is gone only if the replay reached its place, and every proof holds there.
"""

from collections import defaultdict

from calltape.replay.verdict.evidence import FAILED_CALL, INVALID_CALL, SLIP, Call, Evidence, Objection
from calltape.replay.verdict.proofs import calls, requests
from calltape.tracer.model import Finding

_ENDINGS = ("host_crash", "ignored_call")  # how a program that stops at a call is diagnosed


class FindingStatus:
    def __init__(self, case: Evidence, objections: list[Objection], ended_loop: Finding | None) -> None:
        self.gone: list[Finding] = []
        self.stayed: list[Finding] = []
        self.unsettled: list[Finding] = []
        self.came: list[Finding] = []  # numbered by the replay's rounds
        self._case, self._loop, self._last = case, ended_loop, max(case.played.served, default=0)
        self._calls = {(call.round.number, call.index): call for call in case.calls}
        self._doubted = {objection.call for objection in objections if objection.call}
        self._now = {then.number: now for then, now in case.requests if then}
        self._sort()
        self.handled = [each for each in self.stayed if self._is_handled(each)]  # the tape serves them; the code copes

    def _sort(self) -> None:
        found = defaultdict(list)
        for finding in self._case.played.replayed.findings:
            found[_identity(finding, self._on_tape(finding))].append(finding)
        for finding in self._case.recorded.findings:  # causes come first
            again = found[_identity(finding, finding.round)]
            is_back = bool(again and again.pop(0))
            if finding.muted:
                continue
            if finding is self._loop or (not is_back and self._is_gone(finding)):
                self.gone.append(finding)
            elif is_back or self._is_served_again(finding):
                self.stayed.append(finding)
            else:
                self.unsettled.append(finding)
        for finding in [each for alike in found.values() for each in alike if not self._is_expected(each)]:
            (self.stayed if self._went_unseen(finding) else self.came).append(finding)

    def _on_tape(self, new: Finding) -> int:
        numbers = self._case.played.numbers
        return numbers[new.round - 1] if 0 < new.round <= len(numbers) else new.round

    def _call_of(self, finding: Finding, number: int) -> Call | None:
        return None if finding.call_index is None else self._calls.get((number, finding.call_index))

    def _is_served_again(self, finding: Finding) -> bool:
        """Whether the tape has brought a fault back, even if the program's handling keeps the rules from naming it."""
        is_failed_call = finding.symptom in FAILED_CALL and self._call_of(finding, finding.round)
        return bool(is_failed_call) or (finding.symptom in ("no_answer", "loop") and self._is_handled(finding))

    def _is_gone(self, finding: Finding) -> bool:
        """Whether a finding that the replay does not show again is proved to be gone."""
        case, call, now = self._case, self._call_of(finding, finding.round), self._now.get(finding.round)
        is_proved = call is not None and call.now.result is not None and call not in self._doubted
        has_lost_its_cause = any(each.key == finding.caused_by for each in self.gone)
        if finding.symptom not in ("id_mismatch", "ignored_call") and has_lost_its_cause:
            return True
        if self._loop and finding.round > self._last:  # the calls that the loop would have repeated, and their faults
            earlier = {(each.symptom, each.tool) for each in case.faults if each.round <= self._last}
            return finding.call_index is not None and (finding.symptom, finding.tool) in earlier
        match finding.symptom:
            case "host_crash":
                return self._is_past_crash(finding)
            case "api_error" if now and finding.round not in case.played.served:
                causes = requests.causes_of(finding, case.recorded)
                return bool(causes) and causes.isdisjoint(requests.kinds_of_problem([now], case.played.replayed))
            case "tool_error":  # a recorded failure that is only worded otherwise is still there
                is_served = call and call.now.run and case.origin(call.now.run) == "tape"
                return is_proved and not is_served and bool(call and (call.now.run or call.then.run))
            case "loop":  # a lower cap hides the program's own loop, and leaves its cause
                return finding.side == "host" and not (case.unplayed or self._doubted)
            case "bad_result" if finding.cause == "fills_context":  # only the model can tell what fits, and is enough
                return False
            case "api_error" | "rule_error":
                return False
        return finding.side == "host" and (is_proved if finding.call_index is not None else now is not None)

    def _is_past_crash(self, crash: Finding) -> bool:
        case, here = self._case, [call for call in self._case.calls if call.round.number == crash.round]
        if case.error or (case.recorded.rounds and crash.round not in case.played.served):
            return False
        still_loops = case.played.stop and any(finding.symptom == "loop" for finding in self.stayed)
        had_a_cause = any(each.symptom in FAILED_CALL for call in here for each in call.findings)
        return self._doubted.isdisjoint(here) and (had_a_cause or not still_loops)

    def _is_handled(self, finding: Finding) -> bool:
        """Whether the program copes with a fault that is not its own, and did not in the recording."""
        case, call = self._case, self._call_of(finding, finding.round)
        is_last = finding.round == len(case.recorded.steps)
        if finding.symptom == "api_error" and finding.side != "host" and is_last:
            if case.played.numbers[-1:] == [0]:  # only that very request may be tried again, and not for a wrong key
                again = case.requests[-1][1]
                return finding.cause != "auth" and again.messages == case.played.replayed.rounds[-2].messages
            return bool(case.recorded.scope.error and not case.error)
        if finding.symptom == "no_answer":
            return is_last and self._gets_an_answer(finding)
        if finding.cause == "doubled_call":
            copies = [each for each in case.calls if each.copy_of]
            return bool(copies) and all(each.is_spared_copy and each not in self._doubted for each in copies)
        if not call or finding.symptom not in FAILED_CALL or call in self._doubted:
            return False
        is_newly_run = call.now.successes and not call.then.successes
        has_learnt = calls.copes(case, call, call.now) and bool(is_newly_run or not calls.copes(case, call, call.then))
        return has_learnt or (is_last and call.is_asked_again)

    def _gets_an_answer(self, finding: Finding) -> bool:
        """Whether the program asks once more after an empty reply, and is content with the placeholder's answer."""
        case = self._case
        has_nothing_to_say = any(
            each.symptom == "bad_result" and each.round == finding.round - 1 for each in case.faults
        )
        if has_nothing_to_say or case.played.numbers[-2:] != [finding.round, 0] or not case.has_placeholder_answer:
            return False
        *_, empty, again = case.played.replayed.rounds
        return empty.number == again.follows or empty.messages == again.messages

    def _is_expected(self, new: Finding) -> bool:
        """Whether a new finding only follows from what the tape serves, from an old fault, or from a loop's end."""
        number = self._on_tape(new)
        call = self._call_of(new, number)
        if call and new.symptom == "tool_error":
            return call.asked.name not in self._case.allowed or bool(call.findings)
        if new.symptom == "id_mismatch":  # one wrong id can show as several findings
            sent_in = number + (new.call_index is not None)
            return any((each.symptom, each.round) == (new.symptom, sent_in) for each in self.stayed)
        if call and new.symptom == "ignored_call" and (call.is_asked_again or call.is_spared_copy):
            return True
        return self._loop is not None and (new.symptom == "loop" or (new.symptom in _ENDINGS and number == self._last))

    def _went_unseen(self, new: Finding) -> bool:
        """An older recording of an unmarked loop may just stop at a fault, and show nothing of it."""
        case, scope, steps = self._case, self._case.recorded.scope, self._case.recorded.steps
        if scope.explicit or scope.error or case.unplayed or not steps or self._on_tape(new) != len(steps):
            return False
        stops_short = steps[-1].calls or steps[-1].reply.error or any(each.round == len(steps) for each in case.faults)
        does_the_same = all(len(call.now.runs) == len(call.then.runs) for call in case.calls)
        return bool(stops_short) and does_the_same and new.symptom in _ENDINGS and not SLIP.search(new.cause)


def _identity(finding: Finding, number: int) -> tuple[object, ...]:
    """Identifies a fault, even if half a fix has changed how it shows."""
    if finding.symptom == "host_crash":
        return finding.symptom, number, finding.cause
    if finding.symptom == "loop":
        return finding.symptom, finding.side, finding.tool
    return finding.symptom, number, finding.call_index, finding.side if finding.symptom in INVALID_CALL else ""
