"""Finds where calls and results fail to pair up in the histories that the program sent.

`providers.pairing` walks each history. Here each fault is given once, at the first request that holds it, however often
the history is sent again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from calltape.tracer.jsontext import as_dict
from calltape.tracer.model import Conversation, Message, Round, ToolCall
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.pairing import HELD, Pairing, PairingFault, addressed_call, is_reply, lasting_ids
from calltape.tracer.providers.problems import RequestProblem
from calltape.tracer.providers.request_check import check_request
from calltape.tracer.providers.vocabulary import has_unknown_member, has_unknown_part
from calltape.tracer.reader.history import server_ids
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms.text import phrases

_OF_ABSENCE = ("unanswered", "orphan_result")
_LABEL = 100  # characters at the start of a message that may label it as a result
# Most servers that issue shared ids, or none, also take them. So these count only in a request that was refused.
_ID_CAUSES: dict[int | None, tuple[str, ...]] = {400: ("shared_id", "empty_id"), 422: ("empty_id",)}


def mispairings(conversation: Conversation) -> Iterator[tuple[Round, PairingFault]]:
    seen, lasting, unknown = set(), lasting_calls(conversation.steps), UnknownContent(conversation)
    for step in () if conversation.scope.incomplete else conversation.steps:
        if step.resends or step.exchange.cut:
            continue
        followed = conversation.rounds[step.follows - 1] if step.follows else None
        for fault in _pairing(step, followed, lasting, conversation).faults(_start(step, followed)):
            if fault.cause == "unanswered" and _is_cut_short(step, conversation):
                continue
            if _may_answer_the_unseen(step, fault):
                continue
            mark = (fault.cause, fault.call, fault.result)
            if mark not in seen or fault.index == HELD or (followed and fault.index >= step.first_new):
                is_in_doubt = unknown.is_in(step) or (fault.cause in _OF_ABSENCE and _takes_other_items(step))
                yield step, replace(fault, certain=not is_in_doubt)
                seen.add(mark)


def lasting_calls(steps: Sequence[Round]) -> set[str | None]:
    """Gives the ids of the calls in these rounds whose result may come at any later time."""
    replies = (step.reply.message for step in steps if step.reply.message)
    return lasting_ids([*chain.from_iterable(step.new_messages for step in steps), *replies])


def problems_of(round_: Round, conversation: Conversation) -> list[RequestProblem]:
    """Lists the reasons for which a strict server would refuse a round's request."""
    earlier = conversation.rounds[: round_.number - 1]
    return check_request(round_.exchange.api, round_.request, [each.reply for each in earlier], lasting_calls(earlier))


class UnknownContent:
    """Tells which requests hold something that calltape does not know. Each message is looked at once."""

    def __init__(self, conversation: Conversation) -> None:
        self._steps = conversation.steps
        self._in_history: dict[int | None, bool] = {None: False}  # by the round's number

    def is_in(self, step: Round) -> bool:
        for each in self._steps[len(self._in_history) - 1 : step.number]:
            self._in_history[each.number] = self._in_history[each.follows] or any(
                map(has_unknown_part, each.new_messages)
            )
        return self._in_history[step.number] or has_unknown_member(PROVIDERS[step.exchange.api], step.request)


def _takes_other_items(step: Round) -> bool:
    """Whether the server has taken a request in a conversation to which other requests can add calls and results."""
    return bool(server_ids(step.exchange.api, step.request.get)[1]) and step.exchange.status != 400


def _may_answer_the_unseen(step: Round, fault: PairingFault) -> bool:
    """Whether the server has taken a result that may be for an async call from before the recording began."""
    return fault.cause == "orphan_result" and step.unseen and is_held(step) and step.exchange.status == 200


def _held_calls(step: Round, followed: Round | None, conversation: Conversation) -> Sequence[ToolCall] | None:
    said = followed.reply.message if followed else None
    if not is_held(step):
        return said.calls if said and is_summed_up(step) else ()
    # Some instrumentations write the id of a call's item for that of the call.
    has_item_ids = (
        conversation.scope.source == "otlp" and said and any((c.id or "").startswith("fc_") for c in said.calls)
    )
    return said.calls if said and not has_item_ids else None


def is_summed_up(step: Round) -> bool:
    """Whether a summary stands where the request would repeat the reply before it."""
    return step.compacted and any(message.summary for message in step.new_messages)


def _pairing(step: Round, followed: Round | None, lasting: set[str | None], conversation: Conversation) -> Pairing:
    rules = PROVIDERS[step.exchange.api].HISTORY_RULES
    if conversation.scope.source == "otlp" and is_held(step) and rules.result_role == "tool":
        rules = replace(rules, results_follow_calls=False)  # the spans were of the Responses API
    has_results = is_held(step) and any(message.results for message in step.messages)
    was_answered_apart = followed is not None and all(followed.results)
    return Pairing(
        step.messages,
        rules,
        held=_held_calls(step, followed, conversation),
        held_is_optional=is_summed_up(step) or (_takes_other_items(step) and (was_answered_apart or not has_results)),
        hides_calls=step.compacted or any(map(step.request.get, rules.stored)),
        lasting=lasting,
        carries_result=carries_result,
        continues=bool(followed),
        first_new=step.first_new,
        id_causes=_ID_CAUSES.get(step.exchange.status, ()),
    )


def _start(step: Round, followed: Round | None) -> int:
    """Finds where the part begins that the followed request has not already shown to be sound or not."""
    messages, start, before = step.messages, step.first_new, followed.messages if followed else ()
    if not before or is_held(step) or is_summed_up(step) or messages[1:start] != before[1:]:
        return 0
    adjacent = PROVIDERS[step.exchange.api].HISTORY_RULES.results_follow_calls
    if adjacent and start < len(messages) and is_reply(messages[start]):
        return start
    while start and messages[start - 1].role != "assistant":
        start -= 1
    while start and messages[start - 1].role in ("assistant", ""):
        start -= 1
    return start


def _is_cut_short(step: Round, conversation: Conversation) -> bool:
    """A log may end between two results, and a result with the assistant's role reads as a reply."""
    if step is conversation.tail:
        return bool(step.messages[-1].results)
    return bool(step.reply.message and (step.reply.message.results or addressed_call(step.reply.message)))


def carries_result(message: Message, call: ToolCall) -> bool:
    """Whether a message that is no result is meant as this call's."""
    if addressed_call(message) or (call.name and as_dict(message.raw).get("name") == call.name):
        return True
    start = message.text[:_LABEL].strip()
    labelled = phrases.pattern("failure.result_label").match(phrases.folded(start).replace(call.name.lower(), "tool"))
    return bool(labelled) or (start.startswith(('{"', "{'", "[{")) and message.text.rstrip().endswith(("}", "]")))
