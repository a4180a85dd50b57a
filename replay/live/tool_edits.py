"""Puts other tool definitions into a request, in the form of its API, whatever form they came in."""

from collections.abc import Callable, Mapping, Sequence

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text
from calltape.tracer.model import Api, Json, ToolDefinition
from calltape.tracer.providers import PROVIDERS, history_of, provider_of_tool
from calltape.tracer.providers.base import Provider

_REMOTE = ("mcp", "mcp_toolset")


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

    def local(holder: dict[str, Json]) -> dict[str, Json]:
        tools = as_list(holder.get("tools"))
        kept = [tool for tool in tools if as_dict(tool).get("type") not in _REMOTE]
        return holder if len(kept) == len(tools) else {**holder, "tools": kept}

    request = {key: value for key, value in local(request).items() if key != "mcp_servers"}
    return _with_history_tools(api, request, local)


def _with_history_tools(api: Api, request: dict[str, Json], edit: Callable[[Json], Json]) -> dict[str, Json]:
    """Edits each item of the history that brings tools in."""
    provider, history = PROVIDERS[api], history_of(api, request)
    if not any(map(provider.declared_by, history)):
        return request
    edited = [edit(item) if provider.declared_by(item) and "tools" in item else item for item in history]
    return {**request, provider.HISTORY: edited}


def redefined(
    api: Api, request: dict[str, Json], descriptions: Mapping[str, str], schemas: Mapping[str, Json]
) -> dict[str, Json]:
    """Copies a request with other descriptions and parameters for these tools, wherever they are declared."""

    def tool(raw: Json) -> Json:
        if not isinstance(raw, dict):
            return raw
        if "tools" in raw:  # a namespace, or an item that brings tools in
            return {**raw, "tools": [*map(tool, as_list(raw["tools"]))]}
        if inner := next((key for key in ("function", "custom") if isinstance(raw.get(key), dict)), None):
            return {**raw, inner: tool(raw[inner])}
        name = as_text(raw.get("name"))
        edits = {"description": descriptions, "input_schema" if "input_schema" in raw else "parameters": schemas}
        return raw | {member: by_name[name] for member, by_name in edits.items() if name in by_name}

    request = request | {key: [*map(tool, as_list(request[key]))] for key in ("tools", "functions") if key in request}
    return _with_history_tools(api, request, tool)


def with_tools(api: Api, request: dict[str, Json], tools: Sequence[ToolDefinition]) -> dict[str, Json]:
    """Copies a request so that it offers these tools. A replaced tool keeps other members, such as `cache_control`."""
    provider, old = PROVIDERS[api], offered(api, request)
    # A tool that only the history brings in stays there.
    brought = old.keys() - offered(api, {**request, provider.HISTORY: []}).keys()
    wanted = {tool.name: _declaration(provider, tool, old[tool.name]) for tool in tools if tool.name in old}
    request = _with_history_tools(api, request, lambda item: _renewed(item, wanted))
    declared = []
    for tool in {(t.namespace, t.name, t.kind == "provider" and as_text(t.raw)): t for t in tools}.values():
        if tool.name not in brought:
            namespace = tool.namespace or old.get(tool.name, tool).namespace
            declared.append((namespace, _declaration(provider, tool, old.get(tool.name))))
    return request | provider.tool_members(request, declared)


def _renewed(holder: dict[str, Json], wanted: Mapping[str, Json]) -> dict[str, Json]:
    """Copies an item or a namespace with only the wanted ones of its tools, in their new form."""
    inner = (
        _renewed(r, wanted) if "tools" in r else wanted.get(as_text(r.get("name"))) for r in as_dicts(holder["tools"])
    )
    return {**holder, "tools": [raw for raw in inner if raw]}


def _declaration(provider: Provider, tool: ToolDefinition, old: ToolDefinition | None) -> Json:
    if tool.kind != "function":
        if provider_of_tool(tool.raw) is provider or (tool.kind == "provider" and tool.raw):
            return tool.raw
        raise InputError(
            f"The tool {tool.name} is not a function, and is not written for the {provider.NAME} API. Rewrite it."
        )
    base: dict[str, Json] = {}
    for source in (old, tool):
        if source and source.kind == "function" and provider_of_tool(source.raw) is provider:
            base |= source.raw
    return provider.declaration(tool, base)
