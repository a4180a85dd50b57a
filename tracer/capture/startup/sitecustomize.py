"""Python runs this at start-up when its folder is on PYTHONPATH. It may be any Python, with or without calltape."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    folder = os.path.dirname(__file__)  # noqa: PTH120 (pathlib would slow every start)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    hook = os.environ.get("CALLTAPE_STARTUP", "")
    try:
        if hook.startswith("calltape.") and importlib.util.find_spec("calltape"):
            module, _, function = hook.partition(":")
            getattr(importlib.import_module(module), function)()
    finally:
        _chain()


def _chain() -> None:
    """Runs the sitecustomize that this one hides."""
    ours = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start()
