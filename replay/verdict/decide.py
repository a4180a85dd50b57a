"""Judges a replay. It is `fixed` or `passed` only if every proof holds, and otherwise the gravest objection decides."""

from collections.abc import Iterator
from typing import get_args

from calltape.replay.verdict import blame, checklist
from calltape.replay.verdict.evidence import INVENTED, NEEDS_A_MODEL, Blame, Evidence, Objection, Proof
from calltape.replay.verdict.finding_status import FindingStatus
from calltape.replay.verdict.proofs import calls, changes, ending, requests
from calltape.replay.verdict.result import Result, Verdict
from calltape.tracer.hints import hint
from calltape.tracer.model import Finding
from calltape.tracer.symptoms.rules.bad_result import IN_THE_TOOL
from calltape.tracer.symptoms.rules.no_answer import is_cured_by_asking_again


def judge(case: Evidence, *, strict: bool) -> Result:
    """Compares a diagnosed recording with its diagnosed replay, and gives the verdict."""
    played, loop = case.played, ending.ended_loop(case)
    proofs = [*calls.objections(case, ends_a_loop=bool(loop)), *requests.objections(case), *changes.objections(case)]
    status = FindingStatus(case, proofs, loop)
    raised = [
        *_of_findings(case, status),
        *proofs,
        *ending.objections(case, ends_a_loop=bool(loop)),
        *blame.changed_tools(case),
        *_of_unsettled(case, status),
    ]
    objections = [blame.tempered(case, objection, proofs) for objection in raised]
    objections.sort(key=lambda objection: get_args(Blame).index(objection.verdict))
    verdict, reason = (objections[0].verdict, objections[0].message) if objections else _outcome(case, status, loop)
    number, difference = next(iter(case.differences.items()), (None, None))
    if strict and verdict not in ("regressed", "reproduced") and (departure := _departure(case, number)):
        verdict, reason = "regressed", f"{departure}, which a strict replay does not allow."
    file, line = (case.exception and ending.origin_of(case.exception)) or played.place or (None, None)
    return Result(
        case.recorded.id,
        verdict,
        reason,
        status.gone,
        status.stayed,
        status.came,
        status.unsettled,
        difference,
        number,
        len(played.served),
        len(case.recorded.rounds),
        played.companions,
        played.output,
        played.replayed,
        checklist.checks(case, objections, is_fixed=verdict == "fixed"),
        checklist.call_reports(case, objections),
        ending.described(case.exception) if case.exception else "",
        file,
        line,
    )


def _of_findings(case: Evidence, status: FindingStatus) -> Iterator[Objection]:
    """Objects to a replay that had to be stopped, to a new fault, and to a fault of the program's that is back."""
    if (stop := case.played.stop) and stop.ending == "blocked":
        yield Objection("answer", stop.reason)
    for finding, is_new in [*((each, True) for each in status.came), *((each, False) for each in status.stayed)]:
        verdict: Blame = "regressed" if is_new else "reproduced"
        proof: Proof = "results" if finding.symptom in ("id_mismatch", "ignored_call", "bad_result") else "cause"
        if finding.symptom == "rule_error":
            yield Objection("cause", f"The replay could not be diagnosed: {finding.message}")
        elif finding.symptom == "host_crash" and case.exception:
            deed = f"{'now' if is_new else 'still'} {'ends with' if case.error else 'drops a result when it catches'}"
            yield Objection("answer", f"Your code {deed} {ending.described(case.exception)}.", verdict)
        elif finding.side == "host" and is_new:
            yield Objection(proof, f"Your code has a new fault, {finding.symptom}, in {finding.message}", verdict)
        elif finding.side == "host" and not _is_from_the_tape(finding):
            yield Objection(proof, _recurrence(case, finding), verdict)
        elif not case.faults:
            yield Objection("cause", f"The replay shows {finding.symptom}, which the recording did not.")


def _is_from_the_tape(finding: Finding) -> bool:
    """Whether a fault is only the tool's recorded outcome: a failure, or nothing."""
    return finding.symptom == "tool_error" or (finding.symptom, finding.cause) == ("bad_result", "empty")


def _of_unsettled(case: Evidence, status: FindingStatus) -> Iterator[Objection]:
    stop = case.played.stop
    if stop and stop.ending == "changed_request" and not any(each.symptom == "api_error" for each in status.gone):
        yield Objection("cause", stop.reason + " Nothing shows that the cause of the refusal is gone." + NEEDS_A_MODEL)
    for finding in status.unsettled:
        what = f"the {finding.symptom} of round {finding.round}"
        yield Objection("cause", f"The replay does not show that {what} is gone.")


def _outcome(case: Evidence, status: FindingStatus, loop: Finding | None) -> tuple[Verdict, str]:
    """Gives the verdict where every proof holds."""
    if not case.faults:
        return "passed", "The recording had no fault, and the replay has none."
    gone = ", ".join(dict.fromkeys(each.symptom for each in status.gone if not (loop and each.symptom == "loop")))
    handled = ", ".join(dict.fromkeys(each.symptom for each in status.handled))
    fixes = {
        f"now ends the loop after {len(case.played.served)} rounds": loop,
        f"now handles {handled}": handled,
        f"no longer causes {gone}": gone,
    }
    if made := [fix for fix, applies in fixes.items() if applies]:
        return "fixed", f"Your code {', and '.join(made)}."
    return "reproduced", _recurrence(case, status.stayed[0])


def _recurrence(case: Evidence, finding: Finding) -> str:
    advice = finding.remedy
    if finding.symptom in ("no_trigger", "false_claim") or finding.cause in INVENTED:
        advice = "Only the model can fix it. " + hint("live_model")
    elif finding.symptom == "no_answer" and not is_cured_by_asking_again(finding):
        advice += " " + hint("live_model")
    elif finding.symptom == "bad_result" and finding.tool not in case.allowed and finding.cause in IN_THE_TOOL:
        advice += " The tool's value comes from the tape. " + hint("allow", finding.tool)
    elif finding.symptom == "tool_error" and finding.tool not in case.allowed:
        advice = "The tool's failure comes from the tape. " + hint("allow", finding.tool)
    return f"The {finding.symptom} of round {finding.round} happens again. " + advice


def _departure(case: Evidence, first_different: int | None) -> str:
    if first_different:
        return f"The request of round {first_different} differs from the recorded one"
    if 0 in case.played.numbers:
        return "Your code sends a request that is not in the recording"
    is_unfinished = case.unplayed and not case.played.stop
    return f"Your code never sends the request of round {case.unplayed[0].number}" if is_unfinished else ""
