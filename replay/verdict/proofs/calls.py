"""Proves that each call is answered: as it was recorded, with its own run's result, or with its failure."""

from collections.abc import Iterator

from calltape.replay.verdict.evidence import FAILED_CALL, Call, Evidence, Handling, Objection
from calltape.replay.verdict.failure_reports import claims_success, reports_failure
from calltape.replay.verdict.proofs import results, runs
from calltape.tracer.model import OWN_ROLES, ToolResult
from calltape.tracer.redaction import masks
from calltape.tracer.symptoms.analysis.json_arguments import parse
from calltape.tracer.symptoms.text import phrases


def objections(case: Evidence, *, ends_a_loop: bool) -> Iterator[Objection]:
    # Where the replay ends on a call, the way in which it ends is judged by itself.
    is_interrupted = ends_a_loop or case.played.stop or case.error or (case.unplayed and case.faults)
    for call in case.calls:
        if call.is_spared_copy:
            yield from filter(None, [_to_copy(call)])
        elif call.now.result and call.now.result.is_running and not (call.then.result and call.then.result.is_running):
            yield Objection("results", f"Your code says that {call} is running, and sends no last result.", call=call)
        elif call.now.result:
            yield from filter(None, [_to_answered(case, call, call.now.result)])
        elif (call.next_request or not is_interrupted) and not (call.is_asked_again or _may_stay_open(case, call)):
            deed = f"runs {call}, and never sends its result" if call.now.runs else f"does not answer {call}"
            is_in_doubt = is_interrupted if call.asked.is_async else _may_be_told_in_prose(call)
            verdict = "undecided" if is_in_doubt else case.blame(call)
            yield Objection("results", f"Your code {deed}.", verdict, call)
    claimed = {run.id for call in case.calls for run in call.now.runs}
    for run in case.played.replayed.recording.runs:
        if case.origin(run) == "placeholder" and run.id not in claimed:
            yield Objection("runs", f"Your code runs {run.name}, which no call asked for.")


def _to_copy(call: Call) -> Objection | None:
    """A copy may be left out, or get the first call's result, or be told in a few words that it is a copy."""
    result, first = call.now.result, call.copy_of and call.copy_of.now.result
    if not result or (first and result.text == first.text) or phrases.has("endings.copy", phrases.folded(result.text)):
        return None
    return Objection("results", f"Your code answers {call} with another result than its twin's.", call=call)


def copes(case: Evidence, call: Call, handling: Handling) -> bool:
    """Whether a call that is invalid or fails was answered with its failure, or else repaired and run."""
    run, result = handling.run, handling.result
    if not result:
        return False
    if run and not run.error:
        return call.is_sound or runs.is_repaired(call, run, case.exact.masked)
    errors = [error for error in (run and run.error, case.recorded.scope.error) if error]
    quotes = [part for error in errors for part in (error.type, max(masks.PATTERN.split(error.message), key=len))]
    complaint = parse(call.asked.arguments).detail.partition(" at ")[0]
    return reports_failure(result, [*quotes, complaint]) and not _is_a_slip(call, result)


def _is_a_slip(call: Call, result: ToolResult) -> bool:
    """Whether an error comes from the code that handles calls, and so would answer every call."""
    was_the_tool_s = call.then.run and phrases.has("failure.slip", phrases.folded(call.then.outcome))
    return not was_the_tool_s and phrases.has("failure.slip", phrases.folded(phrases.ends(result.text)))


def _to_answered(case: Evidence, call: Call, result: ToolResult) -> Objection | None:
    run = call.now.run
    has_failed = bool(run.error) if run else not call.is_sound
    is_hidden = has_failed and claims_success(result) and not all(finding.muted for finding in call.findings)
    if not is_hidden and _is_as_recorded(case, call, result):
        return None
    if doubt := runs.doubt_about(case, call):
        return Objection("runs", doubt, call=call)
    if run and not run.error:
        return results.objection_to(case, call, run, result)
    if copes(case, call, call.now):
        return None
    if _is_a_slip(call, result):
        return Objection(
            "failures", f"Your code answers {call} with an error of its own: {result.text[:200]}", call=call
        )
    advice = 'The model may take it for a result. Quote the exception, or send {"error": ...}.'
    message = f"Your code's answer to {call} does not say that the call failed. {advice}"
    return Objection("failures", message, case.blame(call) if is_hidden else "undecided", call)


def _is_as_recorded(case: Evidence, call: Call, result: ToolResult) -> bool:
    before, outcome = call.then.result, call.now.outcome
    if not before or (case.faults and not before.text):  # an empty result may have been the fault
        return False
    # A clock that the program adds may differ. Where the tool's own value has one, the two cannot be told apart.
    clocks_are_noise = case.changes.program == "unchanged" or case.ignore.masked(outcome) == case.exact.masked(outcome)
    ignore = case.ignore if clocks_are_noise else case.exact
    is_sent_again = result.is_error == before.is_error and ignore.equates(before.text, result.text)
    stand_ins = [case.played.runs[run.id] for run in call.now.runs]
    is_run_again = [not note.placeholder and note.recorded for note in stand_ins] == [run.id for run in call.then.runs]
    return is_sent_again and is_run_again


def _may_stay_open(case: Evidence, call: Call) -> bool:
    """The recording may rightly have left a call open too: for a handoff, an approval, or a cap on rounds."""
    if any(run.role in ("result", "direct") for run in call.now.successes) and not call.next_request:
        return not call.then.result  # its output is the answer
    was_at_fault = any(
        (each.symptom == "host_crash" and each.round == call.round.number)
        or (each.symptom in (*FAILED_CALL, "ignored_call") and each in call.findings)
        or (each.symptom == "loop" and each.side == "host" and call.next_request)
        for each in case.faults
    )
    then, now = ([run for run in each.runs if run.role not in OWN_ROLES] for each in (call.then, call.now))
    return not (was_at_fault or call.then.result) and len(now) == len(then)


def _may_be_told_in_prose(call: Call) -> bool:
    """Some programs send no call back, and tell the model of its outcome in a message of the user's."""
    later = call.next_request
    new = later.new_messages if later and later.follows and not later.resends else ()
    return any(message.role == "user" and message.text for message in new) and not any(each.calls for each in new)
