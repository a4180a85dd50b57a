"""Runs today's code against a recorded conversation, offline, and says whether a fix worked.

    from calltape import replay

    result = replay.run("tapes/ids.json", entry="app:answer")
    assert result.verdict == "fixed", result

The replayed program's process imports this package too, so its names are loaded on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from calltape.tracer.errors import CalltapeError

if TYPE_CHECKING:
    from calltape.replay.faults.trials import Trial, stress
    from calltape.replay.plan.inputs import load
    from calltape.replay.pytest_export import RegressionTest, as_test
    from calltape.replay.runner import run
    from calltape.replay.verdict.result import Result

__all__ = ["CalltapeError", "RegressionTest", "Result", "Trial", "as_test", "load", "run", "stress"]

_MODULES = {
    "RegressionTest": "pytest_export",
    "Result": "verdict.result",
    "Trial": "faults.trials",
    "as_test": "pytest_export",
    "load": "plan.inputs",
    "run": "runner",
    "stress": "faults.trials",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
