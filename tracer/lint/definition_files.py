"""Reads tool definitions from a JSON file, in the form of MCP or of any API that calltape knows."""

import sys
from collections.abc import Sequence
from pathlib import Path

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_dict, as_text, camel_cased, loads
from calltape.tracer.model import Json, ToolDefinition
from calltape.tracer.providers import CHAT, PROVIDERS, provider_of_tool
from calltape.tracer.providers.base import Provider

_LARGEST = 16 * 2**20  # bytes; several times what the largest context window holds
_MARKS = {"name", "function", "type", "description", "parameters", "input_schema", "inputSchema"}
_SCHEMAS = {"function", "parameters", "parametersJsonSchema", "input_schema", "inputSchema"}
_GEMINI, _BEDROCK = PROVIDERS["gemini"], PROVIDERS["bedrock"]


def read_definitions(path: Path) -> tuple[list[ToolDefinition], dict[str, Json]]:
    """The tools, and the request if the file holds a whole one. `-` is standard input."""
    document = _document(path)
    holder = as_dict(as_dict(document).get("result") or document)  # an MCP server's whole answer has the first
    if "tools" in as_dict(holder.get("parameters")):  # DashScope groups a request's members
        holder = {key: value for key, value in holder.items() if key != "parameters"} | holder["parameters"]
    listed = document if isinstance(document, list) else _listed_in(holder)
    if not isinstance(listed, list) or not listed:
        raise InputError(f'{path} holds no tool definitions: give a list of them, or an object with "tools".')
    # Beside their functions, Gemini and Bedrock list their own tools and cache points, each as an object's one member.
    has_groups = any(provider_of_tool(raw) in (_GEMINI, _BEDROCK) for raw in listed)
    for number, raw in enumerate(listed, 1):
        if has_groups and as_dict(raw):
            continue
        if not as_dict(raw).keys() & _MARKS:
            raise InputError(f"{path}: item {number} is not a tool definition: {as_text(raw)[:60] or 'null'}")
        # Any other type would pass for one of the provider's own tools, and go unchecked.
        if raw.get("type", "function") != "function" and ("function" in raw or {"name", "parameters"} <= raw.keys()):
            raise InputError(f'{path}: item {number} has the type {raw["type"]!r:.60}. A function needs "function".')
    stranger = _BEDROCK if any(map(_BEDROCK.owns_tool, listed)) else _GEMINI if has_groups else CHAT
    return [tool for raw in listed for tool in _definitions(raw, stranger)], holder


def provider_of_file(tools: Sequence[ToolDefinition], request: dict[str, Json]) -> Provider:
    """Tells a file's API by its tools. Where several APIs spell them alike, the rest of a request may tell."""
    owners = {provider_of_tool(tool.raw) or CHAT for tool in tools}
    if owners != {CHAT}:
        return owners.pop() if len(owners) == 1 else CHAT
    if "messages" in as_dict(request.get("input")):
        return PROVIDERS["dashscope"]
    return PROVIDERS["ollama"] if request.keys() & {"options", "keep_alive", "think"} else CHAT


def _listed_in(holder: dict[str, Json]) -> Json:
    is_one_tool = holder.keys() & _SCHEMAS or holder.get("type") == "namespace"
    if is_one_tool or provider_of_tool(holder) in (_GEMINI, _BEDROCK):
        return [holder]
    listed = holder.get("tools", holder.get("functions")) or _BEDROCK.declarations(holder)
    return [listed] if _GEMINI.owns_tool(as_dict(listed)) else listed


def read_bytes(path: Path) -> bytes:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    if len(data) > _LARGEST:
        raise InputError(f"{path} is larger than {_LARGEST // 2**20} MB, the limit for a file to lint.")
    return data


def _document(path: Path) -> Json:
    data = read_bytes(path)
    try:
        return loads(data)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 (at byte {error.start}). Save it as UTF-8.") from error
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}") from error


def _definitions(raw: dict[str, Json], stranger: Provider) -> list[ToolDefinition]:
    """`stranger` reads what has none of the usual members. A function may come without the wrapper of its API."""
    if not raw.keys() & _MARKS:
        return (provider_of_tool(raw) or stranger).definitions(raw)
    if "json" in as_dict(raw.get("inputSchema")):
        return _BEDROCK.definitions({"toolSpec": raw})
    is_geminis = as_dict(raw.get("parameters")).get("type") == "OBJECT" or "parametersJsonSchema" in camel_cased(raw)
    if is_geminis and "type" not in raw:
        return _GEMINI.definitions({"functionDeclarations": [raw]})
    if "inputSchema" in raw:
        name, description = as_text(raw.get("name")), as_text(raw.get("description"))
        return [ToolDefinition(name, description, raw["inputSchema"], raw=raw)]
    return (provider_of_tool(raw) or CHAT).definitions(raw)
