"""What a replay and its host's process tell each other: a job going in, and notes coming out.

Both are files in a private folder. A note is appended in one write, so those of threads and forks stay whole, and
they outlive a process that is killed. This is no stored format: both sides are the same release.
"""

import marshal
import os
import shlex
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Literal

import msgspec

from calltape.tracer.formats.jsontext import loads, plain
from calltape.tracer.model import Failure, Json, Recording
from calltape.tracer.store.location import Location, locate

# What must hold of a tool before a reply that calls it is served: the host has named it; its function was found;
# it or every offered tool was found, for a name that the model made up; or nothing is enough.
Need = Literal["named", "found", "made_up", "inferred"]
Ending = Literal[
    "moved_on",  # the host was done with the conversation, and went on to other work
    "after_answer",  # it had had the last answer, and then reached for something that a replay does not give
    "past_end",  # it asked for more than the tape holds
    "changed_request",  # in place of one that was refused
    "no_result",  # it ran a tool, and the tape has no such run
    "blocked",  # the replay cannot go on safely or truthfully
]
EXITED = "The host exits with a failure."


@dataclass(frozen=True)
class Target:
    """What a replay runs: a function, or else a whole command."""

    cwd: str
    module: str = ""
    function: str = ""
    file: str = ""  # the module's, where it is known
    command: tuple[str, ...] = ()  # after the interpreter; beside a function, it only gives `sys.argv`

    @property
    def needs_confirming(self) -> bool:
        """All that a command does besides its model calls and tools is real."""
        return not self.function

    def __str__(self) -> str:
        if self.function:
            return f"{Path(self.file).name or self.module}:{self.function} in {self.cwd}"
        return f"{shlex.join(['python', *self.command])} in {self.cwd}"


@dataclass
class Cue:
    """How a round may be served."""

    needs: dict[str, Need] = field(default_factory=dict)  # by the name of each tool that the reply calls
    refusal: bool = False  # the reply is about this very request, so another must not get it


@dataclass
class Reel:
    recording: Recording
    cues: list[Cue]


@dataclass
class Job:
    target: Target
    reels: list[Reel]  # the conversation, then its companions
    turns: list[str]  # what the user said
    path: list[str]  # where else to look for the host's modules
    allow: list[str]
    allow_io: list[str]
    ignore: list[str]
    ignore_text: list[str]
    debug_round: int | None


@dataclass
class Note:
    kind: Literal["request", "run", "companion", "stop", "end", "unusable"]
    id: str = ""  # of the host's exchange or run; or of the companion
    conversation: str = ""  # the host's
    round: int = 0  # on the tape; 0 for none
    served: bool = False  # for a request
    recorded: str = ""  # for a run, the id of the one on the tape
    call_index: int | None = None
    ending: Ending | None = None
    reason: str = ""
    error: Failure | None = None  # at the end, the exception that left the host
    broke_off: str = ""  # at the end or a stop: how the loop was left, if by neither a return nor a crash


class Folder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.output, self.stacks = self.path / "output", self.path / "stacks"
        self.over = self.path / "over"  # it exists once nothing more can change the verdict
        self.libraries = self.path / "libraries"  # the modules that a later child could have ready, one a line
        self._job, self._notes = self.path / "job", str(self.path / "notes")

    @property
    def location(self) -> Location:
        return locate(self.path / "replayed.db")

    def put(self, job: Job) -> None:
        """Unlike JSON, marshal writes a message once however many rounds share it."""
        self._job.write_bytes(marshal.dumps(_fields(job)))

    def job(self) -> Job:
        return msgspec.convert(marshal.loads(self._job.read_bytes()), Job)

    def note(self, note: Note) -> None:
        descriptor = os.open(self._notes, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, plain(_fields(note) if note.error else vars(note)) + b"\n")
        finally:
            os.close(descriptor)

    def notes(self) -> list[Note]:
        with suppress(FileNotFoundError):
            *whole, _ = Path(self._notes).read_bytes().split(b"\n")
            return [msgspec.convert(loads(line), Note) for line in whole]
        return []


def _fields(value: Json) -> Json:
    """As `asdict`, but it copies no JSON."""
    if isinstance(value, list):
        return [*map(_fields, value)] if value and is_dataclass(value[0]) else value
    names = getattr(value, "__dataclass_fields__", None)
    return {name: _fields(getattr(value, name)) for name in names} if names else value
