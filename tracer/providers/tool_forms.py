"""Tells which API a tool is written for, also in a file that holds only a part of a request, and whose limits hold."""

from collections.abc import Sequence
from dataclasses import replace

from calltape.tracer.jsontext import as_dict, as_dicts, as_text, camel_cased
from calltape.tracer.model import Json, ToolDefinition
from calltape.tracer.providers import CHAT, PROVIDERS, provider_of_tool
from calltape.tracer.providers.base import Object, Provider, ToolRules

_SCHEMAS = {"function", "parameters", "parametersJsonSchema", "input_schema", "inputSchema"}
MARKS = {"name", "type", "description", *_SCHEMAS}  # a declaration of one tool has at least one of these members
_GEMINI, _BEDROCK = PROVIDERS["gemini"], PROVIDERS["bedrock"]
_MCP = ToolRules(longest_name=128, name_punctuation="_-.", has_strict_mode=False)


def rules_of(tool: ToolDefinition, provider: Provider, request: Object) -> ToolRules:
    """Gives the limits on a tool that is offered in this request."""
    raw = as_dict(tool.raw)
    if "inputSchema" in raw:
        return _MCP
    if provider is CHAT:  # which is also assumed of a file that mixes spellings
        provider = provider_of_tool(raw) or CHAT
    rules, model = provider.TOOL_RULES, as_text(request.get("model") or request.get("modelId"))
    if provider is _BEDROCK and "anthropic." in model:  # Bedrock passes the schema on
        return replace(PROVIDERS["anthropic"].TOOL_RULES, longest_name=rules.longest_name)
    if any("parametersJsonSchema" in camel_cased(one) for one in as_dicts(raw.get("functionDeclarations"))):
        return replace(rules, arrays_need_items=False)  # only Gemini's own kind of schema needs them
    return rules


def holder_in(document: Object) -> Object:
    """Finds the object that holds the tools. An MCP server's answer wraps it, and DashScope groups its members."""
    holder = as_dict(document.get("result") or document)
    if "tools" in (grouped := as_dict(holder.get("parameters"))):
        return {key: value for key, value in holder.items() if key != "parameters"} | grouped
    return holder


def provider_of_file(tools: Sequence[ToolDefinition], request: dict[str, Json]) -> Provider:
    """Tells a file's API by its tools. Where several APIs spell them alike, the rest of a request may tell."""
    owners = {provider_of_tool(tool.raw) or CHAT for tool in tools}
    if owners != {CHAT}:
        return owners.pop() if len(owners) == 1 else CHAT
    if "messages" in as_dict(request.get("input")):
        return PROVIDERS["dashscope"]
    return PROVIDERS["ollama"] if request.keys() & {"options", "keep_alive", "think"} else CHAT


def listed_in(holder: dict[str, Json]) -> Json:
    is_one_tool = holder.keys() & _SCHEMAS or holder.get("type") == "namespace"
    if is_one_tool or provider_of_tool(holder) in (_GEMINI, _BEDROCK):
        return [holder]
    listed = holder.get("tools", holder.get("functions")) or _BEDROCK.declarations(holder)
    return [listed] if _GEMINI.owns_tool(as_dict(listed)) else listed


def grouping_api(listed: list[Json]) -> Provider | None:
    """Gemini and Bedrock list functions, their own tools and cache points alike, each as an object's one member."""
    return next((owner for owner in map(provider_of_tool, listed) if owner in (_GEMINI, _BEDROCK)), None)


def definitions(listed: list[Object]) -> list[ToolDefinition]:
    grouping = grouping_api(listed) or CHAT
    return [tool for raw in listed for tool in (_single(raw) if raw.keys() & MARKS else grouping.definitions(raw))]


def _single(raw: Object) -> list[ToolDefinition]:
    """Reads one tool, which may come without the wrapper of its API."""
    if "json" in as_dict(raw.get("inputSchema")):
        return _BEDROCK.definitions({"toolSpec": raw})
    if "inputSchema" in raw:
        name, description = as_text(raw.get("name")), as_text(raw.get("description"))
        return [ToolDefinition(name, description, raw["inputSchema"], raw=raw)]
    is_geminis = as_dict(raw.get("parameters")).get("type") == "OBJECT" or "parametersJsonSchema" in camel_cased(raw)
    if is_geminis and "type" not in raw:
        return _GEMINI.definitions({"functionDeclarations": [raw]})
    return (provider_of_tool(raw) or CHAT).definitions(raw)
