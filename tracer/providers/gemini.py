"""Gemini's generateContent, at Google AI and on Vertex AI. Names may be in camelCase or in snake_case."""

import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from urllib.parse import unquote, urlsplit

from calltape.tracer.jsontext import as_dict, as_dicts, as_id, as_list, as_text, camel_cased, loads_or
from calltape.tracer.model import Failure, Json, Message, Reply, ToolCall, ToolDefinition, ToolResult
from calltape.tracer.providers import gemini_schema, gemini_stream, sse, usage
from calltape.tracer.providers.base import (
    Answer,
    HistoryRules,
    Object,
    Post,
    Provider,
    ToolRules,
    Unclaimed,
    Vendor,
    google_token,
    under_model,
    without,
)
from calltape.tracer.providers.content import failure_of
from calltape.tracer.providers.problems import Item, RequestProblem, check_results_together, kind_of

_MODEL = re.compile(r"/(?:models|tunedModels|endpoints)/([^/]+):\w+/?$")
_VERSION = re.compile(r"/v\d\w*(?:/|$)")
_MEDIA = ("image", "audio", "video")
_WRAPPERS = ("result", "output")  # the SDK puts a function's value under the first, and the docs ask for the second
_DECLARATIONS = "functionDeclarations"


class Gemini(Unclaimed, Provider):
    NAME = "gemini"
    VENDOR = Vendor(
        "gcp.gemini",
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        ("google", "langchain_google_genai"),
    )
    PATHS = (":generateContent", ":streamGenerateContent")
    HISTORY = "contents"
    SYSTEM = "systemInstruction"
    CHOICE_MEMBERS = ("toolConfig", "tool_config")
    SETTINGS = "generationConfig"
    LIMITS = ("maxOutputTokens",)
    NOT_RESENT = ("candidateCount",)
    REPLY_ROLE = "model"
    FILTERED = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY")
    PIECES = ("text", "stringValue")
    LAST_EVENT = re.compile(rb'finishReason": ?"')
    CUT_ARGUMENTS = "{}"
    HISTORY_RULES = HistoryRules(
        "name", result_role="user", needs_ids=False, stored=("cachedContent", "cached_content")
    )
    TOOL_RULES = ToolRules(
        longest_name=128,
        name_punctuation="_-.:",
        name_starts_with_letter=True,
        arrays_need_items=True,
        has_strict_mode=False,
    )

    def accepts(self, members: Container[str]) -> bool:
        return "contents" in members

    def owns_tool(self, raw: Object) -> bool:
        return _DECLARATIONS in camel_cased(raw)

    def implied(self, url: str, headers: Mapping[bytes, bytes]) -> Object:
        path = unquote(urlsplit(url).path)
        model = {"model": found[1]} if (found := _MODEL.search(path)) else {}
        return model | ({"stream": True} if self.PATHS[1] in path else {})

    def system(self, request: Object) -> str:
        return self.message(camel_cased(request).get(self.SYSTEM)).text

    def declarations(self, request: Object) -> list[Json]:
        return _one_or_many(request.get("tools"))

    def hides_tools(self, request: Object) -> bool:
        uses_computer = any("computerUse" in camel_cased(raw) for raw in self.declarations(request))
        return uses_computer or super().hides_tools(request)

    def definitions(self, raw: Object) -> list[ToolDefinition]:
        """Each function gets a group of its own as its raw form. Any other member is one of Google's own tools."""
        group = camel_cased(raw)
        tools = [_definition(each) for each in _one_or_many(group.pop(_DECLARATIONS, None))]
        return tools + [ToolDefinition(name, kind="provider", raw={name: value}) for name, value in group.items()]

    def tool_choice(self, request: Object) -> tuple[str, str]:
        config = camel_cased(camel_cased(camel_cased(request).get("toolConfig")).get("functionCallingConfig"))
        mode, names = as_text(config.get("mode")).upper(), as_list(config.get("allowedFunctionNames"))
        if mode == "ANY":
            return "required", as_text(names[0]) if len(names) == 1 else ""
        return "none" if mode == "NONE" else "auto", ""

    def settings(self, request: Object) -> Object:
        return camel_cased(camel_cased(request).get(self.SETTINGS))

    def message(self, raw: Json) -> Message:
        parts, role = _parts(raw), as_text(as_dict(raw).get("role"))
        asked = (camel_cased(part.get("functionCall")) for part in gemini_stream.with_whole_calls(parts))
        calls = tuple(_call(fields) for fields in asked if fields.keys() & {"name", "args"})
        results = tuple(map(_result, _responses(raw)))
        thoughts = "".join(as_text(part.get("text")) for part in parts if part.get("thought"))
        text = "".join(_text(part) for part in parts if not part.get("thought"))
        return Message("assistant" if role == "model" else "user", text, calls, results, thoughts, raw)

    def result_contents(self, raw: Object) -> list[Json]:
        return [response.get("response") for response in _responses(raw)]

    def beside_results(self, raw: Object) -> list[Object]:
        return [part for part in _parts(raw) if "functionResponse" not in part]

    def reply(self, body: Object) -> Reply:
        candidate = next(iter(as_dicts(body.get("candidates"))), {})
        blocked = as_text(as_dict(body.get("promptFeedback")).get("blockReason"))
        reason = as_text(candidate.get("finishReason")) or (blocked and "SAFETY")
        said: Object = {"parts": []} | as_dict(candidate.get("content")) | {"role": "model"}
        return Reply(
            message=self.message(said) if candidate or blocked else None,
            id=as_text(body.get("responseId")),
            model=as_text(body.get("modelVersion")),
            finish_reason=reason,
            truncated=reason == "MAX_TOKENS",
            usage=usage.of_gemini(body),
            error=_error(body.get("error")),
            body=body,
        )

    def assemble(self, events: Iterable[Object]) -> Object:
        body: Object = {}
        candidate: Object = {}
        parts: list[Object] = []
        for event in events:
            body |= event
            for each in (each for each in as_dicts(event.get("candidates")) if not each.get("index")):
                candidate |= each
                parts += as_dicts(as_dict(each.get("content")).get("parts"))
        content = {"role": "model", "parts": list(_joined(gemini_stream.with_whole_calls(parts)))}
        return body | {"candidates": [candidate | {"content": content}] if candidate else []}

    def check(self, request: Object, items: Sequence[Item], replies: Sequence[Message]) -> Iterable[RequestProblem]:
        messages = [self.message(item.fields) for item in items]
        for item in items:
            if not _parts(item.fields):
                yield item.problem("empty_message", "parts", "parts is empty.")
            for value in (value for value in self.result_contents(item.fields) if not isinstance(value, dict)):
                what = f"the response of a function is {kind_of(value)}, and must be an object."
                yield item.problem("result_object", "parts", what)
        yield from check_results_together(items, messages)
        yield from _check_signatures(items, messages, replies)

    def body_of(self, items: list[Json]) -> Object:
        return {"candidates": [{"content": items[0]}]}

    def rewritten(self, body: Object, text: str, calls: Sequence[ToolCall], *, says_stop: bool) -> Object:
        candidate = body["candidates"][0]
        old = _parts(candidate.get("content"))
        parts = [part for part in old if part.get("thought")] + ([{"text": text}] if text else [])
        signed = iter([part for part in old if "functionCall" in part])  # the first may carry a signature
        for call in calls:
            fields = {"name": call.name, "args": as_dict(loads_or(call.arguments, None))}
            parts.append(next(signed, {}) | {"functionCall": fields | ({"id": call.id} if call.id else {})})
        return {**body, "candidates": [candidate | {"content": {"role": "model", "parts": parts}}]}

    def stream_of(self, body: Object, size: int) -> str:
        return sse.written([body])  # a call always comes whole

    def user_item(self, parts: list[Json]) -> Object:
        return {"role": "user", "parts": parts}

    def result_items(self, reply: Message, answers: Sequence[tuple[ToolCall, Answer]]) -> list[Json]:
        def part(call: ToolCall, answer: Answer) -> Object:
            wrapped = {"error" if answer.is_error else "result": answer.content}
            response = answer.content if isinstance(answer.content, dict) else wrapped
            return {
                "functionResponse": {"name": call.name, "response": response} | ({"id": call.id} if call.id else {})
            }

        return [self.user_item([part(*pair) for pair in answers])]

    def declaration(self, tool: ToolDefinition, base: Object) -> Object:
        old = next(iter(_one_or_many(camel_cased(base).get(_DECLARATIONS))), {})
        new = camel_cased(old) | {"name": tool.name, "description": tool.description}
        if tool.parameters is not None and tool.parameters != _definition(old).parameters:
            new = {key: value for key, value in new.items() if key != "parameters"}
            new["parametersJsonSchema"] = tool.parameters
        return {_DECLARATIONS: [new]}

    def tool_members(self, request: Object, declared: Sequence[tuple[str, Json]]) -> Object:
        """Puts all the functions into one group, as some models demand."""
        groups = [camel_cased(raw) for _, raw in declared]
        functions = [each for group in groups for each in _one_or_many(group.get(_DECLARATIONS))]
        others = [rest for group in groups if (rest := without(group, _DECLARATIONS))]
        return {"tools": [{_DECLARATIONS: functions}] * bool(functions) + others}

    def choice_members(self, request: Object, choice: str) -> Object:
        mode = {"auto": "AUTO", "none": "NONE", "required": "ANY"}.get(choice)
        config = {"mode": mode} if mode else {"mode": "ANY", "allowedFunctionNames": [choice]}
        return {"toolConfig": camel_cased(camel_cased(request).get("toolConfig")) | {"functionCallingConfig": config}}

    def system_value(self, text: str) -> Json:
        return {"parts": [{"text": text}]}

    def canonical(self, request: Object) -> Object:
        return camel_cased(request) | ({self.SETTINGS: settings} if (settings := self.settings(request)) else {})

    def local_part(self, raw: Object) -> Object | None:
        group = camel_cased(raw)
        return (without(group, "mcpServers") or None) if "mcpServers" in group else raw

    def path_under(self, root: str) -> str:
        root = root.removesuffix("/models")
        version = os.environ.get("GOOGLE_GENAI_API_VERSION") or "v1"  # as the SDK chooses it
        version = "v1beta" if version == "beta" else version
        return f"{root}/models" if _VERSION.search(root) else f"{root}/{version}/models"

    def post(self, url: str, request: Object) -> Post:
        streams, model = bool(request.get("stream")), as_text(request.get("model")).removeprefix("models/")
        sent = under_model(url, request | {"model": model}, self.PATHS[streams])
        return Post(sent.url + ("&" if "?" in sent.url else "?") + "alt=sse", sent.body) if streams else sent

    def headers(self, key: str, key_variable: str, query: str) -> dict[str, str]:
        return google_token(key) or ({"x-goog-api-key": key} if key else {})


def _one_or_many(value: Json) -> list[Object]:
    """The API takes a lone object wherever it takes a list."""
    return [value] if isinstance(value, dict) else as_dicts(value)


def _parts(content: Json) -> list[Object]:
    return [camel_cased(part) for part in _one_or_many(as_dict(content).get("parts"))]


def _responses(content: Json) -> list[Object]:
    return [as_dict(part["functionResponse"]) for part in _parts(content) if "functionResponse" in part]


def _text(part: Object) -> str:
    if data := camel_cased(part.get("inlineData") or part.get("fileData")):
        kind = as_text(data.get("mimeType")).partition("/")[0]
        return f"\n[{kind if kind in _MEDIA else 'file'}]\n"
    return as_text(part.get("text"))


def _call(fields: Object) -> ToolCall:
    return ToolCall(as_id(fields.get("id")), as_text(fields.get("name")), as_text(fields.get("args", {})))


def _result(fields: Object) -> ToolResult:
    value = fields.get("response")
    if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in _WRAPPERS:
        [value] = value.values()
    return ToolResult(as_id(fields.get("id")), as_text(value), as_text(fields.get("name")))


def _definition(raw: Object) -> ToolDefinition:
    fields = camel_cased(raw)
    schema = fields.get("parametersJsonSchema") or gemini_schema.as_json_schema(fields.get("parameters"))
    name, description = as_text(fields.get("name")), as_text(fields.get("description"))
    return ToolDefinition(name, description, schema, raw={_DECLARATIONS: [raw]})


def _error(error: Json) -> Failure | None:
    """Names an error by its status, as its code only repeats the HTTP status."""
    return failure_of(error | {"code": error["status"]} if "status" in as_dict(error) else error)


def _joined(parts: list[Object]) -> Iterator[Object]:
    """Puts each run of pieces of a text or a thought together."""
    for (is_text, _), run in groupby(parts, lambda part: ("text" in part, bool(part.get("thought")))):
        pieces = list(run)
        text = "".join(as_text(part.get("text")) for part in pieces)
        merged = {key: value for part in pieces for key, value in part.items()} | {"text": text}
        yield from ([merged] if text or len(merged) > 1 else []) if is_text else pieces


def _check_signatures(
    items: Sequence[Item], messages: Sequence[Message], replies: Sequence[Message]
) -> Iterator[RequestProblem]:
    """Checks the replies since the user last spoke. The signatures of earlier turns may be dropped."""
    signed = {(reply.calls[0].name, reply.calls[0].arguments) for reply in replies if reply.calls and _is_signed(reply)}
    for item, message in reversed(list(zip(items, messages, strict=True))):
        if message.role == "user" and not message.results:
            return
        if message.calls and (message.calls[0].name, message.calls[0].arguments) in signed and not _is_signed(message):
            what = "the reply came with a thoughtSignature, which must be sent back in the same part as its call."
            yield item.problem("reasoning_dropped", "parts", what)


def _is_signed(message: Message) -> bool:
    return any("functionCall" in part and "thoughtSignature" in part for part in _parts(message.raw))
