"""The OpenAI Responses API. Each item of `input` is one message, so parallel calls are consecutive messages."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from calltape.tracer.jsontext import as_count, as_dict, as_dicts, as_list, as_text
from calltape.tracer.model import Json, Message, Reply, ToolCall, ToolDefinition
from calltape.tracer.providers import openai_responses_check, sse, usage
from calltape.tracer.providers.base import Answer, HistoryRules, Object, Provider
from calltape.tracer.providers.content import extend, failure_of, function_fields, joined, text_of
from calltape.tracer.providers.openai_common import OPENAI, OPENAI_TOOL_RULES, key_headers
from calltape.tracer.providers.openai_responses_items import RESULTS, call_of, result_item, result_of
from calltape.tracer.providers.problems import Item, RequestProblem

_TELLING_MEMBERS = ("model", "previous_response_id", "conversation", "prompt", "instructions", "tools")
_MEMBERS = """
    access_programs background_options context_management conversation image include input instructions metadata model
    moderation previous_response_id prompt prompt_cache_key prompt_cache_options prompt_cache_retention reasoning
    safety_identifier service_tier storage_routing stream_options text tool_choice tools truncation user
"""
_DECLARING_ITEMS = ("additional_tools", "tool_search_output")
_PLAIN_ITEMS = ("message", "function_call", "custom_tool_call")
_DELTAS = {
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
    "response.output_text.delta": "content",
}


class OpenAIResponses(Provider):
    NAME = "responses"
    VENDOR = OPENAI
    PATHS = ("/responses",)
    HISTORY = "input"
    MEMBERS = frozenset(_MEMBERS.split())
    SYSTEM = "instructions"
    NOT_RESENT = ("background", "background_options")
    REPLIES_BRANCH = True
    LAST_EVENT = re.compile(rb'response\.(?:completed|incomplete|failed)"')
    HISTORY_RULES = HistoryRules(
        "call_id",
        results_follow_calls=False,
        splits_replies=True,
        previous_reply="previous_response_id",
        thread="conversation",
        stored=("prompt",),
    )
    TOOL_RULES = replace(OPENAI_TOOL_RULES, strict_by_default=True)

    def accepts(self, members: Container[str]) -> bool:
        return any(name in members for name in _TELLING_MEMBERS)

    def owns_response(self, body: Object) -> bool:
        return body.get("object") == "response" or isinstance(body.get("output"), list)

    def owns_message(self, raw: Object) -> bool:
        return "role" not in raw and as_text(raw.get("type")).endswith(("_call", "_output", "reasoning"))

    def owns_request(self, request: Object) -> bool:
        return "messages" not in request

    def owns_tool(self, raw: Object) -> bool:
        return raw.get("type") in ("function", "custom", "namespace") and "input_schema" not in raw

    def declared_by(self, item: Json) -> list[Json]:
        return as_dicts(item.get("tools")) if as_dict(item).get("type") in _DECLARING_ITEMS else []

    def definitions(self, raw: Object) -> list[ToolDefinition]:
        kind = as_text(raw.get("type")) or "function"
        name, description = as_text(raw.get("name")), as_text(raw.get("description"))
        if kind == "namespace":
            return [
                replace(tool, namespace=name)
                for inner in as_dicts(raw.get("tools"))
                for tool in self.definitions(inner)
            ]
        if kind == "function":
            return [ToolDefinition(name, description, raw.get("parameters"), raw.get("strict") is True, raw=raw)]
        return [ToolDefinition(name or kind, description, kind="custom" if kind == "custom" else "provider", raw=raw)]

    def message(self, raw: Json) -> Message:
        if isinstance(raw, str):
            return Message("user", raw, raw=raw)
        item = as_dict(raw)
        kind = as_text(item.get("type")) or "message"
        if kind == "message":
            return Message(as_text(item.get("role")), text_of(item.get("content")), raw=raw)
        if kind == "reasoning":
            parts = as_dicts(item.get("summary")) + as_dicts(item.get("content"))
            return Message("assistant", reasoning="\n".join(as_text(part.get("text")) for part in parts), raw=raw)
        if kind in RESULTS:
            return Message("tool", results=(result_of(kind, item),), raw=raw)
        if kind == "compaction":
            return Message("", raw=raw, summary=as_text(item.get("encrypted_content") or item.get("id")))
        if kind.endswith("_call"):
            return Message("assistant", calls=(call_of(kind, item),), raw=raw)
        return Message("", raw=raw)

    def reply(self, body: Object) -> Reply:
        output = as_list(body.get("output"))
        items = [self.message(item) for item in as_dicts(output)]
        calls = [call for item in items for call in item.calls]
        run_there = {result.call_id for item in items for result in item.results}
        said = Message(
            "assistant",
            "\n".join(item.text for item in items if item.text),
            tuple(replace(call, kind="provider") if call.id in run_there else call for call in calls),
            reasoning="\n".join(item.reasoning for item in items if item.reasoning),
            raw=output,
            summary=next((item.summary for item in reversed(items) if item.summary), ""),
        )
        reason = as_text(as_dict(body.get("incomplete_details")).get("reason"))
        return Reply(
            message=said if output or body.get("status") == "completed" else None,
            id=as_text(body.get("id")),
            model=as_text(body.get("model")),
            finish_reason=reason or as_text(body.get("status")),
            truncated=reason == "max_output_tokens",
            usage=usage.of_responses(body),
            error=failure_of(body.get("error")),
            body=body,
        )

    def assemble(self, events: Iterable[Object]) -> Object:
        """The last event repeats the whole response. Where it is missing or empty, the items so far stand in."""
        body: Object = {}
        items: dict[int, Object] = {}
        for event in events:
            kind, index = as_text(event.get("type")), as_count(event.get("output_index"))
            if isinstance(event.get("response"), dict):
                body.update((key, value) for key, value in event["response"].items() if value or key not in body)
            elif kind in ("response.output_item.added", "response.output_item.done"):
                items[index] = dict(as_dict(event.get("item")))
            elif kind in _DELTAS:
                item = items.setdefault(index, {"type": "message", "role": "assistant"})
                extend(item, _DELTAS[kind], as_text(event.get("delta")))
            elif kind == "error" or event.get("error"):
                body["error"] = event.get("error") or event
        return {**body, "output": body.get("output") or [joined(items[index]) for index in sorted(items)]}

    def check(self, request: Object, items: Sequence[Item], replies: Sequence[Message]) -> Iterable[RequestProblem]:
        return openai_responses_check.check(request, items, replies)

    def body_of(self, items: list[Json]) -> Object:
        return {"object": "response", "status": "completed", "output": items}

    def rewritten(self, body: Object, text: str, calls: Sequence[ToolCall], *, says_stop: bool) -> Object:
        output = as_dicts(body.get("output"))
        recorded = {item.get("call_id"): item for item in output}
        items = [item for item in output if item.get("type") not in _PLAIN_ITEMS]
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            own = next((item for item in output if item.get("type") == "message"), {"id": "msg_1"})
            items.append(own | {"type": "message", "role": "assistant", "status": "completed", "content": content})
        for call in (call for call in calls if call.kind != "builtin"):
            item = recorded.get(call.id) or {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id}
            items.append(item | {"name": call.name, "arguments": call.arguments})
        return {**body, "output": items}

    def stream_of(self, body: Object, size: int) -> str:
        start = {"type": "response.created", "response": {**body, "status": "in_progress", "output": []}}
        items = (event for index, item in enumerate(body["output"]) for event in _events_of(item, index, size))
        events = [start, *items, {"type": "response.completed", "response": body}]
        return sse.written(event | {"sequence_number": number} for number, event in enumerate(events))

    def result_contents(self, raw: Object) -> list[Json]:
        return [raw.get("output")]

    def echo(self, reply: Message) -> list[Json]:
        items = as_dicts(reply.raw)
        thoughts = [item for item in items if item.get("type") == "reasoning"]
        if all(item.get("encrypted_content") or item.get("content") for item in thoughts):
            return items
        # Such reasoning only points into one server's memory, and the items after it are tied to it by their ids.
        return [
            {key: value for key, value in item.items() if key != "id"} if item.get("type") in _PLAIN_ITEMS else item
            for item in items
            if item.get("type") != "reasoning"
        ]

    def result_items(self, reply: Message, answers: Sequence[tuple[ToolCall, Answer]]) -> list[Json]:
        return [result_item(call, answer) for call, answer in answers]

    def declaration(self, tool: ToolDefinition, base: Object) -> Object:
        """Says of a new tool whether it is strict, because this API is strict unless it is told otherwise."""
        return {"type": "function", **function_fields(tool, base)} | ({} if base else {"strict": tool.strict})

    def tool_members(self, request: Object, declared: Sequence[tuple[str, Json]]) -> Object:
        groups = {raw.get("name"): {**raw, "tools": []} for raw in self.declarations(request) if "tools" in raw}
        tools: list[Json] = []
        for space, raw in declared:
            if not space:
                tools.append(raw)
                continue
            group = groups.setdefault(space, {"type": "namespace", "name": space, "description": space, "tools": []})
            if not group["tools"]:
                tools.append(group)
            group["tools"].append(raw)
        return {"tools": tools}

    def choice_members(self, request: Object, choice: str) -> Object:
        named = choice not in ("auto", "none", "required")
        return {"tool_choice": {"type": "function", "name": choice} if named else choice}

    def with_new_containers(self, request: Object) -> Object:
        def renewed(tool: Object) -> Object:
            if isinstance(tool.get("container"), str):
                return tool | {"container": {"type": "auto"}}
            is_named = as_dict(tool.get("environment")).get("type") == "container_reference"
            return tool | {"environment": {"type": "container_auto"}} if is_named else tool

        return request | {"tools": [*map(renewed, as_dicts(request["tools"]))]} if request.get("tools") else request

    def limit_members(self, request: Object, max_tokens: int | None) -> Object:
        return {"max_output_tokens": max_tokens} if max_tokens else {}

    def written_out(self, item: Json, replied: Mapping[str, Json]) -> Json:
        if isinstance(item, str):
            return {"role": "user", "content": item}
        return replied.get(as_text(item.get("id")), item) if as_dict(item).get("type") == "item_reference" else item

    def only_adds_tools(self, item: Json) -> bool:
        return as_dict(item).get("type") == "additional_tools"

    def headers(self, key: str, key_variable: str, query: str) -> dict[str, str]:
        return key_headers(key, query)


def _events_of(item: Object, index: int, size: int) -> Iterator[Object]:
    def event(kind: str, **members: Json) -> Object:
        return {"type": f"response.{kind}", "output_index": index, "item_id": item.get("id"), **members}

    if item.get("type") == "function_call":
        yield event("output_item.added", item=item | {"arguments": ""})
        yield from (event("function_call_arguments.delta", delta=each) for each in sse.pieces(item["arguments"], size))
        yield event("function_call_arguments.done", name=item["name"], arguments=item["arguments"])
    elif item.get("type") == "message":
        part, text = item["content"][0], item["content"][0]["text"]
        yield event("output_item.added", item=item | {"content": []})
        yield event("content_part.added", content_index=0, part=part | {"text": ""})
        for piece in sse.pieces(text, size):
            yield event("output_text.delta", content_index=0, delta=piece, logprobs=[])
        yield event("output_text.done", content_index=0, text=text, logprobs=[])
    else:
        yield event("output_item.added", item=item)
    yield event("output_item.done", item=item)
