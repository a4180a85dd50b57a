"""OpenAI Chat Completions, with legacy `functions` and the habits of compatible servers."""

import re
from collections.abc import Container, Iterable, Sequence

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_dict, as_dicts, as_id, as_text
from calltape.tracer.model import Json, Message, Reply, ToolCall, ToolDefinition, ToolResult
from calltape.tracer.providers import openai_chat_check, openai_chat_stream, usage
from calltape.tracer.providers.base import Answer, CallPiece, HistoryRules, Object, Provider
from calltape.tracer.providers.content import failure_of, function_fields, text_of
from calltape.tracer.providers.openai_common import OPENAI, OPENAI_TOOL_RULES, key_headers
from calltape.tracer.providers.problems import Item, RequestProblem

_REASONING = ("reasoning_content", "reasoning", "reasoning_text")
_REFUSES_MAX_TOKENS = re.compile(r"o\d|gpt-(?:[5-9]|[12]\d)")  # how the names of OpenAI's reasoning models start


class OpenAIChat(Provider):
    NAME = "chat"
    VENDOR = OPENAI
    PATHS: tuple[str, ...] = ("/chat/completions",)  # also Azure's, under /openai/deployments/NAME
    TOOL_MEMBERS = ("tools", "functions")
    CHOICE_MEMBERS = ("tool_choice", "function_call")
    LAST_EVENT = re.compile(rb'finish_reason": ?"\w')
    STOP = "stop"
    # No server of this API takes `previous_response_id`. Spans of the Responses API are kept in this form.
    HISTORY_RULES = HistoryRules("tool_call_id", merges_replies=False, previous_reply="previous_response_id")
    TOOL_RULES = OPENAI_TOOL_RULES

    def accepts(self, members: Container[str]) -> bool:
        return "messages" in members

    def owns_response(self, body: Object) -> bool:
        return "choices" in body

    def owns_message(self, raw: Object) -> bool:
        return bool(raw.get("tool_calls") or raw.get("function_call") or raw.get("role") == "function")

    def owns_request(self, request: Object) -> bool:
        has_tools = any("function" in tool for tool in as_dicts(request.get("tools")))
        has_results = any(message.get("role") == "tool" for message in as_dicts(request.get("messages")))
        return "messages" in request and (has_tools or has_results)

    def owns_tool(self, raw: Object) -> bool:
        return isinstance(raw.get("function") or raw.get("custom"), dict)

    def declarations(self, request: Object) -> list[Json]:
        legacy = [{"type": "function", "function": function} for function in as_dicts(request.get("functions"))]
        return [*as_dicts(request.get("tools")), *legacy]

    def hides_tools(self, request: Object) -> bool:
        """A toolset that comes through a gateway or a span no longer says which calls are its own."""
        return any("_toolset_" in as_text(tool.get("type")) for tool in as_dicts(request.get("tools")))

    def definitions(self, raw: Object) -> list[ToolDefinition]:
        kind = as_text(raw.get("type")) or "function"
        spec = as_dict(raw.get(kind)) or raw
        name, description = as_text(spec.get("name")), as_text(spec.get("description"))
        if kind == "function":
            return [ToolDefinition(name, description, spec.get("parameters"), spec.get("strict") is True, raw=raw)]
        if kind == "custom":
            return [ToolDefinition(name, description, kind="custom", raw=raw)]
        name = name or as_text(as_dict(raw.get("function")).get("name")) or kind
        return [ToolDefinition(name, description, kind="provider", raw=raw)]

    def message(self, raw: Json) -> Message:
        fields = as_dict(raw)
        role, text = as_text(fields.get("role")), text_of(fields.get("content")) or as_text(fields.get("refusal"))
        if role in ("tool", "function"):
            result = ToolResult(as_id(fields.get("tool_call_id")), text, as_text(fields.get("name")))
            return Message(role, results=(result,), raw=raw)
        calls = [_call(call) for call in as_dicts(fields.get("tool_calls"))]
        if not calls and (legacy := as_dict(fields.get("function_call"))).get("name"):
            calls = [_call({"function": legacy})]
        reasoning = next((fields[key] for key in _REASONING if fields.get(key) and isinstance(fields[key], str)), "")
        return Message(role, text, tuple(calls), reasoning=reasoning, raw=raw)

    def reply(self, body: Object) -> Reply:
        """Reads the first of several choices, as most programs do."""
        choice = next(iter(as_dicts(body.get("choices"))), {})
        said = choice.get("message")
        if isinstance(said, dict) and not said.get("role"):
            said = {"role": "assistant", **said}
        finish_reason = as_text(choice.get("finish_reason"))
        return Reply(
            message=self.message(said) if isinstance(said, dict) else None,
            id=as_text(body.get("id")),
            model=as_text(body.get("model")),
            finish_reason=finish_reason,
            truncated=finish_reason == "length",
            usage=usage.of_chat(body),
            error=failure_of(body.get("error") or choice.get("error")),
            body=body,
        )

    def check(self, request: Object, items: Sequence[Item], replies: Sequence[Message]) -> Iterable[RequestProblem]:
        return openai_chat_check.check(request, items, replies)

    def body_of(self, items: list[Json]) -> Object:
        return {"object": "chat.completion", "choices": [{"index": 0, "message": items[0]}]}

    def rewritten(self, body: Object, text: str, calls: Sequence[ToolCall], *, says_stop: bool) -> Object:
        choice = body["choices"][0]
        old = choice["message"]
        said = {key: value for key, value in old.items() if key not in ("tool_calls", "function_call")}
        recorded = {call.get("id"): call for call in as_dicts(old.get("tool_calls"))}  # they may carry a signature
        functions = [{"name": call.name, "arguments": call.arguments} for call in calls]
        if calls and recorded:
            said["tool_calls"] = [
                {**recorded.get(call.id, {}), "id": call.id, "type": "function", "function": function}
                for call, function in zip(calls, functions, strict=True)
            ]
        elif calls:
            said["function_call"] = functions[0]
        reason = self.STOP if says_stop or not calls else choice.get("finish_reason")
        return {**body, "choices": [{**choice, "message": said | {"content": text or None}, "finish_reason": reason}]}

    def stream_of(self, body: Object, size: int) -> str:
        return openai_chat_stream.written(body, size)

    def assemble(self, events: Iterable[Object]) -> Object:
        return openai_chat_stream.assemble(events)

    def call_pieces(self, events: Iterable[Object]) -> list[CallPiece]:
        deltas = (as_dict(choice.get("delta")) for event in events for choice in as_dicts(event.get("choices")))
        parts = (part for delta in deltas for part in as_dicts(delta.get("tool_calls")))
        return [
            CallPiece(part.get("index"), part.get("id"), as_dict(part.get("function")).get("name")) for part in parts
        ]

    def result_contents(self, raw: Object) -> list[Json]:
        return [raw.get("content")]

    def echo(self, reply: Message) -> list[Json]:
        """Leaves out the empty members that some servers put in a reply, because strict servers refuse them."""
        return [{"content": None} | {key: value for key, value in reply.raw.items() if value or key == "content"}]

    def result_items(self, reply: Message, answers: Sequence[tuple[ToolCall, Answer]]) -> list[Json]:
        if not reply.raw.get("tool_calls"):
            return [{"role": "function", "name": call.name, "content": answer.content} for call, answer in answers]
        return [{"role": "tool", "tool_call_id": call.id, "content": answer.content} for call, answer in answers]

    def declaration(self, tool: ToolDefinition, base: Object) -> Object:
        return {**base, "type": "function", "function": function_fields(tool, as_dict(base.get("function")))}

    def tool_members(self, request: Object, declared: Sequence[tuple[str, Json]]) -> Object:
        if request.get("functions"):
            return {"functions": [raw["function"] for _, raw in declared if "function" in raw]}
        return super().tool_members(request, declared)

    def choice_members(self, request: Object, choice: str) -> Object:
        named = choice not in ("auto", "none", "required")
        if not request.get("functions"):
            return {"tool_choice": {"type": "function", "function": {"name": choice}} if named else choice}
        if choice == "required":
            raise InputError("Legacy `functions` cannot be required as a whole. Give a function's name as the choice.")
        return {"function_call": {"name": choice} if named else choice}

    def limit_members(self, request: Object, max_tokens: int | None) -> Object:
        """Keeps the recorded one of the limit's two names, because some models take only one of them."""
        recorded: list[str] = [name for name in ("max_tokens", "max_completion_tokens") if name in request]
        usual = "max_completion_tokens" if _REFUSES_MAX_TOKENS.match(as_text(request.get("model"))) else "max_tokens"
        names = [*filter(request.get, recorded)] or (recorded if len(recorded) == 1 else [usual])
        return dict.fromkeys(names, max_tokens) if max_tokens else {}

    def headers(self, key: str, key_variable: str, query: str) -> dict[str, str]:
        return key_headers(key, query)


def _call(raw: Object) -> ToolCall:
    if (custom := as_dict(raw.get("custom"))).get("name"):  # Snowflake sends an empty one beside `function`
        return ToolCall(as_id(raw.get("id")), as_text(custom.get("name")), as_text(custom.get("input")), "custom")
    function = as_dict(raw.get("function")) or raw
    return ToolCall(as_id(raw.get("id")), as_text(function.get("name")), as_text(function.get("arguments")))
