"""A round as labelled lines of text, for the terminal and for notebooks."""

from collections.abc import Iterator

from calltape.tracer.jsontext import as_text
from calltape.tracer.model import Conversation, Message, Round, ToolRun
from calltape.tracer.unicode_escapes import readable

_ROLES = {
    "direct": "its output is the answer",
    "pause": "it waits for a person",
    "handoff": "the framework's handoff",
    "result": "the framework's final result",
    "agent": "a sub-agent",
}


def lines(conversation: Conversation, step: Round) -> Iterator[tuple[str, str]]:
    """Yields what was new in the request, the reply, and what the program did about it."""
    before = conversation.steps[step.follows - 1] if step.follows else None
    if step.system and not (before and before.system == step.system):
        yield "system", step.system
    shown = before.reply.message if before else None
    for message in step.new_messages:
        if not repeats_reply(message, shown):
            yield from _message_lines(message)
    if step.reply.message:
        yield from _message_lines(step.reply.message)
    if error := step.reply.error:
        yield "error", f"{error.type}: {error.message}"
    yield from (("ran", _run_text(run)) for run in step.tool_runs if run.capture != "inferred")
    yield from (("guard", action.message or action.kind) for action in step.actions)


def _message_lines(message: Message) -> Iterator[tuple[str, str]]:
    yield from (("result", f"[{result.call_id or 'no id'}] {readable(result.text)}") for result in message.results)
    if message.text:
        yield message.role, message.text
    yield from (("call", f"[{call.id or 'no id'}] {call.name}({readable(call.arguments)})") for call in message.calls)


def _run_text(run: ToolRun) -> str:
    if run.error:
        outcome = f"raised {run.error.type}: {run.error.message}"
    elif not run.finished:
        outcome = "has not returned"
    elif run.output is None and run.lossy:  # as in a span without content
        outcome = "→ not recorded"
    else:
        outcome = f"→ {as_text(run.output) or repr(run.output)}"
    return f"{run.name}({as_text(run.input)}) {outcome}" + f" ({_ROLES.get(run.role)})" * bool(run.role)


def repeats_reply(message: Message, reply: Message | None) -> bool:
    """Whether a request's message only sends a reply back, and so need not be shown again."""
    if reply is None or message.role != "assistant":
        return False
    return message.text in reply.text and set(message.calls) <= set(reply.calls)
