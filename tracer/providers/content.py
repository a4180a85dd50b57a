"""What the APIs spell alike: content parts, errors, functions and streamed text."""

import itertools
from collections.abc import Sequence

from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Failure, Json, ToolDefinition

_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_MEDIA_PARTS = ("image", "audio", "video", "file", "document")


def text_of(content: Json) -> str:
    """The text of a string or a list of parts. A picture, sound or file is named in brackets."""
    if not isinstance(content, list):
        return as_text(content)
    return "\n".join(filter(None, map(_part_text, content)))


def _part_text(part: Json) -> str:
    if not isinstance(part, dict) or "type" not in part:
        return as_text(part)
    kind = as_text(part["type"])
    if kind in _TEXT_PARTS:
        return as_text(part.get(_TEXT_PARTS[kind], part.get("content")))
    return next((f"[{media}]" for media in _MEDIA_PARTS if media in kind), "")


def text_of_blocks(content: Json) -> str:
    """As `text_of`, for parts that have no type, but one member whose name is their kind."""
    if not isinstance(content, list):
        return as_text(content)
    pairs = (pair for block in as_dicts(content) for pair in block.items())
    return "\n".join(filter(None, (_block_text(*pair) for pair in pairs)))


def _block_text(kind: str, value: Json) -> str:
    if kind in ("text", "json"):
        return as_text(value)
    return f"[{kind}]" if kind in _MEDIA_PARTS else ""


def is_cumulative(texts: Sequence[str]) -> bool:
    """Whether each piece of a stream repeats all that came before it, and so the longest is the whole."""
    pieces = [text for text in texts if text]
    is_enough = len(pieces) > 2 or (len(pieces) == 2 and bool(texts[-1]))  # "1", "10", "" may well spell 110
    return is_enough and all(later.startswith(earlier) for earlier, later in itertools.pairwise(pieces))


def failure_of(error: Json) -> Failure | None:
    """Reads the value of a body's `error` member."""
    if not error:
        return None
    fields = as_dict(error)
    kind = as_text(fields.get("code") or fields.get("type")) or "error"
    return Failure(kind, as_text(fields.get("message") or error))


def function_fields(tool: ToolDefinition, base: dict[str, Json], schema_key: str = "parameters") -> dict[str, Json]:
    """Writes a function's name, description, schema and strictness over those of an earlier declaration."""
    fields = {**base, "name": tool.name}
    if tool.description or base.get("description"):
        fields["description"] = tool.description
    fields[schema_key] = {"type": "object", "properties": {}} if tool.parameters is None else tool.parameters
    if tool.strict or base.get("strict"):
        fields["strict"] = tool.strict
    return fields


class Pieces(list[str]):
    """A string that arrives in pieces. Joining once keeps a long stream linear."""


def extend(target: dict[str, Json], key: str, piece: str) -> None:
    if not isinstance(held := target.get(key), Pieces):
        held = target[key] = Pieces([held] if isinstance(held, str) else [])
    held.append(piece)


def joined(target: dict[str, Json]) -> dict[str, Json]:
    return {key: "".join(value) if isinstance(value, Pieces) else value for key, value in target.items()}
