"""A result is mis-addressed or misplaced in the history that the host sent."""

from collections.abc import Iterator

from calltape.tracer.model import Finding
from calltape.tracer.symptoms.facts import Facts, finding
from calltape.tracer.symptoms.histories import Slip
from calltape.tracer.symptoms.wording import shown

# cause: what was there, the likely cause, the remedy
_TEXTS = {
    "wrong_id": (
        "the result answers {sent}, but the open call is {wanted}.",
        "The host makes up the id, or keeps one from another call.",
        "Send back the call's own id, {wanted}, as {field}.",
    ),
    "missing_id": (
        "the result has no {field}, and the open call is {wanted}.",
        "The host leaves the id out when it builds the result.",
        "Send back the call's own id, {wanted}, as {field}.",
    ),
    "repeated_id": (
        "a second result answers {sent}, and the call {wanted} gets none.",
        "The host uses one call's id for every result of the reply.",
        "Give each result the id of its own call: here {wanted}.",
    ),
    "repeated_result": (
        "the call {sent} is answered a second time.",
        "The host appends the result twice, often on a retry.",
        "Send exactly one result for each call.",
    ),
    "orphan_result": (
        "the result answers {sent}, but the message before it makes no such call.",
        "The host did not append the model's reply, or trimmed the history between a call and its result.",
        "Append the reply with its calls before the results, and trim a call and its results together.",
    ),
    "wrong_role": (
        "the result for {wanted} is sent with the role {role}.",
        "The host builds the result as another kind of message.",
        "Send it with the role {right_role}, and {wanted} as {field}.",
    ),
    "message_between": (
        "a message with the role {role} stands between the call {wanted} and its result.",
        "The host adds a message before every call of the reply is answered.",
        "Send all results directly after the reply, and move this message behind them.",
    ),
    "text_before_result": (
        "other content stands before the result for {wanted}.",
        "The host puts text at the start of the message that carries the results.",
        "Put every tool_result block first, and text after them.",
    ),
}
_ID_FIELDS = {"chat": "tool_call_id", "responses": "call_id", "anthropic": "tool_use_id"}


def find(facts: Facts) -> Iterator[Finding]:
    for slip in facts.slips:
        if slip.cause in _TEXTS:
            yield _finding(slip, _tool(slip, facts))


def _tool(slip: Slip, facts: Facts) -> str:
    if slip.call or not slip.result:
        return slip.call.name if slip.call else ""
    asked = facts.attempts_of.get(slip.step.follows or 0, ())
    return next((attempt.call.name for attempt in asked if attempt.result is slip.result), slip.result.name)


def _finding(slip: Slip, tool: str) -> Finding:
    api, role = slip.step.exchange.api, slip.step.messages[slip.index].role
    sent, wanted = (slip.result and slip.result.call_id) or "", (slip.call and slip.call.id) or ""
    right_role = "user" if api == "anthropic" else "tool"
    values = {"sent": sent, "wanted": wanted, "role": role, "right_role": right_role}
    words = {name: shown(value) for name, value in values.items()} | {"field": _ID_FIELDS[api]}
    what, likely_cause, remedy = (text.format_map(words) for text in _TEXTS[slip.cause])
    by_role = slip.cause in ("wrong_role", "message_between")
    return finding(
        "id_mismatch",
        "certain",
        "host",
        slip.step,
        what,
        cause=slip.cause,
        likely_cause=likely_cause,
        remedy=remedy,
        tool=tool,
        call_id=wanted or sent or None,
        message_index=slip.index,
        evidence=role if by_role else sent,
        expected=right_role if by_role else wanted,
    )
