"""Anthropic Messages. Results travel as blocks of a user message."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

from calltape.tracer.jsontext import as_count, as_dict, as_dicts, as_id, as_text, loads_or
from calltape.tracer.model import Failure, Json, Message, Reply, ToolCall, ToolDefinition, ToolResult
from calltape.tracer.providers import anthropic_check, signed_thinking, sse, usage
from calltape.tracer.providers.base import (
    THREAD_REFUSALS,
    Answer,
    HistoryRules,
    Object,
    Post,
    Provider,
    StrictLimits,
    ToolRules,
    Vendor,
    google_token,
    under_model,
    without,
)
from calltape.tracer.providers.content import extend, failure_of, function_fields, joined, text_of
from calltape.tracer.providers.problems import Item, RequestProblem

_KEY, _TOKEN = "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"
_MEMBERS = """
    anthropic_beta anthropic_version billing_policy cache_control compaction container context_management diagnostics
    fallback_credit_token fallbacks inference_geo max_tokens mcp_servers messages metadata model output_config
    output_format resumption service_tier speed stop_sequences system thinking thread tool_choice tools
"""
PAUSES = ("pause_turn", "server_timeout")  # stop reasons after which the next reply goes on with the same turn
_ON_VERTEX, _VERTEX_VERSION = "/publishers/anthropic", "vertex-2023-10-16"
_DEFAULT_MAX_TOKENS = 4096  # the API demands a limit, and a chat log has none
# By a block's type: its member that comes in pieces, that member's first value, and the type and key of a delta.
_STREAMED: dict[str, tuple[str, Json, str, str]] = {
    "text": ("text", "", "text_delta", "text"),
    "tool_use": ("input", {}, "input_json_delta", "partial_json"),
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "maxItems")


class Anthropic(Provider):
    NAME = "anthropic"
    VENDOR = Vendor(
        "anthropic",
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
        (_KEY, _TOKEN),
        ("anthropic", "langchain_anthropic"),
        custom_headers_variable="ANTHROPIC_CUSTOM_HEADERS",
    )
    PATHS: tuple[str, ...] = ("/messages", ":rawPredict", ":streamRawPredict")  # the last two are Vertex AI's
    SHARES_PATH = True  # with OpenAI's Assistants
    MEMBERS = frozenset(_MEMBERS.split())
    SYSTEM = "system"
    NOT_RESENT = ("fallback_credit_token", "diagnostics")
    LAST_EVENT = re.compile(rb'stop_reason": ?"')
    CUT_ARGUMENTS = "{}"
    STOP = "end_turn"
    HISTORY_RULES = HistoryRules(
        "tool_use_id", result_role="user", previous_reply="thread.previous_message_id", inherited=("system", "tools")
    )
    TOOL_RULES = ToolRules(
        longest_name=128,
        parameter_name="[a-zA-Z0-9_.-]{1,64}",
        top_level_refuses=("oneOf", "anyOf", "allOf"),
        strict_allows_optional=True,
        strict_refuses=frozenset({*_BOUNDS, "multipleOf"}),
        strict_formats=("uri",),
        strict_needs_simple=True,
        strict_limits=StrictLimits(tools=20, optional_parameters=24, union_parameters=16),
    )

    def accepts(self, members: Container[str]) -> bool:
        return "messages" in members and ("max_tokens" in members or "anthropic_version" in members)

    def owns_response(self, body: Object) -> bool:
        return body.get("type") in ("message", "message_start") or "stop_reason" in body

    def owns_message(self, raw: Object) -> bool:
        kinds = (block.get("type") for block in as_dicts(raw.get("content")))
        return any(kind in ("tool_use", "tool_result", "server_tool_use") for kind in kinds)

    def owns_request(self, request: Object) -> bool:
        return "system" in request or any(map(self.owns_tool, self.declarations(request)))

    def owns_tool(self, raw: Object) -> bool:
        return "input_schema" in raw

    def declared_by(self, item: Json) -> list[Json]:
        return as_dicts([as_dict(change.get("tool")).get("definition") for change in _tool_changes(item)])

    def switched_by(self, item: Json) -> list[tuple[str, bool]]:
        tools = ((as_dict(change.get("tool")), change.get("type") == "tool_addition") for change in _tool_changes(item))
        own = (pair for pair in tools if "server_name" not in pair[0])
        return [(as_text((as_dict(tool.get("definition")) or tool).get("name")), is_on) for tool, is_on in own]

    def definitions(self, raw: Object) -> list[ToolDefinition]:
        name, description = as_text(raw.get("name")), as_text(raw.get("description"))
        if raw.get("type") in (None, "custom"):
            return [ToolDefinition(name, description, raw.get("input_schema"), raw.get("strict") is True, raw=raw)]
        kind = as_text(raw["type"])
        toolset = kind.partition("_toolset_")[0] if "_toolset_" in kind else ""
        return [ToolDefinition(name or kind, description, kind="provider", namespace=toolset, raw=raw)]

    def message(self, raw: Json) -> Message:
        fields = as_dict(raw)
        calls: list[ToolCall] = []
        results, thoughts, summary = [], [], ""
        for block in as_dicts(fields.get("content")):
            kind = as_text(block.get("type"))
            if kind.endswith("tool_use"):
                calls.append(_call(kind, block))
            elif kind == "tool_result":
                results.append(_result(block))
            elif kind == "compaction":
                summary = as_text(block.get("content"))
            elif kind == "thinking":
                thoughts.append(as_text(block.get("thinking")))
        role, text = as_text(fields.get("role")), text_of(fields.get("content"))
        return Message(role, text, tuple(calls), tuple(results), "\n".join(thoughts), raw, summary)

    def reply(self, body: Object) -> Reply:
        finish_reason = as_text(body.get("stop_reason"))
        return Reply(
            message=self._said(body) if "content" in body else None,
            id=as_text(body.get("id")),
            model=as_text(body.get("model")),
            finish_reason=finish_reason,
            truncated=finish_reason in ("max_tokens", "model_context_window_exceeded"),
            usage=usage.of_anthropic(body),
            error=_error(body.get("error")),
            body=body,
        )

    def _said(self, body: Object) -> Message:
        """A call needs no result at once if its turn is only paused, or if a fallback model has taken over from it."""
        said = self.message({"role": "assistant", "content": body["content"]})
        if not said.calls:
            return said
        blocks = as_dicts(body["content"])
        resumable = as_dict(as_dict(body.get("stop_details")).get("resumption")).get("token")
        end = max((index for index, block in enumerate(blocks) if block.get("type") == "fallback"), default=0)
        may_wait = blocks if resumable or body.get("stop_reason") in PAUSES else blocks[:end]
        ids = {as_id(block.get("id")) for block in may_wait}
        return (
            replace(said, calls=tuple(replace(c, is_async=True) if c.id in ids else c for c in said.calls))
            if ids
            else said
        )

    def assemble(self, events: Iterable[Object]) -> Object:
        body: Object = {}
        blocks: dict[int, Object] = {}
        for event in events:
            kind, index = event.get("type"), as_count(event.get("index"))
            if kind == "message_start":
                body.update(as_dict(event.get("message")))
                blocks.update(enumerate(as_dicts(body.get("content"))))
            elif kind == "content_block_start":
                blocks[index] = dict(as_dict(event.get("content_block")))
            elif kind == "content_block_delta":
                for key, piece in as_dict(event.get("delta")).items():
                    if key != "type" and isinstance(piece, str):
                        extend(blocks.setdefault(index, {"type": "text"}), key, piece)
            elif kind == "message_delta":
                counts = {key: value for key, value in as_dict(event.get("usage")).items() if value is not None}
                body.update(as_dict(event.get("delta")), usage={**as_dict(body.get("usage")), **counts})
            elif event.get("error"):
                body["error"] = event["error"]
        if blocks:
            body["content"] = [_whole(blocks[index]) for index in sorted(blocks)]
        return body

    def check(self, request: Object, items: Sequence[Item], replies: Sequence[Message]) -> Iterable[RequestProblem]:
        return anthropic_check.check(request, items, replies)

    def body_of(self, items: list[Json]) -> Object:
        return {"type": "message", "role": "assistant", "content": as_dict(items[0]).get("content")}

    def rewritten(self, body: Object, text: str, calls: Sequence[ToolCall], *, says_stop: bool) -> Object:
        blocks = [block for block in as_dicts(body["content"]) if block.get("type") not in ("text", "tool_use")]
        blocks += [{"type": "text", "text": text}] if text else []
        for call in calls:  # broken arguments stay raw, as `assemble` leaves them
            arguments = loads_or(call.arguments, call.arguments)
            blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
        return {**body, "content": blocks, "stop_reason": self.STOP if says_stop or not calls else "tool_use"}

    def stream_of(self, body: Object, size: int) -> str:
        counts = {"input_tokens": 0, "output_tokens": 0} | as_dict(body.get("usage"))
        start: Object = {**body, "content": [], "stop_reason": None, "usage": counts}
        events: list[Object] = [{"type": "message_start", "message": start}]
        for index, block in enumerate(body["content"]):
            member, empty, kind, key = _STREAMED.get(block.get("type"), ("type", block.get("type"), "", ""))
            events.append({"type": "content_block_start", "index": index, "content_block": block | {member: empty}})
            for piece in sse.pieces(as_text(block[member]), size) if kind else ():
                events.append({"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}})
            events.append({"type": "content_block_stop", "index": index})
        end = {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": counts}
        return sse.written([*events, end, {"type": "message_stop"}])

    def result_contents(self, raw: Object) -> list[Json]:
        return [block.get("content") for block in as_dicts(raw.get("content")) if block.get("type") == "tool_result"]

    def result_items(self, reply: Message, answers: Sequence[tuple[ToolCall, Answer]]) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": answer.content}
            | ({"is_error": True} if answer.is_error else {})
            for call, answer in answers
        ]
        return [{"role": "user", "content": blocks}]

    def declaration(self, tool: ToolDefinition, base: Object) -> Object:
        return function_fields(tool, base, "input_schema")

    def choice_members(self, request: Object, choice: str) -> Object:
        if choice == "none":
            return {"tool_choice": {"type": "none"}}
        kept = {key: value for key, value in as_dict(request.get("tool_choice")).items() if key not in ("type", "name")}
        kind = {"auto": "auto", "required": "any"}.get(choice)
        return {"tool_choice": kept | ({"type": kind} if kind else {"type": "tool", "name": choice})}

    def limit_members(self, request: Object, max_tokens: int | None) -> Object:
        return {"max_tokens": max_tokens or request.get("max_tokens", _DEFAULT_MAX_TOKENS)}

    def with_new_containers(self, request: Object) -> Object:
        wanted = {key: value for key, value in as_dict(request.get("container")).items() if key != "id"}  # its skills
        rest = {key: value for key, value in request.items() if key != "container"}
        return rest | ({"container": wanted} if wanted else {})

    def without_bound_thinking(self, request: Object) -> Object:
        return request | {self.HISTORY: signed_thinking.without_blocks(request.get(self.HISTORY), _is_signed)}

    def fit_thinking(self, request: Object) -> Object:
        messages = [*map(self.message, as_dicts(request.get(self.HISTORY)))]
        if not signed_thinking.is_refused(request.get("thinking"), messages, _is_signed):
            return request
        managed = as_dict(request.get("context_management"))  # its edit that clears thinking is refused without any
        edits = [edit for edit in as_dicts(managed.get("edits")) if "thinking" not in as_text(edit.get("type"))]
        kept = {"context_management": managed | {"edits": edits}} if edits else {}
        return without(request, "thinking", "context_management") | kept

    def post(self, url: str, request: Object) -> Post:
        if _ON_VERTEX not in url:
            return Post(url, without(request, "anthropic_version"))
        action = self.PATHS[2 if request.get("stream") else 1]
        body = {"anthropic_version": _VERTEX_VERSION} | without(request, "model")
        return Post(under_model(url, request, action).url, body)

    def path_under(self, root: str) -> str:
        if _ON_VERTEX in root:
            return f"{root.partition(_ON_VERTEX)[0]}{_ON_VERTEX}/models"
        return root.removesuffix("/v1/messages").removesuffix("/v1") + "/v1/messages"

    def headers(self, key: str, key_variable: str, query: str) -> dict[str, str]:
        credential = {"Authorization": f"Bearer {key}"} if key_variable == _TOKEN else {"x-api-key": key}
        return {"anthropic-version": "2023-06-01"} | (google_token(key) or (credential if key else {}))


def _is_signed(block: Object) -> bool:
    """Other vendors' models that serve this API sign nothing, and need their thinking back."""
    return block.get("type") == "redacted_thinking" or (
        block.get("type") == "thinking" and bool(block.get("signature"))
    )


def _call(kind: str, block: Object) -> ToolCall:
    call_id, name, arguments = as_id(block.get("id")), as_text(block.get("name")), as_text(block.get("input"))
    toolset = as_text(block.get("toolset_name"))
    return ToolCall(call_id, name, arguments, "function" if kind == "tool_use" else "provider", toolset)


def _result(block: Object) -> ToolResult:
    call_id, text, status = as_id(block.get("tool_use_id")), text_of(block.get("content")), block.get("status")
    is_error = block.get("is_error") is True or status == "failed"
    return ToolResult(call_id, text, is_error=is_error, is_running=status == "running")


def _tool_changes(item: Json) -> Iterator[Object]:
    for block in as_dicts(as_dict(item).get("content")):
        if block.get("type") in ("tool_addition", "tool_removal"):
            yield block
        elif block.get("type") == "compaction":
            yield from as_dicts(block.get("tool_changes"))


def _error(error: Json) -> Failure | None:
    failure, code = failure_of(error), as_dict(as_dict(error).get("details")).get("error_code")
    return replace(failure, type=code) if failure and code in THREAD_REFUSALS else failure


def _whole(block: Object) -> Object:
    block = joined(block)
    if arguments := as_text(block.pop("partial_json", "")):
        parsed = loads_or(arguments, None)
        block["input"] = parsed if isinstance(parsed, dict) else arguments  # broken ones stay raw, as evidence
    return block
