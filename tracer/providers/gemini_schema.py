"""Rewrites Gemini's schemas, which are a subset of OpenAPI, as JSON Schema."""

from calltape.tracer.jsontext import as_dict, as_list, as_text, camel_cased, loads_or
from calltape.tracer.model import Json
from calltape.tracer.providers.base import Object

_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")  # sent as text


def as_json_schema(given: Json) -> Json:
    if not isinstance(given, dict):
        return given
    schema = {{"ref": "$ref", "defs": "$defs"}.get(name, name): value for name, value in camel_cased(given).items()}
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = kind.lower()
    if schema.get("type") == "type_unspecified":
        del schema["type"]
    if isinstance(target := schema.get("$ref"), str):
        schema["$ref"] = target.replace("#/defs/", "#/$defs/")
    if schema.get("type") in ("integer", "number", "boolean") and "enum" in schema:  # its values are always text
        schema["enum"] = [loads_or(as_text(value), value) for value in as_list(schema["enum"])]
    for name, value in schema.items():
        if name in ("properties", "$defs"):
            schema[name] = {key: as_json_schema(inner) for key, inner in as_dict(value).items()}
        elif name in ("items", "additionalProperties"):
            schema[name] = as_json_schema(value)
        elif name == "anyOf":
            schema[name] = [as_json_schema(inner) for inner in as_list(value)]
        elif name in _COUNTS:
            schema[name] = loads_or(as_text(value), value)
    return _or_null(schema) if schema.pop("nullable", False) else schema


def _or_null(schema: Object) -> Object:
    if isinstance(schema.get("type"), str) and not schema.keys() & {"enum", "anyOf"}:
        return schema | {"type": [schema["type"], "null"]}
    return {"anyOf": [schema, {"type": "null"}]}
