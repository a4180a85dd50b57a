"""Finds a round's model in the price list that is bundled with genai-prices. The library is slow to import."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from calltape.tracer.model import Round
from calltape.tracer.providers import billing

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider

    Listed = tuple[Provider, ModelInfo]

# A tag, a size or a file name: weights that someone runs themselves, to which the maker's list price does not apply.
_OWN_WEIGHTS = re.compile(r":|\db\b|gguf|distill")
_BEDROCK_ID = re.compile(r"([a-z-]+\.)+[a-z]")  # such as us.amazon.nova-pro-v1:0; it also ends an ARN


def listed(round_: Round, model: str = "") -> "Listed | None":
    """At a known provider, its own price. Behind a gateway or with no address, the list price of the model's maker."""
    if billing.is_self_hosted(round_):
        return None
    asked, served = round_.model.lower(), round_.reply.model.lower()
    host = host_of(round_.exchange.url) or billing.of(round_.exchange.api).seller
    # The reply names the very model, where the request may name an alias or an Azure deployment.
    names = [served, asked]
    if _is_bedrock_id(asked):  # only the request tells the global price from a region's
        names.reverse()
    return next(filter(None, (_find(name, host) for name in ([model] if model else names) if name)), None)


@lru_cache(maxsize=1024)
def host_of(url: str) -> str:
    """Gives the library's id of the provider at this address. It is empty for any other address."""
    try:
        return snapshot().find_provider(None, None, url or None).id
    except LookupError:
        return ""


@cache
def snapshot() -> "DataSnapshot":
    """The bundled prices, even where something else in this process has told the library to fetch newer ones."""
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers, from_auto_update=False)


def _is_bedrock_id(name: str) -> bool:
    return bool(_BEDROCK_ID.match(name.rpartition("/")[2]))


@lru_cache(maxsize=1024)
def _find(name: str, host: str) -> "Listed | None":
    bare = name.rpartition("/")[2]  # gateways write openai/gpt-4o, and Google models/gemini-2.5-pro
    if host:
        return _look_up(name, host) or _look_up(bare, host)
    if _is_bedrock_id(bare) and (found := _look_up(bare, billing.BEDROCK)):
        return found
    return None if _OWN_WEIGHTS.search(bare) else _look_up(bare, None)


def _look_up(name: str, host: str | None) -> "Listed | None":
    try:
        return snapshot().find_provider_model(name, None, host, None)
    except LookupError:
        return None
