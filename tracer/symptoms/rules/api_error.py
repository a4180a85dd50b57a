"""The provider refused a request or broke off, also inside a stream with status 200."""

from collections.abc import Iterator

from calltape.tracer.jsontext import as_dict
from calltape.tracer.model import Failure, Finding, Round, Side
from calltape.tracer.providers import sse
from calltape.tracer.providers.request_check import check_request
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, error_of, is_whole, make_finding
from calltape.tracer.symptoms.analysis.message_format import one_line
from calltape.tracer.symptoms.catalogue import Entry
from calltape.tracer.symptoms.text import phrases

ENTRY = Entry(
    title="Provider refused or broke off",
    seen_when="The provider answered with an error, or sent one in the middle of a stream.",
    likely_cause="The request was invalid, or the provider had a failure of its own.",
    check="If another finding caused it, fix that one. Otherwise read the error, and retry.",
)
_MOST_CHECKED = 16  # requests in one conversation; each check reads a whole history
# cause: whose fault, the likely cause, the remedy
_ADVICE: dict[str, tuple[Side, str, str]] = {
    "connection": ("provider", "The connection failed or timed out.", "Check the base URL and the timeout, and retry."),
    "auth": ("provider", "The API key is wrong, or lacks permission or credit.", "Check the key and its account."),
    "rate_limit": ("provider", "A rate limit or a quota was reached.", "Wait and retry, or ask for a higher limit."),
    "server_error": ("provider", "The provider failed or is overloaded.", "Retry, waiting longer each time."),
    "broken_reply": (
        "provider",
        "The provider failed after it had sent status 200.",
        "Treat the reply as failed, run none of its calls, and retry.",
    ),
    "call_rejected": (
        "model",
        "The server checks the model's call, and refused it.",
        "Retry. If it happens again, describe the tool named in the error more clearly, or relax its schema.",
    ),
    "context_length": (
        "host",
        "The history and the tool definitions do not fit into the model's context.",
        "Shorten long results, or trim old rounds, each call together with its results.",
    ),
    "reasoning_dropped": (
        "host",
        "Your code sent the reply back without the reasoning or the signature that came with its calls.",
        "Append the reply as it came, with all its fields.",
    ),
    "refused": ("host", "The server rejects the request.", "Fix the field or message that its error names."),
}


def find(facts: Facts) -> Iterator[Finding]:
    checked = 0
    for round_ in facts.rounds:
        if not (error := error_of(round_)):
            if _just_ends(round_) and not _was_served(facts.attempts_of[round_.number]):
                yield _unended(round_)
            continue
        if round_.exchange.error and any(action.kind == "timeout" for action in round_.actions):
            continue  # a guard cut the request short
        status, cause = round_.exchange.status, _cause(round_, error, facts.followed(round_))
        side, likely_cause, remedy = _ADVICE[cause]
        if cause in ("refused", "server_error") and checked < _MOST_CHECKED:  # some answer a bad request with 500
            checked += 1
            likely_cause += _flaw_of_request(round_, facts)
        what = f"the provider answered {status}" if status and status >= 400 else "the reply broke off"
        yield make_finding(
            "api_error",
            "certain",
            side,
            round_,
            f"{what if status else 'the request failed'}: {one_line(error.message or error.type)}",
            cause=cause,
            likely_cause=likely_cause,
            remedy=remedy,
            evidence=error.message,
        )


def _flaw_of_request(round_: Round, facts: Facts) -> str:
    """Quotes what a strict server would refuse in the request, if that was kept whole."""
    if round_.exchange.cut or facts.conversation.scope.incomplete:
        return ""
    replies = [earlier.reply for earlier in facts.rounds[: round_.number - 1]]
    problems = check_request(round_.exchange.api, round_.request, replies)
    worst = min(problems, key=lambda problem: problem.echoed, default=None)
    return f" The request is not valid. {one_line(worst.message, 400)}" if worst else ""


def _just_ends(round_: Round) -> bool:
    exchange = round_.exchange
    open_ended = exchange.streamed and round_.reply.finish_reason in ("", "in_progress")
    return open_ended and not sse.has_end_mark(exchange.body) and is_whole(round_)


def _was_served(attempts: list[Attempt]) -> bool:
    """Whether every call was valid JSON and got a result. Then the stream was whole, however it ended."""
    return bool(attempts) and all(attempt.result and not attempt.parsed.flaw for attempt in attempts)


def _unended(round_: Round) -> Finding:
    side, _, remedy = _ADVICE["broken_reply"]
    return make_finding(
        "api_error",
        "suspected",
        side,
        round_,
        "the stream ends with neither a finish reason nor a closing event.",
        cause="broken_reply",
        likely_cause="The server or a proxy closed the stream early, which SDKs take for its end.",
        remedy=remedy,
    )


def _cause(round_: Round, error: Failure, followed: Round | None) -> str:
    status, said = round_.exchange.status or 0, phrases.folded(f"{error.type} {error.message[:1000]}")
    if status in (401, 402, 403):
        return "auth"
    if status == 429:
        return "rate_limit"
    if status == 413 or phrases.pattern("failure.context_length").search(said):
        return "context_length"
    if phrases.pattern("failure.call_rejected").search(said):
        return "call_rejected"
    if status == 408 or (status < 400 and round_.exchange.error and error.module):
        return "connection"
    if status < 400:
        return "broken_reply" if status else "connection"
    if status >= 500:
        return "server_error"
    return "reasoning_dropped" if followed and _lost_reasoning(followed, round_) else "refused"


def _lost_reasoning(followed: Round, round_: Round) -> bool:
    said, echoes = followed.reply.message, [message for message in round_.new_messages if message.role == "assistant"]
    if not said or not said.calls or not echoes:
        return False
    if said.reasoning:
        return not any(message.reasoning for message in echoes)
    signed = "thought_signature" in str(as_dict(said.raw).get("tool_calls"))
    return signed and "thought_signature" not in str([message.raw for message in echoes])
