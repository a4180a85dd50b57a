"""Turns the generations of tracing services into pairs, and gathers them by trace, in the order of their times."""

import itertools
import re
from dataclasses import dataclass, field

from calltape.tracer.errors import InputError
from calltape.tracer.files import chat_log
from calltape.tracer.files.forms import gemini, langchain, translate
from calltape.tracer.files.forms.base import Generation, Object, not_understood
from calltape.tracer.files.forms.chat_parts import completion, is_part
from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text, parsed
from calltape.tracer.model import Json
from calltape.tracer.providers import CHAT, PROVIDERS, provider_of_request, provider_of_response

MOST_HELD = 1000  # traces; an export lists the newest first, so none can be read before its end
_STATUS = re.compile(r"Error code: ([45]\d\d)")  # as the SDKs of OpenAI and Anthropic word it
_CALLS = re.compile(r"(tool|function)[-_]?(call|use)s?", re.IGNORECASE)
_RESPONSES = PROVIDERS["responses"]


@dataclass(slots=True)
class Trace:
    id: str
    line: int
    held: dict[object, Generation] = field(default_factory=dict)  # by id, because the pages of an export may overlap

    def generations(self) -> list[Generation]:
        """Lists the model calls. One that only wraps another, as when two integrations record it, is left out."""
        calls = [each for each in self.held.values() if not each.is_summary]
        wrappers = {each.parent for each in calls if each.parent and each.parent != each.id}
        calls = [each for each in calls if each.id not in wrappers] or calls
        return sorted(calls, key=lambda each: each.started) or list(self.held.values())[:1]


class Traces:
    """Holds the latest traces of a file."""

    def __init__(self) -> None:
        self._open: dict[object, Trace] = {}  # the one that has waited longest comes first

    def add(self, line: int, generation: Generation) -> list[Trace]:
        """Gives the traces that there is no more room for."""
        key = generation.trace or object()
        trace = self._open[key] = self._open.pop(key) if key in self._open else Trace(generation.trace, line)
        trace.held[generation.id or object()] = generation
        return self.close(keep=MOST_HELD // 2) if len(self._open) > MOST_HELD else []

    def close(self, keep: int = 0) -> list[Trace]:
        closed = [self._open.pop(key) for key in list(itertools.islice(self._open, len(self._open) - keep))]
        return sorted(closed, key=lambda trace: trace.generations()[0].started)


def log_of(summary: Generation) -> Object:
    """Reads a trace that has no model calls from its own input and output. Raises InputError for no messages."""
    before, after = (_messages_in(side) for side in (summary.input, summary.output))
    if not before and not after:
        raise InputError("It has no model call, and no messages. Export it with its observations or its child runs.")
    # A graph gives back the whole history, and a chain only what it has added.
    after = after or _replies(summary.output)
    is_whole = len(after) > 1 and as_dict(translate.log({"messages": after})["messages"][0]).get("role") != "assistant"
    return {**_request_in(summary), "id": summary.trace, "messages": after if is_whole else before + after}


def _messages_in(side: Json) -> list[Json]:
    listed = as_list(translate.with_messages(as_dict(side)).get("messages", side))
    return listed if any(map(translate.is_message, listed)) or "messages" in as_dict(side) else []


def pair_of(generation: Generation, before: Object) -> Object:
    """Makes a request with its response. Raises InputError for what it does not understand.

    `before` is the trace's last pair, or empty.
    """
    pair = _pair(generation)
    request = pair["request"]
    items = as_dicts(request.get("input"))
    holds_only_results = items and all(item.get("type") == "function_call_output" for item in items)
    if holds_only_results and "previous_response_id" not in request:  # the service does not keep that member
        request["previous_response_id"] = as_dict(before.get("response")).get("id") or "unknown"
    return pair


def _pair(generation: Generation) -> Object:
    request = _request_in(generation)
    if history := gemini.automatic_history(as_dict(generation.output)):
        request["messages"] = history
    if not as_list(request.get("messages")):
        raise not_understood("An input", generation.input) if generation.input else InputError("It has no input.")
    request = _translated(request)
    if generation.error and not isinstance(generation.output, dict | list):
        status = _STATUS.search(generation.error)
        refusal = {"response": {"error": {"message": generation.error}}, "status": status and int(status[1])}
        return {"request": _for_api(request, [])} | refusal
    output = generation.output
    is_items = any(map(_is_item, as_dicts(output) or as_dicts([output])))
    if body := translate.response(output) or (not is_items and provider_of_response(output) and output):
        return {"request": _for_api(request, [], body), "response": body}
    replies = _translated({"messages": _replies(output)})["messages"]
    request = _for_api(request, replies)
    if not replies:
        return {"request": request}
    provider = provider_of_request(request | {"messages": replies}) if "messages" in request else _RESPONSES
    if provider is CHAT or CHAT.owns_request(request):
        return {"request": request, "response": completion(replies[0], usage=generation.usage)}
    usage = generation.usage
    counts = {"usage": {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}} if usage else {}
    return {"request": request, "response": provider.body_of(replies) | counts | {"id": generation.id}}


def _request_in(generation: Generation) -> Object:
    given = generation.input
    fields = translate.with_messages(
        given if isinstance(given, dict) and not translate.is_message(given) else {"input": given}
    )
    history = fields.get("messages", fields.get("input"))
    if isinstance(history, str) or translate.is_message(history):
        history = [{"role": "user", "content": history} if isinstance(history, str) else history]
    settings = {name: value for name, value in generation.settings.items() if value}
    return {**settings, **fields, "messages": history}


def _translated(request: Object) -> Object:
    """Rewrites any dialect, and turns back into text the JSON that the service has parsed."""
    messages = request["messages"]
    if not translate.dialect_of(messages, sent=True):
        messages = list(map(_as_sent, messages))
    request = chat_log.request_members(translate.log(request | {"messages": messages}, sent=True))
    for number, message in enumerate(request["messages"], 1):
        if not chat_log.is_message(message) and "type" not in as_dict(message):
            raise not_understood(f"Message {number}: A message", message)
    return request


def _as_sent(message: Json) -> Json:
    if not isinstance(message, dict):
        return message
    is_result = message.get("role") == "tool" or "output" in message
    texts: Object = {name: as_text(value) for name, value in message.items() if _was_text(name, value, is_result)}
    if not is_result and (pieces := as_list(message.get("content"))) and all(type(each) is str for each in pieces):
        texts["content"] = "\n".join(pieces)  # LangChain's list of texts
    if calls := as_dicts(message.get("tool_calls")):
        texts["tool_calls"] = [
            call | {"function": _as_sent(call["function"])} if "function" in call else call for call in calls
        ]
    return message | texts


def _was_text(name: str, value: Json, is_result: bool) -> bool:
    if name not in ("content", "arguments", "output") or value is None:
        return False
    is_typed = is_part if is_result else lambda part: "type" in as_dict(part)
    return not (as_list(value) and all(map(is_typed, value)))


def _is_item(value: Object) -> bool:
    """Whether it is spelled as only the Responses API spells an item."""
    kinds = (part.get("type") for part in as_dicts(value.get("content")))
    return (_RESPONSES.owns_message(value) and value["type"] != "tool_call") or "output_text" in kinds


def _replies(output: Json) -> list[Json]:
    """Lists the messages of an output, which may also be bare text, data, or a message's content."""
    listed = as_list(output) or [output]
    if output is None or all(map(translate.is_message, listed)):
        return listed if output else []
    if as_dict(output).get("tool_calls") or as_dict(output).keys() == {"content"}:
        return [{"role": "assistant", **output}]
    if as_list(output) and all("type" in as_dict(block) for block in output):
        return [{"role": "assistant", "content": output}]
    if any(_CALLS.fullmatch(name) and value for name, value in as_dict(output).items()):
        raise not_understood("An output", output)
    return [{"role": "assistant", "content": as_text(output)}]


def _for_api(request: Object, replies: list[Json], body: Json = None) -> Object:
    """Puts the history and the tools where the API that was asked has them."""
    history = request["messages"]
    if provider_of_response(body) is _RESPONSES or any(map(_is_item, as_dicts(history + replies))):
        others = {name: value for name, value in request.items() if name != "messages"}
        told = {
            name: body[name] for name in ("tools", "instructions", "previous_response_id") if as_dict(body).get(name)
        }
        return {**told, **others, "input": history}
    provider = provider_of_response(body) or provider_of_request(request | {"messages": history + replies})
    if "tools" in request:
        return request | {
            "tools": langchain.tools(request["tools"]) if provider is CHAT else as_list(parsed(request["tools"]))
        }
    return request
