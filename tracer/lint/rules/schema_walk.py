"""Walks a tool's JSON Schema, valid or not. Each part is visited once, and no remote reference is followed."""

from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from urllib.parse import unquote

from calltape.tracer.jsontext import as_dict, as_dicts, as_list
from calltape.tracer.model import Json

_BRANCHES = ("anyOf", "oneOf", "allOf")
_LONGEST_PATH = 200
TYPING = frozenset(("type", "enum", "const", "$ref", "properties", *_BRANCHES))  # any one says what a value is


@dataclass(frozen=True, slots=True)
class Part:
    path: str  # such as "flights[].date"; empty for the whole
    schema: dict[str, Json]
    name: str = ""  # of a parameter; empty for the whole, an array's items, a branch or what a reference points to


def parts(root: Json) -> Iterator[Part]:
    """Yields every part in reading order. What several references point to comes under the first one's path."""
    pending, seen = [Part("", as_dict(root))], set()
    while pending:
        part = pending.pop()
        yield part
        inner = within(part)
        target = referent(part.schema, root)
        if isinstance(target, dict) and target is not root and id(target) not in seen:
            seen.add(id(target))
            inner.insert(sum(one.path == part.path for one in inner), Part(part.path, target))
        pending += reversed(inner)


def within(part: Part) -> list[Part]:
    """Lists the parts that are written directly inside this one, its branches first."""
    inner = [Part(part.path, branch) for key in _BRANCHES for branch in as_dicts(part.schema.get(key))]
    inner += [Part(join(part.path, name), as_dict(schema), name) for name, schema in properties(part.schema).items()]
    if isinstance(items := part.schema.get("items"), dict):
        inner.append(Part(f"{part.path}[]", items))
    if isinstance(values := part.schema.get("additionalProperties"), dict):
        inner.append(Part(join(part.path, "*"), values))
    return inner


def is_recursive(root: Json) -> bool:
    leads_to = {
        id(part.schema): [id(one.schema) for one in within(part) if one.schema] + [id(referent(part.schema, root))]
        for part in parts(root)
        if part.schema
    }
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError:
        return True
    return False


def parameters(root: Json) -> Iterator[Part]:
    """Yields the named parameters, at every depth."""
    return (part for part in parts(root) if part.name)


def join(path: str, name: str) -> str:
    return f"{path}.{name}"[-_LONGEST_PATH:] if path else name


def properties(schema: Json) -> dict[str, Json]:
    return as_dict(as_dict(schema).get("properties"))


def required(schema: Json) -> list[str]:
    return [name for name in as_list(as_dict(schema).get("required")) if isinstance(name, str)]


def referent(schema: dict[str, Json], root: Json) -> Json:
    """What the schema's `$ref` points to within the root; None if there is no such thing."""
    reference = schema.get("$ref")
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target = root
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        target = as_dict(target).get(key)
    return target


def spellings(schema: dict[str, Json], root: Json) -> list[dict[str, Json]]:
    """The schema, its branches and what they refer to: an optional or shared type keeps its keywords there."""
    near = [schema, *(branch for key in _BRANCHES for branch in as_dicts(schema.get(key)))]
    return near + [target for one in near if isinstance(target := referent(one, root), dict)]


def types(schema: dict[str, Json]) -> list[Json]:
    declared = schema.get("type")
    return [declared] if isinstance(declared, str) else as_list(declared)


def is_object(schema: dict[str, Json]) -> bool:
    return "object" in types(schema) or "properties" in schema


def takes_null(schema: dict[str, Json], root: Json) -> bool:
    return any("null" in types(one) for one in spellings(schema, root))
