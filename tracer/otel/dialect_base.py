"""What every dialect makes of a span. Where it holds no request as sent, one is built in Chat Completions form."""

import ast
import re
from dataclasses import dataclass

from calltape.tracer.jsontext import as_count, as_dict, as_id, as_text, dumps, parsed, plain
from calltape.tracer.model import Api, Exchange, Json, ToolRun
from calltape.tracer.otel import semconv as names
from calltape.tracer.otel.span import Span
from calltape.tracer.providers import CHAT

DROPPED = "Its spans passed the SDK's limit on attributes. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT."
HELD = "The server holds part of its history, and its spans do not say which."
NO_CONTENT = "Some of its spans hold no messages, or cut ones. Turn content on in the instrumentation."

_REFUSAL = re.compile(r"Error code: ([45]\d\d)(?: - (.*))?", re.DOTALL)  # as the openai and anthropic SDKs word it
_LONGEST_REFUSAL = 10_000
_FINISH_REASONS = {"tool_call": "tool_calls", "max_tokens": "length"}
_PROMPT_TOKENS = (names.INPUT_TOKENS, "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_COMPLETION_TOKENS = (names.OUTPUT_TOKENS, "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_TOTAL_TOKENS = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total")
_REASONING_TOKENS = (
    names.REASONING_TOKENS,
    "gen_ai.usage.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
)
_PROMPT_DETAILS = {
    "cached_tokens": (
        names.CACHED_TOKENS,
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        names.CACHE_WRITE_TOKENS,
        names.CACHE_CREATION_TOKENS,
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
}


@dataclass(slots=True)
class Call:
    """A model call, as one span saw it."""

    exchange: Exchange
    incomplete: str = ""  # why its history may lack messages


def as_sent(span: Span, api: Api, request: dict[str, Json], body: str) -> Call:
    """Reads a span that kept the request and the response themselves."""
    exchange = Exchange(span.id, api, request, status=200 if body else None, body=body)
    exchange.started_at, exchange.ended_at = span.started_at, span.ended_at
    if failure := span.failure():
        if not body and (refusal := _REFUSAL.search(failure.message)):
            exchange.status, exchange.body = int(refusal[1]), dumps(_refusal_body(refusal[2] or "")).decode()
        else:
            exchange.error = failure
    return Call(exchange)


def _refusal_body(said: str) -> Json:
    """Reads the body of a refusal, which the SDKs print as a Python literal."""
    try:
        body = ast.literal_eval(said) if said.startswith("{") and len(said) < _LONGEST_REFUSAL else None
        dumps(body)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        body = None
    return body if as_dict(body).get("error") else {"error": {"message": said}}


def rebuilt(
    span: Span, history: list[Json], tools: list[Json], reply: Json, finish_reason: Json, settings: Json = None
) -> Call:
    """`history` and `reply` are Chat Completions messages; `reply` is None where the span holds none."""
    settings = as_dict(settings)
    asked = span.text(names.REQUEST_MODEL) or as_text(settings.get("model")) or span.text("llm.model_name")
    request: dict[str, Json] = {"model": asked} if asked else {}
    for member, attribute in names.REQUEST_SETTINGS.items():
        if (setting := span.attributes.get(attribute, settings.get(member))) is not None:
            request[member] = setting
    request |= {member: value for member, value in settings.items() if member in ("tool_choice", "parallel_tool_calls")}
    if previous := span.text(names.PREVIOUS_RESPONSE_ID):
        request[CHAT.HISTORY_RULES.previous_reply] = previous
    request["messages"] = history
    if tools:
        request["tools"] = tools
    silent = reply is None and span.failure()
    body = "" if silent else plain(_completion(span, reply, finish_reason)).decode()
    call = as_sent(span, CHAT.NAME, request, body)
    if reply is None and not silent:
        call.exchange.status = None  # a 200 with no message would read as the provider's fault
    call.incomplete = DROPPED if span.dropped else "" if (history or previous) and (reply or silent) else NO_CONTENT
    return call


def _completion(span: Span, reply: Json, finish_reason: Json) -> dict[str, Json]:
    reasons = parsed(finish_reason or span.first(names.FINISH_REASONS))
    reason = as_text(reasons[0] if isinstance(reasons, list) and reasons else reasons or None).lower()
    choice = {"index": 0, "message": reply, "finish_reason": _FINISH_REASONS.get(reason, reason) or None}
    body = {
        "id": span.text(names.RESPONSE_ID),
        "object": "chat.completion",
        "model": span.text(names.RESPONSE_MODEL, "llm.model_name"),
        "choices": [choice],
    }
    return {**body, "usage": usage} if (usage := _usage(span)) else body


def _usage(span: Span) -> dict[str, Json]:
    prompt, completion = as_count(span.first(*_PROMPT_TOKENS)), as_count(span.first(*_COMPLETION_TOKENS))
    usage: dict[str, Json] = {"prompt_tokens": prompt, "completion_tokens": completion}
    for member, keys in _PROMPT_DETAILS.items():
        if count := as_count(span.first(*keys)):
            usage.setdefault("prompt_tokens_details", {})[member] = count
    if reasoning := as_count(span.first(*_REASONING_TOKENS)):
        usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    if (total := as_count(span.first(*_TOTAL_TOKENS))) > prompt + completion:
        usage["total_tokens"] = total
    return usage if prompt or completion else {}


def message(
    role: Json, content: Json, calls: list[Json], *, tool_call_id: Json = None, thoughts: str = "", name: Json = None
) -> dict[str, Json]:
    made = {"role": as_text(role), "content": content}
    if calls:
        made["tool_calls"] = calls
    if tool_call_id or tool_call_id == "":
        made["tool_call_id"] = tool_call_id
    if thoughts:
        made["reasoning_content"] = thoughts
    if name:
        made["name"] = name
    return made


def joined(replies: list[dict[str, Json]]) -> Json:
    """Several output messages as the one reply that they were; None for none."""
    texts, calls, thoughts = [], [], []
    for reply in replies:
        calls += reply.get("tool_calls", ())
        if reply["content"]:
            texts.append(as_text(reply["content"]))
        if "reasoning_content" in reply:
            thoughts.append(reply["reasoning_content"])
    return message("assistant", "\n".join(texts) or None, calls, thoughts="\n".join(thoughts)) if replies else None


def with_calls_joined(history: list[dict[str, Json]]) -> list[dict[str, Json]]:
    """Joins the calls of one reply, which the Responses API spells as an item each, into one chat message."""
    groups: list[list[dict[str, Json]]] = []
    for item in history:
        if groups and item["role"] == groups[-1][-1]["role"] == "assistant" and "tool_calls" in groups[-1][0]:
            groups[-1].append(item)
        else:
            groups.append([item])
    return [group[0] if len(group) == 1 else joined(group) for group in groups]


def tool_call(call_id: Json, name: Json, arguments: Json) -> dict[str, Json]:
    function = {"name": as_text(name), "arguments": as_text(arguments)}
    return {"id": as_id(call_id), "type": "function", "function": function}


def definition(raw: Json) -> dict[str, Json]:
    """Rewrites a tool definition of any API in the form of Chat Completions."""
    fields = as_dict(parsed(raw))
    schema = next(
        (fields[key] for key in fields if key.startswith(("parameters", "input_schema", "inputSchema"))), None
    )
    if "function" in fields or (schema is None and fields.get("type") not in (None, "function")):
        return fields
    function = {"name": fields.get("name"), "description": fields.get("description"), "parameters": parsed(schema)}
    function |= {"strict": fields.get("strict")}
    return {"type": "function", "function": {key: value for key, value in function.items() if value is not None}}


def tool_run(span: Span, name: str, call_id: Json, arguments: Json, output: Json) -> ToolRun:
    """Makes a tool run. It is lossy, because a span has at best the text of the output."""
    run = ToolRun(span.id, name or span.name, call_id=as_id(call_id), input=arguments, output=output, lossy=True)
    run.error, run.started_at, run.ended_at = span.failure(), span.started_at, span.ended_at
    return run
