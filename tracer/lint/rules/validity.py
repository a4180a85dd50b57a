"""Rules on schemas that a provider refuses, or that no arguments can meet."""

import re
from collections.abc import Iterator

import jsonschema_rs

from calltape.tracer.jsontext import as_dict, as_text
from calltape.tracer.lint.rules import schema_walk
from calltape.tracer.lint.rules.base import Offer, Remark, each_tool, listing, rules_for
from calltape.tracer.model import Json, ToolDefinition
from calltape.tracer.providers.base import ToolRules

_KNOWN_DRAFT = re.compile(r"http://json-schema\.org/draft-0[467]/schema#?")
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_ELSEWHERE = ("$ref", "allOf", "anyOf", "oneOf", "patternProperties")  # where else an object may declare members


@each_tool
def invalid(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    """The first fault only, since the others often follow from it."""
    if tool.kind == "function":
        for path, fault in _faults(tool, rules_for(tool, offer)):
            yield Remark(f"{path}: {fault}" if path else fault, [path] if path else [])
            return


@each_tool
def refused(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    rules, root = rules_for(tool, offer), as_dict(tool.parameters)
    faults = [f'"{keyword}" at the top level' for keyword in rules.top_level_refuses if keyword in root]
    pattern = rules.parameter_name
    if names := [name for name in schema_walk.properties(root) if pattern and not re.fullmatch(pattern, name)]:
        faults.append(f"parameter names outside {pattern}: {listing([repr(name[:80]) for name in names])}")
    if faults:
        yield Remark(f"the provider refuses {', and '.join(faults)}", names)


@each_tool
def unknown_required(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    paths = [
        schema_walk.join(part.path, name)
        for part in schema_walk.parts(tool.parameters)
        # A branch may require what its parent declares.
        if (part.name or part.schema is tool.parameters or "object" in schema_walk.types(part.schema))
        and not any(keyword in part.schema for keyword in _ELSEWHERE)
        for name in schema_walk.required(part.schema)
        if name not in schema_walk.properties(part.schema)
    ]
    if paths:
        yield Remark(f"the schema requires {listing(paths)}, which it does not declare", paths)


def _faults(tool: ToolDefinition, rules: ToolRules) -> Iterator[tuple[str, str]]:
    root = tool.parameters
    if root is None or root == {}:
        raw = as_dict(tool.raw)
        if misplaced := {"properties", "params", "arguments", "args", "schema", "input_schema"} & set(
            as_dict(raw.get("function")) or (raw if root is None else {})
        ):
            yield "", f'the schema is under "{min(misplaced)}", where no provider reads it'
        return
    if not isinstance(root, dict) or root.get("type") != "object":
        yield "", 'the parameters must be a schema with "type": "object"'
        return
    if rules.joins_types:
        root = _with_types_listed(root)
    for part in schema_walk.parts(root):
        for fault in _faults_of_part(part.schema, root, rules):
            yield part.path, fault
    yield from _against_metaschema(root)


def _with_types_listed(root: dict[str, Json]) -> dict[str, Json]:
    def listed(schema: Json) -> Json:
        kind = as_dict(schema).get("type")
        return schema | {"type": kind.split(", ")} if isinstance(kind, str) else schema

    members = {name: listed(schema) for name, schema in schema_walk.properties(root).items()}
    return root | {"properties": members} if members else root


def _faults_of_part(schema: dict[str, Json], root: Json, rules: ToolRules) -> Iterator[str]:
    for name in schema_walk.types(schema):
        if name not in _TYPES:
            yield f"{as_text(name)[:40]!r} is not a JSON Schema type ({', '.join(_TYPES)})"
    reference = schema.get("$ref")
    if isinstance(reference, str) and schema_walk.referent(schema, root) is None:
        yield f"$ref {reference[:80]!r} points to nothing within the schema"
    if schema.get("enum") == []:
        yield "the enum is empty"
    if schema.get("type") == "array" and "items" not in schema and rules.arrays_need_items:
        yield 'the array has no "items", which OpenAI and Gemini refuse'
    if isinstance(schema.get("required"), bool):
        yield '"required" is a list of names beside "properties", not a flag on a parameter'


def _against_metaschema(root: dict[str, Json]) -> Iterator[tuple[str, str]]:
    if not _KNOWN_DRAFT.fullmatch(as_text(root.get("$schema"))):  # any other is read as 2020-12, and never fetched
        root = {key: value for key, value in root.items() if key != "$schema"}
    try:
        jsonschema_rs.meta.validate(root)
    except jsonschema_rs.ValidationError as error:
        yield ".".join(str(step) for step in error.instance_path if step != "properties"), error.message[:200]
    except (ValueError, SystemError, jsonschema_rs.ReferencingError) as error:  # SystemError: a lone surrogate
        yield "", f"the schema cannot be read: {str(error)[:200]}"
