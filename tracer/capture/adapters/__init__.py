"""Adapters for agent frameworks and other libraries. One is loaded only when the program imports its library.

An adapter is a module here with a function `install(module)`, which is given the library's module once it is imported.
"""

import functools
import importlib
from types import ModuleType

from calltape.tracer.capture.http.import_hooks import when_imported
from calltape.tracer.failsafe import warn_once

# The library's module, and the adapter that patches it.
ADAPTERS: dict[str, str] = {
    "mcp": "mcp",
    "langchain_core.tools.base": "langchain",
    "langgraph.prebuilt.tool_node": "langchain",
    "langchain.agents.structured_output": "langchain",
    "agents.run_internal.run_loop": "openai_agents",  # not `agents`, which many programs have of their own
    "pydantic_ai.tool_manager": "pydantic_ai",
    "llama_index.core.tools.function_tool": "llama_index",
    "llama_index.core.agent.workflow": "llama_index",
    "smolagents.agents": "smolagents",
}


@functools.cache
def install() -> None:
    for library, adapter in ADAPTERS.items():
        when_imported(library, functools.partial(_load, adapter))


def _load(adapter: str, library: ModuleType) -> None:
    """An adapter raises where the library is not as it expects. The program then goes on without it."""
    try:
        importlib.import_module(f"{__name__}.{adapter}").install(library)
    except Exception as error:
        package = library.__name__.partition(".")[0]
        warn_once(f"this version of {package} is not known, so its adapter is off: {error!r}")
