"""What a replay and its child process tell each other: a job going in, and events coming out.

Both are files in a private folder. This is no stored format: both sides are the same release.
"""

import json
import marshal
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from calltape.tracer.errors import InputError
from calltape.tracer.hints import hint
from calltape.tracer.model import (
    Action,
    Entry,
    Exchange,
    Failure,
    HttpCall,
    Json,
    Recording,
    Scope,
    ToolRun,
    WebRequest,
)
from calltape.tracer.store.location import Location, locate

_MARSHAL_VERSION = 4  # the two sides may be different Pythons, and each reads this one

# What must hold of a tool before a reply that calls it is served: the program has named it; its function was found;
# it or every offered tool was found, for a name that the model made up; or nothing is enough.
Requirement = Literal["named", "found", "made_up", "inferred"]
Ending = Literal[
    "moved_on",  # the program was done with the conversation, and went on to other work
    "after_answer",  # it had had the last answer, and then reached for something that a replay does not give
    "past_end",  # it asked for more than the tape holds
    "changed_request",  # in place of one that was refused
    "blocked",  # the replay cannot go on safely or truthfully
]
EXITED = "Your code exits with a failure status."


class NoSandboxError(InputError):
    """The kernel offers no sandbox, and the user has not asked to do without."""

    @classmethod
    def because(cls, why: str) -> "NoSandboxError":
        return cls(f"Nothing was replayed, as this system offers no sandbox ({why}). " + hint("no_sandbox"))


@dataclass(frozen=True)
class Target:
    """What a replay runs: a function, or else a whole command."""

    cwd: str
    module: str = ""
    function: str = ""
    file: str = ""  # the module's, where it is known
    command: tuple[str, ...] = ()  # after the interpreter; beside a function, it only gives `sys.argv`
    shown: tuple[str, ...] = field(default=(), compare=False)  # the command, masked by today's rules
    typed: bool = False  # the user has just given the command
    python: str = ""  # empty for the one that calltape runs in
    python_path: tuple[str, ...] = ()  # what PYTHONPATH gave the recorded program

    @property
    def needs_confirming(self) -> bool:
        """Whether it is a whole command that the user has not seen yet."""
        return not (self.function or self.typed)

    def __str__(self) -> str:
        if self.function:
            under = f" under {self.python}" if self.python else ""
            return f"{Path(self.file).name or self.module}:{self.function}{under} in {self.cwd}"
        path = [f"PYTHONPATH={os.pathsep.join(self.python_path)}"] if self.python_path else []
        return f"{shlex.join([*path, self.python or 'python', *(self.shown or self.command)])} in {self.cwd}"


@dataclass
class Precondition:
    """How a round may be served."""

    needs: dict[str, Requirement] = field(default_factory=dict)  # by the name of each tool that the reply calls
    next_turn: bool = False  # the user spoke again after your code had dropped a result, which a fix would send first
    refusal: bool = False  # the reply is about this very request, so another must not get it
    never_ran: list[int] = field(default_factory=list)  # calls whose coroutine or generator was sent, and never run
    answer: str = ""  # where the tape ends on an empty reply, the body with which a second try is answered


@dataclass
class TapeInput:
    recording: Recording
    preconditions: list[Precondition]


@dataclass
class Job:
    target: Target
    tapes: list[TapeInput]  # the conversation, then its companions
    turns: list[str]  # what the user said
    path: list[str]  # where else to look for the program's modules
    allow: list[str]
    allow_io: list[str]
    ignore: list[str]
    ignore_text: list[str]
    debug_round: int | None
    examples: dict[str, Json]  # by tool, what its results look like
    sandbox: bool
    headers: dict[str, str] = field(default_factory=dict)  # for each web request
    new_session: bool = False  # web requests name a session that the app has not seen


@dataclass
class Event:
    kind: Literal["request", "run", "companion", "stop", "end", "unusable"]
    id: str = ""  # of the program's exchange or run; or of the companion
    conversation: str = ""  # the program's
    round: int = 0  # on the tape; 0 for none
    served: bool = False  # for a request
    from_new_line: bool = False  # for a request past the tape's end: no earlier one came by this line of the program
    place: tuple[str, int] | None = None  # for a request or a run: the file and line of the user's that led to it
    recorded: str = ""  # for a run, the id of the one on the tape
    placeholder: bool = False  # for a run: its value is made up, and only modelled on the recorded one
    spellings: list[str] = field(default_factory=list)  # for a run: the usual ways to write its value
    ending: Ending | None = None
    reason: str = ""
    error: Failure | None = None  # at the end, the exception that left the program
    broke_off: str = ""  # at the end or a stop: how the loop was left, if by neither a return nor a crash


class Folder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).resolve()
        self.output, self.stacks = self.path / "output", self.path / "stacks"
        self.over = self.path / "over"  # it exists once nothing more can change the verdict
        self.libraries = self.path / "libraries"  # the modules that a later child could have ready, one a line
        self._job, self.transcript = self.path / "job", self.path / "transcript"
        self.sandbox, self.no_sandbox = self.path / "sandbox", self.path / "no-sandbox"  # which one, or why none
        self.copy = self.path / "copy"  # it stands for `/` where the program runs in a copy of its project

    def with_real_paths(self, text: str) -> str:
        """Turns each path into the project's copy back into the original, in plain text and in JSON."""
        return text.replace(str(self.copy), "").replace(json.dumps(str(self.copy))[1:-1], "")

    @property
    def location(self) -> Location:
        return locate(self.path / "replayed.db")

    def put(self, job: Job) -> None:
        try:
            self._job.write_bytes(marshalled(fields_of(job)))
        except (ValueError, RecursionError) as error:
            raise InputError("The conversation holds JSON that is nested too deeply to replay.") from error

    def job(self) -> Job:
        return msgspec.convert(marshal.loads(self._job.read_bytes()), Job)


def marshalled(value: Json) -> bytes:
    """Serialises a value. Unlike JSON, marshal writes a message once however many rounds share it."""
    try:
        return marshal.dumps(value, _MARSHAL_VERSION)
    except ValueError:  # it takes no subclass, such as a name that the program gave as a StrEnum
        return marshal.dumps(json.loads(json.dumps(value)), _MARSHAL_VERSION)


def fields_of(value: Json) -> dict[str, Json]:
    """Gives a dataclass's fields as `asdict` does, but without copying the JSON in them."""
    fields = {name: getattr(value, name) for name in value.__dataclass_fields__}
    for name, inner in fields.items():
        if type(inner) in _NESTED:
            fields[name] = fields_of(inner)
        elif type(inner) is list and inner and type(inner[0]) in _NESTED:
            fields[name] = [*map(fields_of, inner)]
    return fields


_NESTED = frozenset(
    [Target, TapeInput, Precondition, Recording, Scope, Entry, Exchange, ToolRun, Action, Failure, HttpCall, WebRequest]
)
