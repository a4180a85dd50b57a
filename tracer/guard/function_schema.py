"""Writes a tool's JSON Schema from a function's type hints and docstring, and turns JSON into those types."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Annotated, Any

import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from calltape.tracer.guard import docstrings
from calltape.tracer.jsontext import as_dicts
from calltape.tracer.lint.rules import schema_walk
from calltape.tracer.lint.rules.strict import OPENAI_FORMATS
from calltape.tracer.model import Json
from calltape.tracer.signatures import evaluated, signature, source_of, typed_signature

_Parameter = inspect.Parameter


class Described:
    """A function's schema. It leaves out `*args`, `**kwargs` and what a `functools.partial` has bound."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        bound = function.keywords if isinstance(function, partial) else {}
        notes = _docstring(function).parameters
        declared = typed_signature(function).parameters.values()
        if any(one.kind is _Parameter.POSITIONAL_ONLY for one in declared):
            raise TypeError(f"{name} has a positional-only parameter, but a model passes arguments by name.")
        self._parameters = [
            one
            for one in declared
            if one.kind not in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD) and one.name not in bound
        ]
        try:
            # Fields go by their place, since a parameter may be called `schema`, `copy` or `_id`.
            fields: dict[str, Any] = {
                f"p{place}": _field(one, function, notes.get(one.name)) for place, one in enumerate(self._parameters)
            }
            self._model = pydantic.create_model(name, **fields)
            self.schema = self._model.model_json_schema(schema_generator=_Brief)
        except (pydantic.PydanticUserError, NameError) as error:
            reason = str(error).partition("\n")[0].partition(". Set `")[0]
            raise TypeError(f"The type hints of {name} give no schema: {reason}. Pass parameters= yourself.") from error

    def converted(self, arguments: dict[str, Json]) -> dict[str, Any]:
        """Dates, enums and models in place of their JSON. Raises pydantic.ValidationError."""
        values = self._model.model_validate(arguments)
        return {
            one.name: getattr(values, f"p{place}")
            for place, one in enumerate(self._parameters)
            # A function's own defaults are left to it; pydantic's it does not know.
            if one.name in arguments or one.default is _Parameter.empty or isinstance(one.default, FieldInfo)
        }


def description_of(function: Callable[..., Any]) -> str:
    """Gives the docstring without its parameters."""
    return _docstring(function).description


def _docstring(function: Callable[..., Any]) -> docstrings.Docstring:
    return docstrings.read(inspect.getdoc(source_of(function)) or "", signature(function).parameters)


def made_strict(schema: dict[str, Json]) -> dict[str, Json]:
    """Makes every parameter required, as strict mode demands. A null then stands for leaving one out."""
    root = deepcopy(schema)
    for part in list(schema_walk.parts(root)):
        node = part.schema
        node.pop("default", None)
        node.pop("uniqueItems", None)  # the function's own types still check what is taken out here
        if "format" in node and node["format"] not in OPENAI_FORMATS:
            del node["format"]
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
            node.pop("discriminator", None)
        if "$ref" in node and len(node) > 1:  # nothing may stand beside a reference
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
        if "properties" in node:
            members, required = schema_walk.properties(node), schema_walk.required(node)
            for name, member in members.items():
                if name not in required and isinstance(member, dict) and not schema_walk.takes_null(member, root):
                    members[name] = _nullable(member)
            node.update(required=list(members), additionalProperties=False)
    return root


def _nullable(member: dict[str, Json]) -> dict[str, Json]:
    description = {"description": member.pop("description")} if "description" in member else {}
    return {"anyOf": [member, {"type": "null"}], **description}


def _field(parameter: _Parameter, function: Callable[..., Any], note: str | None) -> tuple[Any, Any]:
    """Hints are resolved one by one: that of a bound parameter, or of the result, may exist only for type checkers."""
    hint = evaluated(parameter.annotation, function)
    described = any(
        getattr(one, "description", None) for one in (parameter.default, *getattr(hint, "__metadata__", ()))
    )
    said = next((one for one in getattr(hint, "__metadata__", ()) if isinstance(one, str)), note)
    more: dict[str, Any] = {"description": said} if said and not described else {}
    named = pydantic.Field(alias=parameter.name, **more)
    return Annotated[hint, named], ... if parameter.default is _Parameter.empty else parameter.default


class _Brief(GenerateJsonSchema):
    """Without titles, which repeat the names and are paid for in every request."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def generate(self, *arguments: Any, **options: Any) -> dict[str, Json]:
        root = super().generate(*arguments, **options)
        for part in schema_walk.parts(root):
            part.schema.pop("title", None)
            if part.schema.get("type") == "array":
                _as_plain_array(part.schema)
        return root


def _as_plain_array(node: dict[str, Json]) -> None:
    """Gives an array one schema for all its items, as providers demand. A tuple's order moves into the description.

    The function's own hints still check each position.
    """
    positions = as_dicts(node.pop("prefixItems", None))
    names = [str(position.pop("title", "")).lower() for position in positions]  # a NamedTuple's fields
    kinds: list[Json] = []
    for position in (*positions, *as_dicts([node.get("items")])):
        position.pop("default", None)
        if position not in kinds:
            kinds.append(position)
    node["items"] = {"anyOf": kinds} if len(kinds) > 1 and all(kinds) else kinds[0] if len(kinds) == 1 else {}
    if any(names) or any(position != positions[0] for position in positions):
        order = ", ".join(
            f"{name} ({_kind(one)})" if name else _kind(one) for name, one in zip(names, positions, strict=True)
        )
        node["description"] = f"{node.get('description', '')} In order: {order}.".lstrip()


def _kind(node: dict[str, Json]) -> str:
    """A type's short name, such as "string or null"."""
    names = (one.get("type") or one.get("$ref", "any").rpartition("/")[2] for one in node.get("anyOf", [node]))
    return " or ".join(names)
