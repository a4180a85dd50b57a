"""What a reply is billed for, in the units of genai-prices, which also extracts them.

`Reply.usage` has only the totals. The price also depends on their parts, such as one-hour cache writes and audio, on
the provider's own tools, and on work that the totals leave out.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from calltape.tracer.cost.price_list import host_of, snapshot
from calltape.tracer.jsontext import as_dict
from calltape.tracer.model import Json, Round, Usage
from calltape.tracer.providers import billing

if TYPE_CHECKING:
    from genai_prices.types import UsageExtractor

Units = dict[str, float]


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
    yield _item(usage, _extracted(extractors, body) | billing.tool_uses(round_))
    for step, counted, model in billing.steps_apart(round_):
        yield _item(counted, _extracted(extractors, step), model)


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
    """Lists the host's own extractors, and then that of the API's maker."""
    rules = billing.of(api)
    wanted = [*((host, flavour) for flavour in rules.host_flavours), rules.extractor]
    known = {(owner.id, each.api_flavor): each for owner in snapshot().providers for each in owner.extractors or ()}
    return [known[key] for key in wanted if key in known]


def _extracted(extractors: "list[UsageExtractor]", body: dict[str, Json]) -> Units:
    for extractor in extractors:
        with suppress(ValueError, TypeError, AttributeError, OverflowError):  # not spelled as this one expects
            counts = vars(extractor.extract(body)[1])
            return {name: count for name, count in counts.items() if 0 < count < 2**40}
    return {}
