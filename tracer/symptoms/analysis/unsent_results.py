"""Tells when the model is owed a result that it will never get."""

from calltape.tracer.jsontext import as_dict, as_text
from calltape.tracer.model import Failure, Round, Scope
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, is_whole, tool_choice
from calltape.tracer.symptoms.analysis.pairing_errors import carries_result
from calltape.tracer.symptoms.text import phrases
from calltape.tracer.symptoms.text.did_you_mean import words_of

_READ = 500  # characters of a tool's name or output


def is_over(scope: Scope) -> bool:
    """Tells whether the program is known to be done with a conversation, and neither crashed nor was killed in it."""
    return (scope.returned or scope.left) and not scope.error


def caught_in(round_: Round, scope: Scope) -> Failure | None:
    """Gives the exception that the loop had after a tool of this round had run."""
    kept = scope.caught.get(round_.exchange.id)
    return Failure(*(kept.get(key, "") for key in ("type", "message", "module", "traceback"))) if kept else None


def unsent(round_: Round, facts: Facts) -> list[Attempt]:
    """Lists the calls of a round that have no result, although the program has moved on and the model is owed one."""
    conversation, attempts = facts.conversation, facts.attempts_of[round_.number]
    following = facts.rounds[round_.number : round_.number + 1]
    if not (following or is_over(conversation.scope)) or conversation.scope.incomplete:
        return []
    if not is_whole(round_) or round_.actions or tool_choice(round_)[1]:
        return []
    if _pauses(caught_in(round_, conversation.scope)) or any(map(ends_the_turn, attempts)):
        return []
    sent = [message for step in following for message in step.new_messages[-2:] if not message.results]
    waiting = (
        attempt
        for attempt in attempts
        if attempt.call.kind != "provider" and not (attempt.result or attempt.call.is_async)
    )
    return [attempt for attempt in waiting if not any(carries_result(message, attempt.call) for message in sent)]


def has_news(attempt: Attempt) -> bool:
    """Tells whether a call's run gave something new. A tool that takes an extraction at most gives it back."""
    run = attempt.run
    if not run or not run.finished or run.error or run.output is None:
        return False
    output = run.output["value"] if {"$type", "value"} <= as_dict(run.output).keys() else run.output
    given = as_dict(attempt.parsed.value)
    return output not in (given, run.input, *given.values())


def ends_the_turn(attempt: Attempt) -> bool:
    """Tells whether a call is the model's answer, or waits for a person."""
    if phrases.has("endings.final_tool", " ".join(words_of(attempt.call.name[:_READ]))):
        return True
    if not (run := attempt.run):
        return False
    if run.role not in ("", "agent") and (run.role == "pause" or not run.error):
        return True
    return _pauses(run.error) or phrases.has("endings.awaits_approval", phrases.folded(as_text(run.output)[:_READ]))


def _pauses(error: Failure | None) -> bool:
    return bool(error and phrases.has("endings.pause_exception", error.type.lower()))
