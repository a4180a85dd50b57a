"""Finds a round's model in the price list that is bundled with genai-prices. The library is slow to import."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from calltape.tracer.jsontext import as_dict
from calltape.tracer.model import Round

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider

    Listed = tuple[Provider, ModelInfo]

# A tag, a size or a file name: weights that someone runs themselves, to which the maker's list price does not apply.
_OWN_WEIGHTS = re.compile(r":|\db\b|gguf|distill")
_OLLAMA_ADDRESS = re.compile(r"\w+://[^/]*:11434(/|$)")
_BEDROCK_ID = re.compile(r"([a-z-]+\.)+[a-z]")  # such as us.amazon.nova-pro-v1:0; it also ends an ARN
_BEDROCK = "aws"


def listed(round_: Round, model: str = "") -> "Listed | None":
    """At a known provider, its own price. Behind a gateway or with no address, the list price of the model's maker."""
    if _is_ollama(round_):
        return None
    asked, served, host = round_.model.lower(), round_.reply.model.lower(), host_of(round_.exchange.url)
    # The reply names the very model, where the request may name an alias or an Azure deployment.
    names = [served, asked]
    if not host and "bedrock" in round_.exchange.api:
        host = _BEDROCK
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


def _is_ollama(round_: Round) -> bool:
    """Ollama also speaks the APIs of others, and its models have the names of hosted ones."""
    is_signed = as_dict(round_.reply.body).get("system_fingerprint") == "fp_ollama"
    return round_.exchange.api == "ollama" or is_signed or bool(_OLLAMA_ADDRESS.match(round_.exchange.url))


def _is_bedrock_id(name: str) -> bool:
    return bool(_BEDROCK_ID.match(name.rpartition("/")[2]))


@lru_cache(maxsize=1024)
def _find(name: str, host: str) -> "Listed | None":
    bare = name.rpartition("/")[2]  # gateways write openai/gpt-4o, and Google models/gemini-2.5-pro
    if host:
        return _look_up(name, host) or _look_up(bare, host)
    if _is_bedrock_id(bare) and (found := _look_up(bare, _BEDROCK)):
        return found
    return None if _OWN_WEIGHTS.search(bare) else _look_up(bare, None)


def _look_up(name: str, host: str | None) -> "Listed | None":
    try:
        return snapshot().find_provider_model(name, None, host, None)
    except LookupError:
        return None
