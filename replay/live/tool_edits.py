"""Puts other tool definitions into a request, in the form of its API, whatever form they came in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_dict, as_text
from calltape.tracer.model import Api, Json, ToolDefinition
from calltape.tracer.providers import PROVIDERS, history_of, provider_of_tool
from calltape.tracer.providers.base import Provider

Edit = Callable[[ToolDefinition], Json]  # gives the tool's new declaration, or None to remove it
_GONE = object()


def offered(api: Api, request: dict[str, Json]) -> dict[str, ToolDefinition]:
    """Gives the tools of a request by name, with those that its history brings in."""
    provider = PROVIDERS[api]
    brought = [tool for item in history_of(api, request) for tool in provider.declared_by(item)]
    return {tool.name: tool for raw in provider.declarations(request) + brought for tool in provider.definitions(raw)}


def summary(api: Api, before: dict[str, Json], after: dict[str, Json]) -> dict[str, list[str]]:
    """Lists the names of the tools that are "changed", "added" and "removed"."""
    old, new = offered(api, before), offered(api, after)
    return {
        "changed": [name for name in new if name in old and new[name] != old[name]],
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
    }


def without_remote_tools(api: Api, request: dict[str, Json]) -> dict[str, Json]:
    """Copies a request without its MCP servers, whose real tools the provider would run with no one asked."""
    provider = PROVIDERS[api]
    request, declared = provider.without_servers(request), provider.declarations(request)
    if (local := [part for raw in declared if (part := provider.local_part(raw)) is not None]) != declared:
        request |= provider.tool_members(request, [("", raw) for raw in local])
    return _with_history_tools(api, request, lambda tool: provider.local_part(tool.raw))


def redefined(
    api: Api, request: dict[str, Json], descriptions: Mapping[str, str], schemas: Mapping[str, Json]
) -> dict[str, Json]:
    """Copies a request with other descriptions and parameters for these tools, wherever they are declared."""
    provider = PROVIDERS[api]

    def edit(tool: ToolDefinition) -> Json:
        if tool.kind == "provider" or not (tool.name in descriptions or tool.name in schemas):
            return tool.raw
        description = descriptions.get(tool.name, tool.description)
        if tool.kind == "custom":
            return _described(tool.raw, description)
        new = replace(tool, description=description, parameters=schemas.get(tool.name, tool.parameters))
        return provider.declaration(new, tool.raw)

    def edited(raw: Json) -> list[Json]:
        tools = provider.definitions(raw)
        if all(edit(tool) is tool.raw for tool in tools):
            return [raw]
        is_namespace = any(tool.namespace for tool in tools)
        return [_swapped(raw, {id(tool.raw): edit(tool) for tool in tools})] if is_namespace else [*map(edit, tools)]

    declared = provider.declarations(request)
    if (changed := [each for raw in declared for each in edited(raw)]) != declared:
        request = request | provider.tool_members(request, [("", raw) for raw in changed])
    return _with_history_tools(api, request, edit)


def _described(raw: dict[str, Json], description: str) -> dict[str, Json]:
    """Puts the description beside the tool's name, which may stand one level down."""
    inner = None if "name" in raw else next((key for key in raw if "name" in as_dict(raw[key])), None)
    return raw | ({inner: _described(raw[inner], description)} if inner else {"description": description})


def with_tools(api: Api, request: dict[str, Json], tools: Sequence[ToolDefinition]) -> dict[str, Json]:
    """Copies a request so that it offers these tools. A replaced tool keeps other members, such as `cache_control`."""
    provider, old = PROVIDERS[api], offered(api, request)
    # A tool that only the history brings in stays there.
    brought = old.keys() - offered(api, {**request, provider.HISTORY: []}).keys()
    wanted = {tool.name: _declaration(provider, tool, old[tool.name]) for tool in tools if tool.name in old}
    request = _with_history_tools(api, request, lambda tool: wanted.get(tool.name))
    declared = []
    for tool in {(t.namespace, t.name, t.kind == "provider" and as_text(t.raw)): t for t in tools}.values():
        if tool.name not in brought:
            namespace = tool.namespace or old.get(tool.name, tool).namespace
            declared.append((namespace, _declaration(provider, tool, old.get(tool.name))))
    return request | provider.tool_members(request, declared)


def _with_history_tools(api: Api, request: dict[str, Json], edit: Edit) -> dict[str, Json]:
    """Edits the tools that items of the history bring in. A message that this leaves empty goes too."""
    provider, history = PROVIDERS[api], history_of(api, request)
    if not any(map(provider.declared_by, history)):
        return request
    items = []
    for item in history:
        tools = [tool for raw in provider.declared_by(item) for tool in provider.definitions(raw)]
        new = _swapped(item, {id(tool.raw): edit(tool) or _GONE for tool in tools}) if tools else item
        if new is not _GONE and (new is item or new.get("content") != []):
            items.append(new)
    return {**request, provider.HISTORY: items}


def _swapped(value: Json, new: Mapping[int, Json]) -> Json:
    """Copies a value with these objects replaced. One that is gone takes along all up to the nearest list."""
    if id(value) in new:
        return new[id(value)]
    if isinstance(value, list):
        return [each for item in value if (each := _swapped(item, new)) is not _GONE]
    if not isinstance(value, dict):
        return value
    members = {name: _swapped(member, new) for name, member in value.items()}
    return _GONE if _GONE in members.values() else members


def _declaration(provider: Provider, tool: ToolDefinition, old: ToolDefinition | None) -> Json:
    if tool.kind != "function":
        if _is_written_for(provider, tool) or (tool.kind == "provider" and tool.raw):
            return tool.raw
        raise InputError(
            f"The tool {tool.name} is not a function, and is not written for the {provider.NAME} API. Rewrite it."
        )
    base: dict[str, Json] = {}
    for source in (old, tool):
        if source and source.kind == "function" and _is_written_for(provider, source):
            base |= source.raw
    return provider.declaration(tool, base)


def _is_written_for(provider: Provider, tool: ToolDefinition) -> bool:
    """An API that builds on another declares tools as that one does."""
    return isinstance(provider, type(provider_of_tool(tool.raw)))
