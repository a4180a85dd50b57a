"""What a reply is billed for, in the units of genai-prices, which also extracts them.

`Reply.usage` has only the totals. The price also depends on their parts, such as one-hour cache writes and audio, on
the provider's own tools, on work that the totals leave out, and on the service tier.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from calltape.tracer.cost.price_list import host_of, snapshot
from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text
from calltape.tracer.model import Json, Round, Usage
from calltape.tracer.providers.usage import of_anthropic

if TYPE_CHECKING:
    from genai_prices.types import UsageExtractor

Units = dict[str, float]

# By API, the provider and the flavour under which genai-prices knows its spelling. It lacks Ollama and DashScope.
_SPELLINGS = {
    "chat": ("openai", "chat"),
    "responses": ("openai", "responses"),
    "anthropic": ("anthropic", "default"),
    "anthropic_bedrock": ("anthropic", "default"),
    "bedrock": ("aws", "default"),
    "gemini": ("google", "default"),
}
_STEPS_APART = ("compaction", "advisor_message")  # Anthropic's iterations that its totals leave out
_PAYS_BY_GROUNDED_PROMPT = re.compile(r"gemini-[12]\.")  # later models pay for each query


@dataclass(frozen=True, slots=True)
class Item:
    """One run of a model."""

    totals: Units  # tokens and searches, which any price can be applied to
    parts: Units  # all that was extracted; a server's parts may contradict its totals
    model: str = ""  # where it is not the round's own


def items(round_: Round, usage: Usage) -> Iterator[Item]:
    """Yields the reply itself, and then each step that the provider ran beside it."""
    body = as_dict(round_.reply.body)
    extractors = _extractors(round_.exchange.api, host_of(round_.exchange.url))
    yield _item(usage, _extracted(extractors, body) | _tool_uses(round_))
    for step in as_dicts(as_dict(body.get("usage")).get("iterations")):
        if step.get("type") in _STEPS_APART and (counted := of_anthropic({"usage": step})):
            yield _item(counted, _extracted(extractors, {"usage": step}), as_text(step.get("model")).lower())


def tier_of(round_: Round) -> dict[str, str]:
    """Reads the service tier and the speed at which the reply says that it was served."""
    body = as_dict(round_.reply.body)
    counts = as_dict(body.get("usage") or body.get("usageMetadata"))
    tier = body.get("service_tier") or counts.get("service_tier") or counts.get("serviceTier")
    said = {"service_tier": tier, "speed": counts.get("speed")}
    return {name: value.lower() for name, value in said.items() if isinstance(value, str)}


def _item(usage: Usage, parts: Units, model: str = "") -> Item:
    """Each total is the larger of the two readings, since each knows of tokens that some servers count apart."""
    sent = max(usage.input_tokens, parts.get("input_tokens", 0))
    # Some servers report more cached tokens than input tokens.
    read = min(max(usage.cached_tokens, parts.get("cache_read_tokens", 0)), sent)
    totals = {
        "input_tokens": sent,
        "output_tokens": max(usage.output_tokens, parts.get("output_tokens", 0)),
        "cache_read_tokens": read,
        "cache_write_tokens": min(usage.cache_write_tokens, sent - read),
        **{name: parts.get(name, 0) for name in ("web_searches", "storage_searches")},
    }
    return Item(totals, parts | totals, model)


@cache
def _extractors(api: str, host: str) -> "list[UsageExtractor]":
    """Lists the host's own extractor for Chat Completions, where hosts differ, and then that of the API's maker."""
    wanted = [(host, "chat"), (host, "default")] if api == "chat" else []
    wanted += [_SPELLINGS[api]] if api in _SPELLINGS else []
    known = {(owner.id, each.api_flavor): each for owner in snapshot().providers for each in owner.extractors or ()}
    return [known[key] for key in wanted if key in known]


def _extracted(extractors: "list[UsageExtractor]", body: dict[str, Json]) -> Units:
    for extractor in extractors:
        with suppress(ValueError, TypeError, AttributeError, OverflowError):  # not spelled as this one expects
            counts = vars(extractor.extract(body)[1])
            return {name: count for name, count in counts.items() if 0 < count < 2**40}
    return {}


def _tool_uses(round_: Round) -> Units:
    """Counts the paid uses of a provider's own tools that show only in the reply's content."""
    body = as_dict(round_.reply.body)
    done = [item for item in as_dicts(body.get("output")) if item.get("status") != "failed"]
    # Opening a page, or looking in one, is free.
    actions = [as_dict(item.get("action")).get("type") for item in done if item.get("type") == "web_search_call"]
    groundings = [as_dict(candidate.get("groundingMetadata")) for candidate in as_dicts(body.get("candidates"))]
    queries = len({as_text(query) for each in groundings for query in as_list(each.get("webSearchQueries")) if query})
    if _PAYS_BY_GROUNDED_PROMPT.search(round_.reply.model or round_.model):
        queries = min(queries, 1)
    uses: Units = {
        "web_searches": sum(action in (None, "search") for action in actions) + queries,
        "storage_searches": sum(item.get("type") == "file_search_call" for item in done),
    }
    return {name: count for name, count in uses.items() if count}
