"""DashScope's own API for Qwen. Its messages are those of Chat Completions, inside `input` and `output`."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Json, Message, Reply, ToolCall
from calltape.tracer.providers import sse, usage
from calltape.tracer.providers.base import HistoryRules, Object, Post, ToolRules, Unclaimed, Vendor, bearer, without
from calltape.tracer.providers.content import is_cumulative, text_of_blocks
from calltape.tracer.providers.openai_chat import OpenAIChat
from calltape.tracer.providers.problems import Item, RequestProblem

_SERVICES = "/services/aigc"
_INPUT = ("messages", "prompt", "history", "customized_model_id")
_OUTERMOST = ("model", "resources")
_UNFINISHED = "null"  # the finish reason of every event but the last


class DashScope(Unclaimed, OpenAIChat):
    NAME = "dashscope"
    VENDOR = Vendor(
        "dashscope",
        "DASHSCOPE_HTTP_BASE_URL",
        "https://dashscope.aliyuncs.com/api/v1",
        ("DASHSCOPE_API_KEY",),
        ("dashscope",),
    )
    PATHS = (f"{_SERVICES}/text-generation/generation", f"{_SERVICES}/multimodal-generation/generation")
    SHARES_PATH = True  # with speech and transcription
    NESTED = ("input", "parameters")
    PIECES = ("content", "reasoning_content", "arguments", "text")
    LAST_EVENT = re.compile(rb'finish_reason": ?"(?!null)\w')
    HISTORY_RULES = HistoryRules("tool_call_id", merges_replies=False, needs_ids=False)
    TOOL_RULES = ToolRules(longest_name=64, has_strict_mode=False)

    def accepts(self, members: Container[str]) -> bool:
        return "messages" in members or "prompt" in members

    def implied(self, url: str, headers: Mapping[bytes, bytes]) -> Object:
        streams = headers.get(b"x-dashscope-sse") == b"enable" or b"event-stream" in headers.get(b"accept", b"")
        return {"stream": True} if streams else {}

    def message(self, raw: Json) -> Message:
        return replace(super().message(_as_chat(as_dict(raw))), raw=raw)

    def reply(self, body: Object) -> Reply:
        error = body if body.get("code") and not body.get("output") else body.get("error")
        reply = super().reply({"choices": _choices(body), "id": body.get("request_id"), "error": error})
        return replace(reply, usage=usage.of_responses(body), body=body)

    def assemble(self, events: Iterable[Object]) -> Object:
        """Without `incremental_output`, each event repeats all that came before it, and the last holds the whole."""
        events = list(events)
        said = [event for event in events if "output" in event]
        body = {key: value for event in events for key, value in event.items()}
        if not said:
            return body
        if is_cumulative(texts := [*map(_said, said)]):
            said = said[max(index for index, text in enumerate(texts) if text) :]
        deltas = ([each | {"delta": _as_chat(as_dict(each.get("message")))} for each in _choices(e)] for e in said)
        return body | {"output": {"choices": super().assemble({"choices": each} for each in deltas)["choices"]}}

    def check(self, request: Object, items: Sequence[Item], replies: Sequence[Message]) -> Iterable[RequestProblem]:
        return super().check(request, [replace(item, fields=_as_chat(item.fields)) for item in items], replies)

    def body_of(self, items: list[Json]) -> Object:
        return {"output": {"choices": [{"message": items[0]}]}}

    def rewritten(self, body: Object, text: str, calls: Sequence[ToolCall], *, says_stop: bool) -> Object:
        [choice] = super().rewritten({"choices": _choices(body)}, text, calls, says_stop=says_stop)["choices"]
        has_parts = isinstance(as_dict(_choices(body)[0].get("message")).get("content"), list)
        content = [{"text": text}] * bool(text) if has_parts else text
        return {**body, "output": {"choices": [choice | {"message": choice["message"] | {"content": content}}]}}

    def stream_of(self, body: Object, size: int) -> str:
        """Writes one event, which reads the same with and without `incremental_output`."""
        [choice] = body["output"]["choices"]
        calls = [call | {"index": index} for index, call in enumerate(choice["message"].get("tool_calls", ()))]
        said = choice["message"] | ({"tool_calls": calls} if calls else {})
        return sse.written([{**body, "output": {"choices": [choice | {"message": said}]}}])

    def path_under(self, root: str) -> str:
        return root if root.endswith(self.PATHS) else root.partition(_SERVICES)[0] + self.PATHS[0]

    def post(self, url: str, request: Object) -> Post:
        body, given = ({key: request[key] for key in keys if key in request} for keys in (_OUTERMOST, _INPUT))
        needed = {"result_format": "message"} if request.get("tools") else {}  # a bare text has no room for calls
        body |= {"input": given, "parameters": needed | without(request, "stream", *_OUTERMOST, *_INPUT)}
        is_multimodal = any(_as_chat(message) is not message for message in as_dicts(request.get(self.HISTORY)))
        headers = {"Accept": "text/event-stream", "X-DashScope-SSE": "enable"} if request.get("stream") else {}
        return Post(url.replace(self.PATHS[0], self.PATHS[is_multimodal]), body, headers)

    def headers(self, key: str, key_variable: str, query: str) -> dict[str, str]:
        return bearer(key)


def _as_chat(message: Object) -> Object:
    """Gives a message whose content is a list of parts without types, as in the multimodal API, plain text."""
    content = message.get("content")
    is_multimodal = isinstance(content, list) and not any("type" in part for part in as_dicts(content))
    return message | {"content": text_of_blocks(content)} if is_multimodal else message


def _choices(body: Object) -> list[Object]:
    """Gives the choices of a response or an event. With `result_format="text"` there is only a text."""
    output = as_dict(body.get("output"))
    bare = {
        "message": {"role": "assistant", "content": output.get("text")},
        "finish_reason": output.get("finish_reason"),
    }
    choices = as_dicts(output.get("choices")) or [bare] * ("text" in output)
    return [each | {"finish_reason": None} if each.get("finish_reason") == _UNFINISHED else each for each in choices]


def _said(event: Object) -> str:
    """Gives all the text of an event, in the order in which a model writes it."""
    said = _as_chat(as_dict(next(iter(_choices(event)), {}).get("message")))
    arguments = (as_dict(call.get("function")).get("arguments") for call in as_dicts(said.get("tool_calls")))
    return "".join(map(as_text, (said.get("reasoning_content"), said.get("content"), *arguments)))
