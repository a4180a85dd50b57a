"""Works out why a request failed: first by its status and the provider's words, then by what the recording shows.

The first answer is part of a finding's key. So whatever else is learnt only narrows it down, and never changes it.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from calltape.tracer.jsontext import as_dict, as_text, loads_or
from calltape.tracer.model import Conversation, Failure, Json, Round
from calltape.tracer.providers.problems import RequestProblem
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms.analysis import context_window
from calltape.tracer.symptoms.analysis.context_window import Contents
from calltape.tracer.symptoms.analysis.pairing_errors import problems_of
from calltape.tracer.symptoms.text import phrases

_UNEXPLAINED = ("refused", "server_error", "reasoning_dropped")  # some servers answer a bad request with 500
_OF_THE_REQUEST = (400, 422, 500)  # any other status tells of the address, a gateway or the load
_MAY_HIDE_ANOTHER = (*_UNEXPLAINED, "broken_reply")
_READ = 4000  # characters of an error's body
_OF_REASONING = re.compile(r"reasoning|thinking|signature|思考|推理", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Refusal:
    error: Failure
    general_cause: str
    cause: str
    problems: tuple[RequestProblem, ...] = ()  # those that the request before it did not have, likeliest first
    contents: Contents | None = None  # of a request that is too long
    outgrown: tuple[float, float, int] | None = None  # the size before, the size now, and the context between them
    spent: Literal["", "credit", "quota"] = ""  # what has run out, so that a retry soon after is of no use


def refusals(conversation: Conversation, errors: dict[int, Failure]) -> dict[int, Refusal]:
    """Explains the error of each round. Both are keyed by the round's number."""
    served = [round_ for round_ in conversation.rounds if round_.number not in errors]
    explained, checked = {}, 0
    for number, error in errors.items():
        round_ = conversation.rounds[number - 1]
        followed = conversation.rounds[round_.follows - 1] if round_.follows else None
        cause = _cause(round_, error, followed)
        refusal = explained[number] = _by_its_words(Refusal(error, cause, cause), round_)
        is_whole = not (round_.exchange.cut or conversation.scope.incomplete)
        if refusal.cause in (*_UNEXPLAINED, "context_length") and is_whole and checked < context_window.MOST_WEIGHED:
            checked += 1
            explained[number] = _narrowed(refusal, round_, conversation, served)
    return explained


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


def _by_its_words(refusal: Refusal, round_: Round) -> Refusal:
    """Reads all of the error, since the telling part may be its code, its details, or what a gateway was told."""
    if round_.exchange.error:
        return refusal
    body = as_dict(round_.reply.body)
    error = _with_upstream(refusal.error, as_dict(body.get("error")))
    said = phrases.folded(
        f"{error.type} {error.message[:_READ]} {as_text(body.get('error') or body.get('code'))[:_READ]}"
    )
    refusal = replace(refusal, error=error)
    is_passing = phrases.has("refusals.passing_quota", f"{said} {round_.exchange.url}")
    has_no_quota = phrases.has("refusals.no_quota", said)
    is_rate_limit = refusal.cause == "rate_limit" and phrases.has("refusals.rate_limit", said)
    has_no_credit = phrases.has("refusals.no_credit", said) and not is_rate_limit
    if round_.exchange.status == 402 or has_no_credit or (has_no_quota and not is_passing):
        return replace(refusal, cause="auth", spent="credit")
    if refusal.cause == "rate_limit" or has_no_quota:
        return replace(refusal, cause="rate_limit", spent="quota" if phrases.has("refusals.long_quota", said) else "")
    if refusal.cause not in _MAY_HIDE_ANOTHER:
        return refusal
    if phrases.has("refusals.too_long", said) and not phrases.has("refusals.reply_limit", said):
        return replace(refusal, cause="context_length")
    return replace(refusal, cause="auth") if phrases.has("refusals.wrong_key", said) else refusal


def _with_upstream(error: Failure, fields: dict[str, Json]) -> Failure:
    """Adds the words of the provider behind a gateway, where OpenRouter keeps them."""
    if not (raw := as_text(as_dict(fields.get("metadata")).get("raw"))[:_READ]):
        return error
    inner = as_dict(loads_or(raw, None))
    words = as_text((as_dict(inner.get("error")) or inner).get("message")) or raw
    return replace(error, message=f"{error.message}: {words}")


def _contents(round_: Round, conversation: Conversation) -> Contents:
    """Counts a history that the server holds by the tokens of the request before."""
    contents = context_window.contents_of(round_)
    if not (round_.follows and is_held(round_)):
        return contents
    before = context_window.counted(conversation.rounds[round_.follows - 1])
    return replace(contents, history=contents.history + max(0, before - contents.definitions - contents.prompt))


def _narrowed(refusal: Refusal, round_: Round, conversation: Conversation, served: list[Round]) -> Refusal:
    if refusal.cause == "context_length":
        return replace(refusal, contents=_contents(round_, conversation))
    was_served_later = any(each.resends == (round_.resends or round_.number) for each in served)
    if round_.exchange.status not in _OF_THE_REQUEST or (was_served_later and refusal.cause == "server_error"):
        return refusal
    followed = next((each for each in served if each.number == round_.follows), None)
    accepted = {problem.kind for problem in problems_of(followed, conversation)} if followed else set()
    problems = [problem for problem in problems_of(round_, conversation) if problem.kind not in accepted]
    outgrown = _outgrown(round_, followed, served) if followed else None
    # Many servers send reasoning that they do not want back, so any other reason is likelier unless the error tells.
    if (outgrown or refusal.cause == "server_error") and not _OF_REASONING.search(refusal.error.message):
        problems = [problem for problem in problems if problem.kind != "reasoning_dropped"]
    problems.sort(key=lambda problem: (problem.echoed, problem.kind == "reasoning_dropped"))
    if problems:
        cause = "reasoning_dropped" if problems[0].kind == "reasoning_dropped" else "refused"
        return replace(refusal, cause=refusal.cause if problems[0].echoed else cause, problems=tuple(problems))
    if outgrown:
        return replace(refusal, cause="context_length", contents=_contents(round_, conversation), outgrown=outgrown)
    was_taken_before = refusal.cause == "reasoning_dropped" and refusal.cause in accepted
    return replace(refusal, cause="refused") if was_taken_before else refusal


def _outgrown(round_: Round, followed: Round, served: list[Round]) -> tuple[float, float, int] | None:
    """Finds a usual size of context that this request is the first to pass, and that the model was never seen to."""
    before, now = context_window.grown_to(round_, followed)
    most_served = max((context_window.counted(each) for each in served if each.model == round_.model), default=0)
    window = context_window.window_between(max(before, most_served), now, round_)
    return (before, now, window) if window else None
