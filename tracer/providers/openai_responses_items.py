"""Reads and writes the calls and the results among the items of the Responses API."""

import zlib

from calltape.tracer.jsontext import as_dict, as_id, as_text
from calltape.tracer.model import ToolCall, ToolResult
from calltape.tracer.providers.base import Answer, Object
from calltape.tracer.providers.content import text_of

# The calls to tools that OpenAI defines and the program runs, each with the members that may hold its arguments.
_BUILT_IN = {
    "shell_call": ("action",),
    "local_shell_call": ("action",),
    "computer_call": ("action", "actions"),
    "apply_patch_call": ("operation",),
}
RESULTS = frozenset(f"{kind}_output" for kind in ("function_call", "custom_tool_call", *_BUILT_IN))


def call_of(kind: str, item: Object) -> ToolCall:
    call_id, name, namespace = as_id(item.get("call_id")), as_text(item.get("name")), as_text(item.get("namespace"))
    is_async = item.get("async") is True
    if kind == "function_call":
        return ToolCall(call_id, name, as_text(item.get("arguments")), "function", namespace, is_async)
    if kind == "custom_tool_call":
        return ToolCall(call_id, name, as_text(item.get("input")), "custom", namespace, is_async)
    name = name or kind.removesuffix("_call")
    is_hosted = as_text(as_dict(item.get("environment")).get("type")).startswith("container")
    if kind in _BUILT_IN and call_id and not is_hosted:
        member = next(filter(item.get, _BUILT_IN[kind]), "")
        given = item.get(member) or {}
        return ToolCall(call_id, name, as_text(given if isinstance(given, dict) else {member: given}), "builtin")
    arguments = as_text(item.get("arguments") or item.get("action"))
    return ToolCall(call_id or as_id(item.get("id")), name, arguments, "provider")


def result_of(kind: str, item: Object) -> ToolResult:
    call_id, output, status = as_id(item.get("call_id")), item.get("output"), as_text(item.get("status"))
    if kind == "local_shell_call_output":
        return ToolResult(call_id or as_id(item.get("id")), text_of(output))
    if kind == "apply_patch_call_output":
        return ToolResult(call_id, text_of(output) or status, is_error=status == "failed")
    if kind == "computer_call_output":  # the checksum tells a screen that has changed from one that has not
        return ToolResult(call_id, f"[image {zlib.crc32(as_text(output).encode('utf-8', 'replace')):08x}]")
    return ToolResult(call_id, text_of(output))


def result_item(call: ToolCall, answer: Answer) -> Object:
    """A built-in tool's result has a form of its own. Plain text is put into that form."""
    kind = {"function": "function", "custom": "custom_tool"}.get(call.kind, call.name)
    item = {"type": f"{kind}_call_output", "call_id": call.id, "output": answer.content}
    if kind == "shell" and isinstance(answer.content, str):
        out, err = ("", answer.content) if answer.is_error else (answer.content, "")
        item["output"] = [
            {"stdout": out, "stderr": err, "outcome": {"type": "exit", "exit_code": int(answer.is_error)}}
        ]
    elif kind == "apply_patch":
        item["status"] = "failed" if answer.is_error else "completed"
    elif kind == "local_shell":
        item["id"] = call.id
    return item
