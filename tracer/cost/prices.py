"""What tokens cost, in US dollars: the user's own prices first, then those bundled with genai-prices.

Nothing is fetched, and nothing is guessed: an unknown model, or a reply without usage, has no price.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Annotated, Self

import msgspec

from calltape.tracer import config
from calltape.tracer.errors import InputError
from calltape.tracer.model import Conversation, Json, Round

if TYPE_CHECKING:  # a list of conversations needs only `Prices.version`, and should not wait for the providers' code
    from calltape.tracer.cost import bill

_REVISION = 2  # of the rules for usage and prices; stored costs are computed again when it changes

_Dollars = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class Rate(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars for a million tokens. Cached and cache-writing tokens cost as other input unless they are given."""

    input: _Dollars
    output: _Dollars
    cached: _Dollars | None = None
    cache_write: _Dollars | None = None
    cache_write_1h: _Dollars | None = None  # as `cache_write` unless it is given
    web_searches: _Dollars = 0  # for a thousand


@dataclass(frozen=True, slots=True)
class Charge:
    input: float
    output: float  # with all else, such as the provider's own tools


class Prices:
    def __init__(self, own: Mapping[str, Rate] | None = None) -> None:
        """`own` maps a model's name, or a pattern with `*`, to its rate. Of several that fit, the longest wins."""
        by_precision = sorted((own or {}).items(), key=lambda item: ("*" in item[0], -len(item[0]), item[0]))
        self._own = {pattern.lower(): rate for pattern, rate in by_precision}
        digest = hashlib.sha256(repr(self._own).encode()).hexdigest()[:8]
        self.version = f"{_REVISION}-{_library_version()}-{digest}"

    @classmethod
    def load(cls) -> Self:
        """With the rates of `[tool.calltape.prices]`."""
        own = {}
        for name, rate in config.table("prices", dict[str, Json]).items():
            try:
                own[name] = msgspec.convert(rate, Rate)
            except msgspec.ValidationError as error:
                example = f'"{name}" = {{ input = 0.4, output = 1.2 }}'
                raise InputError(
                    f"{config.project_file()}: [tool.calltape.prices]: {name}: {error}. Write it as {example}."
                ) from error
        return cls(own)

    def cost(self, conversation: Conversation) -> float | None:
        """Returns the total in dollars, or None if any answered round has no price, since a part would mislead."""
        charges = [self.charge(round_) for round_ in conversation.rounds if was_billed(round_)]
        known = [charge.input + charge.output for charge in charges if charge]
        return sum(known) if known and len(known) == len(charges) else None

    def charge(self, round_: Round) -> Charge | None:
        from calltape.tracer.cost import bill

        if not (usage := round_.reply.usage) or not usage.input_tokens:
            return None
        charges = [self._charge_for(item, round_) for item in bill.items(round_, usage)]
        if None in charges:
            return None
        own, *beside = filter(None, charges)
        return Charge(own.input, own.output + sum(charge.input + charge.output for charge in beside))

    def _charge_for(self, item: "bill.Item", round_: Round) -> Charge | None:
        names = [item.model] if item.model else [round_.model.lower(), round_.reply.model.lower()]
        for pattern, rate in self._own.items():
            if any(name == pattern or fnmatchcase(name, pattern) for name in names if name):
                return _own_charge(rate, item)
        return _listed_charge(item, round_)


def was_billed(round_: Round) -> bool:
    """A request that was refused, or never answered, costs nothing."""
    return bool(round_.reply.usage or round_.reply.message)


def _own_charge(rate: Rate, item: "bill.Item") -> Charge:
    counts = item.totals
    read, written = counts["cache_read_tokens"], counts["cache_write_tokens"]
    for_an_hour = min(item.parts.get("cache_write_1h_tokens", 0), written)
    write_rate = rate.input if rate.cache_write is None else rate.cache_write
    sent = (
        (counts["input_tokens"] - read - written) * rate.input
        + read * (rate.input if rate.cached is None else rate.cached)
        + (written - for_an_hour) * write_rate
        + for_an_hour * (write_rate if rate.cache_write_1h is None else rate.cache_write_1h)
    )
    searches = counts["web_searches"] * rate.web_searches / 1e3
    return Charge(sent / 1e6, counts["output_tokens"] * rate.output / 1e6 + searches)


def _listed_charge(item: "bill.Item", round_: Round) -> Charge | None:
    import genai_prices

    from calltape.tracer.cost import price_list
    from calltape.tracer.providers import billing

    if not (found := price_list.listed(round_, item.model)):
        return None
    (provider, model), started_at, tier = found, round_.exchange.started_at, billing.tier_of(round_)
    for counts in (item.parts, item.totals):
        # Parts that do not add up, a model that is not priced by tokens, or an impossible time.
        with suppress(ValueError, OverflowError, OSError):
            # Some prices change with the hour, so an undated round is priced at noon and not at whenever we are asked.
            when = datetime.fromtimestamp(started_at / 1e9, UTC) if started_at else datetime.now(UTC).replace(hour=12)
            usage = genai_prices.Usage(**counts)
            price = model.calc_price(usage, provider, genai_request_timestamp=when, price_context=tier)
            return Charge(float(price.input_price), float(price.total_price - price.input_price))
    return None


@cache
def _library_version() -> str:
    return metadata.version("genai-prices")
