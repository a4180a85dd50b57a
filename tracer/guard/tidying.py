"""Takes out of a call's arguments what the schema does not declare, at every depth. It adds and changes nothing."""

from calltape.tracer.audit import schemas
from calltape.tracer.formats.jsontext import as_dict, as_dicts
from calltape.tracer.model import Json

_DEEPEST = 32
_OPENING = ("patternProperties", "allOf", "anyOf", "oneOf", "if", "dependentSchemas")  # may declare more members


def tidied(arguments: dict[str, Json], schema: dict[str, Json]) -> tuple[dict[str, Json], list[str]]:
    """What is left, and the paths of the undeclared. A null for an optional value that takes none is "left out"."""
    dropped: list[str] = []

    def tidy(value: Json, node: dict[str, Json], path: str, depth: int) -> Json:
        node = _meant(node, schema)
        if depth > _DEEPEST:
            return value
        if isinstance(value, list) and (items := as_dict(node.get("items"))):
            return [tidy(item, items, f"{path}[{index}]", depth + 1) for index, item in enumerate(value)]
        declared, required = schemas.properties(node), schemas.required(node)
        # Below the top, an object that lists no property is a free dictionary.
        if not isinstance(value, dict) or (depth and not declared):
            return value
        closed = node.get("additionalProperties", False) is False and not any(key in node for key in _OPENING)
        kept = {}
        for name, inner in value.items():
            if name in declared:
                member = as_dict(declared[name])
                if inner is not None or name in required or schemas.takes_null(member, schema):
                    kept[name] = tidy(inner, member, schemas.join(path, name), depth + 1)
            elif closed and name not in required:
                dropped.append(schemas.join(path, name))
            else:
                kept[name] = inner
        return kept

    return tidy(arguments, schema, "", 0), dropped


def _meant(node: dict[str, Json], root: Json) -> dict[str, Json]:
    """The schema behind an optional or a reference."""
    branches = [branch for branch in as_dicts(node.get("anyOf")) if branch.get("type") != "null"]
    if len(branches) == 1 and "properties" not in node:
        node = branches[0]
    return as_dict(schemas.referent(node, root)) or node
