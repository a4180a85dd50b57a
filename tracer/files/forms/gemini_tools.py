"""Rewrites Gemini's tools, whose schemas are a subset of OpenAPI, as functions with JSON Schema."""

from calltape.tracer.files.forms.base import Object, camel_cased
from calltape.tracer.files.forms.chat_parts import function, tools_in
from calltape.tracer.jsontext import as_dict, as_list, as_text, loads_or, parsed
from calltape.tracer.model import Json

_CHOICES = {"AUTO": "auto", "ANY": "required", "NONE": "none"}
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")  # sent as text


def members(request: Object) -> Object:
    """Gives a request's tools and tool choice. Its members have camelCase names."""
    mode = camel_cased(camel_cased(request.get("toolConfig")).get("functionCallingConfig")).get("mode")
    return {"tools": tools(request.get("tools")), "tool_choice": _CHOICES.get(as_text(mode).upper())}


def tools(declared: Json) -> list[Object]:
    """Reads groups of declarations. Tools in any other usual spelling may stand between them."""
    declared, found = parsed(declared) or [], []
    for raw in as_list(declared) or [declared] if declared else ():
        group = camel_cased(raw)
        if not group or group.keys() & {"name", "function", "type"}:
            found += tools_in([raw])
            continue
        found += [_function(camel_cased(each)) for each in as_list(group.pop("functionDeclarations", None))]
        found += [{"type": name} for name in group]  # Google's own, such as its search
    return found


def _function(declaration: Object) -> Object:
    schema = declaration.get("parametersJsonSchema") or _json_schema(declaration.get("parameters"))
    return function(declaration.get("name"), declaration.get("description"), schema)


def _json_schema(given: Json) -> Json:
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
            schema[name] = {key: _json_schema(inner) for key, inner in as_dict(value).items()}
        elif name in ("items", "additionalProperties"):
            schema[name] = _json_schema(value)
        elif name == "anyOf":
            schema[name] = [_json_schema(inner) for inner in as_list(value)]
        elif name in _COUNTS:
            schema[name] = loads_or(as_text(value), value)
    return _or_null(schema) if schema.pop("nullable", False) else schema


def _or_null(schema: Object) -> Object:
    if isinstance(schema.get("type"), str) and not schema.keys() & {"enum", "anyOf"}:
        return schema | {"type": [schema["type"], "null"]}
    return {"anyOf": [schema, {"type": "null"}]}
