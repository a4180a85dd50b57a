"""Messages in the spelling of an API that calltape knows. They are kept as they are, but for their roles."""

from calltape.tracer.errors import InputError
from calltape.tracer.files.forms.base import Object, not_understood
from calltape.tracer.files.forms.chat_parts import MEDIA, SERVER_TOOL
from calltape.tracer.files.forms.roles import CALL, RESULT, ROLES, role_of, usual_role
from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Json
from calltape.tracer.providers import CHAT, provider_of_request

_USUAL_MEMBERS = frozenset({"role", "content", "tool_calls", "tool_call_id", "name", "refusal", "reasoning_content"})
_STANDS_FOR_CONTENT = ("tool_calls", "function_call", "refusal", "audio", "reasoning_content", "reasoning", "type")
_UNREAD_CALLS = ("toolCalls", "toolInvocations", "function_calls", "tool_requests")
_KNOWN_PARTS = ("text", "refusal", "thinking", "reasoning", "compaction", "search_result", "mcp_", SERVER_TOOL, *MEDIA)


def is_ordinary(messages: list[Json]) -> bool:
    """Whether these are plain Chat Completions messages. Most logs are, so this alone must be quick."""
    for message in messages:
        if type(message) is not dict or not message.keys() <= _USUAL_MEMBERS or message.get("role") not in ROLES:
            return False
        content = message.get("content")
        if content is not None and (type(content) is not str or content.startswith("<tool_response>")):
            return False
        if message["role"] == "tool" and "tool_call_id" not in message:
            return False
        if (calls := message.get("tool_calls")) and not (type(calls) is list and all(map(_is_nested, calls))):
            return False
    return True


def _is_nested(call: Json) -> bool:
    return type(call) is dict and type(call.get("function")) is dict


def with_usual_roles(messages: list[Json]) -> list[Json]:
    """Gives known roles their usual names, and leaves the others."""
    roles = (usual_role(as_dict(message).get("role")) for message in messages)
    return [m | {"role": role} if role in ROLES else m for m, role in zip(messages, roles, strict=True)]


def check(messages: list[Json]) -> None:
    """Raises InputError for a message of which the readers would miss the role, the content or a call."""
    is_chat = provider_of_request({"messages": messages}) is CHAT
    for number, message in enumerate(messages, 1):
        try:
            if "role" in as_dict(message):
                _check_message(message, is_chat)
        except InputError as error:
            raise InputError(f"Message {number}: {error}") from error


def _check_message(message: Object, is_chat: bool) -> None:
    role = role_of(message["role"])
    if role in (CALL, RESULT):
        raise not_understood("Among these messages, the role", message["role"])
    lacks_content = "content" not in message and not any(map(message.get, _STANDS_FOR_CONTENT))
    has_other_members = any(value for name, value in message.items() if name not in _USUAL_MEMBERS)
    if (lacks_content and has_other_members) or any(map(message.get, _UNREAD_CALLS)):
        raise not_understood("A message", message)
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list):
        raise InputError('"tool_calls" is not a list.')
    for call in calls:
        is_flat = "name" in as_dict(call) and not call.keys() & {"input", "parameters"}
        if not (_is_nested(call) or is_flat or as_dict(call).get("custom")):
            raise not_understood("A tool call", call)
    for part in as_dicts(message.get("content")) if is_chat else ():
        kind = as_text(part.get("type"))
        is_data = role in ("tool", "function") and not kind.startswith("tool")
        if kind and not is_data and not any(known in kind for known in _KNOWN_PARTS):
            raise not_understood("A part of the type", kind)
