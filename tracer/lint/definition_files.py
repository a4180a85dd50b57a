"""Reads tool definitions from a JSON file, in the form of MCP or of any API that calltape knows."""

import sys
from pathlib import Path

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_dict, as_text, loads
from calltape.tracer.model import Json, ToolDefinition
from calltape.tracer.providers import tool_forms

_LARGEST = 16 * 2**20  # bytes; several times what the largest context window holds


def read_definitions(path: Path) -> tuple[list[ToolDefinition], dict[str, Json]]:
    """The tools, and the request if the file holds a whole one. `-` is standard input."""
    document = _document(path)
    holder = tool_forms.holder_in(as_dict(document))
    listed = document if isinstance(document, list) else tool_forms.listed_in(holder)
    if not isinstance(listed, list) or not listed:
        raise InputError(f'{path} holds no tool definitions: give a list of them, or an object with "tools".')
    grouping = tool_forms.grouping_api(listed)
    for number, raw in enumerate(listed, 1):
        if not (as_dict(raw).keys() & tool_forms.MARKS or (grouping and as_dict(raw))):
            raise InputError(f"{path}: item {number} is not a tool definition: {as_text(raw)[:60] or 'null'}")
        # Any other type would pass for one of the provider's own tools, and go unchecked.
        if raw.get("type", "function") != "function" and ("function" in raw or {"name", "parameters"} <= raw.keys()):
            raise InputError(f'{path}: item {number} has the type {raw["type"]!r:.60}. A function needs "function".')
    return tool_forms.definitions(listed), holder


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
