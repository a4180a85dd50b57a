"""Amazon Bedrock's Converse API, and the model invocation logs that hold its requests."""

from collections.abc import Iterator

from calltape.tracer.errors import InputError
from calltape.tracer.files.forms.base import Container, Dialect, Object, not_understood
from calltape.tracer.files.forms.chat_parts import (
    MEDIA,
    SERVER_TOOL,
    completion,
    function,
    kept_part,
    text_part,
    tools_in,
)
from calltape.tracer.files.forms.chat_writer import ChatWriter, call_of
from calltape.tracer.files.forms.roles import role_of
from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text, camel_cased
from calltape.tracer.model import Json
from calltape.tracer.providers import sse
from calltape.tracer.providers.usage import of_bedrock

_SETTINGS = {"temperature": "temperature", "topP": "top_p", "maxTokens": "max_tokens"}
_REASONS = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
_TEXTS: tuple[str, ...] = ("text", "json", "searchResult")
_NOT_SAID = {"toolUse", "toolResult", "reasoningContent", "cachePoint"}


def _owns(messages: list[Object]) -> bool:
    """Its blocks have no `type`. Neither have DashScope's, but its calls and results are those of Chat Completions."""
    blocks = (block for message in messages for block in as_dicts(message.get("content")) if "type" not in block)
    is_chat = (message.get("tool_calls") or message.get("role") in ("tool", "function") for message in messages)
    return any(camel_cased(block).keys() & {"text", *_NOT_SAID} for block in blocks) and not any(is_chat)


def _request(log: Object) -> Object:
    fields = camel_cased(log)
    settings, config = camel_cased(fields.get("inferenceConfig")), camel_cased(fields.get("toolConfig"))
    declared = [tool for raw in as_list(config.get("tools", fields.get("tools"))) for tool in tools(raw)]
    return {
        "model": fields.get("modelId", fields.get("model")),
        "messages": ChatWriter(_said(_blocks(fields.get("system")))).write(log["messages"], _write),
        "tools": declared,
        "tool_choice": _choice(as_dict(config.get("toolChoice"))),
        **{ours: settings[theirs] for theirs, ours in _SETTINGS.items() if theirs in settings},
    }


def tools(raw: Json) -> list[Object]:
    """Reads one entry of a list of tools, which may be only a cache point."""
    fields = camel_cased(raw)
    if spec := camel_cased(fields.get("toolSpec")):
        schema = as_dict(spec.get("inputSchema"))
        return [function(spec.get("name"), spec.get("description"), schema.get("json", schema or None))]
    if "systemTool" in fields:
        return [{"type": "system_tool", "name": as_dict(fields["systemTool"]).get("name")}]
    return [] if "cachePoint" in fields else tools_in([raw])


def _choice(choice: Object) -> Json:
    if name := as_dict(choice.get("tool")).get("name"):
        return {"type": "function", "function": {"name": name}}
    return "required" if "any" in choice else None


def _blocks(content: Json) -> list[Object]:
    listed = content if isinstance(content, list) else [content] if content else []
    return [camel_cased(block) if isinstance(block, dict) else {"text": block} for block in listed]


def _write(chat: ChatWriter, message: Json) -> None:
    role, blocks = role_of(as_dict(message).get("role")), _blocks(as_dict(message).get("content"))
    if "content" not in message:
        raise not_understood("A message", message)
    uses, results = ([camel_cased(b[kind]) for b in blocks if kind in b] for kind in ("toolUse", "toolResult"))
    said = _said(blocks)
    if role == "assistant":  # a result that stands in a reply is that of a tool which Bedrock has run
        own = [use for use in uses if use.get("type") != "server_tool_use"]
        said += [kept_part(SERVER_TOOL, each) for each in uses if each.get("type") == "server_tool_use"]
        said += [kept_part(SERVER_TOOL, each) for each in results]
        thoughts = (camel_cased(block.get("reasoningContent")).get("reasoningText") for block in blocks)
        reasoning = "\n".join(as_text(as_dict(thought).get("text")) for thought in thoughts if thought)
        chat.reply(said or None, [call_of(u.get("toolUseId"), u.get("name"), u.get("input")) for u in own], reasoning)
        return
    if uses:
        raise InputError(f"A toolUse block under the role {role!r} is not understood.")
    for result in results:
        content = _said(_blocks(result.get("content"))) or None
        chat.result(content, result.get("toolUseId"), failed=result.get("status") == "error")
    if said or not results:
        chat.say(role, said or None)


def _said(blocks: list[Object]) -> list[Object]:
    """Lists the text and media of some blocks."""
    return [part for block in blocks if not block.keys() & _NOT_SAID for part in _parts(block)]


def _parts(block: Object) -> list[Object]:
    if kind := next((kind for kind in _TEXTS if kind in block), None):
        return [text_part(block[kind])]
    if kind := next((kind for kind in MEDIA if kind in block), None):
        return [kept_part(kind, block[kind])]
    if "citationsContent" in block:
        return _said(_blocks(as_dict(block["citationsContent"]).get("content")))
    if guarded := as_dict(block.get("guardContent")):
        return _parts(as_dict(guarded.get("text")) or guarded)
    raise not_understood("A block", block)


def _response(body: Json) -> Object | None:
    if not (message := as_dict(as_dict(as_dict(body).get("output")).get("message"))):
        return None
    [reply] = ChatWriter().write([message | {"role": "assistant"}], _write)
    reason, counts = as_text(camel_cased(body).get("stopReason")), camel_cased(body.get("usage"))
    return completion(reply, _REASONS.get(reason, reason), of_bedrock({"usage": counts}))


def _unpack(record: Object) -> Iterator[Object]:
    request, response = (as_dict(record.get(side)).get(f"{side}BodyJson") for side in ("input", "output"))
    if not isinstance(request, dict):
        raise InputError('The invocation has no "inputBodyJson". Bedrock keeps a large body in a file of its own.')
    if code := record.get("errorCode"):
        response = {"error": {"code": code, "message": code}}
    elif isinstance(response, list):  # the events of a model's own API
        response = sse.written(as_dicts(response))
    yield {"request": {"model": record.get("modelId"), **request}, "response": response}


DIALECT = Dialect(_owns, _request, _response)
CONTAINER = Container(lambda fields: fields.get("schemaType") == "ModelInvocationLog", _unpack)
