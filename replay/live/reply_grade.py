"""Judges one live reply to a recorded round.

That the rules find nothing is not enough, since other words slip past a rule on text. A reply is good only where it
does what the round needed. What only a reader could judge is unclear, and never counts as good. A call that
failed is no reply, and says nothing about the change.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Literal

from calltape.replay.live.failed_calls import error_text
from calltape.replay.live.past_rounds import lineage
from calltape.replay.live.tool_results import signature_of
from calltape.tracer.model import Conversation, Finding, Round
from calltape.tracer.providers.endings import is_refusal
from calltape.tracer.symptoms import catalogue
from calltape.tracer.symptoms.analysis.facts import error_of

Grade = Literal["good", "bad", "unclear", "no_reply"]

FIXED_BY_A_CALL = catalogue.having("fixed_by_a_call")
_AFTER_THE_REPLY = catalogue.having("after_the_reply")
_SET_IN_THE_REQUEST = ("forced_tool_choice", "invalid_schema", "refused", "context_length")


@dataclass(frozen=True, slots=True)
class Judgement:
    grade: Grade
    reason: str  # short, so that equal ones can be counted


def can_ask(finding: Finding) -> bool:
    """Whether asking the round again, in another way, can show that this fault is gone."""
    if finding.symptom in _AFTER_THE_REPLY or (finding.symptom == "api_error" and finding.side == "provider"):
        return False
    return finding.side != "host" or (finding.cause in _SET_IN_THE_REQUEST and not finding.caused_by)


def called(round_: Round) -> set[str]:
    return {call.name for call in round_.calls}


def fixes(finding: Finding, round_: Round) -> bool:
    """Whether the round makes the call that was missing or wrong. Any will do where the finding names none on offer."""
    named = any(tool.name == finding.tool for tool in round_.tools) and finding.symptom != "unknown_tool"
    return finding.tool in called(round_) if named else bool(round_.calls)


def judge(
    trial: Conversation,
    findings: Sequence[Finding],
    recorded: Round,
    fault: Finding | None,
    edited: Set[str] = frozenset(),
) -> Judgement:
    """`trial` ends with the live reply, and `findings` are its own. Without a fault, the recorded reply was healthy.

    Where a fault names no tool, a new definition gets the credit only for a call to one of the `edited` tools.
    """
    round_ = trial.rounds[-1]
    faults = [f for f in findings if f.round == round_.number and f.message_index is None and can_ask(f)]
    if error := error_text(round_):
        return Judgement("bad" if fault and _is_rejected_again(fault, recorded, round_, faults) else "no_reply", error)
    if is_refusal(round_.reply):
        return Judgement("good" if fault is None and is_refusal(recorded.reply) else "bad", _deed(round_))
    if faults:
        return Judgement("bad", f"{faults[0].symptom} in a reply that {_deed(round_)}")
    if broken := next((f for f in findings if f.symptom == "rule_error"), None):
        return Judgement("unclear", f"the rule {broken.cause} raised")
    if not (round_.calls or (round_.reply.message and round_.reply.message.text.strip())):
        return Judgement("bad", "an empty reply")
    if fault is None:
        return _beside_healthy(round_, recorded)
    if fault.symptom == "loop":
        return _after_loop(trial, round_, recorded)
    if fault.cause == "announced" and not round_.calls:
        return Judgement("unclear", _deed(round_))  # it may have finished, or announce the step in other words
    if fault.symptom in FIXED_BY_A_CALL:
        return _after_missed_call(round_, fault, edited)
    return Judgement("unclear" if round_.reply.truncated else "good", _deed(round_))


def _is_rejected_again(fault: Finding, recorded: Round, round_: Round, faults: Sequence[Finding]) -> bool:
    """Whether the fault under test is the provider's rejection of the request, and this error is that same one."""
    then, now = error_of(recorded), error_of(round_)
    if not (fault.symptom == "api_error" and then and now):
        return False
    same_cause = any((each.symptom, each.cause) == (fault.symptom, fault.cause) for each in faults)
    same_error = then.type == now.type or then.message == now.message
    return same_cause and same_error and recorded.exchange.status == round_.exchange.status


def _deed(round_: Round) -> str:
    if is_refusal(round_.reply):
        return "answers with a refusal"
    if round_.calls:
        return f"calls {', '.join(sorted(called(round_)))}"
    return "reaches the token limit" if round_.reply.truncated else "answers in prose"


def _after_missed_call(round_: Round, fault: Finding, edited: Set[str]) -> Judgement:
    if fault.symptom == "false_claim" and not (round_.calls and fault.cause == "no_call"):
        return Judgement("unclear", _deed(round_))  # it may own up, or claim the same in other words
    if round_.calls and edited and not fault.tool and not called(round_) & edited:
        return Judgement("unclear", f"{_deed(round_)}, which was not edited")
    if fixes(fault, round_):
        return Judgement("good", _deed(round_))
    if round_.calls:
        return Judgement("unclear", f"{_deed(round_)}, not {fault.tool}")
    # After a wrong call, prose may be a proper question back to the user.
    return Judgement("bad" if fault.symptom in ("no_trigger", "leaked_call") else "unclear", _deed(round_))


def _after_loop(trial: Conversation, round_: Round, recorded: Round) -> Judgement:
    made = set(map(signature_of, recorded.calls))
    for earlier in reversed(lineage(trial, round_)[:-1]):
        if not earlier.calls:
            break
        made.update(map(signature_of, earlier.calls))
    if made.intersection(map(signature_of, round_.calls)):
        return Judgement("bad", f"{_deed(round_)} as before")
    if called(round_) & called(recorded):
        return Judgement("unclear", f"{_deed(round_)} with other arguments")
    return Judgement("unclear" if round_.reply.truncated else "good", _deed(round_))


def _beside_healthy(round_: Round, recorded: Round) -> Judgement:
    then, now = called(recorded), called(round_)
    if now == then:
        return Judgement("good", _deed(round_))
    reason = f"{_deed(round_)}, where the recording {_deed(recorded)}"
    offered = {tool.name for tool in round_.tools}
    one_at_a_time = now and now < then
    renamed = now and then - offered and now - then <= offered - {tool.name for tool in recorded.tools}
    return Judgement("unclear" if one_at_a_time or renamed else "bad", reason)
