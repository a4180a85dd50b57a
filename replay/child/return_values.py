"""Works out what a tool's function returns without running it: from its annotation, or else from its source."""

import ast
import inspect
import itertools
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from calltape.replay.plan.placeholder_values import placeholder_like
from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Json
from calltape.tracer.serialize.values import Encoder
from calltape.tracer.signatures import evaluated, typed_signature

_DEEPEST = 6  # of an annotation or an expression, which may refer to itself
_OF_TYPE: dict[str, Json] = {"string": "text", "integer": 1, "number": 0.5, "boolean": True, "null": None}


def values_of(function: Callable[..., Any], numbers: Iterator[int]) -> Iterator[Json]:
    """Yields placeholders that the function might return, the likeliest first, as tagged JSON."""
    annotated = []
    with suppress(Exception):  # an annotation is the program's own code, and may raise anything
        if not inspect.isclass(function):  # its signature tells what `__init__` returns
            annotated = _of_type(evaluated(typed_signature(function).return_annotation, function), numbers)
    written = [placeholder_like(value, numbers) for value in _returned_by(inspect.unwrap(function))]
    says_little = any(isinstance(each, str) or "placeholder" in as_dict(each) for each in annotated)  # as `dict` does
    yield from (each for each in written if type(each) is type(annotated[0])) if says_little else ()
    yield from itertools.chain(annotated, written)


def fitting(schema: dict[str, Json], numbers: Iterator[int]) -> Json:
    """Makes a placeholder that a JSON Schema allows."""
    return _fitting(schema, as_dict(schema.get("$defs")), numbers, 0)


def _of_type(kind: Any, numbers: Iterator[int]) -> list[Json]:
    """Gives one value of a type, or none where it cannot be built or may be anything."""
    from pydantic import TypeAdapter

    with suppress(Exception):
        adapter: TypeAdapter[object] = TypeAdapter(kind)
        if schema := adapter.json_schema():
            value = adapter.validate_python(fitting(schema, numbers))
            return [Encoder().encode(value)]
    return []


def _fitting(schema: dict[str, Json], definitions: dict[str, Json], numbers: Iterator[int], depth: int) -> Json:
    def inner(part: Json) -> Json:
        return _fitting(as_dict(part), definitions, numbers, depth + 1)

    match schema:
        case {"$ref": reference}:
            return inner(definitions[reference.rpartition("/")[2]])
        case {"anyOf": choices} | {"oneOf": choices}:
            return inner(choices[0 if depth < _DEEPEST else -1])
        case {"const": value} | {"enum": [value, *_]}:
            return value
        case {"properties": members}:
            return {name: inner(member) for name, member in members.items()}
        case {"type": "object"}:
            return {"placeholder": inner(schema.get("additionalProperties"))}
        case {"type": "array"}:
            rows = as_dicts(schema.get("prefixItems")) or [as_dict(schema.get("items"))] * (depth < _DEEPEST)
            return [*map(inner, rows)]
        case {"format": "date" | "date-time"}:
            return placeholder_like("2000-01-01", numbers)
    return placeholder_like(_OF_TYPE[schema.get("type", "string")], numbers)


def _returned_by(function: Callable[..., Any]) -> list[Json]:
    """Lists what the function's `return` statements spell out. The largest is taken for the one of success."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError, SystemError):
        return []
    assigned = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    constants = getattr(function, "__globals__", {})

    def value_of(node: ast.expr | None, depth: int = 0) -> Json:
        def part(inner: ast.expr) -> Json:
            return "text" if (value := value_of(inner, depth + 1)) is None else value

        match node if depth < _DEEPEST else None:
            case ast.Constant(value=str() | int() | float() as value):
                return value
            case ast.UnaryOp(operand=inner) | ast.BinOp(left=inner) | ast.IfExp(body=inner):
                return value_of(inner, depth + 1)
            case ast.Dict(keys=keys, values=values):
                named = zip(keys, values, strict=True)
                return {str(key.value): part(inner) for key, inner in named if isinstance(key, ast.Constant)}
            case ast.List(elts=[row, *_]) | ast.ListComp(elt=row):
                return [part(row)]
            case ast.Call(func=ast.Attribute(attr="dumps"), args=[inner, *_]):
                return as_text(part(inner))
            case ast.JoinedStr() | ast.Call(func=ast.Name(id="str") | ast.Attribute(attr="join" | "format")):
                return "text"
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id=name))) if isinstance(
                constants.get(name), type
            ):
                return next(iter(_of_type(constants[name], itertools.count(1))), None)
            case ast.Subscript(value=table) | ast.Call(func=ast.Attribute(attr="get", value=table)):
                return next(iter(as_dict(value_of(table, depth + 1)).values()), None)
            case ast.Name(id=name) if name in assigned:
                return value_of(assigned[name], depth + 1)
            case ast.Name(id=name) if type(constants.get(name)) is dict:
                return Encoder().encode(dict(itertools.islice(constants[name].items(), 1)))
        return None

    values = (value_of(node.value) for node in nodes if isinstance(node, ast.Return))
    return sorted(filter(None, values), key=lambda value: ("error" in as_text(value).lower(), -len(as_text(value))))
