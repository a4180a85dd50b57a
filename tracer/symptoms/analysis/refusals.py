"""Works out why a request failed: first by its status and the provider's words, then by what the recording shows.

The first answer is part of a finding's key. So whatever else is learnt goes into `_narrowed`, and never changes it.
"""

import re
from dataclasses import dataclass, replace

from calltape.tracer.jsontext import as_dict
from calltape.tracer.model import Conversation, Failure, Round
from calltape.tracer.providers.problems import RequestProblem
from calltape.tracer.providers.request_check import check_request
from calltape.tracer.symptoms.analysis import context_window
from calltape.tracer.symptoms.analysis.context_window import Contents
from calltape.tracer.symptoms.text import phrases

_UNEXPLAINED = ("refused", "server_error", "reasoning_dropped")  # some servers answer a bad request with 500
_OF_THE_REQUEST = (400, 422, 500)  # any other status tells of the address, a gateway or the load
_OF_REASONING = re.compile(r"reasoning|thinking|signature|思考|推理", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Refusal:
    error: Failure
    general_cause: str
    cause: str
    problems: tuple[RequestProblem, ...] = ()  # those that the request before it did not have, likeliest first
    contents: Contents | None = None  # of a request that is too long
    outgrown: tuple[float, float, int] | None = None  # the size before, the size now, and the context between them


def refusals(conversation: Conversation, errors: dict[int, Failure]) -> dict[int, Refusal]:
    """Explains the error of each round. Both are keyed by the round's number."""
    served = [round_ for round_ in conversation.rounds if round_.number not in errors]
    explained, checked = {}, 0
    for number, error in errors.items():
        round_ = conversation.rounds[number - 1]
        followed = conversation.rounds[round_.follows - 1] if round_.follows else None
        cause = _cause(round_, error, followed)
        refusal = explained[number] = Refusal(error, cause, cause)
        is_whole = not (round_.exchange.cut or conversation.scope.incomplete)
        if cause in (*_UNEXPLAINED, "context_length") and is_whole and checked < context_window.MOST_WEIGHED:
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


def _narrowed(refusal: Refusal, round_: Round, conversation: Conversation, served: list[Round]) -> Refusal:
    if refusal.cause == "context_length":
        return replace(refusal, contents=context_window.contents_of(round_))
    if phrases.has("failure.no_credit", phrases.folded(refusal.error.message[:1000])):
        return replace(refusal, cause="auth")
    was_served_later = any(each.resends == (round_.resends or round_.number) for each in served)
    if round_.exchange.status not in _OF_THE_REQUEST or (was_served_later and refusal.cause == "server_error"):
        return refusal
    followed = next((each for each in served if each.number == round_.follows), None)
    accepted = {problem.kind for problem in _problems(followed, conversation)} if followed else set()
    problems = [problem for problem in _problems(round_, conversation) if problem.kind not in accepted]
    outgrown = _outgrown(round_, followed, served) if followed else None
    # Many servers send reasoning that they do not want back, so any other reason is likelier unless the error tells.
    if (outgrown or refusal.cause == "server_error") and not _OF_REASONING.search(refusal.error.message):
        problems = [problem for problem in problems if problem.kind != "reasoning_dropped"]
    problems.sort(key=lambda problem: (problem.echoed, problem.kind == "reasoning_dropped"))
    if problems:
        cause = "reasoning_dropped" if problems[0].kind == "reasoning_dropped" else "refused"
        return replace(refusal, cause=refusal.cause if problems[0].echoed else cause, problems=tuple(problems))
    if outgrown:
        return replace(refusal, cause="context_length", contents=context_window.contents_of(round_), outgrown=outgrown)
    was_taken_before = refusal.cause == "reasoning_dropped" and refusal.cause in accepted
    return replace(refusal, cause="refused") if was_taken_before else refusal


def _problems(round_: Round, conversation: Conversation) -> list[RequestProblem]:
    replies = [earlier.reply for earlier in conversation.rounds[: round_.number - 1]]
    return check_request(round_.exchange.api, round_.request, replies)


def _outgrown(round_: Round, followed: Round, served: list[Round]) -> tuple[float, float, int] | None:
    """Finds a usual size of context that this request is the first to pass, and that the model was never seen to."""
    before, now = context_window.grown_to(round_, followed)
    most_served = max((context_window.counted(each) for each in served if each.model == round_.model), default=0)
    window = context_window.window_between(max(before, most_served), now, round_)
    return (before, now, window) if window else None
