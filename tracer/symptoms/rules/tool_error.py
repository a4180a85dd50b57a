"""A tool raised, or returned a failure."""

from collections.abc import Iterator
from typing import Any

from calltape.tracer.model import Finding
from calltape.tracer.symptoms.analysis.facts import Facts, make_finding
from calltape.tracer.symptoms.analysis.failed_results import Failed, failure
from calltape.tracer.symptoms.analysis.message_format import named, one_line
from calltape.tracer.symptoms.catalogue import Entry
from calltape.tracer.symptoms.rules.tool_error_advice import Adviser, for_own_run

ENTRY = Entry(
    title="Tool failed",
    seen_when="A tool raised an exception, or returned a failure.",
    likely_cause="The arguments were wrong, or the tool or a service behind it failed.",
    check="Read the error, and check that the model was told about it.",
    traits=("after_the_reply", "survivable", "quotes_result"),
)
_NOT_RUN = ("refused", "bad_json", "bad_args", "unknown_tool")  # kinds of a guard's action


def find(facts: Facts) -> Iterator[Finding]:
    adviser = Adviser(facts)
    for round_ in facts.rounds:
        refused = {action.call_id for action in round_.actions if action.kind in _NOT_RUN}
        for attempt in facts.attempts_of[round_.number]:
            # A call that a guard refused was meant not to run.
            if (failed := attempt.failed) and attempt.call.id not in refused:
                details = _details(attempt.call.name, failed, *adviser.for_call(attempt, failed))
                yield attempt.finding("tool_error", side="host", **details)
        for run in round_.tool_runs:
            if run.call_index is None and run.error and (failed := failure(run, None)):
                details = _details(run.name, failed, *for_own_run(run))
                yield make_finding("tool_error", side="host", round_=round_, tool=run.name, **details)


def _details(tool: str, failed: Failed, likely_cause: str, remedy: str) -> dict[str, Any]:
    raised = failed.cause == "raised"
    return {
        "confidence": "certain" if failed.certain else "suspected",
        "what": f"{named(tool)} {'raised' if raised else 'failed:'} {one_line(failed.text)}",
        "cause": failed.cause,
        "likely_cause": likely_cause,
        "remedy": remedy,
        "evidence": failed.text.partition(": ")[2] or failed.text if raised else failed.text,
    }
