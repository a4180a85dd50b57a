"""Blames only what changed. A fault that may come from the replay's own limits leaves the verdict undecided."""

from collections.abc import Iterator
from dataclasses import replace

from calltape.replay.plan.standalone_check import has_lost_argument
from calltape.replay.verdict.evidence import SLIP, Evidence, Objection
from calltape.tracer.hints import hint
from calltape.tracer.model import OWN_ROLES
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.redaction import masks
from calltape.tracer.serialize.values import Opaque
from calltape.tracer.symptoms.rules.bad_result import IN_THE_TOOL

_SDKS = {package for provider in PROVIDERS.values() for package in provider.VENDOR.packages}
_PASSING = ("rate_limit", "server_error", "connection")


def changed_tools(case: Evidence) -> Iterator[Objection]:
    for name in case.tools_with("tape"):
        if case.changes.tool(name) == "changed":
            why = f"{name} has changed since the recording, so its recorded outcome proves nothing. "
            yield Objection("results", "The code of " + why + hint("allow", name))


def tempered(case: Evidence, objection: Objection, proofs: list[Objection]) -> Objection:
    other_reply = next((each for each in proofs if each.proof == "changes" and each.round == 1), None)
    if objection.verdict == "reproduced" and other_reply:
        return replace(objection, verdict="undecided", message=objection.message + " " + other_reply.message)
    if objection.verdict != "undecided" and (excuse := next(_excuses(case, objection), "")):
        return replace(objection, verdict="undecided", message=objection.message + " " + excuse)
    return objection


def _excuses(case: Evidence, objection: Objection) -> Iterator[str]:
    error, entry = case.exception, case.recorded.scope.entry
    if (objection.proof == "answer" or error) and not (error and SLIP.search(error.type)):
        yield from (each.message for each in changed_tools(case))
        for run in case.played.replayed.recording.runs if error else ():
            if case.origin(run) == "placeholder" and not run.error:
                why = f"But {run.name} gave a placeholder, as the tape has no result for it, which may be the cause. "
                yield why + hint("allow", run.name)
    if error and case.has_placeholder_answer:
        yield "But its second try was answered with a placeholder, which may be the cause."
    if error and Opaque.__name__ in error.message:
        yield "But it fails on a value that could not be recorded, and might work with the real one."
    if objection.verdict == "reproduced":
        yield from _of_a_recurrence(case)
        return
    if error and error.type == "KeyError" and "<frozen os>" in error.traceback:
        yield "But that is an environment variable, which a replay needs too."
    if error and error.type == "ModuleNotFoundError" and case.played.other_python:
        yield f"But it ran in {case.played.other_python}, which may lack a package that the recorded Python had."
    served = {note.recorded for note in case.played.runs.values()}
    for run in case.recorded.recording.runs:
        if run.lossy and run.id in served and run.role not in OWN_ROLES:
            yield f"But what {run.name} returned could not be recorded exactly, which may be the cause."
    if error and masks.is_in(error.message):
        yield "But it fails on a value that was masked, and might work with the real one."
    if error and entry and has_lost_argument(entry):
        yield "But an argument of the loop could not be recorded, which may be the cause. " + hint("entry")
    if case.changes.program == "unchanged":
        yield "But your code has not changed, so it needs something that a replay lacks, such as a tool's side effect."


def _of_a_recurrence(case: Evidence) -> Iterator[str]:
    if any(each.cause in IN_THE_TOOL and case.changes.tool(each.tool) == "changed" for each in case.faults):
        yield from (each.message for each in changed_tools(case))
    last = len(case.recorded.steps)
    would_be_retried = any(each.cause in _PASSING and each.round == last for each in case.faults)
    is_from_an_sdk = case.error and case.error.module.partition(".")[0] in _SDKS
    if would_be_retried and is_from_an_sdk and case.changes.program == "changed":
        yield "But a replay does not play an SDK's own retries, so it cannot show whether more of them would help."
