"""Takes a tool's result out of what a protocol or a framework wrapped it in, as JSON or as a Python repr."""

import ast
import re
import warnings
from dataclasses import dataclass

from calltape.tracer.jsontext import as_dict, as_text, loads_or
from calltape.tracer.model import Json

_DEEPEST = 12  # layers; a gateway wraps another server's whole result
_MOST_TOKENS = 5000  # strings and brackets of a repr; Python's parser needs far more memory than the text
_WIDEST_NUMBER = 1024  # bits; Python refuses to print a far longer one
_REPR_START = re.compile(r"[\[(]?(?:\{'|[A-Za-z_][\w.]{0,80}\(\w{1,80}=)|(?P<fields>[a-z_]\w{0,80}=)")
_TOKEN = re.compile(
    r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?|[][(){}]|(?P<opaque><[^<>]{1,200}>)|(?P<gap> (?=\w{1,80}=))""",
    re.DOTALL,
)
_FLAGS = ("isError", "is_error")
_CALL_IDS = ("tool_call_id", "tool_use_id", "toolUseId", "call_id")
_STRUCTURED = ("structuredContent", "structured_content")
_CARRIERS = ("result", "output", "response", "data", "body", "toolResult")


@dataclass(frozen=True, slots=True)
class Opened:
    content: Json
    flagged: bool = False  # an envelope says that its content is an error


def opened(value: Json) -> Opened:
    """Returns the innermost content. A value that is in no envelope is its own content."""
    flagged = False
    for _ in range(_DEEPEST):
        value = _decoded(value)
        if (envelope := _envelope(value)) is not None:
            flagged = flagged or envelope.get("status") == "error" or any(envelope.get(f) is True for f in _FLAGS)
            value = envelope["content"] or next((envelope[name] for name in _STRUCTURED if envelope.get(name)), "")
        elif len(texts := _texts(value)) == 1 or (flagged and texts):  # several blocks are otherwise several records
            value = "\n".join(texts)
        else:
            break
    return Opened(value, flagged)


def _envelope(value: Json) -> dict[str, Json] | None:
    """The value if it is an envelope, or the envelope that it carries, as a JSON-RPC response does."""
    fields = as_dict(value)
    if _is_envelope(fields):
        return fields
    carried = (as_dict(_decoded(fields[name])) for name in _CARRIERS if name in fields)
    return next(filter(_is_envelope, carried), None)


def _is_envelope(fields: dict[str, Json]) -> bool:
    """Whether the object has content, and beside it an error flag or a call's id, or else blocks of text alone."""
    is_marked = any(name in fields for name in (*_FLAGS, *_CALL_IDS))
    return "content" in fields and (is_marked or (len(fields) == 1 and bool(_texts(fields["content"]))))


def _texts(value: Json) -> list[str]:
    blocks = map(as_dict, value if isinstance(value, list) else [value])
    return [as_text(block["text"]) for block in blocks if "text" in block and block.get("type") == "text"]


def _decoded(value: Json) -> Json:
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.startswith(('{"', '[{"')) and "content" not in text and '"text"' not in text:
        return value  # most results are such JSON, which holds no envelope and need not be parsed
    decoded = loads_or(text, None) if text.startswith(("{", "[", '"')) else None
    if isinstance(decoded, str):  # JSON that was encoded twice
        decoded = loads_or(decoded, None) or _from_repr(decoded)
    decoded = decoded or _from_repr(text)
    return decoded if isinstance(decoded, dict | list) else value


def _from_repr(text: str) -> Json:
    """Reads `Name(a=1)`, and pydantic's `a=1 b=2`, as objects. Gives None for other text. Nothing is evaluated."""
    if not (start := _REPR_START.match(text)) or (source := _as_expression(text)) is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return _value(ast.parse(f"fields({source})" if start["fields"] else source, mode="eval").body)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        return None


def _as_expression(text: str) -> str | None:
    """Puts commas between pydantic's fields, and None for `<an object>`. Gives None if there is too much to parse."""
    pieces, depth, end, quoted = [], 0, 0, 0
    for count, token in enumerate(_TOKEN.finditer(text)):
        if count > _MOST_TOKENS:
            return None
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        quoted += len(token[0])
        if token["opaque"] or (token["gap"] and not depth):
            pieces += [text[end : token.start()], "None" if token["opaque"] else ", "]
            end = token.end()
    return "".join([*pieces, text[end:]]) if len(text) - quoted <= 10 * _MOST_TOKENS else None


def _value(node: ast.expr | None) -> Json:
    match node:
        case ast.Constant(value=int() as number) | ast.UnaryOp(operand=ast.Constant(value=int() as number)) if (
            number.bit_length() > _WIDEST_NUMBER
        ):
            return "…"
        case ast.Constant(value=str() | int() | float() | None as constant):
            return constant
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {as_text(_value(key)): _value(inner) for key, inner in zip(keys, values, strict=True)}
        case ast.Call(keywords=fields) if fields:
            return {field.arg or "": _value(field.value) for field in fields}
        case ast.Name():
            raise ValueError("a bare word is no part of a repr")
    return "…"  # a value of some other type, such as a date
