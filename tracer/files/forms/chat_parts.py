"""Writes the parts of a Chat Completions request or response: content, tools, and a reply's body."""

from collections.abc import Sequence

from calltape.tracer.errors import InputError
from calltape.tracer.files.forms.base import Object, not_understood
from calltape.tracer.jsontext import as_dict, as_dicts, as_text, parsed
from calltape.tracer.model import Json, Usage
from calltape.tracer.providers.content import text_of

SERVER_TOOL = "server_tool"  # the type of a part that keeps what a provider's own tool did
MEDIA = ("image", "audio", "video", "document", "file")


def text_part(text: Json) -> Object:
    return {"type": "text", "text": as_text(text)}


def kept_part(kind: str, value: Json) -> Object:
    """Keeps a picture, a file or a provider's own tool run as its log has it."""
    return {"type": kind, kind: value}


def is_part(value: Json) -> bool:
    """Whether a value is text or media, spelled as a part of a message's content."""
    kind = as_text(as_dict(value).get("type"))
    if kind in ("text", "input_text", "output_text", "refusal"):
        return bool(text_of([value])) or value.get("text") == ""
    return kind.removeprefix("input_").removesuffix("_url") in MEDIA or kind == SERVER_TOOL


def parts_of(content: Json) -> list[Object]:
    """Lists a message's parts. Data that stands in the place of text becomes JSON text."""
    if isinstance(content, list) and content and all(map(is_part, content)):
        return content
    return [] if content in (None, "") else [text_part(content)]


def content_of(parts: Sequence[Object], glue: str = "\n") -> Json:
    """Gives plain text where that is all there is."""
    if all(part["type"] == "text" for part in parts):
        return glue.join(filter(None, (text_of([part]) for part in parts)))
    return list(parts)


def function(name: Json, description: Json, parameters: Json) -> Object:
    members = {"name": name, "description": description, "parameters": parsed(parameters)}
    return {"type": "function", "function": {key: value for key, value in members.items() if value is not None}}


def tools_in(declared: Json) -> list[Object]:
    """Reads declarations: a list or a single one, as values or as JSON text, each flat or under "function"."""
    declared = parsed(declared) or []
    if not isinstance(declared, list | dict):
        raise InputError('"tools" is not a list.')
    return [_tool(parsed(raw)) for raw in (declared if isinstance(declared, list) else [declared])]


def _tool(raw: Json) -> Object:
    fields = as_dict(raw)
    if isinstance(spec := fields.get("function"), dict):
        return {"type": "function", "function": spec | function(None, None, spec.get("parameters"))["function"]}
    if fields.get("type") not in (None, "function", "custom"):  # one of the provider's own
        return fields
    if not fields.get("name"):
        raise not_understood("A tool", raw)
    schemas = (fields[key] for key in ("parameters", "input_schema", "inputSchema") if key in fields)
    return function(fields["name"], fields.get("description"), next(schemas, None))


def reasoning_in(message: Object) -> str:
    """Reads a message's reasoning from the members in which LiteLLM and compatible servers give it."""
    blocks = "\n".join(as_text(block.get("thinking")) for block in as_dicts(message.get("thinking_blocks")))
    return as_text(message.get("reasoning_content")) or blocks


def completion(reply: Object, finish_reason: str = "", usage: Usage | None = None, model: Json = None) -> Object:
    body: Object = {"choices": [{"index": 0, "message": reply, "finish_reason": finish_reason or None}]}
    if usage and (usage.input_tokens or usage.output_tokens):
        details = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
        counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
        body["usage"] = {**counts, "prompt_tokens_details": details}
    return body | ({"model": model} if model else {})
