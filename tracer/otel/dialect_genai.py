"""OpenTelemetry's GenAI conventions: as they are now, as span events, and as OpenLLMetry's numbered attributes."""

from functools import partial
from itertools import chain

from calltape.tracer.jsontext import as_dict, as_dicts, as_text, dumps, parsed
from calltape.tracer.model import Json, ToolRun
from calltape.tracer.otel import dialect_base
from calltape.tracer.otel import semconv as names
from calltape.tracer.otel.span import Span, listed
from calltape.tracer.providers.content import text_of

_MODEL_CALLS = (names.CHAT, "generate_content", "text_completion", "completion")
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
# These parse a call's arguments once, so a string that still holds an object had been encoded twice.
_PARSING_RECORDERS = ("opentelemetry.instrumentation.openai.v1", "opentelemetry.instrumentation.genai.openai")
_ITEM_IDS = "Its instrumentation wrote item ids where your code had sent call ids."


def model_calls(span: Span) -> list[dialect_base.Call] | None:
    operation = span.first(names.OPERATION, "llm.request.type")
    unnamed = operation is None and span.first(names.INPUT_MESSAGES, "gen_ai.prompt.0.role")
    if operation not in _MODEL_CALLS and not unnamed:
        return None
    for name, attributes in span.events:
        if name == _DETAILS_EVENT:
            span.attributes = {**attributes, **span.attributes}
    if span.first(names.INPUT_MESSAGES, names.OUTPUT_MESSAGES) is not None:
        history, replies, finish_reason = _from_parts(span)
    else:
        history, replies, finish_reason = _from_numbered(span) or _from_events(span)
    api, response_id = span.first("openai.api.type", names.API), span.text(names.RESPONSE_ID)
    responses = api == "responses" or response_id.startswith("resp_")
    tools = span.each(names.TOOL_DEFINITIONS, dialect_base.definition)
    tools = tools or [dialect_base.definition(tool) for tool in span.listed("llm.request.functions.")]
    history = dialect_base.with_calls_joined(history) if responses else history
    call = dialect_base.rebuilt(span, history, tools, dialect_base.joined(replies), finish_reason)
    if responses and not call.incomplete:
        call.incomplete = _unproven_pairing(history, is_linked=bool(span.text(names.PREVIOUS_RESPONSE_ID)))
    return [call]


def _unproven_pairing(history: list[Json], *, is_linked: bool) -> str:
    """Older spans drop `previous_response_id`, and some mix up the two ids that a Responses call has."""
    asked = [as_text(call["id"]) for item in history for call in item.get("tool_calls", [])]
    if any(call_id.startswith("fc_") for call_id in asked):
        return _ITEM_IDS
    return dialect_base.HELD if not (asked or is_linked) and any(item["role"] == "tool" for item in history) else ""


def _from_parts(span: Span) -> tuple[list[Json], list[Json], Json]:
    parsing = span.recorder in _PARSING_RECORDERS
    history = list(chain.from_iterable(span.each(names.INPUT_MESSAGES, _READERS[parsing])))
    if history and history[0]["role"] != "system" and (system := text_of(span.value(names.SYSTEM_INSTRUCTIONS))):
        history.insert(0, dialect_base.message("system", system, []))
    choice = next(iter(as_dicts(span.value(names.OUTPUT_MESSAGES))), None)
    if choice is None:
        return history, [], None
    replies = [m for m in _messages(parsing, {**choice, "role": "assistant"}) if m["role"] == "assistant"]
    return history, replies, choice.get("finish_reason")


def _messages(parsing: bool, item: Json) -> list[dict[str, Json]]:
    """Reads one item into chat messages. Each result is a message of its own, whatever role carried it."""
    if not isinstance(item, dict):
        return []
    if "parts" not in item:
        return [_plain_message(item.get("role"), item)]
    messages, texts, thoughts, asked = [], [], [], []
    for part in as_dicts(item["parts"]):
        kind = part.get("type")
        if kind == "tool_call":
            arguments = part.get("arguments")
            if parsing and isinstance(arguments, str) and isinstance(parsed(arguments), dict):
                arguments = dumps(arguments).decode()
            asked.append(dialect_base.tool_call(part.get("id"), part.get("name"), arguments))
        elif kind == "tool_call_response":
            response = part.get("response", part.get("result"))
            messages.append(dialect_base.message("tool", _result_text(response), [], tool_call_id=part.get("id")))
        elif kind in ("reasoning", "thinking"):
            thoughts.append(as_text(part.get("content")))
        elif text := f"[{as_text(part['modality'])}]" if part.get("modality") else text_of([part]):
            texts.append(text)
    if texts or asked or not messages:
        content, thought = "\n".join(texts) or None, "\n".join(thoughts)
        messages.append(dialect_base.message(item.get("role"), content, asked, thoughts=thought, name=item.get("name")))
    return messages


_READERS = {parsing: partial(_messages, parsing) for parsing in (False, True)}


def _result_text(response: Json) -> str:
    blocks = isinstance(response, list) and any("type" in block for block in as_dicts(response))
    return (blocks and text_of(response)) or as_text(response)


def _plain_message(role: Json, fields: dict[str, Json]) -> dict[str, Json]:
    asked = []
    for call in as_dicts(parsed(fields.get("tool_calls"))) or listed(fields, "tool_calls."):
        function = as_dict(call.get("function")) or call
        asked.append(dialect_base.tool_call(call.get("id"), function.get("name"), function.get("arguments")))
    content, call_id = fields.get("content"), fields.get("tool_call_id", fields.get("id") if role == "tool" else None)
    if role != "tool" and (parts := as_dicts(parsed(content))) and all("type" in part for part in parts):
        content = text_of(parts) or content
    return dialect_base.message(role, content, asked, tool_call_id=call_id)


def _from_numbered(span: Span) -> tuple[list[Json], list[Json], Json] | None:
    history = [_plain_message(fields.get("role"), fields) for fields in span.listed("gen_ai.prompt.")]
    choice = next(iter(span.listed("gen_ai.completion.")), {})
    replies = [_plain_message("assistant", choice)] if choice.keys() - {"finish_reason"} else []
    return (history, replies, choice.get("finish_reason")) if history or choice else None


def _from_events(span: Span) -> tuple[list[Json], list[Json], Json]:
    history = [_plain_message(_MESSAGE_EVENTS[name], fields) for name, fields in span.events if name in _MESSAGE_EVENTS]
    choice = next((fields for name, fields in span.events if name == "gen_ai.choice"), {})
    said = parsed(choice.get("message"))
    replies = [_plain_message("assistant", as_dict(said) or {"content": said})] if said else []
    return history, replies, choice.get("finish_reason")


def tool_run(span: Span) -> ToolRun | None:
    if span.first(names.OPERATION) != names.EXECUTE_TOOL and span.first("traceloop.span.kind") != "tool":
        return None
    arguments = span.value(names.TOOL_ARGUMENTS, "traceloop.entity.input")
    output = span.value(names.TOOL_RESULT, "traceloop.entity.output")
    name = span.text(names.TOOL_NAME, "traceloop.entity.name")
    return dialect_base.tool_run(span, name, span.first(names.TOOL_CALL_ID), arguments, output)


def is_agent(span: Span) -> bool:
    operation, kind = span.first(names.OPERATION), span.first("traceloop.span.kind")
    return operation in (names.INVOKE_AGENT, "invoke_workflow") or kind in ("agent", "workflow")
