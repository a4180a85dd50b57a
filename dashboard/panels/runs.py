"""Work that costs money or runs the user's code, done once for each press and in a thread of its own.

Streamlit starts a page's script again at every click, and drops it at a reload. A run outlives both.
"""

import atexit
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from htpy import Node

from calltape.dashboard.ui import markup
from calltape.replay.live.progress import Progress
from calltape.tracer.errors import CalltapeError

Settings = TypeVar("Settings")
Result = TypeVar("Result")

_SHORTEST = 0.6  # seconds that a run lasts at least, so that the second half of a double click finds it under way
_EVERY = 0.3  # seconds between looks at a run that a page waits for
_LAST_WAIT = 5  # seconds that a run gets to store what it has when the dashboard ends


@dataclass(eq=False)
class Run(Generic[Settings, Result]):
    settings: Settings
    progress: Progress = field(default_factory=Progress)
    started_at: int = field(default_factory=time.time_ns)
    ended: threading.Event = field(default_factory=threading.Event)
    result: Result | None = None
    error: str = ""


class Runs(Generic[Settings, Result]):
    """The runs of one form, of which at most one is under way."""

    def __init__(self) -> None:
        self._runs: list[Run[Settings, Result]] = []
        self._lock = threading.Lock()

    def now(self) -> tuple[list[Run[Settings, Result]], Run[Settings, Result] | None]:
        """Gives the runs that have ended, the newest first, and the one that is under way."""
        newest_first = self._runs[::-1]
        if newest_first and not newest_first[0].ended.is_set():
            return newest_first[1:], newest_first[0]
        return newest_first, None

    def start(self, seen: int, settings: Settings, work: Callable[[Run[Settings, Result]], None]) -> None:
        """Starts `work`, which sets its run's result, unless a run has begun since the `seen` ones had ended."""
        with self._lock:
            if len(self._runs) == seen:
                self._runs.append(run := Run[Settings, Result](settings))
                threading.Thread(target=_carry_out, args=(run, work), name="calltape-run", daemon=True).start()


def awaited(
    runs: Runs[Settings, Result], notice: Callable[[Run[Settings, Result]], Node]
) -> list[Run[Settings, Result]]:
    """Shows a notice until no run is under way, and gives them all. Call it inside `st.empty`."""
    while active := runs.now()[1]:
        markup.show(notice(active))  # which is also where Streamlit can end this script for a newer one
        active.ended.wait(_EVERY)
    return runs.now()[0]


def _carry_out(run: Run[Settings, Result], work: Callable[[Run[Settings, Result]], None]) -> None:
    def wind_up() -> None:
        run.progress.stop.set()
        run.ended.wait(_LAST_WAIT)

    earliest_end = time.monotonic() + _SHORTEST
    atexit.register(wind_up)
    try:
        work(run)
    except CalltapeError as error:
        run.error = str(error)
    except Exception as error:
        logging.getLogger("calltape").exception("A run failed.")
        run.error = f"The run failed with {type(error).__name__}. The traceback is in the dashboard's terminal."
    finally:
        time.sleep(max(0.0, earliest_end - time.monotonic()))
        run.ended.set()
        atexit.unregister(wind_up)
