"""The rules for a request that are particular to Chat Completions."""

from collections.abc import Iterator, Sequence

from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Json, Message
from calltape.tracer.providers.problems import Item, RequestProblem, check_content, check_role, check_text, kind_of

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_RESULT_PARTS = ("text", "image_url", "video_url")  # OpenAI takes only text, and some compatible servers the others
_FOREIGN_PARTS = ("input_text", "output_text", "input_image", "tool_use", "tool_result")  # those of the other APIs
_STANDS_FOR_CONTENT = ("tool_calls", "function_call", "refusal", "audio")


def check(request: dict[str, Json], items: Sequence[Item], replies: Sequence[Message]) -> Iterator[RequestProblem]:
    sends_empty_calls = any(as_dict(reply.raw).get("tool_calls") == [] for reply in replies)
    issued = (call for reply in replies for call in as_dicts(as_dict(reply.raw).get("tool_calls")))
    sends_untyped_calls = not all(call.get("type") for call in issued)
    for item in items:
        yield from check_role(item, _ROLES)
        yield from _check_content(item)
        if item.fields.get("tool_calls") == []:
            what = "tool_calls is an empty list, and must be left out where there is no call."
            yield item.problem("empty_calls", "tool_calls", what, echoed=sends_empty_calls)
        yield from _check_calls(item, may_lack_type=sends_untyped_calls)
    yield from _check_reasoning(items, replies)
    if isinstance(request.get("tool_choice"), str) and not request.get("tools"):
        yield RequestProblem("tool_choice", "tool_choice", "tool_choice is set, and the request offers no tools.")
    for index, tool in enumerate(as_dicts(request.get("tools"))):
        if tool.get("type") in (None, "function") and not as_dict(tool.get("function")):  # Mistral needs no type
            what = f'Tool {index + 1} must have its name and parameters under "function".'
            yield RequestProblem("tool_shape", f"tools[{index}]", what)


def _check_content(item: Item) -> Iterator[RequestProblem]:
    role, content = item.fields.get("role"), item.fields.get("content")
    if role == "function":
        yield from check_text(item, "name", item.fields.get("name"))
    may_be_empty = role == "function" or any(map(item.fields.get, _STANDS_FOR_CONTENT))
    if content in (None, []) and may_be_empty:
        return
    if content is None and role == "assistant":
        yield item.problem("empty_message", "content", "an assistant message has neither content nor a tool call.")
    elif content == []:
        yield item.problem("empty_message", "content", "content is an empty list.")
    else:
        yield from check_content(item, "content", content, _RESULT_PARTS if role == "tool" else None)
    if role != "tool" and any(part.get("type") in _FOREIGN_PARTS for part in as_dicts(content)):
        yield item.problem("content_type", "content", "content has a part that belongs to another API.")


def _check_calls(item: Item, *, may_lack_type: bool) -> Iterator[RequestProblem]:
    calls = item.fields.get("tool_calls")
    if not calls:
        return
    if not isinstance(calls, list):
        yield item.problem("field_type", "tool_calls", f"tool_calls is {kind_of(calls)}, and must be a list.")
        return
    if item.fields.get("role") != "assistant":
        yield item.problem("role", "role", "it has tool calls, which only an assistant message may have.")
    for index, call in enumerate(calls):
        place, fields = f"tool_calls[{index}]", as_dict(call)
        if fields and not fields.get("type"):
            yield item.problem("call_type", f"{place}.type", f'{place} has no "type".', echoed=may_lack_type)
        if isinstance(function := fields.get("function"), dict):
            yield from check_text(item, f"{place}.function.arguments", function.get("arguments"))
        elif not fields.get("custom"):
            yield item.problem("field_type", place, f'{place} must be an object with its name under "function".')


def _check_reasoning(items: Sequence[Item], replies: Sequence[Message]) -> Iterator[RequestProblem]:
    """Checks the replies since the user last spoke. Servers let the reasoning of earlier turns be dropped."""
    carried = {
        _first_call(as_dict(reply.raw)): _reasoning_state(as_dict(reply.raw)) for reply in replies if reply.calls
    }
    for item in reversed(items):
        if item.fields.get("role") == "user":
            return
        if item.fields.get("tool_calls"):
            for field, _ in sorted(carried.get(_first_call(item.fields), set()) - _reasoning_state(item.fields)):
                what = f"the reply came with {field}, which must be sent back with its tool calls."
                yield item.problem("reasoning_dropped", field, what)


def _first_call(message: dict[str, Json]) -> tuple[str, ...]:
    """Gives what a reply is known by. An id alone will not do, since some servers call every one `call_0`."""
    call = next(iter(as_dicts(message.get("tool_calls"))), {})
    return as_text(call.get("id")), as_text(as_dict(call.get("function")).get("name"))


def _reasoning_state(message: dict[str, Json]) -> set[tuple[str, str]]:
    """Gives the fields that a server wants back: DeepSeek's and Kimi's reasoning, and Gemini's thought signature."""
    call = next(iter(as_dicts(message.get("tool_calls"))), {})
    state = {
        "reasoning_content": message.get("reasoning_content"),
        "tool_calls[0].extra_content": call.get("extra_content"),
    }
    return {(field, as_text(value)) for field, value in state.items() if value}
