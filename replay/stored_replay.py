"""Prepares a stored conversation or a tape's file for a replay, in the same way for the commands and the dashboard."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calltape.replay import pytest_export, runner
from calltape.replay.plan import inputs
from calltape.replay.plan.companions import companions_of
from calltape.replay.plan.target import target_of
from calltape.replay.process.forkserver import ForkServer
from calltape.replay.pytest_export import RegressionTest
from calltape.replay.runner import Options
from calltape.replay.verdict.result import Result
from calltape.tracer.errors import InputError
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.symptoms.engine import Rules

if TYPE_CHECKING:
    from calltape.replay.faults.trials import StressTest


class StoredReplay:
    """Making one reads the store and runs nothing; it raises `CalltapeError` where there is nothing to run.

    Whoever calls `run` has first asked the user, if `target.needs_confirming`.
    """

    def __init__(self, diagnoser: Diagnoser | None, name: str, entry: str = "", command: Sequence[str] = ()) -> None:
        """`name` is the start of an id in the diagnoser's store. Without a diagnoser, it is the path of a tape."""
        self._rules = diagnoser.rules if diagnoser else Rules.load()
        self._entry, self._command = entry, command
        shown = inputs.from_store(diagnoser, name) if diagnoser else None
        self._as_stored = inputs.diagnosed(shown or name, self._rules)
        self.recorded = shown or self._as_stored
        self.target = target_of(self._as_stored.recording, entry, command, from_outside=True)
        self._companions = companions_of(diagnoser.store, self._as_stored.recording, self.target) if diagnoser else []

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
        """Makes the test. `after` is a replay, which shows what other conversations the test needs."""
        served = [] if after is None else after.companions
        test = self.draft(name, companions=[other for other in self._companions if other.id in served], **options)
        if self._companions and (after is None or not after.rounds_played):
            why = "Replay it first." if after is None else "This one did not: " + after.reason
            raise InputError("To see which other conversations a test needs, a replay must reach this one. " + why)
        return test

    def stress_test(self, faults: Sequence[str] = ()) -> "StressTest":
        from calltape.replay.faults.trials import StressTest

        return StressTest(self._as_stored, self.target, self._rules, self._companions, faults)

    def as_stress_test(self, path: Path, test: "StressTest", **options: object) -> RegressionTest:
        """Makes the pytest file. It has the tapes of the other conversations that `test` has needed so far."""
        from calltape.replay.faults.pytest_export import as_stress_test

        served = [] if test.baseline is None else test.baseline.companions
        recordings = [self._as_stored.recording, *(other for other in self._companions if other.id in served)]
        return as_stress_test(recordings, self.target, path, test.tapes, options)

    def draft(self, name: str | os.PathLike[str], **options: Any) -> RegressionTest:
        """Calls `pytest_export.as_test`, which refuses all that can be refused before anything runs."""
        return pytest_export.as_test(self._as_stored, self._entry, command=self._command, name=name, **options)
