"""Replays many stored conversations, each in a process of its own, a few at a time."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from queue import SimpleQueue

from calltape.replay import runner
from calltape.replay.plan.target import target_of
from calltape.replay.process.forkserver import AVAILABLE, ForkServer
from calltape.replay.process.job import NoSandboxError, Target
from calltape.replay.stored_replay import StoredReplay
from calltape.replay.verdict.result import Result
from calltape.tracer.errors import CalltapeError, DamageError, InputError
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import loader
from calltape.tracer.store.database import Store

_MOST_JOBS = 8


class Batch:
    """Replays of several conversations. One with nothing to run raises an error, or is left out with `skip`."""

    def __init__(
        self, store: Store, ids: Sequence[str], entry: str = "", command: Sequence[str] = (), *, skip: bool = False
    ) -> None:
        self._diagnoser, self._what = Diagnoser(store), (entry, command)
        self._targets: dict[str, Target] = {}
        self.skipped: list[str] = []  # the reason for each that was left out
        for name, recording in loader.recordings(store, ids):
            try:
                if isinstance(recording, DamageError):
                    raise recording
                if recording.scope.source != "fork" or not skip:
                    self._targets[name] = target_of(recording, entry, command, from_outside=True)
            except CalltapeError as error:
                if not skip or ((entry or command) and isinstance(error, InputError)):
                    raise
                self.skipped.append(str(error))

    @property
    def ids(self) -> list[str]:
        return list(self._targets)

    @property
    def commands(self) -> list[Target]:
        """The whole commands that would run, which the user must confirm first."""
        return list(dict.fromkeys(target for target in self._targets.values() if target.needs_confirming))

    def results(self, options: runner.Options, jobs: int | None = None) -> Iterator[Result]:
        """Yields the results in order. Replays with real effects run one at a time, unless `jobs` says otherwise."""
        whole = any(not target.function for target in self._targets.values())
        real = whole or options.allow or options.allow_io
        workers = jobs or (1 if real else min(_MOST_JOBS, os.cpu_count() or 1))
        cancel, idle = threading.Event(), SimpleQueue[ForkServer | None]()

        def replay(name: str) -> Result:
            warm = idle.get()
            try:
                result = StoredReplay(self._diagnoser, name, *self._what).run(options, cancel=cancel, warm=warm)
            except NoSandboxError:
                raise
            except CalltapeError as error:  # one that cannot be run spoils no other
                return Result(name, "undecided", str(error))
            finally:
                idle.put(warm)
            return replace(result, replayed=None)

        with ExitStack() as stack:
            for _ in range(workers):
                idle.put(stack.enter_context(closing(ForkServer())) if AVAILABLE else None)
            pool = stack.enter_context(ThreadPoolExecutor(workers))
            stack.callback(cancel.set)
            yield from pool.map(replay, self._targets)
