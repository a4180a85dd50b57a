"""Reads the tokens that a response says it took. In every API's result, the input includes the cached tokens."""

from calltape.tracer.jsontext import as_count, as_dict
from calltape.tracer.model import Json, Usage

Body = dict[str, Json]


def of_chat(body: Body) -> Usage | None:
    if not (raw := as_dict(body.get("usage"))):
        return None
    details = as_dict(raw.get("prompt_tokens_details"))
    cached = details.get("cached_tokens") or raw.get("prompt_cache_hit_tokens") or raw.get("cached_tokens")
    counts = (raw.get("prompt_tokens"), raw.get("completion_tokens"), cached, details.get("cache_write_tokens"))
    return Usage(*map(as_count, counts))


def of_responses(body: Body) -> Usage | None:
    if not (raw := as_dict(body.get("usage"))):
        return None
    details = as_dict(raw.get("input_tokens_details"))
    cache = (details.get("cached_tokens"), details.get("cache_write_tokens"))
    return Usage(*map(as_count, (raw.get("input_tokens"), raw.get("output_tokens"), *cache)))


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
    return Usage(as_count(raw.get("promptTokenCount")), output, as_count(raw.get("cachedContentTokenCount")))


def of_ollama(body: Body) -> Usage | None:
    counts = [as_count(body.get(name)) for name in ("prompt_eval_count", "eval_count")]
    return Usage(*counts) if any(counts) else None


def of_dashscope(body: Body) -> Usage | None:
    if not (raw := as_dict(body.get("usage"))):
        return None
    cached = as_dict(raw.get("prompt_tokens_details")).get("cached_tokens")
    return Usage(*map(as_count, (raw.get("input_tokens"), raw.get("output_tokens"), cached)))
