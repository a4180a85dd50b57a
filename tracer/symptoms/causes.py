"""Ties each finding to the one that led to it, and puts causes first.

A tie always points from a later symptom in the chain to an earlier one, so there is no circle.
"""

from collections import defaultdict
from collections.abc import Iterator

from calltape.tracer.model import Finding, Round
from calltape.tracer.symptoms.facts import Facts
from calltape.tracer.symptoms.histories import is_held

_OF_A_CALL = ("unknown_tool", "bad_json", "bad_args")
_OF_A_HISTORY = ("id_mismatch", "ignored_call", "bad_json")
_ARGUMENT_ERRORS = ("Decode", "Type", "Key", "Value", "Validation", "Attribute", "Syntax")
_MAY_BE_PROVOKED = ("refused", "server_error", "reasoning_dropped")  # some servers answer a bad history with 500


def distinct(findings: list[Finding]) -> list[Finding]:
    """A call written as text, or claimed, is also a call not made. The sharper name is enough."""
    sharper = {found.round for found in findings if found.symptom in ("leaked_call", "false_claim")}
    return [f for f in findings if f.symptom != "no_trigger" or f.round not in sharper or f.confidence == "certain"]


def tie(findings: list[Finding], facts: Facts) -> None:
    """Sets `caused_by`, and hands the cause's side on where the effect is nobody else's fault."""
    by_round: defaultdict[int, list[Finding]] = defaultdict(list)
    by_call: defaultdict[tuple[int, int | None], list[Finding]] = defaultdict(list)
    for found in findings:
        by_round[found.round].append(found)
        by_call[found.round, found.call_index].append(found)
    for found in findings:
        if found.caused_by or not (cause := next(_causes(found, facts, by_round, by_call), None)):
            continue
        found.caused_by = cause.key
        if found.symptom == "tool_error":
            found.side = cause.side
        elif found.symptom == "api_error":
            found.side = "host"
        if found.symptom in ("tool_error", "api_error"):
            found.likely_cause = f"It follows from the {cause.symptom} in round {cause.round}."
            found.remedy = cause.remedy


def _causes(
    effect: Finding,
    facts: Facts,
    by_round: dict[int, list[Finding]],
    by_call: dict[tuple[int, int | None], list[Finding]],
) -> Iterator[Finding]:
    """Likeliest first."""
    here = by_round[effect.round]
    if effect.call_index is not None and effect.symptom in ("tool_error", "ignored_call", "loop"):
        yield from _of(by_call[effect.round, effect.call_index], *_OF_A_CALL)
        if effect.symptom == "loop":
            yield from _of(by_call[effect.round, effect.call_index], "tool_error", "ignored_call")
    elif effect.symptom == "api_error" and effect.cause in _MAY_BE_PROVOKED:
        this = facts.rounds[effect.round - 1]
        # A request that is sent again, or added to, after a refusal still holds the same fault.
        earlier = [this.resends or 0, this.follows or 0]
        yield from (f for f in here if f.message_index is not None and f.symptom in _OF_A_HISTORY)
        yield from (f for f in by_round[earlier[0]] if f.message_index is not None and f.symptom in _OF_A_HISTORY)
        yield from (f for f in _of(by_round[earlier[1]], "ignored_call", "bad_json") if _still_there(f, this))
        yield from (f for f in here + by_round[earlier[0]] if f.cause == "invalid_schema")
    elif effect.symptom == "host_crash" and facts.rounds:
        yield from _of(here, "api_error")
        unanswered = [f for f in here if f.call_index is not None and not facts.rounds[-1].results[f.call_index]]
        said = f"{effect.cause} {effect.evidence}"
        for found in _of(unanswered, "tool_error", *_OF_A_CALL, "loop"):
            if _explains(found, said):
                yield found


def _still_there(found: Finding, this: Round) -> bool:
    """Whether the request shows the server a fault of the reply that it follows."""
    return is_held(this) or any(call.id == found.call_id for message in this.new_messages for call in message.calls)


def _explains(found: Finding, crash: str) -> bool:
    if found.symptom == "tool_error":
        return found.cause == "raised" and found.evidence[:100] in crash
    if found.symptom == "unknown_tool":
        return found.tool in crash or "NoneType" in crash
    return found.symptom == "loop" or any(kind in crash for kind in _ARGUMENT_ERRORS)


def _of(findings: list[Finding], *symptoms: str) -> list[Finding]:
    return [f for symptom in symptoms for f in findings if f.symptom == symptom and f.cause != "invalid_schema"]


def ordered(findings: list[Finding]) -> list[Finding]:
    """Root causes by round, then what followed from them, each after its own cause."""
    causes = {found.key: found.caused_by for found in findings}

    def depth(found: Finding) -> int:
        steps, key = 0, found.caused_by
        while key and steps < len(_OF_A_CALL) + len(_OF_A_HISTORY):  # a user's rule may tie a circle
            steps, key = steps + 1, causes.get(key)
        return steps

    return sorted(findings, key=lambda found: (depth(found), found.round))
