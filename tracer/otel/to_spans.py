"""Writes the parts of a recording as spans that follow the GenAI conventions.

Without `content` a span holds names, counts, times and the types of errors, and nothing that anyone wrote. Nor does it
say whose conversation it is.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from calltape.tracer.jsontext import as_text, dumps, parsed
from calltape.tracer.model import Action, Exchange, Failure, Json, Message, Recording, Reply, Scope, ToolRun
from calltape.tracer.otel import semconv as names
from calltape.tracer.otel.span import CLIENT, Span, hex_id
from calltape.tracer.providers import PROVIDERS, history_of, read_reply

Part = Scope | Exchange | ToolRun | Action


class Gist(NamedTuple):
    """What a backend's list of traces shows: it reads only the root span."""

    question: str = ""
    answer: str = ""


_NO_GIST, _LONGEST_GIST = Gist(), 2000
_CODE = re.compile(r"[\w.-]{1,128}", re.ASCII)
_OTHER = "_OTHER"  # the conventions' word for a value that cannot be given


def labels_of(scope: Scope) -> dict[str, Json]:
    """The attributes that say whose conversation it is. They count as content."""
    labels = {
        names.CONVERSATION_ID: scope.session,
        names.SESSION_ID: scope.session,
        names.USER_ID: scope.user,
        names.TAGS: scope.tags,
    }
    return {name: value for name, value in labels.items() if value}


def name_without_content(scope: Scope) -> str:
    """A conversation's name, unless it was made from the user or the session, as in `f"chat with {user}"`."""
    return "" if any(label and label in scope.name for label in (scope.user, scope.session)) else scope.name


def code_without_content(code: str) -> str:
    """A code or name that a provider or a model chose, unless they put a sentence or an address in its place."""
    return code if not code or _CODE.fullmatch(code) else _OTHER


def called_tools(reply: Reply) -> list[str]:
    """The names of the tools that a reply asks for. A tool that is not wrapped has no span of its own to name it."""
    return [code_without_content(call.name) for call in reply.message.calls] if reply.message else []


def gist_with(gist: Gist, exchange: Exchange) -> Gist:
    """Updates the latest answer, and the question if there was none, with one more round."""
    latest_first = map(PROVIDERS[exchange.api].message, reversed(history_of(exchange.api, exchange.request)))
    question = gist.question or next((m.text for m in latest_first if m.role == "user" and m.text), "")
    said = read_reply(exchange).message
    return Gist(question[:_LONGEST_GIST], said.text[:_LONGEST_GIST] if said else "")


def spans_of(recording: Recording, tape: dict[str, Json], stored_at: int) -> Iterator[Span]:
    """Yields the spans, with content. The root carries the tape, which calltape reads in place of them."""
    parts: list[Part] = [recording.scope, *recording.exchanges, *recording.runs, *recording.actions]
    start = min((part.started_at for part in parts if part.started_at), default=stored_at)
    end = max(getattr(part, "ended_at", None) or start for part in parts)
    gist = functools.reduce(gist_with, recording.exchanges, Gist())
    for part in parts:
        span = span_of(recording.id, part, content=True, gist=gist)
        span.started_at = span.started_at or start
        span.ended_at = span.ended_at or (end if part is recording.scope else span.started_at)
        _add(span, {names.TAPE: dumps(tape).decode()} if part is recording.scope else {names.IN_TAPE: True})
        yield span


def span_of(conversation_id: str, part: Part, *, content: bool, gist: Gist = _NO_GIST) -> Span:
    root = conversation_id[16:]
    if isinstance(part, Scope):
        span = Span(conversation_id, root, "", "", part.started_at, part.ended_at)
        _describe_scope(span, part, content)
        for name, role, text in zip(
            (names.INPUT_MESSAGES, names.OUTPUT_MESSAGES), ("user", "assistant"), gist, strict=True
        ):
            _add(span, {name: text and dumps([_message(Message(role, text))]).decode()})
    else:
        ended_at = part.started_at if isinstance(part, Action) else part.ended_at
        own = hex_id(f"{type(part).__name__}/{part.id}" if len(part.id) != 16 else part.id, 16)
        span = Span(conversation_id, own or root[::-1], root, "", part.started_at, ended_at)
        if isinstance(part, Exchange):
            _describe_round(span, part, content)
        elif isinstance(part, ToolRun):
            _describe_run(span, part, content)
        else:
            span.name = f"guard {part.kind}"
            tool = part.tool if content else code_without_content(part.tool)  # the model may have made it up
            span.attributes = {names.ACTION: part.kind, names.TOOL_NAME: tool, names.TOOL_CALL_ID: part.call_id}
    attributes = {key: _encodable(value) for key, value in span.attributes.items() if value not in (None, "", [])}
    events = [(name, {key: _encodable(value) for key, value in fields.items()}) for name, fields in span.events]
    name, error = _encodable(span.name.strip()), _encodable(span.error)
    return replace(span, name=name, attributes=attributes, events=events, error=error)


def _add(span: Span, attributes: dict[str, Json]) -> None:
    span.attributes = {**span.attributes, **attributes}


def _encodable(value: Json) -> Json:
    """Protobuf refuses lone surrogates."""
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return value.encode("utf-8", "backslashreplace").decode() if isinstance(value, str) else value


def _describe_scope(span: Span, scope: Scope, content: bool) -> None:
    name = scope.name if content else name_without_content(scope)
    span.name = f"{names.INVOKE_AGENT} {name}"
    span.attributes = {
        names.OPERATION: names.INVOKE_AGENT,
        names.AGENT_NAME: name,
        **(labels_of(scope) if content else {}),
        names.STITCHED: not scope.explicit or None,
        names.PARENT_ID: scope.parent_id,
    }
    _describe_failure(span, scope.error, content)


def _describe_round(span: Span, exchange: Exchange, content: bool) -> None:
    request, reply, provider = exchange.request, read_reply(exchange), PROVIDERS[exchange.api]
    model = as_text(request.get("model"))
    span.name, span.kind = f"{names.CHAT} {model}", CLIENT
    span.attributes = {
        names.OPERATION: names.CHAT,
        names.PROVIDER: provider.VENDOR.name,
        names.API: exchange.api,
        names.ATTEMPTS: exchange.attempts,
        names.REQUEST_MODEL: model,
        names.REQUEST_STREAM: exchange.streamed or None,
        names.PREVIOUS_RESPONSE_ID: provider.HISTORY_RULES.server_ids(request.get)[0],
        names.RESPONSE_ID: reply.id,
        names.RESPONSE_MODEL: reply.model,
        names.FINISH_REASONS: [reply.finish_reason] if reply.finish_reason else None,
        names.CALLED_TOOLS: called_tools(reply),
        names.HTTP_STATUS: exchange.status,
        names.SERVER_ADDRESS: _host(exchange.url),
    }
    for member, name in names.REQUEST_SETTINGS.items():
        if type(request.get(member)) in (int, float) and abs(request[member]) < 2**63:
            _add(span, {name: request[member]})
    if exchange.first_chunk_at and exchange.started_at:
        _add(span, {names.TIME_TO_FIRST_CHUNK: (exchange.first_chunk_at - exchange.started_at) / 1e9})
    if usage := reply.usage:
        _add(span, {names.INPUT_TOKENS: usage.input_tokens, names.OUTPUT_TOKENS: usage.output_tokens})
        _add(span, {names.CACHED_TOKENS: usage.cached_tokens or None})
        _add(
            span,
            dict.fromkeys((names.CACHE_WRITE_TOKENS, names.CACHE_CREATION_TOKENS), usage.cache_write_tokens or None),
        )
    if content:
        history = [provider.message(raw) for raw in history_of(exchange.api, request)]
        tools = [tool for raw in provider.declarations(request) for tool in provider.definitions(raw)]
        said = [{**_message(reply.message), "finish_reason": reply.finish_reason}] if reply.message else []
        contents = {
            names.SYSTEM_INSTRUCTIONS: [_text_part(system)] if (system := provider.system(request)) else [],
            names.INPUT_MESSAGES: [_message(message) for message in history if message.role],
            names.OUTPUT_MESSAGES: said,
            names.TOOL_DEFINITIONS: [
                {"type": t.kind, "name": t.name, "description": t.description, "parameters": t.parameters}
                for t in tools
            ],
        }
        _add(span, {name: dumps(value).decode() for name, value in contents.items() if value})
    _describe_failure(span, reply.error, content)


def _host(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def _text_part(text: str) -> dict[str, Json]:
    return {"type": "text", "content": text}


def _message(message: Message) -> dict[str, Json]:
    parts = [{"type": "reasoning", "content": message.reasoning}] if message.reasoning else list[Json]()
    parts += [{"type": "tool_call_response", "id": r.call_id, "response": r.text} for r in message.results]
    parts += [_text_part(message.text)] if message.text else []
    parts += [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": parsed(call.arguments)}
        for call in message.calls
    ]
    return {"role": message.role, "parts": parts}


def _describe_run(span: Span, run: ToolRun, content: bool) -> None:
    span.name = f"{names.EXECUTE_TOOL} {run.name}"
    span.attributes = {
        names.OPERATION: names.EXECUTE_TOOL,
        names.TOOL_NAME: run.name,
        names.TOOL_TYPE: "function",
        names.TOOL_CALL_ID: run.call_id,
        names.CAPTURE: run.capture,
    }
    if content:
        _add(span, {names.TOOL_ARGUMENTS: as_text(run.input), names.TOOL_RESULT: as_text(run.output)})
    _describe_failure(span, run.error, content)


def _describe_failure(span: Span, failure: Failure | None, content: bool) -> None:
    """Marks a span as failed. The error's message counts as content, because it often quotes the arguments."""
    if failure:
        kind = f"{failure.module}.{failure.type}" if failure.module not in ("", "builtins") else failure.type
        kind = kind if content or failure.module else code_without_content(kind)  # a provider's has no module
        _add(span, {names.ERROR_TYPE: kind})
        span.error = failure.message if content else kind
        if content:
            fields = {names.EXCEPTION_TYPE: kind, names.EXCEPTION_MESSAGE: failure.message}
            span.events.append((names.EXCEPTION_EVENT, {**fields, names.EXCEPTION_STACKTRACE: failure.traceback}))
