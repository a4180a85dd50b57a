"""Works out where each message, call and finding stands in the chat view. It draws nothing.

A result stands with its call, though the next request carried it, and a reply is not shown again where a request
repeats it. Every finding gets exactly one place: the message or call that it is about, else its round, else the end.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from calltape.tracer.cost.loop_waste import looped_rounds
from calltape.tracer.model import Conversation, Finding, Message, Round, ToolCall, ToolResult, ToolRun
from calltape.tracer.reader.transcript import repeats_reply


@dataclass
class Said:
    """A message of a request. Its results are those that stand with no call."""

    index: int
    message: Message
    results: list[ToolResult]
    findings: list[Finding] = field(default_factory=list)


@dataclass
class Called:
    call: ToolCall
    runs: list[ToolRun]
    result: ToolResult | None
    role: str = ""  # of the message that carried the result
    findings: list[Finding] = field(default_factory=list)


@dataclass
class Placed:
    round: Round
    system: str  # empty where the round before had the same
    said: list[Said]
    calls: list[Called]
    findings: list[Finding] = field(default_factory=list)  # about the reply, or the round as a whole

    @property
    def all_findings(self) -> list[Finding]:
        parts: list[Said | Called] = [*self.said, *self.calls]
        return [finding for part in parts for finding in part.findings] + self.findings


def place(conversation: Conversation) -> tuple[list[Placed], list[Finding]]:
    """The rounds, and the findings that belong to none."""
    rounds: dict[int, Placed] = {}
    by_result: dict[tuple[int | None, int], Called] = {}  # by the round that asked, and the result's identity
    for step in conversation.steps:
        before = rounds[step.follows].round if step.follows in rounds else None
        said, reply = [], before.reply.message if before else None
        for index, message in enumerate(() if step.resends else step.new_messages, step.first_new):
            loose = []
            for result in message.results:
                if called := by_result.get((step.follows, id(result))):
                    called.role = message.role
                else:
                    loose.append(result)
            if loose or ((message.text or message.calls) and not repeats_reply(message, reply)):
                said.append(Said(index, message, loose))
        calls = [Called(call, [], result) for call, result in zip(step.calls, step.results, strict=True)]
        for run in step.tool_runs:
            if run.call_index is not None:
                calls[run.call_index].runs.append(run)
        by_result.update(((step.number, id(called.result)), called) for called in calls if called.result)
        rounds[step.number] = Placed(step, "" if before and before.system == step.system else step.system, said, calls)
    left = []
    for finding in conversation.findings:
        if finding.round in rounds and finding.symptom != "host_crash":
            _owner(finding, rounds[finding.round], by_result).findings.append(finding)
        else:
            left.append(finding)
    return list(rounds.values()), left


def _owner(finding: Finding, placed: Placed, by_result: dict[tuple[int | None, int], Called]) -> Said | Called | Placed:
    step, index = placed.round, finding.message_index
    if index is None or not 0 <= index < len(step.messages):
        in_call = finding.call_index is not None and 0 <= finding.call_index < len(placed.calls)
        return placed.calls[finding.call_index or 0] if in_call else placed
    message = step.messages[index]
    shown = next((said for said in placed.said if said.index == index), None)
    paired = [called for result in message.results if (called := by_result.get((step.follows, id(result))))]
    meant = next((called for called in paired if called.call.id == finding.call_id), None)
    if meant or shown or paired:
        return meant or shown or paired[0]
    # The fault is in a message that is otherwise left out: an old one, or the repeat of a reply.
    placed.said.append(said := Said(index, message, list(message.results)))
    placed.said.sort(key=lambda each: each.index)
    return said


def folds(conversation: Conversation, rounds: Sequence[Placed]) -> list[list[Placed]]:
    """Groups a loop's repeated rounds, so that they can be folded. A fold hides no new kind of finding."""
    looped, seen, repeats = looped_rounds(conversation), set[tuple[str, str]](), set[int]()
    for placed in rounds:
        kinds = {(finding.symptom, finding.tool) for finding in placed.all_findings}
        if placed.round.number in looped and kinds <= seen:
            repeats.add(placed.round.number)
        seen |= kinds
    groups = groupby(rounds, lambda placed: placed.round.number not in repeats and placed.round.number)
    return [list(group) for _, group in groups]
