"""Gemini's `generateContent`, in the camelCase of its REST API or the snake_case of its Python SDK."""

from collections.abc import Iterator

from calltape.tracer.files.forms import gemini_tools
from calltape.tracer.files.forms.base import Container, Dialect, Object, not_understood
from calltape.tracer.files.forms.chat_parts import MEDIA, SERVER_TOOL, completion, kept_part, parts_of, text_part
from calltape.tracer.files.forms.chat_writer import ChatWriter, call_of
from calltape.tracer.files.forms.roles import role_of
from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text, camel_cased
from calltape.tracer.model import Json
from calltape.tracer.providers.usage import of_gemini

_SETTINGS = {"temperature": "temperature", "topP": "top_p", "seed": "seed", "maxOutputTokens": "max_tokens"}
_SERVER_PARTS = {"executableCode", "codeExecutionResult", "toolCall", "toolResponse"}
_NO_CONTENT = {"thought", "thoughtSignature", "partMetadata"}


def _owns(messages: list[Object]) -> bool:
    return any("parts" in message and not message.get("content") for message in messages)


def _request(log: Object) -> Object:
    fields = camel_cased(log)
    fields |= camel_cased(fields.get("generationConfig")) | camel_cased(fields.get("config"))
    system = fields.get("systemInstruction", fields.get("system"))
    instructions = [said for part in _parts(as_dict(system).get("parts", system)) for said in _said(part)]
    return {
        "messages": ChatWriter(instructions, by_name=True, glue="").write(log["messages"], _write),
        **gemini_tools.members(fields),
        **{ours: fields[theirs] for theirs, ours in _SETTINGS.items() if theirs in fields},
    }


def _parts(parts: Json) -> list[Object]:
    listed = parts if isinstance(parts, list) else [] if parts is None else [parts]
    return [camel_cased(part) if isinstance(part, dict) else {"text": part} for part in listed]


def _write(chat: ChatWriter, content: Json) -> None:
    fields = {"parts": content} if isinstance(content, str) else as_dict(content)
    if fields.keys() - {"role"} and "parts" not in fields:
        raise not_understood("A message", content)
    role, parts = role_of(fields.get("role") or "user"), _parts(fields.get("parts"))
    said = [each for part in parts if not part.get("thought") for each in _said(part)]
    calls = [camel_cased(part["functionCall"]) for part in parts if "functionCall" in part]
    results = [camel_cased(part["functionResponse"]) for part in parts if "functionResponse" in part]
    if calls or (role == "assistant" and not results):
        thought = "".join(as_text(part.get("text")) for part in parts if part.get("thought"))
        asked = [call_of(call.get("id"), call.get("name"), call.get("args")) for call in calls]
        # A chat that streams keeps each chunk as a message. But text after an open call is a reply that ignores it.
        chat.reply(said or None, asked, thought, joins=not (chat.awaited and said))
        said = []
    for result in results:
        media = [each for part in _parts(result.get("parts")) for each in _said(part)]
        chat.result([*parts_of(as_text(result.get("response"))), *media] or None, result.get("id"), result.get("name"))
    if said or not (results or calls or role == "assistant"):
        chat.say("user" if results else role, said or None)


def _said(part: Object) -> list[Object]:
    """Gives a part's text or media. Calls and results have none."""
    if "text" in part:
        return [text_part(part["text"])] if part["text"] else []
    if file := part.get("inlineData") or part.get("fileData"):
        kind = as_text(camel_cased(file).get("mimeType")).partition("/")[0]
        return [kept_part(kind if kind in MEDIA else "file", file)]
    if part.keys() & _SERVER_PARTS:
        return [kept_part(SERVER_TOOL, part)]
    if part.keys() & {"functionCall", "functionResponse"} or part.keys() <= _NO_CONTENT:
        return []
    raise not_understood("A part", part)


def _candidate(body: Object) -> Object:
    """Gives the first candidate. The Agent Development Kit has its members in the response itself."""
    return camel_cased(next(iter(as_dicts(body.get("candidates"))), body))


def _is_response(body: Object) -> bool:
    has_candidates = any({"content", "finishReason"} & camel_cased(c).keys() for c in as_dicts(body.get("candidates")))
    return has_candidates or "promptFeedback" in body or "parts" in as_dict(body.get("content"))


def _response(body: Json) -> Object | None:
    chunks = [camel_cased(chunk) for chunk in as_list(body) or [body]]
    if not any(map(_is_response, chunks)):
        return None
    whole = {name: value for chunk in chunks for name, value in chunk.items()}
    blocked = camel_cased(whole.get("promptFeedback")).get("blockReason")
    if error := whole.get("error") or (blocked and {"code": blocked, "message": f"The prompt was blocked: {blocked}."}):
        return {"error": error}
    candidates = [_candidate(chunk) for chunk in chunks]
    parts = [part for candidate in candidates for part in _parts(as_dict(candidate.get("content")).get("parts"))]
    reply, *_ = ChatWriter(glue="").write([{"role": "model", "parts": parts}], _write)
    reason = next((as_text(each["finishReason"]) for each in reversed(candidates) if "finishReason" in each), "")
    reason = {"STOP": "tool_calls" if "tool_calls" in reply else "stop", "MAX_TOKENS": "length"}.get(reason, reason)
    usage = of_gemini({"usageMetadata": camel_cased(whole.get("usageMetadata"))})
    return completion(reply, reason, usage, whole.get("modelVersion"))


def automatic_history(fields: Object) -> list[Json]:
    """Gives the turns that the SDK has run by itself, which only its response holds."""
    response = as_dict(fields.get("response")) or fields
    return as_list(
        response.get("automatic_function_calling_history") or response.get("automaticFunctionCallingHistory")
    )


def _unpack(fields: Object) -> Iterator[Object]:
    last = as_dicts([_candidate(as_dict(fields.get("response")) or fields).get("content")])
    beside = {name: value for name, value in fields.items() if name not in ("request", "response", "candidates")}
    yield {**beside, **as_dict(fields.get("request")), "messages": automatic_history(fields) + last}


DIALECT = Dialect(_owns, _request, _response)
CONTAINER = Container(lambda fields: bool(automatic_history(fields)), _unpack)
