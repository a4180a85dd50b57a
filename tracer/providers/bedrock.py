"""Amazon Bedrock's Converse API. A block is an object with one member, and results are blocks of a user message."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_count, as_dict, as_dicts, as_id, as_text, loads_or
from calltape.tracer.model import Json, Message, Reply, ToolCall, ToolDefinition, ToolResult
from calltape.tracer.providers import aws, signed_thinking, sse, usage
from calltape.tracer.providers.base import (
    Answer,
    HistoryRules,
    Object,
    Post,
    Provider,
    ToolRules,
    Unclaimed,
    bearer,
    under_model,
    without,
)
from calltape.tracer.providers.content import extend, failure_of, function_fields, joined, text_of_blocks
from calltape.tracer.providers.problems import Item, RequestProblem, check_results_together, check_role, kind_of

_SWITCHES = {"toolAddition": True, "toolRemoval": False}
_WRITTEN = ("text", "toolUse")  # the blocks of a reply that `rewritten` replaces
_MODELS_OWN, _THINKING = "additionalModelRequestFields", ("thinking", "reasoning_config")


class BedrockConverse(Unclaimed, Provider):
    NAME = "bedrock"
    VENDOR = aws.BEDROCK
    PATHS = ("/converse", "/converse-stream")
    SHARES_PATH = True
    FRAMING = aws.EventStream(in_chunks=False)
    SYSTEM = "system"
    TOOL_MEMBERS = ("toolConfig",)
    SETTINGS = "inferenceConfig"
    LIMITS = ("maxTokens",)
    FILTERED = ("content_filtered", "guardrail_intervened")
    LAST_EVENT = re.compile(rb'stopReason": ?"')
    CUT_ARGUMENTS = "{}"
    STOP = "end_turn"
    HISTORY_RULES = HistoryRules("toolUseId", result_role="user", stored=("promptVariables",))
    TOOL_RULES = ToolRules(longest_name=64, strict_allows_optional=True, strict_formats=("uri",))

    def accepts(self, members: Container[str]) -> bool:
        return "model" in members and ("messages" in members or "promptVariables" in members)

    def owns_tool(self, raw: Object) -> bool:
        return "toolSpec" in raw

    def implied(self, url: str, headers: Mapping[bytes, bytes]) -> Object:
        return aws.model_in(url) | ({"stream": True} if urlsplit(url).path.endswith(self.PATHS[1]) else {})

    def system(self, request: Object) -> str:
        return text_of_blocks(request.get(self.SYSTEM))

    def declarations(self, request: Object) -> list[Json]:
        return as_dicts(as_dict(request.get("toolConfig")).get("tools"))

    def switched_by(self, item: Json) -> list[tuple[str, bool]]:
        blocks = (pair for block in as_dicts(as_dict(item).get("content")) for pair in block.items())
        tools = ((as_dict(as_dict(value).get("tool")), _SWITCHES[kind]) for kind, value in blocks if kind in _SWITCHES)
        return [(as_text(tool.get("name")), is_on) for tool, is_on in tools if not tool.get("serverName")]

    def hides_tools(self, request: Object) -> bool:
        """The tools that a model's own vendor defines, such as Anthropic's bash, are declared apart."""
        return "tools" in as_dict(request.get("additionalModelRequestFields")) or super().hides_tools(request)

    def definitions(self, raw: Object) -> list[ToolDefinition]:
        if own := as_dict(raw.get("systemTool")):
            return [ToolDefinition(as_text(own.get("name")), kind="provider", raw=raw)]
        if not (spec := as_dict(raw.get("toolSpec"))):
            return []  # a cache point
        name, description = as_text(spec.get("name")), as_text(spec.get("description"))
        schema = as_dict(spec.get("inputSchema")).get("json")
        return [ToolDefinition(name, description, schema, spec.get("strict") is True, raw=raw)]

    def tool_choice(self, request: Object) -> tuple[str, str]:
        choice = as_dict(as_dict(request.get("toolConfig")).get("toolChoice"))
        name = as_text(as_dict(choice.get("tool")).get("name"))
        return ("required", name) if name or "any" in choice else ("auto", "")

    def message(self, raw: Json) -> Message:
        fields = as_dict(raw)
        role, content = as_text(fields.get("role")), fields.get("content")
        calls = tuple(map(_call, _blocks(fields, "toolUse")))
        results = tuple(map(_result, self._results(fields)))
        thoughts = (as_dict(block.get("reasoningText")).get("text") for block in _blocks(fields, "reasoningContent"))
        return Message(role, text_of_blocks(content), calls, results, "\n".join(map(as_text, thoughts)), raw)

    def _results(self, raw: Object) -> list[Object]:
        """A result that stands in a reply is that of a tool which Bedrock has run."""
        return [] if raw.get("role") == "assistant" else _blocks(raw, "toolResult")

    def result_contents(self, raw: Object) -> list[Json]:
        return [block.get("content") for block in self._results(raw)]

    def beside_results(self, raw: Object) -> list[Object]:
        return [block for block in as_dicts(raw.get("content")) if not block.keys() & {"toolResult", "cachePoint"}]

    def reply(self, body: Object) -> Reply:
        said, reason = as_dict(as_dict(body.get("output")).get("message")), as_text(body.get("stopReason"))
        return Reply(
            message=self.message({"role": "assistant"} | said) if said else None,
            finish_reason=reason,
            truncated=reason in ("max_tokens", "model_context_window_exceeded"),
            usage=usage.of_bedrock(body),
            error=failure_of(body.get("error")) or aws.refusal_in(body),
            body=body,
        )

    def assemble(self, events: Iterable[Object]) -> Object:
        body: Object = {}
        blocks: dict[int, dict[str, Object]] = {}  # by index and kind, the members so far
        for name, value in (pair for event in events for pair in event.items()):
            fields = as_dict(value)
            if name in ("contentBlockStart", "contentBlockDelta"):
                block = blocks.setdefault(as_count(fields.get("contentBlockIndex")), {})
                for kind, part in as_dict(fields.get("start") or fields.get("delta")).items():
                    _add(block.setdefault(kind, {}), part if isinstance(part, dict) else {"": part})
            elif name in ("messageStop", "metadata"):
                body |= fields
            elif name == "error":
                body[name] = value
        content = [_whole(kind, joined(parts)) for index in sorted(blocks) for kind, parts in blocks[index].items()]
        has_reply = content or "stopReason" in body
        return body | ({"output": {"message": {"role": "assistant", "content": content}}} if has_reply else {})

    def check(self, request: Object, items: Sequence[Item], replies: Sequence[Message]) -> Iterable[RequestProblem]:
        for item in items:
            yield from check_role(item, ("user", "assistant", "system"))
            yield from _check_blocks(item)
        messages = [self.message(item.fields) for item in items]
        yield from check_results_together(items, messages)
        if any(message.calls or message.results for message in messages) and not self.declarations(request):
            yield RequestProblem(
                "tools_missing", "toolConfig", "The history has tool calls, and toolConfig is missing."
            )

    def body_of(self, items: list[Json]) -> Object:
        return {"output": {"message": items[0]}}

    def rewritten(self, body: Object, text: str, calls: Sequence[ToolCall], *, says_stop: bool) -> Object:
        said = body["output"]["message"]
        blocks = [block for block in as_dicts(said.get("content")) if block.keys().isdisjoint(_WRITTEN)]
        blocks += [{"text": text}] if text else []
        for call in calls:  # broken arguments stay raw, as `assemble` leaves them
            use = {"toolUseId": call.id, "name": call.name, "input": loads_or(call.arguments, call.arguments)}
            blocks.append({"toolUse": use})
        reason = self.STOP if says_stop or not calls else "tool_use"
        return {**body, "output": {"message": said | {"content": blocks}}, "stopReason": reason}

    def stream_of(self, body: Object, size: int) -> str:
        events: list[Object] = [{"messageStart": {"role": "assistant"}}]
        for index, block in enumerate(body["output"]["message"]["content"]):
            place = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                head = {key: value for key, value in use.items() if key != "input"}
                events.append({"contentBlockStart": place | {"start": {"toolUse": head}}})
            events += [{"contentBlockDelta": place | {"delta": delta}} for delta in _deltas(block, size)]
            events.append({"contentBlockStop": place})
        counts = {"metadata": {key: body[key] for key in ("usage", "metrics") if key in body}}
        return sse.written([*events, {"messageStop": {"stopReason": body["stopReason"]}}, counts])

    def result_items(self, reply: Message, answers: Sequence[tuple[ToolCall, Answer]]) -> list[Json]:
        def block(call: ToolCall, answer: Answer) -> Object:
            content = [{"text": answer.content}] if isinstance(answer.content, str) else answer.content
            status = {"status": "error"} if answer.is_error else {}
            return {"toolResult": {"toolUseId": call.id, "content": content} | status}

        return [self.user_item([block(*pair) for pair in answers])]

    def declaration(self, tool: ToolDefinition, base: Object) -> Object:
        spec = function_fields(tool, as_dict(base.get("toolSpec")), "inputSchema")
        spec = spec if tool.description else without(spec, "description")  # an empty one is refused
        return {"toolSpec": spec | {"inputSchema": {"json": spec["inputSchema"]}}}

    def tool_members(self, request: Object, declared: Sequence[tuple[str, Json]]) -> Object:
        return {"toolConfig": as_dict(request.get("toolConfig")) | {"tools": [raw for _, raw in declared]}}

    def choice_members(self, request: Object, choice: str) -> Object:
        if choice == "none":
            raise InputError("Bedrock has no tool choice that forbids calls. Give auto, required or a tool's name.")
        usual: Object = {"auto": {"auto": {}}, "required": {"any": {}}}
        chosen = usual.get(choice, {"tool": {"name": choice}})
        return {"toolConfig": as_dict(request.get("toolConfig")) | {"toolChoice": chosen}}

    def system_value(self, text: str) -> Json:
        return [{"text": text}]

    def without_bound_thinking(self, request: Object) -> Object:
        if self.HISTORY not in request:
            return request
        return request | {self.HISTORY: signed_thinking.without_blocks(request[self.HISTORY], _is_signed)}

    def fit_thinking(self, request: Object) -> Object:
        own, messages = as_dict(request.get(_MODELS_OWN)), [*map(self.message, as_dicts(request.get(self.HISTORY)))]
        refused = [name for name in _THINKING if signed_thinking.is_refused(own.get(name), messages, _is_signed)]
        return request | {_MODELS_OWN: without(own, *refused)} if refused else request

    def path_under(self, root: str) -> str:
        return root.removesuffix("/model") + "/model"

    def post(self, url: str, request: Object) -> Post:
        return under_model(url, request, self.PATHS[bool(request.get("stream"))])

    def headers(self, key: str, key_variable: str, query: str) -> dict[str, str]:
        return bearer(key)


def _blocks(message: Object, kind: str) -> list[Object]:
    return [as_dict(block[kind]) for block in as_dicts(message.get("content")) if kind in block]


def _is_signed(block: Object) -> bool:
    thought = as_dict(block.get("reasoningContent"))
    return "redactedContent" in thought or bool(as_dict(thought.get("reasoningText")).get("signature"))


def _call(use: Object) -> ToolCall:
    call_id, name, arguments = as_id(use.get("toolUseId")), as_text(use.get("name")), as_text(use.get("input"))
    return ToolCall(call_id, name, arguments, "provider" if use.get("type") == "server_tool_use" else "function")


def _result(block: Object) -> ToolResult:
    text = text_of_blocks(block.get("content"))
    return ToolResult(as_id(block.get("toolUseId")), text, is_error=block.get("status") == "error")


def _add(held: Object, part: Object) -> None:
    for key, value in part.items():
        if isinstance(value, str):
            extend(held, key, value)
        else:
            held[key] = value


def _whole(kind: str, fields: Object) -> Object:
    """Makes a block of the members that its events brought. A bare value is held under an empty name."""
    if kind == "toolUse":
        given = loads_or(raw := as_text(fields.get("input")) or "{}", None)
        return {kind: fields | {"input": given if isinstance(given, dict) else raw}}  # broken ones stay raw
    if kind == "reasoningContent" and "redactedContent" not in fields:
        return {kind: {"reasoningText": fields}}
    return {kind: fields.get("", fields)}


def _deltas(block: Object, size: int) -> list[Object]:
    if "toolUse" in block:
        return [{"toolUse": {"input": piece}} for piece in sse.pieces(as_text(block["toolUse"]["input"]), size)]
    if thought := as_dict(block.get("reasoningContent")):
        return [{"reasoningContent": dict([pair])} for pair in thought.get("reasoningText", thought).items()]
    return [{"text": piece} for piece in sse.pieces(as_text(block.get("text")), size)]


def _check_blocks(item: Item) -> Iterator[RequestProblem]:
    if not (blocks := as_dicts(item.fields.get("content"))):
        yield item.problem("empty_message", "content", "content has no block.")
    for index, block in enumerate(blocks):
        place = f"content[{index}]"
        if "text" in block and not as_text(block["text"]).strip():
            yield item.problem("empty_message", place, f"{place} is a text block with no text.")
        if "toolUse" in block and not isinstance(given := as_dict(block["toolUse"]).get("input"), dict):
            what = f"{place}.toolUse.input is {kind_of(given)}, and must be an object."
            yield item.problem("field_type", f"{place}.toolUse.input", what)
        for part in as_dicts(as_dict(block.get("toolResult")).get("content")):
            if "json" in part and not isinstance(part["json"], dict):
                what = f"the json of the result in {place} is {kind_of(part['json'])}, and must be an object."
                yield item.problem("result_object", place, what)
