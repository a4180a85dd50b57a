"""The rule on how much strict mode takes, in one schema and in a whole request."""

from collections.abc import Iterator, Sequence

from calltape.tracer.jsontext import as_dict, as_list
from calltape.tracer.lint.rules import schema_walk
from calltape.tracer.lint.rules.base import Offer, Remark, rules_for
from calltape.tracer.model import Json, ToolDefinition
from calltape.tracer.providers.base import StrictLimits

_Size = tuple[str, int, float]  # what is counted, the count and its limit


def too_large(offer: Offer) -> Iterator[Remark]:
    for tool in offer.tools:
        if tool.strict and (over := _over(_schema_sizes(tool.parameters, rules_for(tool, offer).strict_limits))):
            yield Remark(f"strict mode is on, but the schema has {' and '.join(over)}", tool=tool.name)
    strict = [(tool, rules_for(tool, offer).strict_limits) for tool in offer.offered if tool.strict]
    for limits in dict.fromkeys(limits for _, limits in strict):
        if over := _over(_request_sizes([tool for tool, own in strict if own == limits], limits)):
            yield Remark(f"the request's strict schemas have {' and '.join(over)}")


def excesses(tool: ToolDefinition, limits: StrictLimits) -> list[str]:
    """Lists what would be too much, even if this were a request's only strict tool."""
    return _over(_schema_sizes(tool.parameters, limits) + _request_sizes([tool], limits))


def _over(sizes: list[_Size]) -> list[str]:
    return [f"{count:,} {what} (the limit is {limit:,})" for what, count, limit in sizes if count > limit]


def _schema_sizes(root: Json, limits: StrictLimits) -> list[_Size]:
    schemas = _schemas(root)
    names = [name for schema in schemas for name in schema_walk.properties(schema)]
    definitions = [name for key in ("$defs", "definitions") for name in as_dict(as_dict(root).get(key))]
    enums = [as_list(schema.get("enum")) for schema in schemas]
    texts = [
        *names,
        *definitions,
        *(schema.get("const") for schema in schemas),
        *(one for enum in enums for one in enum),
    ]
    many, most_characters = limits.long_enum
    longest = max((_characters(enum) for enum in enums if len(enum) > many), default=0)
    return [
        ("properties", len(names), limits.properties),
        ("levels of nesting", _levels(root), limits.levels),
        ("characters of names and values", _characters(texts), limits.characters),
        ("enum values", sum(map(len, enums)), limits.enum_values),
        (f"characters in an enum of more than {many} values", longest, most_characters),
    ]


def _request_sizes(tools: Sequence[ToolDefinition], limits: StrictLimits) -> list[_Size]:
    optional = unions = 0
    for schema in (schema for tool in tools for schema in _schemas(tool.parameters)):
        members = schema_walk.properties(schema)
        optional += len(members.keys() - schema_walk.required(schema))
        unions += sum("anyOf" in one or len(schema_walk.types(one)) > 1 for one in map(as_dict, members.values()))
    return [
        ("tools", len(tools), limits.tools),
        ("optional parameters", optional, limits.optional_parameters),
        ("parameters with a union type", unions, limits.union_parameters),
    ]


def _schemas(root: Json) -> list[dict[str, Json]]:
    """Lists each part once, however often it is referred to."""
    return list({id(part.schema): part.schema for part in schema_walk.parts(root)}.values())


def _characters(values: list[Json]) -> int:
    return sum(len(value) for value in values if isinstance(value, str))


def _levels(root: Json) -> int:
    """Counts objects as they are written. A reference adds no level, or recursion could not be allowed."""
    above: dict[int, int] = {}
    deepest = 0
    for part in schema_walk.parts(root):
        if part.schema:
            level = above.get(id(part.schema), 0) + schema_walk.is_object(part.schema)
            above.update((id(inner.schema), level) for inner in schema_walk.within(part) if inner.schema)
            deepest = max(deepest, level)
    return deepest
