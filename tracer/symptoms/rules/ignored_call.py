"""The program went on without answering a call. A recording that merely ends on a call shows no such thing."""

from collections.abc import Iterator
from itertools import chain

from calltape.tracer.model import Confidence, Finding, Round
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, is_whole, make_finding, tool_choice
from calltape.tracer.symptoms.analysis.json_arguments import parse
from calltape.tracer.symptoms.analysis.message_format import named, shown
from calltape.tracer.symptoms.analysis.pairing_errors import UnknownContent, carries_result, is_summed_up
from calltape.tracer.symptoms.analysis.schema_check import violations
from calltape.tracer.symptoms.analysis.unsent_results import has_news, is_over, unsent
from calltape.tracer.symptoms.catalogue import Entry

ENTRY = Entry(
    title="Call left unanswered",
    seen_when="Your code went on without answering a call.",
    likely_cause="Your code reads only the first call, or trusts the finish reason.",
    check="Answer every call of every reply.",
    traits=("after_the_reply", "quotes_id"),
)
_CALLING = ("", "tool_calls", "function_call", "tool_use", "completed")  # finish reasons that hide no call
# cause: the likely cause, the remedy
_ADVICE = {
    "result_not_sent": (
        "Your code ran the tool, and did not put its result into the history.",
        "Append the reply, and then one result for each of its calls.",
    ),
    "partly_answered": (
        "Your code reads only some of a reply's calls, usually the first.",
        "Loop over every call of the reply, or turn parallel calls off.",
    ),
    "finish_reason": (
        "Your code trusts the finish reason, which this server set to {finish} although the reply has a call.",
        "Look for calls in the message itself, whatever the finish reason is.",
    ),
    "result_lost": (
        "Your code trimmed or rebuilt the history, and kept a call without its result.",
        "Keep or drop a call and its result together.",
    ),
    "unanswered": (
        "Your code does not read the reply's calls, or skips a call that it cannot or will not run.",
        "Answer every call. If you do not run one, answer it with an error that says why.",
    ),
}


def find(facts: Facts) -> Iterator[Finding]:
    reported: set[int] = set()
    for ignored in chain(_left_open(facts), _dropped(facts)):
        if isinstance(ignored, Finding):
            yield ignored
        elif id(ignored[0]) not in reported:
            reported.add(id(ignored[0]))
            yield _finding(*ignored)
    yield from _at_the_end(facts)


def _left_open(facts: Facts) -> Iterator[tuple[Attempt, Round, bool] | Finding]:
    """Calls that a history holds without a result."""
    unanswered = [attempt for attempt in facts.attempts if attempt.result is None]
    # Some SDKs send a call back without its id, and it is then known by its arguments.
    by_mark = {
        (attempt.round.number, mark, attempt.call.name): attempt
        for attempt in unanswered
        for mark in (attempt.call.arguments, attempt.call.id)
    }
    for step, fault in facts.mispairings:
        if fault.cause != "unanswered" or not (call := fault.call):
            continue
        marks = (call.id,) if call.id else (call.arguments, call.id)
        if attempt := next(filter(None, (by_mark.get((step.follows or 0, mark, call.name)) for mark in marks)), None):
            yield attempt, step, fault.certain
            continue
        likely_cause, remedy = _ADVICE["result_lost"]
        yield make_finding(
            "ignored_call",
            "certain" if fault.certain else "suspected",
            "host",
            step,
            f"the call {shown(call.id)} to {named(call.name)} has no result.",
            cause="result_lost",
            likely_cause=likely_cause,
            remedy=remedy,
            tool=call.name,
            call_id=call.id,
            message_index=max(0, fault.index),
            evidence=call.id or call.name,
            expected="a result for each call",
        )


def _dropped(facts: Facts) -> Iterator[tuple[Attempt, Round, bool]]:
    """Calls that the next request neither repeats nor answers."""
    unknown = UnknownContent(facts.conversation)
    for step in () if facts.conversation.scope.incomplete else facts.conversation.steps:
        asked = facts.followed(step)
        if not asked or not is_whole(asked) or step.resends or step.exchange.cut or is_held(step):
            continue
        if is_summed_up(step):
            continue
        attempts = [attempt for attempt in facts.attempts_of[asked.number] if attempt.call.kind != "provider"]
        repeated = [call for message in step.new_messages for call in message.calls]
        # A forced call is how programs ask for structured output, and one that was cut off is rightly thrown away.
        if len(repeated) >= len(attempts) or tool_choice(asked)[1] or asked.reply.truncated:
            continue
        if any(parse(call.arguments).flaw == "concatenated" for call in repeated):
            continue  # the program glued the calls into one, which is a fault of its own
        ids = {call.id for call in repeated}
        for attempt in attempts:
            handed_over = attempt.tool and not facts.tool_for(step, attempt.call)
            if attempt.result or attempt.call.id in ids or handed_over or attempt.call.is_async:
                continue
            if not any(carries_result(message, attempt.call) for message in step.new_messages[-2:]):
                yield attempt, step, not unknown.is_in(step)


def _at_the_end(facts: Facts) -> Iterator[Finding]:
    """Calls that the program ended on. Only a wrapped or discovered function is known not to have run."""
    scope = facts.conversation.scope
    if not (scope.returned or is_over(scope)) or not facts.rounds or not is_whole(last := facts.rounds[-1]):
        return
    if last.actions or last.reply.truncated or tool_choice(last)[1]:
        return
    # A program that has already served a reply like this one stops for another reason, such as a cap on rounds.
    earlier = [a.round for a in facts.attempts if a.round is not last and (a.run or a.result)]
    if any(round_.reply.finish_reason == last.reply.finish_reason for round_ in earlier):
        return
    attempts = facts.attempts_of[last.number]
    hidden = "unanswered" if last.reply.finish_reason in _CALLING else "finish_reason"
    cause = "partly_answered" if any(attempt.run for attempt in attempts) else hidden
    owed = unsent(last, facts) if tool_choice(last)[0] != "required" else []
    if all(map(has_news, attempts)) and last.exchange.id not in scope.caught:  # an exception makes it a host_crash
        for attempt in owed:
            what = f"the loop ran the call {shown(attempt.call.id)} to {named(attempt.call.name)}, and ended "
            # The program may want the tool's output itself.
            yield _advised(attempt, "result_not_sent", "suspected", what + "without sending its result.")
    if not scope.returned and not (owed and cause == "finish_reason"):
        return  # a program that pauses for a person's approval ends in just this way
    for attempt in attempts:
        if attempt.call.name in scope.functions and not (attempt.run or attempt.call.is_async) and _could_run(attempt):
            what = f"the loop returned without running the call {shown(attempt.call.id)} to {named(attempt.call.name)}."
            # The program may also be waiting for a person's approval.
            is_certain = cause == "finish_reason" and scope.returned
            yield _advised(attempt, cause, "certain" if is_certain else "suspected", what)


def _could_run(attempt: Attempt) -> bool:
    value = attempt.parsed.value
    if attempt.tool is None or value is None:
        return False
    return not violations(value, attempt.tool.parameters, masked=True)


def _finding(attempt: Attempt, step: Round, is_certain: bool) -> Finding:
    asked, call = attempt.round, attempt.call
    if attempt.run and attempt.run.capture != "inferred":
        cause = "result_not_sent"
    elif any(asked.results):
        cause = "partly_answered"
    else:
        cause = "unanswered" if asked.reply.finish_reason in _CALLING else "finish_reason"
    what = f"the call {shown(call.id)} to {named(call.name)} has no result in round {step.number}."
    return _advised(attempt, cause, "certain" if is_certain else "suspected", what)


def _advised(attempt: Attempt, cause: str, confidence: Confidence, what: str) -> Finding:
    likely_cause, remedy = _ADVICE[cause]
    return attempt.finding(
        "ignored_call",
        confidence,
        "host",
        what,
        cause=cause,
        likely_cause=likely_cause.format(finish=shown(attempt.round.reply.finish_reason)),
        remedy=remedy,
        evidence=attempt.call.id or attempt.call.name,
        expected="a result for each call",
    )
