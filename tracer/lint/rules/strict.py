"""Rules on strict mode, in which the provider holds the model to the schema. It accepts only a part of JSON Schema."""

import re
from collections import defaultdict
from collections.abc import Iterator

from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text
from calltape.tracer.lint.rules import schema_walk, strict_size
from calltape.tracer.lint.rules.base import Offer, Remark, each_tool, listing, rules_for
from calltape.tracer.model import Json, ToolDefinition
from calltape.tracer.providers import CHAT
from calltape.tracer.providers.base import ToolRules

_NEVER_STRICT = {
    *("oneOf", "not", "if", "dependentRequired", "dependentSchemas", "patternProperties", "propertyNames"),
    *("minProperties", "maxProperties", "unevaluatedProperties", "uniqueItems", "contains", "prefixItems"),
}
# A backreference, a word boundary or a lookaround, once other escapes and character classes are taken out.
_BEYOND_REGULAR = re.compile(r"\\[1-9bBk]|\(\?<?[=!]")
_LITERALS = re.compile(r"\\[^1-9bBk]|\[(?:\\.|[^\]\[\\])*+\]")
OPENAI_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


@each_tool
def off(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    rules = rules_for(tool, offer)
    on_by_default = rules.strict_by_default and as_dict(tool.raw).get("strict") is not False
    settled = tool.strict or on_by_default or not rules.has_strict_mode
    if not settled and schema_walk.properties(tool.parameters):
        too_much = "; ".join(f"cut down its {excess}" for excess in strict_size.excesses(tool, rules.strict_limits))
        changes = "; ".join(filter(None, (obstacles(tool.parameters, rules), too_much)))
        yield Remark(f"strict mode is off; to use it, {changes}" if changes else "strict mode is off, but would work")


@each_tool
def refused(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    if tool.strict and (changes := obstacles(tool.parameters, rules_for(tool, offer))):
        yield Remark(f"strict mode is on, but the schema does not allow it; {changes}")


def obstacles(root: Json, rules: ToolRules = CHAT.TOOL_RULES) -> str:
    """What must change before the provider takes the schema in strict mode; empty if nothing."""
    places: defaultdict[str, list[str]] = defaultdict(list)
    for part in schema_walk.parts(root):
        for change, path in _changes(part, rules):
            places[change].append(path or "the top level")
    if rules.strict_needs_simple and schema_walk.is_recursive(root):
        places["remove the recursion from"].append("the schema")
    return "; ".join(f"{change} {listing(list(dict.fromkeys(paths)), 4)}" for change, paths in places.items())


def _changes(part: schema_walk.Part, rules: ToolRules) -> Iterator[tuple[str, str]]:
    schema = part.schema
    if schema_walk.is_object(schema):
        if schema.get("additionalProperties") is not False:
            yield 'set "additionalProperties": false at', part.path
        if not rules.strict_allows_optional:
            required = set(schema_walk.required(schema))
            optional = (name for name in schema_walk.properties(schema) if name not in required)
            yield from (("require and allow null for", schema_walk.join(part.path, name)) for name in optional)
    elif (part.name or part.path.endswith("[]")) and not schema.keys() & schema_walk.TYPING:
        yield "give a type to", part.path
    for keyword in sorted(schema.keys() & (_NEVER_STRICT | rules.strict_refuses)):
        yield f'remove "{keyword}" from', part.path
    if not part.path and "anyOf" in schema:
        yield 'remove "anyOf" from', part.path
    if "format" in schema and schema["format"] not in (*OPENAI_FORMATS, *rules.strict_formats):
        yield 'remove the unsupported "format" from', part.path
    if rules.strict_needs_simple:
        yield from ((change, part.path) for change in _simplifications(schema))


def _simplifications(schema: dict[str, Json]) -> Iterator[str]:
    if schema.get("minItems") not in (None, 0, 1):
        yield 'lower "minItems" to 0 or 1 at'
    if any(isinstance(value, dict | list) for value in as_list(schema.get("enum"))):
        yield "take objects and arrays out of the enum at"
    if _BEYOND_REGULAR.search(_LITERALS.sub("x", as_text(schema.get("pattern")))):
        yield "take lookarounds, backreferences and word boundaries out of the pattern at"
    if "anyOf" in schema and schema.keys() & {"type", "properties"}:
        yield 'move "type" and "properties" into the branches of "anyOf" at'
    branches = as_dicts(schema.get("allOf"))
    if len(branches) > 1 and any(branch.keys() & {"$ref", "anyOf", "allOf"} for branch in branches):
        yield 'merge the branches of "allOf" at'
