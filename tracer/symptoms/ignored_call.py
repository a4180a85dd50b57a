"""The host went on without answering a call. A recording that merely ends on a call shows no such thing."""

from collections.abc import Iterator

from calltape.tracer.model import Finding, Round
from calltape.tracer.symptoms.facts import Attempt, Facts, finding, is_whole
from calltape.tracer.symptoms.histories import is_held
from calltape.tracer.symptoms.wording import named, shown

_CALLING = ("", "tool_calls", "function_call", "tool_use", "completed")  # finish reasons that hide no call
# cause: the likely cause, the remedy
_ADVICE = {
    "result_not_sent": (
        "The host ran the tool, and did not put its result into the history.",
        "Append the reply, and then one result for each of its calls.",
    ),
    "partly_answered": (
        "The host reads only some of a reply's calls, usually the first.",
        "Loop over every call of the reply, or turn parallel calls off.",
    ),
    "finish_reason": (
        "The host trusts the finish reason, which this server set to {finish} beside a call.",
        "Look for calls in the message itself, whatever the finish reason is.",
    ),
    "unanswered": (
        "The host does not read the reply's calls, or skips a call that it cannot or will not run.",
        "Answer every call, if only with an error that says why it was not run.",
    ),
}


def find(facts: Facts) -> Iterator[Finding]:
    reported: set[int] = set()
    for attempt, step in _unanswered(facts):
        if id(attempt) not in reported:
            reported.add(id(attempt))
            yield _finding(attempt, step)
    recorded = {attempt.call for attempt in facts.attempts}
    for slip in facts.slips:
        if slip.cause == "unanswered" and (call := slip.call) and call not in recorded and slip.index >= 0:
            likely_cause, remedy = _ADVICE["unanswered"]
            yield finding(
                "ignored_call",
                "certain",
                "host",
                slip.step,
                f"the call {shown(call.id)} to {named(call.name)} has no result.",
                cause="unanswered",
                likely_cause=likely_cause,
                remedy=remedy,
                tool=call.name,
                call_id=call.id,
                message_index=slip.index,
                evidence=call.id or call.name,
                expected="a result for each call",
            )


def _unanswered(facts: Facts) -> Iterator[tuple[Attempt, Round]]:
    """Calls of recorded replies, each with the request that went on without it."""
    by_call = {(attempt.round.number, attempt.call): attempt for attempt in facts.attempts}
    latest = {attempt.call: attempt for attempt in facts.attempts}
    for slip in facts.slips:
        if slip.cause == "unanswered" and slip.call:
            if attempt := by_call.get((slip.step.follows or 0, slip.call)) or latest.get(slip.call):
                yield attempt, slip.step
    if facts.conversation.scope.incomplete:
        return
    for step in facts.conversation.steps:
        asked = facts.followed(step)
        if asked and is_whole(asked) and not (step.resends or step.exchange.cut or is_held(step)):
            yield from ((attempt, step) for attempt in _dropped(facts.attempts_of[asked.number], step))


def _dropped(attempts: list[Attempt], step: Round) -> list[Attempt]:
    """Calls that the next request neither repeats nor answers."""
    left = [attempt for attempt in attempts if attempt.result is None and attempt.call.kind != "provider"]
    repeated = [call for message in step.new_messages for call in message.calls] if left else []
    if len(repeated) >= sum(attempt.call.kind != "provider" for attempt in attempts):
        return []
    ids, texts = {call.id for call in repeated}, "".join(call.arguments for call in repeated)
    # A host that glues two calls into one has a fault of its own, in the JSON.
    return [a for a in left if a.call.id not in ids and not (a.parsed.value and "}{" in texts)]


def _finding(attempt: Attempt, step: Round) -> Finding:
    asked, call = attempt.round, attempt.call
    if attempt.run and attempt.run.capture != "inferred":
        cause = "result_not_sent"
    elif any(asked.results):
        cause = "partly_answered"
    else:
        cause = "unanswered" if asked.reply.finish_reason in _CALLING else "finish_reason"
    likely_cause, remedy = _ADVICE[cause]
    return attempt.finding(
        "ignored_call",
        "certain",
        "host",
        f"the call {shown(call.id)} to {named(call.name)} has no result in round {step.number}.",
        cause=cause,
        likely_cause=likely_cause.format(finish=shown(asked.reply.finish_reason)),
        remedy=remedy,
        evidence=call.id or call.name,
        expected="a result for each call",
    )
