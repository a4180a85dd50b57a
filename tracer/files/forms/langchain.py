"""LangChain's messages: from `messages_to_dict`, `dumpd` or `model_dump`, or with a role and its flat calls."""

from calltape.tracer.files.forms import bedrock, gemini_tools
from calltape.tracer.files.forms.base import Dialect, Object, not_understood
from calltape.tracer.files.forms.chat_parts import SERVER_TOOL, is_part, kept_part, reasoning_in, text_part
from calltape.tracer.files.forms.chat_writer import ChatWriter, calls_in
from calltape.tracer.files.forms.roles import role_of
from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text, parsed
from calltape.tracer.model import Json, ToolCall

_KINDS = ("human", "ai", "system", "tool", "function", "chat")
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call", "invalid_tool_call", "tool_call_chunk")
_THOUGHT_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
_SERVER_BLOCKS = ("server_tool_use", "_call", "_result", "executable_code", "non_standard")  # how their types end


def _owns(messages: list[Object]) -> bool:
    return any(map(_is_its_message, messages))


def _is_its_message(message: Object) -> bool:
    if "role" not in message:
        fields = _fields(message)
        return "content" in fields and _kind(fields) in _KINDS
    has_flat_calls = any("args" in call for call in as_dicts(message.get("tool_calls")))
    has_hidden_calls = not message.get("tool_calls") and _raw_calls(message)
    return bool(has_flat_calls or has_hidden_calls or message.get("invalid_tool_calls"))


def _fields(message: Json) -> Object:
    """Takes a message out of the envelope that serialising has put around it."""
    if isinstance(message, list) and len(message) == 2:
        return {"role": message[0], "content": message[1]}
    outer = as_dict(message)
    if "lc" in outer and (path := as_list(outer.get("id"))):
        return {**as_dict(outer.get("kwargs")), "type": path[-1]}
    return {**outer["data"], "type": outer.get("type")} if isinstance(outer.get("data"), dict) else outer


def _kind(fields: Object) -> str:
    return as_text(fields.get("type")).lower().removesuffix("chunk").removesuffix("message")


def _raw_calls(fields: Object) -> Json:
    """Gives the calls as the provider sent them, which is all that early versions kept."""
    extras = as_dict(fields.get("additional_kwargs"))
    return extras.get("tool_calls") or extras.get("function_call")


def _request(log: Object) -> Object:
    messages = ChatWriter(log.get("system")).write(log["messages"], _write)
    return {"messages": messages, "tools": tools(log.get("tools"))}


def tools(declared: Json) -> list[Object]:
    """Reads bound tools, which are in the spelling of whichever provider the model has."""
    if any("toolSpec" in raw for raw in as_dicts(parsed(declared))):
        return [tool for raw in parsed(declared) for tool in bedrock.tools(raw)]
    return gemini_tools.tools(declared)


def _write(chat: ChatWriter, message: Json) -> None:
    fields = _fields(message)
    role, content = role_of(fields.get("role") or _kind(fields) or None), fields.get("content")
    if not fields.keys() & {"content", "tool_calls"}:
        raise not_understood("A message", fields)
    if role in ("tool", "function"):
        chat.result(content, fields.get("tool_call_id"), fields.get("name"), failed=fields.get("status") == "error")
    elif role == "assistant":
        extras, blocks = as_dict(fields.get("additional_kwargs")), as_dicts(content)
        thoughts = [reasoning_in(fields | extras), *(_thought(b) for b in blocks if b.get("type") in _THOUGHT_BLOCKS)]
        said = _said(content, (*_CALL_BLOCKS, *_THOUGHT_BLOCKS)) or extras.get("refusal")
        chat.reply(said, _calls(fields), "\n".join(filter(None, thoughts)))
    else:
        chat.say(role, _said(content))


def _calls(fields: Object) -> list[ToolCall]:
    """Reads the calls once, though a message may hold them parsed, raw and as blocks of its content."""
    blocks = [block for block in as_dicts(fields.get("content")) if block.get("type") in _CALL_BLOCKS]
    return (
        calls_in(fields.get("tool_calls")) + calls_in(fields.get("invalid_tool_calls"))
        or calls_in(_raw_calls(fields) or fields.get("function_call"))
        or calls_in([block | {"id": block.get("call_id", block.get("id"))} for block in blocks])
    )


def _thought(block: Object) -> str:
    summary = "\n".join(as_text(part.get("text")) for part in as_dicts(block.get("summary")))
    thought = block.get(block["type"])
    return summary or as_text(thought.get("text") if isinstance(thought, dict) else thought)


def _said(content: Json, read_elsewhere: tuple[str, ...] = ()) -> Json:
    if not isinstance(content, list):
        return content
    return [_part(block) for block in content if as_dict(block).get("type") not in read_elsewhere] or None


def _part(block: Json) -> Json:
    if is_part(block):
        return block
    if not (kind := as_text(as_dict(block).get("type"))):
        return text_part(as_dict(block).get("text", block))
    if kind in ("media", "text-plain"):
        return kept_part("file", block)
    if kind.endswith(_SERVER_BLOCKS) and kind not in ("tool_result", *_CALL_BLOCKS):
        return kept_part(SERVER_TOOL, block)
    raise not_understood("A block of the type", kind)


DIALECT = Dialect(_owns, _request)
