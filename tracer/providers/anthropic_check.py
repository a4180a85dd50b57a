"""The rules for a request that are particular to Anthropic Messages."""

import re
from collections.abc import Iterator, Sequence

from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text
from calltape.tracer.model import Json, Message
from calltape.tracer.providers.problems import Item, RequestProblem, check_content, check_role, kind_of, quoted

_ROLES = ("user", "assistant", "system")
_RESULT_PARTS = ("text", "image", "document", "search_result", "tool_reference", "browser_state")
_FOREIGN_TO_A_RESULT = ("name", "role", "tool_call_id", "error", "isError")
_THINKING = ("thinking", "redacted_thinking")
_CALL_ID = re.compile(r"[\w-]+", re.ASCII)


def check(request: dict[str, Json], items: Sequence[Item], replies: Sequence[Message]) -> Iterator[RequestProblem]:
    issued = {call.id for reply in replies for call in reply.calls}
    for item in items:
        yield from check_role(item, _ROLES)
        if item.fields.get("role") == "system" and item.fields.get("output_config") and not item.fields.get("content"):
            continue
        yield from check_content(item, "content", content := item.fields.get("content"), None)
        is_prefill = item is items[-1] and item.fields.get("role") == "assistant"
        if (content == [] or _is_blank(content)) and not is_prefill:
            yield item.problem("empty_message", "content", "content is empty.")
        for index, block in enumerate(as_list(content)):
            yield from _check_block(item, f"content[{index}]", as_dict(block), issued)
    if as_dict(request.get("thread")).get("previous_message_id"):
        for member in filter(request.get, ("system", "tools")):
            yield RequestProblem("held_member", member, f"{member} is sent again, although the thread holds it.")
    elif items and items[0].fields.get("role") == "system" and _is_a_prompt(items[0].fields.get("content")):
        yield items[0].problem("role", "role", "the system prompt belongs in the request's own system field.")
    if as_dict(request.get("thinking")).get("type") != "disabled":
        yield from _check_thinking(items, replies)
    for index, tool in enumerate(as_dicts(request.get("tools"))):
        if tool.get("type") in (None, "custom", "function") and "input_schema" not in tool:
            what = f"Tool {index + 1} must have a name and an input_schema at its top level."
            yield RequestProblem("tool_shape", f"tools[{index}]", what)


def _is_a_prompt(content: Json) -> bool:
    return isinstance(content, str) or any(block.get("type") == "text" for block in as_dicts(content))


def _is_blank(text: Json) -> bool:
    return isinstance(text, str) and not text.strip()


def _check_block(item: Item, place: str, block: dict[str, Json], issued: set[str | None]) -> Iterator[RequestProblem]:
    kind = block.get("type")
    for member in (each for each in _FOREIGN_TO_A_RESULT if kind == "tool_result" and each in block):
        yield item.problem("field_type", f"{place}.{member}", f"{place} is a tool_result, which has no {member}.")
    if kind == "text" and _is_blank(block.get("text")):
        yield item.problem("empty_message", place, f"{place} is a text block with no text.")
    elif kind == "thinking" and "signature" not in block:
        yield item.problem("reasoning_dropped", place, f"{place} is a thinking block without its signature.")
    elif kind == "tool_use":
        yield from _check_call(item, place, block, issued)
    elif kind == "tool_result":
        content = block.get("content")
        if content is not None:
            yield from check_content(item, f"{place}.content", content, _RESULT_PARTS)
        if block.get("status") and block.get("is_error") is not None:
            yield item.problem("field_type", f"{place}.is_error", f"{place} has both status and is_error.")
        if block.get("is_error") is True and not content:
            yield item.problem("empty_message", place, f"{place} is flagged as an error, and has no content.")


def _check_call(item: Item, place: str, block: dict[str, Json], issued: set[str | None]) -> Iterator[RequestProblem]:
    if item.fields.get("role") != "assistant":
        yield item.problem("role", "role", "it has a tool_use block, which only an assistant message may have.")
    if not isinstance(given := block.get("input"), dict):
        yield item.problem("field_type", f"{place}.input", f"{place}.input is {kind_of(given)}, and must be an object.")
    if (call_id := as_text(block.get("id"))) and not _CALL_ID.fullmatch(call_id):
        what = f"the call id {quoted(call_id)} may hold only ASCII letters, digits, _ and -."
        yield item.problem("call_id", f"{place}.id", what, echoed=call_id in issued)


def _check_thinking(items: Sequence[Item], replies: Sequence[Message]) -> Iterator[RequestProblem]:
    """Checks the replies since the user last spoke. The thinking of earlier turns may be dropped."""
    thought = {call.id for reply in replies if _thinks(as_dict(reply.raw)) for call in reply.calls}
    unexplained: Item | None = None  # assistant messages in a row count as one, so an earlier one may have the block
    for item in reversed(items):
        blocks = as_dicts(item.fields.get("content"))
        if item.fields.get("role") == "assistant":
            if any(block.get("type") == "tool_use" and as_text(block.get("id")) in thought for block in blocks):
                unexplained = item
            if _thinks(item.fields):
                unexplained = None
        elif unexplained or not any(block.get("type") == "tool_result" for block in blocks):
            break
    if unexplained:
        what = "the reply came with a thinking block, which must be sent back unchanged before its tool calls."
        yield unexplained.problem("reasoning_dropped", "content", what)


def _thinks(message: dict[str, Json]) -> bool:
    return any(block.get("type") in _THINKING for block in as_dicts(message.get("content")))
