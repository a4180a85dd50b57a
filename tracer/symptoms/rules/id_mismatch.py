"""A result is mis-addressed or misplaced in the history that the program sent."""

import json
from collections.abc import Iterator

from calltape.tracer.jsontext import as_text, loads_or
from calltape.tracer.model import Finding, Json, Round
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.pairing import SENTENCES, PairingFault
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, make_finding
from calltape.tracer.symptoms.analysis.message_format import clipped, shown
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
            yield _finding(step, fault, _tool(step, fault, facts))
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
                f"the result for {shown(attempt.call.id)} holds the output of the call {shown(outputs[sent].call.id)}.",
                cause="swapped_results",
                likely_cause="Your code pairs ids with outputs in the order in which the runs finish.",
                remedy="Keep each output with its own call's id.",
                evidence=result.text,
                expected=clipped(as_text(run.output)),
            )
            return


def _canonical(output: Json) -> str:
    if isinstance(output, str):
        output = loads_or(output, output)
    return json.dumps(output, sort_keys=True)


def _tool(step: Round, fault: PairingFault, facts: Facts) -> str:
    if fault.call or not fault.result:
        return fault.call.name if fault.call else ""
    asked = facts.attempts_of.get(step.follows or 0, ())
    return next((attempt.call.name for attempt in asked if attempt.result is fault.result), fault.result.name)


def _finding(step: Round, fault: PairingFault, tool: str) -> Finding:
    rules, terms = PROVIDERS[step.exchange.api].HISTORY_RULES, fault.terms(step.messages)
    sent, wanted, role = terms["sent"], terms["wanted"], terms["role"]
    words = {name: shown(value) for name, value in (terms | {"right_role": rules.result_role}).items()}
    texts = (SENTENCES[fault.cause], *_ADVICE[fault.cause])
    what, likely_cause, remedy = (text.format(**words, field=rules.id_field) for text in texts)
    if fault.cause in ("shared_id", "empty_id"):
        what = what.removesuffix(".") + ", and the request is refused."
    by_role = fault.cause in ("wrong_role", "message_between")
    return make_finding(
        "id_mismatch",
        "suspected" if fault.cause == "empty_id" else "certain",
        "host",
        step,
        what,
        cause=fault.cause,
        likely_cause=likely_cause,
        remedy=remedy,
        tool=tool,
        call_id=wanted or sent or None,
        message_index=fault.index,
        evidence=role if by_role else sent,
        expected=rules.result_role if by_role else wanted,
    )
