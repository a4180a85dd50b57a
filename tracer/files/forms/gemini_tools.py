"""Rewrites Gemini's tools as functions with JSON Schema."""

from calltape.tracer.files.forms.base import Object
from calltape.tracer.files.forms.chat_parts import function, tools_in
from calltape.tracer.jsontext import as_list, as_text, camel_cased, parsed
from calltape.tracer.model import Json
from calltape.tracer.providers.gemini_schema import as_json_schema

_CHOICES = {"AUTO": "auto", "ANY": "required", "NONE": "none"}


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
    schema = declaration.get("parametersJsonSchema") or as_json_schema(declaration.get("parameters"))
    return function(declaration.get("name"), declaration.get("description"), schema)
