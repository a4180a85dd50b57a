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
        warn_once(f"this version of {library.__name__} is not known, so its adapter is off: {type(error).__name__}")
