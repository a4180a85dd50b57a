"""LlamaIndex: a `FunctionTool` wherever it is called, and any other tool where a workflow agent calls it."""

import functools
import sys
from collections import OrderedDict
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from calltape.tracer.capture.adapters import patches
from calltape.tracer.capture.adapters.patches import Call, Function, Overlay, Patch, afterwards, during_async
from calltape.tracer.capture.session import live_round
from calltape.tracer.capture.session.live_conversation import CallContext, LiveConversation, place
from calltape.tracer.capture.tools.framework_tool import FrameworkTool
from calltape.tracer.model import Role
from calltape.tracer.serialize.values import injected_types

_TOOLS = "llama_index.core.tools.function_tool"
_WORKFLOW = "llama_index.core.agent.workflow.multi_agent_workflow"
_MOST_WAITING = 1024
_call: ContextVar[tuple[object, str | None] | None] = ContextVar("calltape_llama_index_call", default=None)
# A ReAct agent reads its calls out of text, and runs them in another task. By the id that it gave each, who asked.
_asked_by: OrderedDict[str, LiveConversation] = OrderedDict()
_adapted: set[str] = set()


def install(module: ModuleType) -> None:
    """It is called for each of two modules, and the one with the tools comes first."""
    if module.__name__ == _TOOLS:
        patches.require("llama-index-core", (0, 14), (1,))
        members = vars(module.FunctionTool)  # each method is inside a tracing wrapper, which must see the real tool
        patches.apply(
            Patch(module.FunctionTool, "__init__", afterwards(_note_tool), ("_real_fn", "ctx_param_name")),
            Patch(members["call"], "__wrapped__", functools.partial(_call_function, "_fn"), ("_fn",)),
            Patch(members["acall"], "__wrapped__", functools.partial(_call_function, "_async_fn"), ("_async_fn",)),
        )
        _adapted.add(_TOOLS)
    elif _TOOLS in _adapted:
        agents = module.BaseWorkflowAgent, module.AgentWorkflow
        patches.apply(
            *(Patch(agent, "_ensure_tools_are_async", afterwards(_note_offered)) for agent in agents),
            *(Patch(agent, "_call_tool", _call_tool, ("acall", "tool_input")) for agent in agents),
            Patch(module.ReActAgent, "take_step", afterwards(_note_step)),
        )
        injected_types.add(sys.modules[_WORKFLOW].Context)


def _note_tool(tool: Any, _: None) -> None:
    _described(tool).register(dispatched=False)


def _note_offered(agent: object, tools: list[Any]) -> None:
    for tool in tools:
        _described(tool).register(dispatched=True)


def _note_step(agent: object, output: Any) -> None:
    if conversation := live_round.own_conversation():
        _asked_by.update((call.tool_id, conversation) for call in output.tool_calls)
        while len(_asked_by) > _MOST_WAITING:
            _asked_by.popitem(last=False)


def _is_function(tool: object) -> bool:
    return isinstance(tool, sys.modules[_TOOLS].FunctionTool)


def _described(tool: Any) -> FrameworkTool:
    name, role = tool.metadata.name or "", _role(tool)
    waits = sys.modules.get("workflows.runtime.types.results")
    pauses = (waits.WaitingForEvent,) if waits else ()
    if not _is_function(tool):
        return FrameworkTool(name, role=role, pauses=pauses)
    injected = frozenset(filter(None, [tool.ctx_param_name, *tool.partial_params]))
    return FrameworkTool(name, tool._real_fn, injected, role, pauses, skips_pauses=True)


def _role(tool: Any) -> Role:
    if getattr(getattr(tool, "_real_fn", None), "__module__", None) == _WORKFLOW:
        return "handoff"
    return "direct" if tool.metadata.return_direct else ""


def _call_tool(original: Function, agent: object, ctx: object, tool: Any, tool_input: dict[str, Any]) -> Call:
    call_id = getattr(patches.callers_variable("call_tool", "ev"), "tool_id", None)
    if not _is_function(tool):
        tool = Overlay(tool, acall=_described(tool).around(tool.acall, call_id))
    call = functools.partial(during_async, _call, (tool, call_id), lambda: original(agent, ctx, tool, tool_input))
    conversation = _asked_by.pop(call_id or "", None)
    return functools.partial(during_async, place, CallContext(conversation), call) if conversation else call


def _call_function(member: str, original: Function, tool: Any, /, *args: Any, **kwargs: Any) -> Call:
    called, call_id = _call.get() or (None, None)
    described = _described(tool)
    is_asked_for = called is tool and place.get().tool != described.name
    members = {member: described.around(getattr(tool, member), call_id if is_asked_for else None)}
    return functools.partial(original, Overlay(tool, **members), *args, **kwargs)
