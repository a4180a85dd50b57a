"""The provider refused a request or broke off, also inside a stream with status 200."""

from collections.abc import Iterator

from calltape.tracer.model import Finding, Round, Side
from calltape.tracer.providers import sse
from calltape.tracer.providers.base import THREAD_REFUSALS
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, is_whole, make_finding
from calltape.tracer.symptoms.analysis.message_format import named, one_line, shown
from calltape.tracer.symptoms.analysis.refusals import Refusal
from calltape.tracer.symptoms.catalogue import Entry
from calltape.tracer.symptoms.rules import api_error_advice
from calltape.tracer.symptoms.rules.api_error_advice import Advice

ENTRY = Entry(
    title="Provider refused or broke off",
    seen_when="The provider answered with an error, or sent one in the middle of a stream.",
    likely_cause="The request was invalid, or the provider had a failure of its own.",
    check="If another finding caused it, fix that one. Otherwise change the part of the request that it names.",
)
_NEAR = 16  # rounds within which an SDK sends a request again
# For the causes that do not lie in the request: whose fault it is, the likely cause, the remedy.
_ADVICE: dict[str, tuple[Side, str, str]] = {
    "connection": ("provider", "The connection failed or timed out.", "Check the base URL, the proxy and the timeout."),
    "auth": (
        "provider",
        "The API key is wrong, or lacks permission or credit.",
        "Check that the key is for this base URL, and that its account may use {model} and has credit.",
    ),
    "rate_limit": (
        "provider",
        "A rate limit or a quota was reached.",
        "Send fewer requests or tokens a minute, or ask for a higher limit.",
    ),
    "server_error": (
        "provider",
        "The provider failed or is overloaded.",
        "If it lasts, fall back to another model than {model}.",
    ),
    "broken_reply": (
        "provider",
        "The provider failed after it had sent status 200.",
        "Treat the reply as failed, and run none of its calls.",
    ),
    "call_rejected": (
        "model",
        "The server checks the model's call, and refused it.",
        "If it happens again, describe {tool} more clearly, or relax its schema.",
    ),
}
# By what has run out: the likely cause, the remedy.
_SPENT = {
    "credit": (
        "The account's credit is spent, or it has reached its limit on spending.",
        "Add credit or raise that limit, or use another account's key. Retrying will not help.",
    ),
    "quota": (
        "The quota for a day or a longer period is used up.",
        "Use another model than {model} or ask for a higher quota. A retry helps only once the quota has been reset.",
    ),
}


def find(facts: Facts) -> Iterator[Finding]:
    resent = {round_.resends for round_ in facts.rounds}
    for round_ in facts.rounds:
        if not (refusal := facts.refusals.get(round_.number)):
            if _just_ends(round_) and not _was_served(facts.attempts_of[round_.number]):
                yield _unended(round_, was_resent=round_.number in resent)
            continue
        if round_.exchange.error and any(action.kind == "timeout" for action in round_.actions):
            continue  # a guard cut the request short
        if refusal.error.type in THREAD_REFUSALS and _was_sent_whole(round_, facts):
            continue
        side: Side
        if refusal.spent:
            side, (likely_cause, remedy) = "provider", _SPENT[refusal.spent]
            remedy = remedy.format(model=_model(round_))
        elif refusal.cause in _ADVICE:
            side, likely_cause, _ = _ADVICE[refusal.cause]
            remedy = _remedy(refusal.cause, round_, was_resent=round_.number in resent)
            if refusal.problems:  # the server chokes on what it has sent itself
                likely_cause, remedy = api_error_advice.of_problem(refusal.problems[0])
            likely_cause, remedy = api_error_advice.of_server_flags(refusal) or (likely_cause, remedy)
        else:
            side, (likely_cause, remedy) = "host", _of_the_request(refusal, round_, facts)
        error, status = refusal.error, round_.exchange.status
        what = f"the provider answered {status}" if status and status >= 400 else "the reply broke off"
        yield make_finding(
            "api_error",
            "certain",
            side,
            round_,
            f"{what if status else 'the request failed'}: {one_line(error.message or error.type)}",
            cause=refusal.cause,
            general_cause=refusal.general_cause,
            likely_cause=likely_cause,
            remedy=remedy,
            evidence=error.message,
        )


def _was_sent_whole(refused: Round, facts: Facts) -> bool:
    """Whether the SDK has got over the refusal of a thread, by sending the history that the thread had."""
    later = facts.rounds[refused.number : refused.number + _NEAR]
    return any(each.follows == refused.follows and not is_held(each) and not each.reply.error for each in later)


def _model(round_: Round) -> str:
    return shown(round_.model) if round_.model else "this model"


def _of_the_request(refusal: Refusal, round_: Round, facts: Facts) -> Advice:
    if refusal.cause == "context_length":
        return api_error_advice.of_length(refusal, round_)
    if refusal.problems:
        return api_error_advice.of_problem(refusal.problems[0])
    if refusal.cause == "reasoning_dropped":
        return api_error_advice.of_lost_reasoning()
    accepted = None if round_.follows in facts.refusals else facts.followed(round_)
    return api_error_advice.of_unexplained(refusal, round_, accepted)


def _remedy(cause: str, round_: Round, *, was_resent: bool) -> str:
    """Advises a retry only where one may help, and nobody has made it."""
    said = round_.reply.error.message if round_.reply.error else ""
    tool = next((named(tool.name) for tool in round_.tools if tool.name in said), "")
    remedy = _ADVICE[cause][2].format(model=_model(round_), tool=tool)
    if cause == "call_rejected" and not tool:
        remedy = "Name only offered tools in the prompt, and force no call that the model may not want to make."
    if cause == "auth" or was_resent or round_.resends:
        return remedy
    if round_.exchange.attempts > 1:
        return f"The SDK's {round_.exchange.attempts} tries were not enough. {remedy}"
    return f"Retry, waiting longer each time. {remedy}"


def _just_ends(round_: Round) -> bool:
    exchange = round_.exchange
    open_ended = exchange.streamed and round_.reply.finish_reason in ("", "in_progress")
    return open_ended and not sse.has_end_mark(exchange.body) and is_whole(round_)


def _was_served(attempts: list[Attempt]) -> bool:
    """Whether every call was valid JSON and got a result. Then the stream was whole, however it ended."""
    return bool(attempts) and all(attempt.result and not attempt.parsed.flaw for attempt in attempts)


def _unended(round_: Round, *, was_resent: bool) -> Finding:
    return make_finding(
        "api_error",
        "suspected",
        "provider",
        round_,
        "the stream ends with neither a finish reason nor a closing event.",
        cause="broken_reply",
        likely_cause="The server or a proxy closed the stream early, which SDKs take for its end.",
        remedy=_remedy("broken_reply", round_, was_resent=was_resent),
    )
