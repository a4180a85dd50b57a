"""Reads the total tokens that a response says it took. The input includes cached tokens, and the output reasoning.

These totals are also needed inside the recorded program and by commands that price nothing, neither of which may wait
for genai-prices to load. What a price depends on beyond them is extracted by that library, in `cost.bill`.
"""

from calltape.tracer.jsontext import as_count, as_dict
from calltape.tracer.model import Json, Usage

Body = dict[str, Json]

# OpenAI's own name comes first, and then those of compatible servers.
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")


def of_chat(body: Body) -> Usage | None:
    return _as_openai_counts(as_dict(body.get("usage")), "prompt_tokens", "completion_tokens")


def of_responses(body: Body) -> Usage | None:
    return _as_openai_counts(as_dict(body.get("usage")), "input_tokens", "output_tokens")


def _as_openai_counts(raw: Body, input_name: str, output_name: str) -> Usage | None:
    if not raw:
        return None
    sent, received = as_count(raw.get(input_name)), as_count(raw.get(output_name))
    details = as_dict(raw.get(f"{input_name}_details") or raw.get("prompt_tokens_details"))
    read, written = (_first_count(names, details, raw) for names in (_CACHE_READS, _CACHE_WRITES))
    reasoning = as_count(as_dict(raw.get(f"{output_name}_details")).get("reasoning_tokens"))
    # Gemini and xAI leave reasoning out of the output, and some gateways leave the cache out of the input.
    uncounted = max(0, as_count(raw.get("total_tokens")) - sent - received) if sent else 0
    if uncounted and uncounted == read + written != reasoning:
        sent += uncounted
    elif uncounted:
        received += min(uncounted, reasoning or uncounted)
    elif reasoning > received:
        received += reasoning
    return Usage(sent, received, read, written)


def _first_count(names: tuple[str, ...], *places: Body) -> int:
    return next((as_count(place[name]) for place in places for name in names if place.get(name)), 0)


def of_anthropic(body: Body) -> Usage | None:
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return _with_cache_apart(as_dict(body.get("usage")), names)


def of_bedrock(body: Body) -> Usage | None:
    names = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    return _with_cache_apart(as_dict(body.get("usage")), names)


def _with_cache_apart(raw: Body, names: tuple[str, ...]) -> Usage | None:
    fresh, output, read, written = (as_count(raw.get(name)) for name in names)
    return Usage(fresh + read + written, output, read, written) if raw else None


def of_gemini(body: Body) -> Usage | None:
    if not (raw := as_dict(body.get("usageMetadata"))):
        return None
    output = as_count(raw.get("candidatesTokenCount")) + as_count(raw.get("thoughtsTokenCount"))
    sent = as_count(raw.get("promptTokenCount")) + as_count(raw.get("toolUsePromptTokenCount"))
    return Usage(sent, output, as_count(raw.get("cachedContentTokenCount")))


def of_ollama(body: Body) -> Usage | None:
    counts = [as_count(body.get(name)) for name in ("prompt_eval_count", "eval_count")]
    return Usage(*counts) if any(counts) else None
