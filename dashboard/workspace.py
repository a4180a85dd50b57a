"""What every page shares: the open store, and the thread that keeps it diagnosed. No page waits for that thread.

The thread goes once through whatever other rules diagnosed, newest first. From then on it takes only what is new or
has changed, so that two programs with different rules never undo each other's work in turn.
"""

import copy
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from calltape.tracer.diagnosis import Diagnostician
from calltape.tracer.errors import CalltapeError
from calltape.tracer.store import indexing, queries, writer
from calltape.tracer.store.database import Store
from calltape.tracer.store.location import Database
from calltape.tracer.store.opening import open_store

BATCH = 40  # conversations: few, because a page that is asked for meanwhile shares the interpreter with them
_REST = 1.0  # seconds between looks at an idle store, and the longest that the thread gives way to pages


class Workspace:
    """Raises CalltapeError for a store or a setting that cannot be used."""

    def __init__(self, db: Database = None, *, may_run: bool = True) -> None:
        self.may_run = may_run  # whether visitors may run the host's code and call a model
        self.diagnostician = Diagnostician(open_store(db))
        self.done = self.left = 0  # of the present backlog
        self.trouble = ""  # why the thread's last step failed
        self._folder, self._file = Path.cwd(), self._identity()
        self._sweeping = True
        self._swept_to: indexing.Stale | None = None
        self._pages = 0
        self._turn = threading.Condition()
        self._closed = threading.Event()

    @property
    def store(self) -> Store:
        return self.diagnostician.store

    @property
    def label(self) -> str:
        """The store's place, from the working folder if it is inside it."""
        return str(self.store.location).removeprefix(f"{self._folder}{os.sep}")

    def start(self) -> None:
        threading.Thread(target=self._work, name="calltape-diagnosis", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.store.close()

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """The thread gives way while a page is drawn."""
        with self._turn:
            self._pages += 1
        try:
            yield
        finally:
            with self._turn:
                self._pages -= 1
                self._turn.notify()

    def step(self) -> int:
        """Takes in the journals, diagnoses a batch, and counts it."""
        if self._identity() != self._file:
            self._reopen()
        if self.store.empty:
            return 0
        writer.take_in_journals(self.store)
        batch = queries.waiting(self.store, BATCH)
        if self._sweeping:
            stale = indexing.stale(self.store, self.diagnostician.version, BATCH, self._swept_to)
            batch = list(dict.fromkeys([*batch, *(each.id for each in stale)]))
            self._sweeping, self._swept_to = bool(stale), stale[-1] if stale else None
        if len(batch) < BATCH:
            self.done = self.left = 0
        elif self.left < len(batch):
            self.left = self.diagnostician.backlog()
        self.diagnostician.refresh_these(batch)
        if self.left:
            self.done, self.left = self.done + len(batch), max(0, self.left - len(batch))
        return len(batch)

    def _work(self) -> None:
        while not self._closed.is_set():
            with self._turn:
                self._turn.wait_for(lambda: not self._pages, _REST)
            try:
                busy, self.trouble = self.step() >= BATCH, ""
            except Exception as error:  # a locked store or a server that is down may come back
                if not isinstance(error, CalltapeError) and str(error) != self.trouble:
                    logging.getLogger("calltape").exception("Diagnosis failed.")
                busy, self.trouble = False, str(error)
            self._closed.wait(0 if busy else _REST)

    def _identity(self) -> tuple[bool, int]:
        """Changes when the store is first made, and when someone removes or replaces its file."""
        location = self.store.location
        try:
            return True, location.path.stat().st_ino if location.path else 0
        except OSError:
            return location.exists(), 0

    def _reopen(self) -> None:
        old, renewed = self.store, copy.copy(self.diagnostician)
        old.close()  # first: SQLite's files beside the store belong to the old one until then
        renewed.store = open_store(old.location.target) if old.location.exists() else Store(old.location, empty=True)
        self.diagnostician, self._sweeping, self._swept_to = renewed, True, None
        self._file = self._identity()
