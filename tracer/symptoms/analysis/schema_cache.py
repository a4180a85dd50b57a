"""Compiles JSON Schemas, once each and offline, and keeps a schema from making validation run away."""

import json
from datetime import date, datetime
from functools import lru_cache
from itertools import islice
from typing import NoReturn
from urllib.parse import unquote

import jsonschema_rs

from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Json
from calltape.tracer.symptoms.analysis.message_format import one_line, path_of, shown

_DRAFTS = (jsonschema_rs.Draft202012Validator, jsonschema_rs.Draft7Validator, jsonschema_rs.Draft4Validator)
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_REFUSALS = (ValueError, SystemError)  # older releases raise the second for a lone surrogate
_MOST_STEPS = 50_000  # pairs of a subschema and a value
_SAME_VALUE = ("anyOf", "oneOf", "allOf", "not", "if", "then", "else")


def fault(schema: Json) -> str:
    return _compiled(json.dumps(schema))[1]


def errors(value: Json, schema: dict[str, Json], most: int) -> list[jsonschema_rs.ValidationError]:
    """The first errors. There are none if the schema is invalid, or the value cannot be checked."""
    text = json.dumps(schema)
    if not (validator := _compiled(text)[0]) or ('ref"' in text.lower() and not _is_affordable(value, schema)):
        return []
    try:
        return [] if validator.is_valid(value) else list(islice(validator.iter_errors(value), most))
    except _REFUSALS:  # a lone surrogate, or nesting too deep, cannot be handed to the validator
        return []


def at(schema: Json, steps: list[str | int]) -> dict[str, Json]:
    for step in steps:
        listed = isinstance(schema, list) and str(step).isdecimal() and int(step) < len(schema)
        schema = schema[int(step)] if listed else as_dict(schema).get(str(step))
    return as_dict(schema)


def target(reference: str, root: dict[str, Json]) -> dict[str, Json]:
    """What a local `$ref` points at."""
    return at(root, [step.replace("~1", "/").replace("~0", "~") for step in unquote(reference).split("/")[1:]])


@lru_cache(maxsize=2048)
def _compiled(text: str) -> tuple[jsonschema_rs.Validator | None, str]:
    schema, faults = json.loads(text), []
    if not isinstance(schema, dict):
        return None, f"it is {shown(schema)}, not an object"
    # Providers ignore the draft, generators mix the drafts, and some clients spell an absent keyword as null.
    schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema" and value is not None}
    formats = {"date-time": _is_moment, "time": lambda text: _is_moment(f"2000-01-01T{text}")}
    for draft in _DRAFTS:
        try:
            return draft(schema, formats, validate_formats=True, retriever=_refuse, pattern_options=_PATTERNS), ""
        except _REFUSALS as error:
            faults.append(_complaint(error))
    return None, "" if "retriev" in faults[0].lower() else faults[0]


def _refuse(uri: str) -> NoReturn:
    """Stands in for the library's own retriever, which would read files and the network."""
    raise LookupError(f"{uri} is not retrieved")


def _complaint(error: Exception) -> str:
    said = one_line(str(error).partition("\n")[0])
    if not isinstance(error, jsonschema_rs.ValidationError) or not error.instance_path:
        return said
    if error.instance_path[-1] == "type":
        said = f"{shown(error.instance)} is no JSON Schema type"
    return f"{said}, at {shown(path_of(error.instance_path))}"


def _is_moment(text: str) -> bool:
    """Accepts a time with or without a zone. RFC 3339 demands one, but functions do not."""
    try:
        return isinstance(datetime.fromisoformat(text), date)
    except ValueError:
        return False


def _is_affordable(value: Json, root: dict[str, Json]) -> bool:
    """Unions of references multiply: a small schema can cost more memory than there is, and abort the process."""
    pending = [(root, value)]
    for _ in range(_MOST_STEPS):
        if not pending:
            return True
        schema, value = pending.pop()
        if reference := as_text(schema.get("$ref") or schema.get("$dynamicRef") or schema.get("$recursiveRef")):
            if reference != "#" and not reference.startswith("#/"):
                return False  # an anchor or an id, which this walk cannot follow
            pending.append((target(reference, root), value))
        same = [*(schema.get(keyword) for keyword in _SAME_VALUE), [*as_dict(schema.get("dependentSchemas")).values()]]
        pending += [(inner, value) for given in same for inner in _schemas(given)]
        if isinstance(value, dict):
            declared, others = as_dict(schema.get("properties")), as_dict(schema.get("patternProperties")).values()
            rest = _schemas([*others, schema.get("additionalProperties"), schema.get("unevaluatedProperties")])
            pending += [(inner, value[name]) for name in value for inner in (*_schemas(declared.get(name)), *rest)]
        elif isinstance(value, list):
            items = [
                inner for keyword in ("items", "prefixItems", "contains") for inner in _schemas(schema.get(keyword))
            ]
            pending += [(inner, item) for item in value for inner in items]
        if len(pending) > _MOST_STEPS:
            break
    return False


def _schemas(given: Json) -> list[dict[str, Json]]:
    return [given] if isinstance(given, dict) else as_dicts(given)
