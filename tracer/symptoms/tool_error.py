"""A tool raised, or returned a failure."""

from collections.abc import Iterator
from typing import Any

from calltape.tracer.model import Finding
from calltape.tracer.symptoms.facts import Facts, finding
from calltape.tracer.symptoms.outcomes import Failed, failure
from calltape.tracer.symptoms.wording import named, one_line

_NOT_RUN = ("refused", "bad_json", "bad_args", "unknown_tool")  # kinds of a guard's action
_LIKELY = "The tool or a service behind it failed, or it refused these values."


def find(facts: Facts) -> Iterator[Finding]:
    for this in facts.rounds:
        refused = {action.call_id for action in this.actions if action.kind in _NOT_RUN}
        for attempt in facts.attempts_of[this.number]:
            # A call that a guard refused is the host working as meant.
            if (failed := attempt.failed) and attempt.call.id not in refused:
                yield attempt.finding("tool_error", side="host", **_details(attempt.call.name, failed))
        for run in this.tool_runs:
            if run.call_index is None and run.error and (failed := failure(run, None)):
                yield finding("tool_error", side="host", this=this, tool=run.name, **_details(run.name, failed))


def _details(tool: str, failed: Failed) -> dict[str, Any]:
    raised = failed.cause == "raised"
    return {
        "confidence": "certain" if failed.certain else "suspected",
        "what": f"{named(tool)} {'raised' if raised else 'failed:'} {one_line(failed.text)}",
        "cause": failed.cause,
        "likely_cause": _LIKELY,
        "remedy": f"Mend {named(tool)}, or catch the exception and send it to the model as the result."
        if raised
        else f"If the model could have known, state the condition in the description of {named(tool)}.",
        "evidence": failed.text.partition(": ")[2] or failed.text if raised else failed.text,
    }
