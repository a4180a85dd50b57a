"""Finds where calls and results fail to pair up in the histories that the program sent.

`providers.pairing` walks each history. Here each fault is given once, at the first request that holds it, however often
the history is sent again.
"""

from collections.abc import Iterator

from calltape.tracer.jsontext import as_dict
from calltape.tracer.model import Conversation, Message, Round, ToolCall
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.pairing import HELD, Pairing, PairingFault, addressed_call, is_reply
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms.text import phrases

_LABEL = 100  # characters at the start of a message that may label it as a result
# Most servers that issue shared ids, or none, also take them. So these count only in a request that was refused.
_ID_CAUSES: dict[int | None, tuple[str, ...]] = {400: ("shared_id", "empty_id"), 422: ("empty_id",)}


def mispairings(conversation: Conversation) -> Iterator[tuple[Round, PairingFault]]:
    seen = set()
    for step in () if conversation.scope.incomplete else conversation.steps:
        if step.resends or step.exchange.cut:
            continue
        followed = conversation.rounds[step.follows - 1] if step.follows else None
        for fault in _pairing(step, followed).faults(_start(step, followed)):
            if fault.cause == "unanswered" and _is_cut_short(step, conversation):
                continue
            mark = (fault.cause, fault.call, fault.result)
            if mark not in seen or fault.index == HELD or (followed and fault.index >= step.first_new):
                yield step, fault
                seen.add(mark)


def _pairing(step: Round, followed: Round | None) -> Pairing:
    last_reply = followed.reply.message if followed else None
    return Pairing(
        step.messages,
        PROVIDERS[step.exchange.api].HISTORY_RULES,
        held=(last_reply.calls if last_reply else None) if is_held(step) else (),
        carries_result=carries_result,
        continues=bool(followed),
        first_new=step.first_new,
        id_causes=_ID_CAUSES.get(step.exchange.status, ()),
    )


def _start(step: Round, followed: Round | None) -> int:
    """Finds where the part begins that the followed request has not already shown to be sound or not."""
    messages, start, before = step.messages, step.first_new, followed.messages if followed else ()
    if not before or is_held(step) or messages[1:start] != before[1:]:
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
