"""Lists what a replay has checked and what it has not, and what the code sent for the calls that matter."""

from collections.abc import Iterator
from dataclasses import replace

from calltape.replay.verdict.evidence import Call, Evidence, Objection, Proof
from calltape.replay.verdict.result import CallReport, Check
from calltape.tracer.jsontext import as_text

_MOST_CALLS = 10


def checks(case: Evidence, objections: list[Objection], *, is_fixed: bool) -> list[Check]:
    """Gives each proof that had something to look at, and then what no proof could see."""
    answered = [call for call in case.calls if call.now.result]
    ran = [call for call in answered if call.now.successes]
    proofs: dict[Proof, tuple[object, str]] = {
        "requests": (case.requests, "Each request has a form that a strict provider accepts, or that yours did."),
        "runs": (any(call.is_sound for call in answered), "Each valid call is run once, with its own arguments."),
        "results": (ran, "Each result is its own call's."),
        "failures": (len(ran) < len(answered), "Each failure is told as one, or as it was recorded."),
        "changes": (case.requests, "The question, the history and the tools are as the tape leads one to expect."),
        "cause": (is_fixed, "The fault's own cause is gone."),
        "answer": (case.played.replayed.scope.answered, "Your loop returns the model's answer."),
    }
    listed = []
    for name, (applies, sentence) in proofs.items():
        if first := next((objection for objection in objections if objection.proof == name), None):
            listed.append(Check(name, "unproven" if first.verdict == "undecided" else "failed", first.message))
        elif applies:
            listed.append(Check(name, "held", sentence))
    if case.played.sandbox:
        _, *openings = case.played.sandbox.split(", ", 1)
        listed.append(Check("sandbox", "held", ", with ".join(["Your code ran in a sandbox", *openings]) + "."))
    return listed + [Check(name, "unchecked", text) for name, text in _unchecked(case)]


def _unchecked(case: Evidence) -> Iterator[tuple[str, str]]:
    stop = case.played.stop
    if tools := case.tools_with("tape", "placeholder"):
        yield "tools", f"The code of {', '.join(tools)} did not run."
    if tools := case.tools_with("placeholder"):
        yield "values", f"Real results of {', '.join(tools)} may have other shapes than the placeholders."
    if agents := dict.fromkeys(run.name for run in case.played.replayed.recording.runs if run.role == "agent"):
        yield "sub_agents", f"The conversations inside {', '.join(agents)} are not judged. Replay each by its own id."
    if stop and stop.ending in ("past_end", "changed_request"):
        yield "reply", f"The tape has no reply to request {len(case.requests)}, so the replay ends there."
    elif stop and stop.ending == "after_answer":
        yield "rest", "The replay ends after the answer. " + stop.reason
    elif not (stop or case.error or case.recorded.scope.answered or case.played.replayed.scope.answered):
        yield "output", "What your code does with the model's answer is not seen."
    if case.played.ends_on_new_line:
        yield (
            "settings",
            "The last request comes from a line that the tape does not reach, so it may leave out settings.",
        )
    if not case.played.sandbox:
        yield "sandbox", "Your code ran without a sandbox, so what it wrote is real."
    if case.ignore_prompt:
        yield "prompt", "The prompt, the descriptions, the model and its settings are ignored."


def call_reports(case: Evidence, objections: list[Objection]) -> list[CallReport]:
    """Describes the calls that an objection or a recorded fault is about, and those that really ran."""
    named = {finding.call_id for finding in case.faults if finding.call_id and finding.symptom != "loop"}
    crashed = {finding.round for finding in case.faults if finding.symptom == "host_crash" and not finding.caused_by}
    calls = [objection.call for objection in objections if objection.call]
    calls += [call for call in case.calls if call.asked.id in named or call.round.number in crashed]
    calls += [call for call in case.calls if call.asked.name in case.allowed]
    return [_report(case, call) for call in list(dict.fromkeys(calls))[:_MOST_CALLS]]


def _report(case: Evidence, call: Call) -> CallReport:
    asked, run, result = call.asked, call.now.run, call.now.result
    report = CallReport(call.round.number, asked.name, asked.id, asked.arguments)
    if run:
        report = replace(report, input=as_text(run.input), outcome=call.now.outcome, source=case.origin(run))
    return replace(report, sent=result.text, sent_id=result.call_id) if result else report
