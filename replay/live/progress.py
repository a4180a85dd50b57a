"""How far a run is, for another thread to show, and the means to stop it from there."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    def __init__(self) -> None:
        self.stop = threading.Event()  # once it is set, no call is started
        self.done = 0  # calls that have ended
        self.retried_error = ""  # why a call is being tried again
        self._started: dict[object, float] = {}

    @contextmanager
    def call(self) -> Iterator[None]:
        """Counts one call, with its retries, as awaited."""
        self._started[token := object()] = time.monotonic()
        try:
            yield
        finally:
            del self._started[token]
            self.done += 1
            self.retried_error = ""

    def waits(self) -> list[float]:
        """Gives the seconds for which each call that is under way has been awaited."""
        return [time.monotonic() - start for start in self._started.copy().values()]
