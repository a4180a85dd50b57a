"""The rules for a request that are particular to the Responses API."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from calltape.tracer.jsontext import as_dicts, as_text
from calltape.tracer.model import Json, Message
from calltape.tracer.providers.problems import Item, RequestProblem, check_content, check_role, check_text, quoted

_ROLES = ("system", "developer", "user", "assistant")
_INPUT_PARTS = ("input_text", "input_image", "input_file", "input_audio")
_OUTPUT_PARTS = ("output_text", "refusal")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_ARGUMENTS = {"function_call": "arguments", "custom_tool_call": "input"}


def check(request: dict[str, Json], items: Sequence[Item], replies: Sequence[Message]) -> Iterator[RequestProblem]:
    ids: set[str] = set()
    for item in items:
        yield from _check_item(item)
        if (item_id := as_text(item.fields.get("id"))) and item_id in ids:
            yield item.problem("repeated_item", "id", f"the item {quoted(item_id)} is in the input a second time.")
        ids.add(item_id)
    held = {each.get("id") for reply in replies for each in as_dicts(reply.raw) if isinstance(each.get("id"), str)}
    for item in items if request.get("previous_response_id") else ():
        if (item_id := as_text(item.fields.get("id"))) in held and item_id:
            what = f"the item {quoted(item_id)} is sent again, although the server holds it under previous_response_id."
            yield item.problem("repeated_item", "id", what)
    yield from _check_reasoning_kept(items, replies, ids)
    for item, following in zip(items, [*items[1:], None], strict=False):
        if item.fields.get("type") == "reasoning":
            yield from _check_reasoning_item(item, following, stored=request.get("store") is not False)
    for index, tool in enumerate(as_dicts(request.get("tools"))):
        if not tool.get("type") or (tool["type"] == "function" and "name" not in tool):
            what = f'Tool {index + 1} must have a type, with its name beside that and not under "function".'
            yield RequestProblem("tool_shape", f"tools[{index}]", what)


def _check_item(item: Item) -> Iterator[RequestProblem]:
    fields, kind = item.fields, _type_of(item)
    if kind in _RESULTS:
        yield from check_content(item, "output", fields.get("output"), _INPUT_PARTS)
    elif kind in _ARGUMENTS:
        yield from check_text(item, _ARGUMENTS[kind], fields.get(_ARGUMENTS[kind]))
        if as_text(fields.get("id")).startswith("call_"):
            yield item.problem("item_id", "id", "id holds the call's id, which belongs in call_id alone.")
    elif kind == "message":
        yield from check_role(item, _ROLES)
        parts = _OUTPUT_PARTS if fields.get("role") == "assistant" else _INPUT_PARTS
        yield from check_content(item, "content", fields.get("content"), parts)
        if "tool_calls" in fields:
            what = "tool_calls belongs to Chat Completions. Here each call is an item of its own."
            yield item.problem("field_type", "tool_calls", what)


def _type_of(item: Item) -> str:
    is_reference = "id" in item.fields and "role" not in item.fields
    return as_text(item.fields.get("type")) or ("item_reference" if is_reference else "message")


def _check_reasoning_kept(items: Sequence[Item], replies: Sequence[Message], ids: set[str]) -> Iterator[RequestProblem]:
    """Checks that an item which is sent with its id comes with the reasoning item that led to it."""
    reasoning_before: dict[str, str] = {}
    for reply in replies:
        output = as_dicts(reply.raw)
        for before, after in pairwise(output):
            if before.get("type") == "reasoning" and after.get("type") != "reasoning":
                reasoning_before[as_text(after.get("id"))] = as_text(before.get("id"))
    for item in items:
        item_id = as_text(item.fields.get("id"))
        if item_id and (needed := reasoning_before.get(item_id)) and needed not in ids:
            what = f"the item {quoted(item_id)} is sent without the reasoning item {quoted(needed)} that led to it."
            yield item.problem("reasoning_dropped", "id", what)


def _check_reasoning_item(item: Item, following: Item | None, *, stored: bool) -> Iterator[RequestProblem]:
    fields = item.fields
    if not isinstance(fields.get("summary"), list):
        yield item.problem(
            "field_type", "summary", "a reasoning item needs its summary, even if that is an empty list."
        )
    if not (stored or fields.get("encrypted_content") or fields.get("content")):
        what = "store is false, so a reasoning item must be sent with its encrypted_content."
        yield item.problem("reasoning_dropped", "encrypted_content", what)
    if following is None or not _is_the_models(following):
        what = "a reasoning item is sent without the call or the message that came after it."
        yield item.problem("reasoning_alone", "", what)


def _is_the_models(item: Item) -> bool:
    return item.fields.get("role") in (None, "assistant") and _type_of(item) not in _RESULTS
