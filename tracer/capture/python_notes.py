"""Reads what the start-up hook notes about each Python of a run, and names those that need calltape installed."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from calltape.tracer.capture.http import sightings
from calltape.tracer.capture.interpreters import what_to_install
from calltape.version import __version__

# Helpers such as a cloud's command line import these too, so they count only when nothing at all was recorded.
_HTTP_CLIENTS = ("httpx", "httpx2", "requests", "aiohttp", "botocore")
_PROBLEMS = {
    "absent": "was not recorded, as it has no calltape.",
    "broken": "was not recorded, as its calltape does not start ({}).",
    "old": "was not recorded, as it is Python {}, and calltape needs 3.11 or newer.",
    "recording": f"has calltape {{}}, and a replay from here needs {__version__}.",
}


class _Note(NamedTuple):
    python: str
    environment: str
    state: str  # a key of _PROBLEMS
    detail: str
    library: str  # which it has imported; empty for its start


class PythonNotes:
    """The notes of one run, in its private folder."""

    def __init__(self, folder: Path) -> None:
        self._path, self._read = folder / "pythons", 0
        self._path.touch(0o600)
        self._notes: dict[_Note, None] = {}
        self.named: set[str] = set()  # the environments that `problems` has told of

    @property
    def variables(self) -> dict[str, str]:
        return {
            "CALLTAPE_RUN_PYTHONS": str(self._path),
            "CALLTAPE_RUN_VERSION": __version__,
            "CALLTAPE_RUN_LIBRARIES": " ".join([*sightings.OVER_HTTP, *_HTTP_CLIENTS]),
        }

    @property
    def has_recorder(self) -> bool:
        """Whether recording had started in any Python, when `problems` last looked."""
        return any(note.state == "recording" for note in self._notes)

    def problems(self, *, with_http_clients: bool = False) -> Iterator[str]:
        """Tells, once for each environment, of a Python that has imported a model library without this calltape."""
        self._catch_up()
        for note in self._notes:
            counts = note.library and (with_http_clients or note.library not in _HTTP_CLIENTS)
            if counts and note.environment not in self.named:
                self.named.add(note.environment)
                python = os.path.normpath(note.python)
                problem = f"{python} imported {note.library}, but {_PROBLEMS[note.state].format(note.detail)}"
                place = "an environment with a newer Python" if note.state == "old" else note.environment
                yield f"{problem} {what_to_install(place, replacing=note.state == 'recording')}"

    def _catch_up(self) -> None:
        try:
            with self._path.open("rb") as file:
                file.seek(self._read)
                lines = file.read().split(b"\n")[:-1]
        except OSError:  # the program has cleared the temporary folder
            return
        self._read += sum(len(line) + 1 for line in lines)
        rows = (os.fsdecode(line).split("\0") for line in lines)
        self._notes.update((_Note(*row), None) for row in rows if len(row) == len(_Note._fields))
