"""Langfuse's observations and traces: from its API, its download button and its exports."""

from collections.abc import Iterator

from calltape.tracer.files.forms.base import Container, Generation, Object
from calltape.tracer.jsontext import as_count, as_dict, as_dicts, as_list, as_text, camel_cased, loads_or, parsed
from calltape.tracer.model import Json, Usage

_STEPS = ("SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
_OF_A_TRACE = ("htmlPath", "html_path", "bookmarked")


def _owns(fields: Object) -> bool:
    return _is_observation(fields) or _is_trace(fields) or any(map(_owns, as_dicts(fields.get("data"))[:1]))


def _is_observation(fields: Object) -> bool:
    kind = fields.get("type")
    if kind in ("GENERATION", "generation"):
        return "input" in fields or "traceId" in fields or "trace_id" in fields
    return kind in _STEPS and ("traceId" in fields or "trace_id" in fields)


def _is_trace(fields: Object) -> bool:
    if isinstance(fields.get("trace"), dict) and "observations" in fields:
        return True
    is_listed = "output" in fields and any(name in fields for name in _OF_A_TRACE)
    return is_listed or any(map(_is_observation, as_dicts(fields.get("observations"))))


def _unpack(fields: Object, trace: str = "") -> Iterator[Generation]:
    if _is_observation(fields):
        if fields["type"] not in _STEPS:
            yield _generation(camel_cased(fields), trace)
    elif _is_trace(fields):
        whole = as_dict(fields.get("trace")) or fields
        trace = as_text(whole.get("id"))
        yield Generation(trace, "", _value(whole.get("input")), _value(whole.get("output")), is_summary=True)
        for observation in filter(_is_observation, as_dicts(fields.get("observations"))):
            yield from _unpack(observation, trace)
    else:
        for item in as_dicts(fields.get("data")):
            yield from _unpack(item)


def _value(given: Json) -> Json:
    """Parses an input or output, which an export holds as JSON text, and at times as JSON text of that."""
    return parsed(loads_or(given, given) if isinstance(given, str) and given.startswith('"') else given)


def _generation(fields: Object, trace: str) -> Generation:
    given, declared = _without_tools(_value(fields.get("input")))
    settings = as_dict(_value(fields.get("modelParameters")))
    tools = declared or settings.get("tools") or as_dict(_value(fields.get("metadata"))).get("tools")
    return Generation(
        as_text(fields.get("traceId")) or trace,
        as_text(fields.get("id")),
        given,
        _value(fields.get("output")),
        as_text(fields.get("parentObservationId")),
        as_text(fields.get("startTime")),
        {"model": fields.get("model") or fields.get("providedModelName"), "tools": as_dicts(parsed(tools)) or None},
        _usage(fields),
        (as_text(fields.get("statusMessage")) or "The generation failed.") if fields.get("level") == "ERROR" else "",
    )


def _without_tools(given: Json) -> tuple[Json, list[Json]]:
    """Takes out the tool definitions, which the handler for LangChain appends as messages with the role `tool`."""
    messages = as_list(given)
    end = len(messages)
    while end and _is_definition(as_dict(messages[end - 1])):
        end -= 1
    return messages[:end] or given, [parsed(message["content"]) for message in messages[end:]]


def _is_definition(message: Object) -> bool:
    if message.keys() != {"role", "content"} or message["role"] != "tool":
        return False
    content = camel_cased(parsed(message["content"]))
    is_flat = "name" in content and bool(content.keys() & {"parameters", "inputSchema", "type"})
    return is_flat or bool(content.keys() & {"function", "functionDeclarations", "toolSpec"})


def _usage(fields: Object) -> Usage:
    """Adds up the counts. Each token is under one name, such as `input` or `input_cached_tokens`."""
    counts = as_dict(_value(fields.get("usageDetails"))) or as_dict(fields.get("usage"))
    counts = {name.lower(): as_count(count) for name, count in counts.items() if "cost" not in name.lower()}
    read, written = (sum(count for name, count in counts.items() if side in name) for side in ("input", "output"))
    cached = sum(count for name, count in counts.items() if "cached" in name or "cache_read" in name)
    return Usage(read, written, min(cached, read))


CONTAINER = Container(_owns, _unpack)
