"""Finds the secrets that your code had only from the model or a tool.

A replay serves their masks, so correct code passes those very masks on. Any other value in their place is wrong,
although it is masked too.
"""

from collections.abc import Collection, Iterator

from calltape.tracer.jsontext import as_text
from calltape.tracer.model import OWN_ROLES, Conversation, Json
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.redaction import masks


def served_tags(conversation: Conversation, allowed: Collection[str]) -> set[str]:
    """Gives the tags that first appear in a reply, or in the outcome of a tool that is not `allowed` to run."""
    first: dict[str, bool] = {}
    for value, is_served in _in_order(conversation, allowed):
        for tag in masks.recorded_tags(as_text(value)):
            first.setdefault(tag, is_served)
    return {tag for tag, is_served in first.items() if is_served}


def _in_order(conversation: Conversation, allowed: Collection[str]) -> Iterator[tuple[Json, bool]]:
    before: list[Json] = []
    for round_ in conversation.rounds:
        history, request = PROVIDERS[round_.exchange.api].HISTORY, round_.exchange.request
        if (settings := [value for name, value in request.items() if name != history]) != before:
            yield (before := settings), False
        yield [message.raw for message in round_.new_messages], False
        yield round_.reply.message and round_.reply.message.raw, True
        for run in round_.tool_runs:
            yield run.input, False
            is_real = run.name in allowed or run.role in OWN_ROLES
            yield [run.output, run.error and run.error.message], run.capture != "inferred" and not is_real
