"""How each API tells what a reply is billed for, beyond its total tokens. Units have the names of genai-prices."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text
from calltape.tracer.model import Api, Json, Round, Usage
from calltape.tracer.providers.usage import of_anthropic

BEDROCK = "aws"
_STEPS_APART = ("compaction", "advisor_message")  # Anthropic's iterations that its totals leave out
_PAYS_BY_GROUNDED_PROMPT = re.compile(r"gemini-[12]\.")  # later models pay for each query
_OLLAMA_ADDRESS = re.compile(r"\w+://[^/]*:11434(/|$)")


@dataclass(frozen=True, slots=True)
class Billing:
    """How genai-prices knows an API. One that it lacks is priced by its totals."""

    extractor: tuple[str, str] = ("", "")  # the provider and the flavour that read its usage
    host_flavours: tuple[str, ...] = ()  # where hosts count differently, the flavours of a host's own extractor
    seller: str = ""  # the provider whose prices hold at any address


_BILLING = {
    "chat": Billing(("openai", "chat"), host_flavours=("chat", "default")),
    "responses": Billing(("openai", "responses")),
    "anthropic": Billing(("anthropic", "default")),
    "anthropic_bedrock": Billing(("anthropic", "default"), seller=BEDROCK),
    "bedrock": Billing((BEDROCK, "default"), seller=BEDROCK),
    "gemini": Billing(("google", "default")),
}


def of(api: Api) -> Billing:
    return _BILLING.get(api, Billing())


def is_self_hosted(round_: Round) -> bool:
    """Ollama also speaks the APIs of others, and its models have the names of hosted ones."""
    is_signed = as_dict(round_.reply.body).get("system_fingerprint") == "fp_ollama"
    return round_.exchange.api == "ollama" or is_signed or bool(_OLLAMA_ADDRESS.match(round_.exchange.url))


def steps_apart(round_: Round) -> Iterator[tuple[dict[str, Json], Usage, str]]:
    """Yields each run of a model that the totals leave out: as a response, its totals, and its model if it says."""
    for step in as_dicts(as_dict(as_dict(round_.reply.body).get("usage")).get("iterations")):
        if step.get("type") in _STEPS_APART and (counted := of_anthropic({"usage": step})):
            yield {"usage": step}, counted, as_text(step.get("model")).lower()


def tier_of(round_: Round) -> dict[str, str]:
    """Reads the service tier and the speed at which the reply says that it was served."""
    body = as_dict(round_.reply.body)
    counts = as_dict(body.get("usage") or body.get("usageMetadata"))
    tier = body.get("service_tier") or counts.get("service_tier") or counts.get("serviceTier")
    said = {"service_tier": tier, "speed": counts.get("speed")}
    return {name: value.lower() for name, value in said.items() if isinstance(value, str)}


def tool_uses(round_: Round) -> dict[str, float]:
    """Counts the paid uses of a provider's own tools that show only in the reply's content."""
    body = as_dict(round_.reply.body)
    done = [item for item in as_dicts(body.get("output")) if item.get("status") != "failed"]
    # Opening a page, or looking in one, is free.
    actions = [as_dict(item.get("action")).get("type") for item in done if item.get("type") == "web_search_call"]
    groundings = [as_dict(candidate.get("groundingMetadata")) for candidate in as_dicts(body.get("candidates"))]
    queries = len({as_text(query) for each in groundings for query in as_list(each.get("webSearchQueries")) if query})
    if _PAYS_BY_GROUNDED_PROMPT.search(round_.reply.model or round_.model):
        queries = min(queries, 1)
    uses: dict[str, float] = {
        "web_searches": sum(action in (None, "search") for action in actions) + queries,
        "storage_searches": sum(item.get("type") == "file_search_call" for item in done),
    }
    return {name: count for name, count in uses.items() if count}
