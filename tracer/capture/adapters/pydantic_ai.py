"""Pydantic AI. Its `ToolManager` knows each call's id, and a `FunctionSchema` then calls the program's function."""

import functools
import sys
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

from calltape.tracer.capture.adapters.patches import (
    Call,
    Function,
    Overlay,
    Patch,
    afterwards,
    apply,
    during_async,
    require,
)
from calltape.tracer.capture.tools.framework_tool import FrameworkTool
from calltape.tracer.model import Role
from calltape.tracer.serialize.values import injected_types
from calltape.tracer.signatures import signature

_call: ContextVar[tuple[FrameworkTool, str] | None] = ContextVar("calltape_pydantic_ai_call", default=None)


def install(manager: ModuleType) -> None:
    require("pydantic-ai-slim", (2,), (3,))
    schema = import_module("pydantic_ai._function_schema")
    apply(
        Patch(manager.ToolManager, "for_run_step", afterwards(_note_tools), ("tools",)),
        Patch(manager.ToolManager, "_raw_execute", _execute, ("toolset", "call_tool", "validated_args")),
        Patch(manager.ToolManager, "execute_output_tool_call", _give_output, ("processors", "validated_args")),
        Patch(schema.FunctionSchema, "call", _call_function, ("function", "_call_args")),
    )
    injected_types.add(import_module("pydantic_ai._run_context").RunContext)


def _note_tools(before: object, manager: Any) -> None:
    for name, tool in (manager.tools or {}).items() if manager is not before else ():
        if described := _described(name, tool):
            described.register(dispatched=True)


def _described(name: str, tool: Any) -> FrameworkTool | None:
    """Gives None for the toolsets that come with Pydantic AI, such as an MCP server's, which is recorded by itself."""
    if schema := _schema_of(tool):
        return _of_function(name, schema, "direct" if tool.tool_def.kind == "output" else "")
    if tool.tool_def.kind == "output":
        return FrameworkTool(name, role="result")
    toolset = _source_of(tool).toolset
    return None if type(toolset).__module__.startswith("pydantic_ai") else FrameworkTool(name, pauses=_pauses())


def _source_of(tool: Any) -> Any:
    return _source_of(tool.source_tool) if hasattr(tool, "source_tool") else tool


def _schema_of(tool: Any) -> Any:
    source = _source_of(tool)
    if processor := getattr(source.toolset, "processors", {}).get(source.tool_def.name):
        return processor._function_schema
    schema = getattr(getattr(source, "call_func", None), "__self__", None)
    return schema if hasattr(schema, "takes_ctx") else None


def _of_function(name: str, schema: Any, role: Role) -> FrameworkTool:
    context = list(signature(schema.function).parameters)[:1] if schema.takes_ctx else []
    return FrameworkTool(name, schema.function, frozenset(context), role, _pauses())


def _pauses() -> tuple[type[BaseException], ...]:
    exceptions = sys.modules["pydantic_ai.exceptions"]
    return exceptions.CallDeferred, exceptions.ApprovalRequired


def _execute(original: Function, manager: Any, validated: Any, **options: Any) -> Call | None:
    call = validated.call
    if not (tool := _described(call.tool_name, validated.tool)):
        return None
    if _schema_of(validated.tool):
        return _through_function(tool, call.tool_call_id, functools.partial(original, manager, validated, **options))
    call_tool = tool.around(manager.toolset.call_tool, call.tool_call_id, lambda name, arguments, *_: arguments)
    shown = Overlay(manager, toolset=Overlay(manager.toolset, call_tool=call_tool))
    return functools.partial(original, shown, validated, **options)


def _give_output(original: Function, manager: Any, validated: Any, **options: Any) -> Call | None:
    """An output function is the program's own tool. A plain output type is the framework's, and so are its checks."""
    call, execute = validated.call, functools.partial(original, manager, validated, **options)
    tool = _described(call.tool_name, validated.tool)
    if tool and tool.role == "direct":
        return _through_function(tool, call.tool_call_id, execute)
    is_whole = not validated.ctx.partial_output
    return tool.run(execute, call.tool_call_id, call.args_as_dict()) if tool and is_whole else None


def _through_function(tool: FrameworkTool, call_id: str, execute: Call) -> Call:
    return functools.partial(during_async, _call, (tool, call_id), execute)


def _call_function(original: Function, schema: Any, /, *args: Any, **kwargs: Any) -> Call | None:
    if not (current := _call.get()) or current[0].function is not schema.function:
        return None
    tool, call_id = current
    return functools.partial(original, Overlay(schema, function=tool.around(schema.function, call_id)), *args, **kwargs)
