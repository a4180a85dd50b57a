"""Messages as OpenTelemetry's GenAI conventions spell them, which is how many frameworks reach Langfuse."""

from calltape.tracer.files.forms.base import Dialect, Object, not_understood
from calltape.tracer.files.forms.chat_parts import kept_part, text_part, tools_in
from calltape.tracer.files.forms.chat_writer import ChatWriter, calls_in
from calltape.tracer.files.forms.roles import role_of
from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text
from calltape.tracer.model import Json


def _owns(messages: list[Object]) -> bool:
    parts = (part for message in messages if not message.get("content") for part in as_dicts(message.get("parts")))
    return any("type" in part for part in parts)


def _request(log: Object) -> Object:
    return {
        "messages": ChatWriter(log.get("system")).write(log["messages"], _write),
        "tools": tools_in(log.get("tools")),
    }


def _write(chat: ChatWriter, message: Json) -> None:
    role = role_of(as_dict(message).get("role"))
    if not isinstance(message.get("parts"), list):
        raise not_understood("A message", message)
    said, thoughts, calls, results = [], [], [], []
    for part in map(as_dict, as_list(message["parts"])):
        kind, text = part.get("type"), as_text(part.get("content", part.get("text")))
        if kind == "text":
            said.append(text_part(text))
        elif kind in ("blob", "uri", "file"):
            said.append(kept_part("file", part))
        elif kind in ("reasoning", "thinking") and role == "assistant":
            thoughts.append(text)
        elif kind == "tool_call" and role == "assistant":
            calls += calls_in([part])
        elif kind == "tool_call_response":
            results.append(part)
        else:
            raise not_understood("A part of the type", kind)
    if role == "assistant":
        chat.reply(said or None, calls, "\n".join(thoughts))
    for result in results:
        chat.result(result.get("response", result.get("result")), result.get("id"), result.get("name"))
    if role != "assistant" and (said or not results):
        chat.say("user" if results else role, said or None)


DIALECT = Dialect(_owns, _request)
