"""Prepares a stored conversation for a replay, in the same way for the commands and the dashboard."""

import os
import threading
from typing import Any

from calltape.replay import pytest_export, runner
from calltape.replay.plan import inputs
from calltape.replay.plan.companions import companions_of
from calltape.replay.plan.target import target_of
from calltape.replay.process.forkserver import ForkServer
from calltape.replay.pytest_export import RegressionTest
from calltape.replay.runner import Options
from calltape.replay.verdict.result import Result
from calltape.tracer.reports.diagnosis import Diagnoser


class StoredReplay:
    """Making one reads the store and runs nothing; it raises `CalltapeError` where there is nothing to run.

    Whoever calls `run` has first asked the user, if `target.needs_confirming`.
    """

    def __init__(self, diagnoser: Diagnoser, prefix: str, entry: str = "") -> None:
        self._rules, self._entry = diagnoser.rules, entry
        self.recorded = inputs.from_store(diagnoser, prefix)
        self._as_stored = inputs.diagnosed(self.recorded, self._rules)
        self.target = target_of(self._as_stored.recording, entry)
        self._companions = companions_of(diagnoser.store, self._as_stored.recording, self.target)

    def run(
        self,
        options: Options | None = None,
        *,
        debug_round: int | None = None,
        cancel: threading.Event | None = None,
        warm: ForkServer | None = None,
    ) -> Result:
        """Runs the replay. It is safe in any thread, and does not read the store."""
        what = self._as_stored, self.target, options or Options.of(), self._rules, self._companions
        return runner.replay(*what, debug_round=debug_round, cancel=cancel, warm=warm)

    def as_test(self, name: str | os.PathLike[str], after: Result | None = None, **options: Any) -> RegressionTest:
        """Calls `pytest_export.as_test`. `after` is a replay, which shows what other conversations the test needs."""
        needed = [other for other in self._companions if after is not None and other.id in after.companions]
        return pytest_export.as_test(self._as_stored, self._entry, name=name, companions=needed, **options)
