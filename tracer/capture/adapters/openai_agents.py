"""The OpenAI Agents SDK: its function tools, its handoffs, and agents that are tools."""

import copy
import functools
import sys
from collections.abc import Callable
from importlib import import_module
from types import CellType, FunctionType, ModuleType
from typing import Any

from calltape.tracer.capture.adapters.patches import Call, Function, Overlay, Patch, afterwards, apply, require
from calltape.tracer.capture.tools.framework_tool import FrameworkTool
from calltape.tracer.jsontext import loads_or
from calltape.tracer.model import Json, Role
from calltape.tracer.serialize.values import injected_types
from calltape.tracer.signatures import signature

_FUNCTION, _SCHEMA = "the_func", "schema"  # in the closure that `function_tool` makes


def install(run_loop: ModuleType) -> None:
    require("openai-agents", (0, 28), (1,))
    tool, handoffs = sys.modules["agents.tool"], sys.modules["agents.handoffs"]
    execution, turns = (sys.modules[f"agents.run_internal.{name}"] for name in ("tool_execution", "turn_resolution"))
    apply(
        Patch(tool.FunctionTool, "__post_init__", afterwards(_note_tool), ("on_invoke_tool",)),
        Patch(import_module("agents.agent").Agent, "as_tool", afterwards(lambda _, made: _note_tool(made, None))),
        Patch(handoffs.Handoff, "__init__", afterwards(lambda made, _: _handoff(made).register(dispatched=True))),
        Patch(execution, "_invoke_function_tool_with_metadata", _invoke, ("function_tool", "context", "arguments")),
        Patch(turns, "execute_handoffs", _hand_off, ("run_handoffs", "get_transfer_message")),
    )
    # The SDK hangs the whole run, with its context, on each exception that ends one.
    injected_types.update([tool.RunContextWrapper, sys.modules["agents.exceptions"].RunErrorDetails])


def _note_tool(tool: Any, _: None) -> None:
    if described := _described(tool):
        described.register(dispatched=True)


def _described(tool: Any, role: Role = "") -> FrameworkTool | None:
    """Gives None for a tool of an MCP server, which is recorded where it is sent to the server."""
    if tool._is_agent_tool:
        return FrameworkTool(tool.name, role="agent")
    inner = getattr(tool.on_invoke_tool, "_invoke_tool_impl", tool.on_invoke_tool)
    if getattr(getattr(tool._tool_origin, "type", None), "value", None) == "mcp":
        return None
    if not (cells := _cells_of(inner)):
        return FrameworkTool(tool.name, _taking_any_arguments(inner), role=role)
    function, takes_context = cells[_FUNCTION].cell_contents, cells[_SCHEMA].cell_contents.takes_context
    context = list(signature(function).parameters)[:1] if takes_context else []
    return FrameworkTool(tool.name, function, frozenset(context), role)


def _cells_of(inner: object) -> dict[str, CellType]:
    """Gives the closure of a tool that `function_tool` has made. It is empty for any other."""
    if type(inner) is not FunctionType or inner.__globals__.get("__name__") != "agents.tool":
        return {}
    cells = dict(zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True))
    return cells if {_FUNCTION, _SCHEMA} <= cells.keys() else {}


def _taking_any_arguments(invoke: Function) -> Function:
    """A tool that is built by hand takes its arguments as one string, but is reported with them by name."""
    named = functools.partial(invoke)
    vars(named)["__signature__"] = signature(lambda **arguments: None)
    return named


def _invoke(original: Function, *, function_tool: Any, context: Any, arguments: str, **rest: Any) -> Call | None:
    if not (tool := _described(function_tool, _role(function_tool, getattr(context, "agent", None)))):
        return None

    def reported(inner: Any) -> Function:
        if not (cells := _cells_of(inner)):
            return tool.around(inner, context.tool_call_id, lambda *_: _named(arguments))
        cells[_FUNCTION] = CellType(tool.around(tool.function, context.tool_call_id))
        return FunctionType(inner.__code__, inner.__globals__, closure=tuple(cells.values()))

    shown = Overlay(function_tool, on_invoke_tool=_inside_error_handler(function_tool.on_invoke_tool, reported))
    return functools.partial(original, function_tool=shown, context=context, arguments=arguments, **rest)


def _inside_error_handler(invoker: Any, change: Callable[[Any], Function]) -> Any:
    """Changes what the SDK's error handler calls, so that a run keeps its exception and the handler still runs."""
    if not hasattr(invoker, "_invoke_tool_impl"):
        return change(invoker)
    invoker = copy.copy(invoker)
    invoker._invoke_tool_impl = change(invoker._invoke_tool_impl)
    return invoker


def _role(tool: Any, agent: object) -> Role:
    """A function of the program's may decide whether a result is the final output, and then it may be any."""
    behaviour = getattr(agent, "tool_use_behavior", "run_llm_again")
    if isinstance(behaviour, dict):
        return "direct" if tool.name in behaviour.get("stop_at_tool_names", ()) else ""
    return "" if behaviour == "run_llm_again" else "direct"


def _named(arguments: str) -> dict[str, Json]:
    given = loads_or(arguments or "{}", None)
    return given if isinstance(given, dict) else {"input": arguments}


def _handoff(handoff: Any) -> FrameworkTool:
    return FrameworkTool(handoff.tool_name, role="handoff")


def _hand_off(original: Function, **options: Any) -> Call:
    """The run's output is the message that the model is sent. The SDK goes on with the whole step."""
    chosen, steps = options["run_handoffs"][0], []

    async def transfer() -> object:
        steps.append(step := await original(**options))
        agent = getattr(step.next_step, "new_agent", None)
        return agent and chosen.handoff.get_transfer_message(agent)

    reported = _handoff(chosen.handoff).run(transfer, chosen.tool_call.call_id, _named(chosen.tool_call.arguments))

    async def call() -> Any:
        await reported()
        return steps[0]

    return call
