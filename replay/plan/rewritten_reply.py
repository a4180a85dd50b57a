"""Gives a recorded round another reply."""

from collections.abc import Sequence
from dataclasses import replace

from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Exchange, Round, ToolCall
from calltape.tracer.providers import PROVIDERS

WHOLE = 2**30  # characters in a chunk, so that one holds all


def rewritten(
    round_: Round, calls: Sequence[ToolCall], text: str = "", *, says_stop: bool = False, chunk: int = WHOLE
) -> Exchange:
    """Writes the reply in the form that the recorded one had."""
    provider = PROVIDERS[round_.exchange.api]
    own = [call for call in calls if call.kind != "provider"]
    said = round_.reply.message
    body = provider.rewritten(round_.reply.body, text or (said.text if said and own else ""), own, says_stop=says_stop)
    written = provider.stream_of(body, chunk) if round_.exchange.streamed else dumps(body).decode()
    return replace(round_.exchange, body=written)
