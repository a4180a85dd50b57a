"""LangChain and LangGraph. Every tool is a `BaseTool`, whose `run` validates the arguments and then calls `_run`."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any

from calltape.tracer.capture.adapters.patches import Call, Function, Overlay, Patch, afterwards, apply, require
from calltape.tracer.capture.session.tool_invocation import Conversion
from calltape.tracer.capture.tools.framework_tool import FrameworkTool
from calltape.tracer.model import Role
from calltape.tracer.serialize.values import injected_types
from calltape.tracer.signatures import signature

_TOOLS = "langchain_core.tools.base"
_HANDOFF = "__handoff_destination"  # in the metadata of the tools that langgraph-supervisor and langgraph-swarm make
_FROM_STATE = "$state"  # a stored name
_CACHE = "_injected_args_keys"
_adapted: set[str] = set()


def install(module: ModuleType) -> None:
    """It is called for each of three modules, and the one with the tools comes first."""
    if module.__name__ == _TOOLS:
        require("langchain-core", (1,), (2,))
        for member in ("_filter_injected_args", "_run", "_arun"):
            getattr(module.BaseTool, member)
        apply(
            Patch(module.BaseTool, "__init__", afterwards(lambda tool, _: _register(tool, dispatched=False))),
            Patch(module.BaseTool, "run", functools.partial(_run, "_run"), ("_run", "_get_runnable_config_param")),
            Patch(module.BaseTool, "arun", functools.partial(_run, "_arun"), ("_arun", "tool_call_id")),
        )
        _adapted.add(_TOOLS)
    elif _TOOLS in _adapted and hasattr(module, "ToolNode"):
        apply(Patch(module.ToolNode, "__init__", afterwards(_note_node)))
        injected_types.update([module.ToolRuntime, sys.modules["langgraph.runtime"].Runtime])
    elif _TOOLS in _adapted:
        apply(Patch(module.OutputToolBinding, "parse", _structured_response, ("tool_args",)))


def _note_node(node: Any, _: None) -> None:
    for tool in node.tools_by_name.values():
        _register(tool, dispatched=True)


def _register(tool: Any, *, dispatched: bool) -> None:
    if not _is_on_a_server(tool):
        _described(tool).register(dispatched=dispatched)


def _is_on_a_server(tool: Any) -> bool:
    """An MCP server's tool is recorded where it is sent to the server."""
    return getattr(vars(tool).get("coroutine"), "__module__", None) == "langchain_mcp_adapters.tools"


def _described(tool: Any, method: str = "_run") -> FrameworkTool:
    base = sys.modules[_TOOLS]
    held = [vars(tool).get(name) for name in ("func", "coroutine")][:: 1 if method == "_run" else -1]
    has_own_arun = method == "_arun" and type(tool)._arun is not base.BaseTool._arun
    function = next(filter(callable, held), None) or (tool._arun if has_own_arun else tool._run)
    injected = {*_injected_among(_parameters_of(function), tool), base._get_runnable_config_param(function)}
    errors = sys.modules.get("langgraph.errors")
    pauses = (errors.GraphBubbleUp,) if errors else ()
    return FrameworkTool(
        tool.name, function, frozenset(injected - {None}), _role(tool), pauses, conversions=_conversions
    )


def _injected_among(names: Collection[str], tool: Any) -> set[str]:
    """Asks the tool, and drops what that makes it cache, since the program may yet give it another function."""
    was_cached = _CACHE in vars(tool)
    injected: set[str] = {*names} - tool._filter_injected_args(dict.fromkeys(names)).keys()
    if not was_cached:
        vars(tool).pop(_CACHE, None)
    return injected


def _parameters_of(function: Function) -> list[str]:
    try:
        return list(signature(function).parameters)
    except ValueError:  # some built-ins have no signature
        return []


def _role(tool: Any) -> Role:
    made_by = getattr(vars(tool).get("func"), "__module__", None) or ""
    if _HANDOFF in (tool.metadata or {}) and made_by.startswith(("langgraph_supervisor", "langgraph_swarm")):
        return "handoff"
    return "direct" if tool.return_direct else ""


def _conversions(injected: Mapping[str, Any]) -> tuple[Conversion, Conversion]:
    """A `Command` may hand on parts of the graph's state, as a handoff does. Each is kept as its place in the state.

    So the state stays out of the store, and a replay hands on today's, whose messages have other ids.
    """
    states = (getattr(value, "state", None) if _is_runtime(value) else value for value in injected.values())
    state = next((each for each in states if isinstance(each, dict) and "messages" in each), {})

    def kept(key: str, value: Any) -> Any:
        if key in state and value is state[key]:
            return {_FROM_STATE: None}
        places = {id(item): at for at, item in enumerate(state["messages"] if key == "messages" and state else ())}
        if places and isinstance(value, list):
            return [{_FROM_STATE: places[id(item)]} if id(item) in places else item for item in value]
        return value

    def returned(key: str, value: Any) -> Any:
        if isinstance(value, dict) and _FROM_STATE in value:
            return state[key] if value[_FROM_STATE] is None else state[key][value[_FROM_STATE]]
        return [returned(key, item) for item in value] if isinstance(value, list) else value

    return functools.partial(_with_update, kept), functools.partial(_with_update, returned)


def _is_runtime(value: object) -> bool:
    return not injected_types.isdisjoint(type(value).__mro__)


def _with_update(change: Callable[[str, Any], Any], output: Any) -> Any:
    command = getattr(sys.modules.get("langgraph.types"), "Command", None)
    if type(output) is not command or not isinstance(output.update, dict):
        return output
    return dataclasses.replace(output, update={key: change(key, value) for key, value in output.update.items()})


def _run(method: str, original: Function, tool: Any, /, *args: Any, **kwargs: Any) -> Call:
    if _is_on_a_server(tool):
        return functools.partial(original, tool, *args, **kwargs)
    described, inner = _described(tool, method), getattr(tool, method)
    config = sys.modules[_TOOLS]._get_runnable_config_param

    def passed(*args: Any, **kwargs: Any) -> dict[str, Any]:
        """`_run` may take the config and the callbacks under other names than the function that it calls."""
        if described.function not in (tool._run, tool._arun):
            given = {"callbacks": kwargs.pop("run_manager", None), config(described.function): kwargs.pop("config", {})}
            kwargs |= {name: value for name, value in given.items() if name in described.injected}
        named = described.parameters.passed(args, kwargs)
        described.injected |= _injected_among(named, tool)  # the schema may mark more
        return named

    reported = described.around(inner, kwargs.get("tool_call_id"), passed)
    members = {method: reported}
    return functools.partial(original, Overlay(tool, **members), *args, **kwargs)


def _structured_response(original: Function, binding: Any, tool_args: dict[str, Any]) -> Call:
    tool = FrameworkTool(binding.tool.name, role="result")
    return tool.run(functools.partial(original, binding, tool_args), None, tool_args)
