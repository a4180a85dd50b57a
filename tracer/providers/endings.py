"""The ways in which the APIs say that a reply is no ordinary answer."""

from calltape.tracer.jsontext import as_dicts
from calltape.tracer.model import Exchange, Reply
from calltape.tracer.providers import PROVIDERS, items_of
from calltape.tracer.providers.anthropic import PAUSES

UNFINISHED = ("failed", "cancelled", "queued", "in_progress")  # statuses of the Responses API


def is_filter(code: str) -> bool:
    """Whether a finish reason or an error's type says that a content filter blocked the call."""
    return any(code in provider.FILTERED for provider in PROVIDERS.values())


def is_refusal(reply: Reply) -> bool:
    """Whether the API marks the reply as the model's refusal to answer."""
    items = as_dicts(items_of(reply.message))
    in_a_member = any(item.get("refusal") for item in items)
    in_a_part = any(part.get("type") == "refusal" for item in items for part in as_dicts(item.get("content")))
    return reply.finish_reason == "refusal" or in_a_member or in_a_part


def is_paused(reply: Reply) -> bool:
    """Whether the model goes on with its turn once the reply is sent back."""
    return reply.finish_reason in PAUSES


def is_out_of_quota(exchange: Exchange) -> bool:
    return exchange.status == 429 and "insufficient_quota" in exchange.body
