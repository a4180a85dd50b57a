"""smolagents: its tools and its managed agents, whether a tool call asks for them or a `CodeAgent`'s code does."""

import functools
import inspect
import sys
from collections.abc import Generator
from contextlib import closing
from contextvars import ContextVar
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from calltape.tracer.capture.adapters import patches
from calltape.tracer.capture.adapters.patches import Call, Function, Overlay, Patch, afterwards, during
from calltape.tracer.capture.session import live_round, threads
from calltape.tracer.capture.session.live_conversation import CallContext, LiveConversation, current, place
from calltape.tracer.capture.tools.framework_tool import FrameworkTool

_call: ContextVar[tuple[str, str] | None] = ContextVar("calltape_smolagents_call", default=None)  # its name and id
_conversations: WeakKeyDictionary[object, LiveConversation] = WeakKeyDictionary()  # by agent, that of its latest run


def install(agents: ModuleType) -> None:
    patches.require("smolagents", (1, 20), (2,))
    patches.apply(
        Patch(agents.MultiStepAgent, "_setup_tools", afterwards(_note_tools), ("tools",)),
        Patch(agents.MultiStepAgent, "_setup_managed_agents", afterwards(_note_agents), ("managed_agents",)),
        Patch(agents.MultiStepAgent, "__call__", _call_agent, ("task",)),
        Patch(agents.ToolCallingAgent, "execute_tool_call", _execute, ("tool_name",)),
        Patch(agents.Tool, "__call__", _call_tool, ("forward", "is_initialized", "setup")),
        *(Patch(kind, "_step_stream", _step, ("memory_step",)) for kind in (agents.ToolCallingAgent, agents.CodeAgent)),
        Patch(agents.LocalPythonExecutor, "__call__", _run_code),
    )


def _note_tools(agent: Any, _: None) -> None:
    plain = sys.modules["smolagents.tools"].Tool.__call__
    for tool in agent.tools.values():
        if type(tool).__call__ is plain:
            _described(tool).register(dispatched=True)


def _note_agents(agent: Any, _: None) -> None:
    for name in agent.managed_agents:
        FrameworkTool(name, role="agent").register(dispatched=True)


def _described(tool: Any) -> FrameworkTool:
    """`@tool` keeps the function behind a wrapper, whose signature has a `self` that nothing is passed for."""
    function = tool.forward if inspect.ismethod(tool.forward) else getattr(tool.forward, "__wrapped__", tool.forward)
    if tool.name != "final_answer":
        return FrameworkTool(tool.name, function)
    is_plain = getattr(function, "__module__", None) == "smolagents.default_tools"
    return FrameworkTool(tool.name, function, role="result" if is_plain else "direct")


def _step(original: Function, agent: object, memory_step: Any) -> Call | None:
    """Keeps a run's steps in one conversation. After an error the history is rewritten, and would start another."""
    if place.get().scope:
        return None
    if memory_step.step_number == 1:
        _conversations.pop(agent, None)
    return functools.partial(_steps_of, agent, original(agent, memory_step))


def _steps_of(agent: object, events: Generator[Any, None, None]) -> Generator[Any, None, None]:
    end, before = object(), live_round.latest_conversation()
    with closing(events):
        while True:
            here = CallContext(_conversations[agent]) if agent in _conversations else place.get()
            try:
                event = during(place, here, lambda: next(events, end))
            finally:
                _note_conversation(agent, before)
            if event is end:
                return
            yield event


def _note_conversation(agent: object, before: LiveConversation | None) -> None:
    """The latest request may have been a managed agent's, whose conversation is inside this agent's."""
    if agent not in _conversations and (latest := live_round.own_conversation()) and latest is not before:
        while latest.parent and latest.parent is not current():
            latest = latest.parent
        _conversations[agent] = latest


def _execute(original: Function, agent: object, tool_name: str, arguments: object) -> Call | None:
    if not (call := patches.callers_variable("process_single_tool_call", "tool_call")):
        return None
    return functools.partial(during, _call, (tool_name, call.id), lambda: original(agent, tool_name, arguments))


def _call_id(name: str) -> str | None:
    asked, call_id = _call.get() or ("", None)
    return call_id if asked == name != place.get().tool else None


def _call_tool(original: Function, tool: Any, /, *args: Any, **kwargs: Any) -> Call:
    """A tool's `setup` may load a model or open a connection, so it is part of the run."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        if not tool.is_initialized:
            tool.setup()
        return tool.forward(*args, **kwargs)

    shown = Overlay(tool, is_initialized=True, forward=_described(tool).around(forward, _call_id(tool.name)))
    return functools.partial(original, shown, *args, **kwargs)


def _call_agent(original: Function, agent: Any, task: str, **options: Any) -> Call | None:
    if not agent.name:
        return None
    call = functools.partial(original, agent, task, **options)
    return FrameworkTool(agent.name, role="agent").run(call, _call_id(agent.name), {"task": task, **options})


def _run_code(original: Function, /, *args: Any, **kwargs: Any) -> Call | None:
    """The model's code runs in another thread, and no tool call ties what it runs to the conversation."""
    if not (conversation := place.get().scope or live_round.own_conversation()):
        return None
    threads.install()
    return functools.partial(during, place, CallContext(conversation), lambda: original(*args, **kwargs))
