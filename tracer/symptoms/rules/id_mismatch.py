"""A result is mis-addressed or misplaced in the history that the program sent."""

import json
from collections.abc import Iterator, Sequence

from calltape.tracer.jsontext import as_dicts, as_text, loads_or
from calltape.tracer.model import Finding, Json, Round, ToolCall
from calltape.tracer.providers import PROVIDERS, items_of
from calltape.tracer.providers.pairing import SENTENCES, PairingFault
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, make_finding
from calltape.tracer.symptoms.analysis.message_format import clipped, listed, shown
from calltape.tracer.symptoms.analysis.stream_pieces import pieces_of
from calltape.tracer.symptoms.catalogue import Entry

ENTRY = Entry(
    title="Result not paired with its call",
    seen_when="A result is out of place, or its id is wrong, missing, repeated or belongs to no call.",
    likely_cause="Your code builds or trims the history wrongly.",
    check="Send each result with its call's id, directly after the reply.",
    traits=("after_the_reply", "quotes_id", "quotes_result"),
)
# cause: the likely cause, the remedy
_ADVICE = {
    "wrong_id": (
        "Your code makes up the id, or keeps one from another call.",
        "Send back the call's own id, {wanted}, as {field}.",
    ),
    "missing_id": (
        "Your code leaves the id out when it builds the result.",
        "Send back the call's own id, {wanted}, as {field}.",
    ),
    "repeated_id": (
        "Your code uses one call's id for every result of the reply.",
        "Give each result the id of its own call: here {wanted}.",
    ),
    "repeated_result": (
        "Your code appends the result twice, often on a retry.",
        "Send exactly one result for each call.",
    ),
    "repeated_call": (
        "Your code appends the reply twice, or once for each of its calls.",
        "Append the reply once, and then all its results.",
    ),
    "result_before_call": (
        "Your code appends the results first.",
        "Append the reply, and then its results.",
    ),
    "shared_id": (
        "The server or your code gave the same id to both.",
        "Give each call an id of its own, in the reply that you send back and in its result.",
    ),
    "empty_id": (
        "The server gave the call no id, or your code lost it while joining chunks.",
        "Where a call has no id, make one up, and send it in both the reply and the result.",
    ),
    "orphan_result": (
        "Your code did not append the model's reply, or trimmed the history between a call and its result.",
        "Append the reply with its calls before the results, and trim a call and its results together.",
    ),
    "wrong_role": (
        "Your code builds the result as another kind of message.",
        "Send it with the role {right_role}, and {wanted} as {field}.",
    ),
    "message_between": (
        "Your code adds a message before every call of the reply is answered.",
        "Send all results directly after the reply, and put this message after them.",
    ),
    "text_before_result": (
        "Your code puts text at the start of the message that carries the results.",
        "Put every tool_result block first, and text after them.",
    ),
}


def find(facts: Facts) -> Iterator[Finding]:
    for step, fault in facts.mispairings:
        if fault.cause in _ADVICE:
            yield _finding(step, fault, facts)
    for attempts in facts.attempts_of.values():
        yield from _swapped(attempts)


def _swapped(attempts: list[Attempt]) -> Iterator[Finding]:
    """The ids are all right, but a result holds what another call's run returned. No server can notice."""
    seen = [(a, a.run, a.result) for a in attempts if a.run and a.result and a.run.capture != "inferred"]
    outputs = {_canonical(run.output): attempt for attempt, run, _ in seen} if len(seen) > 1 else {}
    for attempt, run, result in seen if len(outputs) > 1 else ():
        sent = _canonical(result.text)
        if result.call_id == attempt.call.id and sent in outputs and sent != _canonical(run.output) and not run.error:
            yield attempt.finding(
                "id_mismatch",
                "suspected",
                "host",
                f"the result for {_label(attempt)} holds the output of the call {_label(outputs[sent])}.",
                cause="swapped_results",
                likely_cause="Your code pairs ids with outputs in the order in which the runs finish.",
                remedy="Keep each output with its own call's id.",
                evidence=result.text,
                expected=clipped(as_text(run.output)),
            )
            return


def _label(attempt: Attempt) -> str:
    return shown(attempt.call.id) if attempt.call.id else f"number {attempt.index + 1}"


def _canonical(output: Json) -> str:
    if isinstance(output, str):
        output = loads_or(output, output)
    return json.dumps(output, sort_keys=True)


def _tool(step: Round, fault: PairingFault, facts: Facts) -> str:
    if fault.call or not fault.result:
        return fault.call.name if fault.call else ""
    asked = facts.attempts_of.get(step.follows or 0, ())
    return next((attempt.call.name for attempt in asked if attempt.result is fault.result), fault.result.name)


def _from_the_reply(fault: PairingFault, followed: Round | None) -> tuple[str, str] | None:
    """Gives a more exact likely cause and remedy, where the reply that made the call shows what the program did."""
    calls, sent = followed.calls if followed else (), fault.result.call_id if fault.result else None
    issued = [call.id for call in calls if call.id]
    if not (followed and calls):
        return None
    if fault.cause == "empty_id" and (held := _issued_id(fault, calls)):
        return _lost_id(held, followed)
    if fault.cause == "empty_id":
        return "The server gave the call no id.", _ADVICE["empty_id"][1]
    if fault.cause == "shared_id" and len(set(issued)) == len(calls) > 1:
        ids = listed([shown(each) for each in issued])
        return (
            f"The reply had the ids {ids}, and your code gives both calls one.",
            "Send each call back with its own id.",
        )
    if fault.cause == "orphan_result" and sent in issued:
        return (
            f"The reply of round {followed.number} made that call, and this request does not have it with its calls.",
            "Append the whole reply, with its calls, before the results, and never trim it apart from them.",
        )
    items = {as_text(item.get("id")) for item in as_dicts(items_of(followed.reply.message))}
    mistaken = dict.fromkeys(items, "the id of the call's output item") | {followed.reply.id: "the reply's id"}
    mistaken |= {call.name: "the tool's name" for call in calls}
    if fault.cause == "wrong_id" and sent and sent in mistaken:
        return f"Your code sends {mistaken[sent]} in place of the call's id.", ""
    return None


def _issued_id(fault: PairingFault, calls: Sequence[ToolCall]) -> str | None:
    return next((call.id for call in calls if fault.call and call.name == fault.call.name), None)


def _lost_id(held: str, followed: Round) -> tuple[str, str]:
    if not followed.exchange.streamed:
        return f"The reply did hold the id {shown(held)}, and your code drops it.", "Send the call's own id back."
    comes_apart = any(piece.id == held and not piece.name for piece in pieces_of(followed))
    how = ", in a chunk without the name, and your code misses it" if comes_apart else ", and your code loses it"
    return (
        f"The stream did hold the id {shown(held)}{how}.",
        "Take the id from whichever chunk has one, and never overwrite it with a later chunk's empty one.",
    )


def _finding(step: Round, fault: PairingFault, facts: Facts) -> Finding:
    rules, terms = PROVIDERS[step.exchange.api].HISTORY_RULES, fault.terms(step.messages)
    sent, wanted, role = terms["sent"], terms["wanted"], terms["role"]
    words = {name: shown(value) for name, value in (terms | {"right_role": rules.result_role}).items()}
    texts = (SENTENCES[fault.cause], *_ADVICE[fault.cause])
    what, likely_cause, remedy = (text.format(**words, field=rules.id_field) for text in texts)
    if exact := _from_the_reply(fault, facts.followed(step)):
        likely_cause, remedy = exact[0], exact[1] or remedy
    if fault.cause in ("shared_id", "empty_id"):
        what = what.removesuffix(".") + ", and the request is refused."
    by_role = fault.cause in ("wrong_role", "message_between")
    return make_finding(
        "id_mismatch",
        "certain" if fault.certain and fault.cause != "empty_id" else "suspected",
        "host",
        step,
        what,
        cause=fault.cause,
        likely_cause=likely_cause,
        remedy=remedy,
        tool=_tool(step, fault, facts),
        call_id=wanted or sent or None,
        message_index=fault.index,
        evidence=role if by_role else sent,
        expected=rules.result_role if by_role else wanted,
    )
