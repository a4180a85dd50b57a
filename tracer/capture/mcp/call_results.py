"""Splits the result of an MCP tool into what the tool said and the envelope around it, and joins them again.

The output is a text, a list of texts, or the structured content where there is no text. Structured content that only
repeats the text is not kept twice, so it follows the text when a replay puts a placeholder there.
"""

from collections.abc import Callable

from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text, dumps, loads_or
from calltape.tracer.model import Json

_STRUCTURED, _FORM = "structuredContent", "$structured"
# How structured content follows from the texts. The names are a stored format.
_FORMS: dict[str, Callable[[list[str]], Json]] = {
    "json": lambda texts: _read(texts[0]),
    "text as result": lambda texts: {"result": texts[0]},
    "json as result": lambda texts: {"result": _read(texts[0])},
    "texts as result": lambda texts: {"result": texts},
    "rows as result": lambda texts: {"result": [*map(_read, texts)]},
}


def _read(text: str) -> Json:
    return loads_or(text, text)


def _has_text(block: dict[str, Json]) -> bool:
    return block.get("type") == "text"


def split(result: dict[str, Json]) -> tuple[Json, dict[str, Json]]:
    """Gives the output and the envelope. An error's output is one text, so its envelope keeps anything more."""
    blocks = as_dicts(result.get("content"))
    texts = [as_text(block.get("text")) for block in blocks if _has_text(block)]
    if result.get("isError") and len(texts) != 1:
        return "\n".join(texts), result | {_FORM: "whole"}
    if not texts:
        key = _STRUCTURED if result.get(_STRUCTURED) is not None else "content"
        return result.get(key), result | {key: None, _FORM: key}
    envelope = result | {"content": [block | {"text": None} if _has_text(block) else block for block in blocks]}
    structured = dumps(result.get(_STRUCTURED))
    if form := next((name for name, make in _FORMS.items() if dumps(make(texts)) == structured), None):
        envelope |= {_STRUCTURED: None, _FORM: form}
    return texts[0] if len(texts) == 1 else texts, envelope


def joined(output: Json, envelope: dict[str, Json]) -> dict[str, Json]:
    result = dict(envelope)
    if (form := result.pop(_FORM, None)) == "whole":
        return result
    if form in (_STRUCTURED, "content"):
        return result | {form: output}
    texts = [*map(as_text, as_list(output) or [output])]
    left = iter(texts)
    blocks = [block | {"text": next(left, "")} if _has_text(block) else block for block in as_dicts(result["content"])]
    result["content"] = blocks + [{"type": "text", "text": text} for text in left]
    return result | {_STRUCTURED: _FORMS[form](texts)} if form else result


def envelope_for(output_schema: Json) -> dict[str, Json]:
    """Makes an envelope for the placeholder of a tool that has no result on the tape."""
    envelope: dict[str, Json] = {"content": [], "isError": False, "resultType": "complete"}
    if not output_schema:
        return envelope
    members = as_dict(as_dict(output_schema).get("properties"))
    if members.keys() != {"result"}:
        return envelope | {_FORM: "json"}
    forms = {"string": "text as result", "array": "rows as result"}
    return envelope | {_FORM: forms.get(as_text(as_dict(members["result"]).get("type")), "json as result")}
