"""The text of a conversation that is searched: all that was said, run and found. Tool definitions are left out."""

from collections.abc import Iterator
from typing import NamedTuple

from calltape.tracer.jsontext import as_text
from calltape.tracer.model import Conversation, Failure, Message, Round
from calltape.tracer.search.words import unescaped


class Piece(NamedTuple):
    round: int  # 0 for the conversation as a whole
    kind: str  # a message's role, or what else it is, as `calltape show` labels it
    text: str


def pieces(conversation: Conversation) -> list[Piece]:
    """Gives each text once, where it first stands."""
    first: dict[str, Piece] = {}
    for number, kind, text in _all(conversation):
        if text and text not in first:
            first[text] = Piece(number, kind, unescaped(text))
    return list(first.values())


def _all(conversation: Conversation) -> Iterator[tuple[int, str, str]]:
    scope = conversation.scope
    yield 0, "id", conversation.id
    yield 0, "name", scope.name
    yield 0, "user name", scope.user
    yield 0, "session", scope.session
    yield from ((0, "tag", tag) for tag in scope.tags)
    sent: tuple[Message, ...] = ()
    for step in conversation.steps:
        # Not `new_messages`: a program may also rewrite the old ones.
        added = step.messages[len(sent) :] if step.messages[: len(sent)] == sent else step.messages
        yield from ((step.number, *piece) for piece in _of_round(step, added))
        sent = step.messages
    yield 0, "error", _failure(scope.error)
    for finding in conversation.findings:
        yield finding.round, "finding", f"{finding.symptom}: {finding.message}"
        yield from ((finding.round, "finding", text) for text in (finding.cause, finding.likely_cause, finding.remedy))


def _of_round(step: Round, added: tuple[Message, ...]) -> Iterator[tuple[str, str]]:
    yield "system", step.system
    for message in filter(None, (*added, step.reply.message)):
        yield from (("result", result.text) for result in message.results)
        yield "reasoning", message.reasoning
        yield message.role, message.text
        yield from (("call", f"[{call.id or 'no id'}] {call.name}({call.arguments})") for call in message.calls)
    yield "error", _failure(step.reply.error)
    for run in step.tool_runs:
        if run.capture != "inferred":
            yield "ran", f"{run.name}({as_text(run.input)})"
            yield "ran", _failure(run.error) or as_text(run.output)
    yield from (("guard", action.message or action.kind) for action in step.actions)


def _failure(error: Failure | None) -> str:
    return f"{error.type}: {error.message}\n{error.traceback}" if error else ""
