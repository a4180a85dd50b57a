"""Checks arguments against a tool's JSON Schema. It never fetches a `$ref`, and no schema makes it raise."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import jsonschema_rs

from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text
from calltape.tracer.model import Json
from calltape.tracer.redaction import masks
from calltape.tracer.symptoms.analysis import schema_cache
from calltape.tracer.symptoms.analysis.message_format import listed, path_of, shown
from calltape.tracer.symptoms.text.did_you_mean import nearest

_MOST_VIOLATIONS = 20
_DEEPEST = 32
_OPENING_KEYWORDS = ("patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas")
_OF_STRUCTURE = ("required", "additionalProperties", "unevaluatedProperties", "minItems", "maxItems", "anyOf")
_LIMITS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
}
Path = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Violation:
    cause: str  # missing_required, undeclared_parameter, wrong_type, not_in_enum, out_of_range, wrong_format, other
    steps: Path
    value: Json = None
    expected: str = ""
    nearest: str | None = None  # the valid name or value that was probably meant
    certain: bool = True  # `format` is only advice in JSON Schema

    @property
    def path(self) -> str:
        return path_of(self.steps)

    def __str__(self) -> str:
        subject = shown(self.path) if self.steps else "the arguments object"
        hint = f"; the nearest is {shown(self.nearest)}" if self.nearest else ""
        if self.cause == "missing_required":
            return f"{subject} is required, but missing"
        if self.cause == "undeclared_parameter":
            return f"{subject} is not a parameter{hint or f'; expected {self.expected}'}"
        return f"{subject} is {shown(self.value)}, but should be {self.expected}{hint}"


def schema_fault(schema: Json) -> str:
    """Why the schema is invalid, or nothing. One that refers to another document is not at fault, only unchecked."""
    fault = schema_cache.fault(schema) if schema is not None else ""
    return "" if masks.is_in(fault) else fault


def violations(arguments: dict[str, Json], schema: Json, *, masked: bool = False) -> list[Violation]:
    """Unlike JSON Schema, this refuses an undeclared parameter unless the schema allows one: functions do.

    In arguments that were `masked`, a mask may stand for any value of its type.
    """
    if not isinstance(schema, dict):
        return []
    found = list(islice(_undeclared(arguments, schema, schema, ()), _MOST_VIOLATIONS))
    for error in schema_cache.errors(arguments, schema, _MOST_VIOLATIONS):
        found += _explained(error, schema, masked)
    unique = {(violation.cause, violation.steps): violation for violation in reversed(found)}
    return list(reversed(unique.values()))[:_MOST_VIOLATIONS]


def schema_at(root: Json, steps: Path) -> dict[str, Json]:
    """The schema of the argument at this path, as far as properties, items and local references lead to one."""
    schema = as_dict(root)
    for step in steps:
        holder = _plain(schema, as_dict(root))
        schema = as_dict(holder.get("items") if isinstance(step, int) else as_dict(holder.get("properties")).get(step))
    return schema


def holder_of(root: Json, steps: Path) -> dict[str, Json]:
    """The schema of the object that holds the argument at this path."""
    return _plain(schema_at(root, steps[:-1]), as_dict(root))


def is_required(root: Json, steps: Path) -> bool:
    return bool(steps) and steps[-1] in as_list(holder_of(root, steps).get("required"))


def _explained(error: jsonschema_rs.ValidationError, root: dict[str, Json], masked: bool) -> Iterator[Violation]:
    keyword, steps, value = error.kind.name, tuple(error.instance_path), error.instance
    facts: dict[str, Json] = dict(error.kind.as_dict())
    holder = schema_cache.at(root, error.schema_path[:-1])
    if value is None and holder.get("nullable") is True:  # OpenAPI's spelling, which Gemini documents
        return
    if keyword == "pattern" and keyword not in facts:
        return  # the pattern gave up, which proves nothing
    if masked and _may_come_from_masking(keyword, value, holder):
        return
    if keyword == "required":
        yield Violation("missing_required", (*steps, facts["property"]), expected="a value")
    elif keyword in ("additionalProperties", "unevaluatedProperties"):
        for name in facts["unexpected"][:_MOST_VIOLATIONS]:
            yield _unknown_name(name, as_dict(value), holder, steps)
    elif keyword == "type":
        yield Violation("wrong_type", steps, value, "of type " + listed(facts["types"], "or"))
    elif keyword in ("enum", "const"):
        options = as_list(facts["options"]) if keyword == "enum" else [facts["expected_value"]]
        meant = nearest(as_text(value), map(as_text, options)) if isinstance(value, str) else None
        yield Violation("not_in_enum", steps, value, listed([shown(option) for option in options], "or"), meant)
    elif keyword in _LIMITS:
        yield Violation("out_of_range", steps, value, _LIMITS[keyword].format(facts["limit"]))
    elif keyword in ("pattern", "format"):
        expected = f"in the {keyword} {shown(facts[keyword])}"
        yield Violation("wrong_format", steps, value, expected, certain=keyword == "pattern")
    elif keyword in ("anyOf", "oneOf") and facts.get("context") and all(facts["context"]):
        yield from _closest_branch(facts["context"], steps, root, masked)
    else:
        yield Violation("other", steps, value, f"allowed by the schema's {keyword}")


def _may_come_from_masking(keyword: str, value: Json, schema: dict[str, Json]) -> bool:
    """Tells whether the real value may have kept the rule. An object's members and a list's length are still known."""
    if keyword in _OF_STRUCTURE or not masks.is_in(as_text([value, schema.get(keyword)])):
        return False
    if keyword != "type":
        return True
    # Only a number becomes a string by being masked.
    takes_numbers = any(kind in as_text(schema.get("type")) for kind in ("integer", "number"))
    return takes_numbers and isinstance(value, str) and masks.may_be_a_number(value)


def _closest_branch(branches: list[list[Json]], steps: Path, root: dict[str, Json], masked: bool) -> list[Violation]:
    """Of a union, the complaints of the branch that the value comes nearest to."""
    explained = [
        [v for error in branch[:_MOST_VIOLATIONS] for v in _explained(error, root, masked)] for branch in branches
    ]
    mistyped = [next((v for v in found if v.cause == "wrong_type" and v.steps == steps), None) for found in explained]
    if fitting := [found for found, wrong in zip(explained, mistyped, strict=True) if not wrong]:
        return min(fitting, key=len)
    types = dict.fromkeys(wrong.expected.removeprefix("of type ") for wrong in mistyped if wrong)
    return [Violation("wrong_type", steps, branches[0][0].instance, "of type " + listed(list(types), "or"))]


def _undeclared(value: Json, schema: dict[str, Json], root: dict[str, Json], steps: Path) -> Iterator[Violation]:
    schema = _plain(schema, root)
    if len(steps) > _DEEPEST:
        return
    if isinstance(value, list) and (items := as_dict(schema.get("items"))):
        for index, item in enumerate(value):
            yield from _undeclared(item, items, root, (*steps, index))
    elif isinstance(value, dict) and isinstance(declared := schema.get("properties"), dict):
        # Below the top, an object that lists no property is how schemas spell a free dictionary.
        closed = (declared or not steps) and schema.get("additionalProperties", False) is False
        closed = closed and not any(keyword in schema for keyword in _OPENING_KEYWORDS)
        for name, inner in value.items():
            if name in declared:
                yield from _undeclared(inner, as_dict(declared[name]), root, (*steps, name))
            elif closed and name not in as_list(schema.get("required")):
                yield _unknown_name(name, value, schema, steps)


def _unknown_name(name: str, given: dict[str, Json], schema: dict[str, Json], steps: Path) -> Violation:
    declared = list(as_dict(schema.get("properties")))
    missing = [key for key in declared if key not in given and key in as_list(schema.get("required"))]
    meant = nearest(name, (key for key in declared if key not in given)) or (missing[0] if len(missing) == 1 else None)
    expected = listed([shown(key) for key in declared], "or") or "no parameters"
    return Violation("undeclared_parameter", (*steps, name), given.get(name), expected, meant)


def _plain(schema: dict[str, Json], root: dict[str, Json]) -> dict[str, Json]:
    """The schema behind a local `$ref` or an optional, as pydantic writes nested models."""
    branches = [branch for branch in as_dicts(schema.get("anyOf")) if branch.get("type") != "null"]
    if len(branches) == 1 and "properties" not in schema:
        schema = branches[0]
    if (reference := as_text(schema.get("$ref"))).startswith("#") and "properties" not in schema:
        return schema_cache.target(reference, root)
    return schema
