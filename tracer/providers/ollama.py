"""Ollama's own chat API. It is close to Chat Completions, but arguments are objects and calls need no ids."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text, loads_or
from calltape.tracer.model import Json, Message, Reply, ToolCall
from calltape.tracer.providers import sse, usage
from calltape.tracer.providers.base import Answer, HistoryRules, Object, Provider, ToolRules, Unclaimed, Vendor, bearer
from calltape.tracer.providers.content import extend, failure_of, joined
from calltape.tracer.providers.framing import JsonLines
from calltape.tracer.providers.openai_chat import OpenAIChat
from calltape.tracer.providers.problems import Item, RequestProblem, kind_of


class Ollama(Unclaimed, OpenAIChat):
    NAME = "ollama"
    VENDOR = Vendor("ollama", "OLLAMA_HOST", "http://127.0.0.1:11434", ("OLLAMA_API_KEY",), ("ollama",))
    PATHS = ("/api/chat",)
    SHARES_PATH = True  # with many a web app's own route
    FRAMING = JsonLines()
    SETTINGS = "options"
    LIMITS = ("num_predict",)
    PIECES = ("content", "thinking")
    LAST_EVENT = re.compile(rb'"done": ?true')
    CUT_ARGUMENTS = "{}"
    STOP = ""
    HISTORY_RULES = HistoryRules("tool_name", merges_replies=False, needs_ids=False)
    TOOL_RULES = ToolRules(longest_name=128, joins_types=True, has_strict_mode=False)

    def accepts(self, members: Container[str]) -> bool:
        return "messages" in members and "model" in members

    def implied(self, url: str, headers: Mapping[bytes, bytes]) -> Object:
        return {"stream": True}

    def tool_choice(self, request: Object) -> tuple[str, str]:
        return "auto", ""

    def message(self, raw: Json) -> Message:
        said, fields = super().message(raw), as_dict(raw)
        text = "\n".join(filter(None, [said.text, *["[image]"] * len(as_list(fields.get("images")))]))
        results = tuple(replace(each, name=as_text(fields.get("tool_name")) or each.name) for each in said.results)
        return replace(said, text=text, results=results, reasoning=as_text(fields.get("thinking")))

    def reply(self, body: Object) -> Reply:
        said = body.get("message")
        reason = as_text(body.get("done_reason")) or ("stop" if body.get("done") else "")
        return Reply(
            message=self.message({"role": "assistant"} | said) if isinstance(said, dict) else None,
            model=as_text(body.get("model")),
            finish_reason=reason,
            truncated=reason == "length",
            usage=usage.of_ollama(body),
            error=failure_of(body.get("error")),
            body=body,
        )

    def assemble(self, events: Iterable[Object]) -> Object:
        body: Object = {}
        said: Object = {}
        calls: list[Object] = []
        for event in events:
            body |= event
            piece = as_dict(event.get("message"))
            calls += as_dicts(piece.get("tool_calls"))
            for key in (key for key in self.PIECES if isinstance(piece.get(key), str)):
                extend(said, key, piece[key])
        whole = {"role": "assistant"} | joined(said) | ({"tool_calls": calls} if calls else {})
        return body | {"message": whole} if "message" in body else body

    def check(self, request: Object, items: Sequence[Item], replies: Sequence[Message]) -> Iterable[RequestProblem]:
        for item in items:
            if not isinstance(content := item.fields.get("content"), str | None):
                yield item.problem("content_type", "content", f"content is {kind_of(content)}, and must be text.")
            for index, call in enumerate(as_dicts(item.fields.get("tool_calls"))):
                if not isinstance(given := as_dict(call.get("function")).get("arguments"), dict | None):
                    place = f"tool_calls[{index}].function.arguments"
                    yield item.problem("field_type", place, f"{place} is {kind_of(given)}, and must be an object.")

    def body_of(self, items: list[Json]) -> Object:
        return {"message": items[0]}

    def rewritten(self, body: Object, text: str, calls: Sequence[ToolCall], *, says_stop: bool) -> Object:
        def written(call: ToolCall) -> Object:
            function = {"name": call.name, "arguments": as_dict(loads_or(call.arguments, None))}
            return {"function": function} | ({"id": call.id} if call.id else {})

        said = {key: value for key, value in body["message"].items() if key != "tool_calls"} | {"content": text}
        return {**body, "message": said | ({"tool_calls": [*map(written, calls)]} if calls else {})}

    def stream_of(self, body: Object, size: int) -> str:
        start = {"model": body.get("model"), "message": body["message"], "done": False}  # a call always comes whole
        return sse.written([start, {**body, "message": {"role": "assistant", "content": ""}}])

    def result_items(self, reply: Message, answers: Sequence[tuple[ToolCall, Answer]]) -> list[Json]:
        return [{"role": "tool", "tool_name": call.name, "content": answer.content} for call, answer in answers]

    def choice_members(self, request: Object, choice: str) -> Object:
        if choice != "auto":
            raise InputError("Ollama has no tool choice. Ask for the call in the prompt.")
        return {}

    def limit_members(self, request: Object, max_tokens: int | None) -> Object:
        return Provider.limit_members(self, request, max_tokens)

    def base_url(self, given: str) -> str:
        """A bare host, as the variable usually holds, means plain HTTP and Ollama's own port."""
        if not given or "://" in given:
            return given
        host, slash, path = given.partition("/")
        port = "" if re.search(r":\d+$", host) else ":11434"
        return f"http://{host}{port}{slash}{path}"

    def path_under(self, root: str) -> str:
        return root.removesuffix(self.PATHS[0]).removesuffix("/v1") + self.PATHS[0]

    def headers(self, key: str, key_variable: str, query: str) -> dict[str, str]:
        return bearer(key)
