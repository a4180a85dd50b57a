"""Starts the child, waits for it within a limit, and puts together what it did."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from calltape.replay.process import command_line, interpreter
from calltape.replay.process.event_log import events_in
from calltape.replay.process.forkserver import ForkServer
from calltape.replay.process.job import Event, Folder, Job, NoSandboxError
from calltape.tracer.errors import InputError
from calltape.tracer.hints import hint
from calltape.tracer.model import Conversation, Failure, Recording, Scope
from calltape.tracer.reader.conversation import read
from calltape.tracer.user_code import is_user_code

Child: TypeAlias = "subprocess.Popen[bytes] | ForkServer"

_ABRUPT = "Your program ended abruptly, with code {}."
_GRACE_SECONDS = 3.0  # for the program's own clean-up, once nothing can change the verdict
_POLL_SECONDS = 0.1
_OUTPUT_BYTES = 20_000
_MOST_OUTPUT_BYTES = 256 * 2**20
_UNATTENDED = {"PYTHONIOENCODING": "utf-8:backslashreplace", "PYTHONBREAKPOINT": "0"}
_START = "import sys; from calltape.replay.child.main import main; main(sys.argv[3:])"


@dataclass
class ReplayRun:
    """One run of the user's code against a tape."""

    replayed: Conversation  # its last request may have had no answer
    numbers: list[int] = field(default_factory=list)  # for each of its rounds, the one on the tape; 0 past the end
    served: set[int] = field(default_factory=set)  # rounds of the tape
    runs: dict[str, Event] = field(default_factory=dict)  # what stood in for each run, by its id
    stop: Event | None = None  # None where the program ended by itself
    companions: list[str] = field(default_factory=list)
    output: str = ""
    broke_off: str = ""  # how the loop was left, if by neither a return nor a crash
    sandbox: str = ""  # such as "namespaces" or "Landlock, network open"; empty for none
    place: tuple[str, int] | None = None  # the line of the user's that last ran a tool, or else sent a request
    ends_on_new_line: bool = False  # the request past the tape's end came from a line that had sent no other
    other_python: str = ""  # the one that it ran in, unless that is known to be the recorded one


def play(
    job: Job, recorded: Scope, timeout: float, cancel: threading.Event | None, warm: ForkServer | None
) -> ReplayRun:
    """Runs a job in a child process. Raises InputError where the target cannot be run."""
    with tempfile.TemporaryDirectory(prefix="calltape-", ignore_cleanup_errors=True) as name:
        folder = Folder(name)
        folder.put(job)
        if job.debug_round:
            abort_reason = _attend(_start(job, folder, 0, None))
        else:
            child = _start(job, folder, timeout + 10 * _GRACE_SECONDS, warm)
            abort_reason = _watch(child, folder, timeout, cancel or threading.Event())
        if folder.no_sandbox.exists():
            raise NoSandboxError.because(folder.no_sandbox.read_text("utf-8"))
        sandbox = folder.sandbox.read_text("utf-8") if folder.sandbox.exists() else ""
        other_python = interpreter.if_not_recorded(job.target, recorded.entry)
        return replace(_collect(folder, recorded, abort_reason), sandbox=sandbox, other_python=other_python)


def _start(job: Job, folder: Folder, last_resort: float, warm: ForkServer | None) -> Child:
    options = command_line.parse(job.target.command).options if job.target.command else []
    attended, arguments = bool(job.debug_round), [str(folder.path), str(last_resort)]
    environment = {name: value for name, value in os.environ.items() if name != "CALLTAPE_STARTUP"}
    environment |= {"OTEL_SDK_DISABLED": "true"} | ({} if attended else _UNATTENDED)
    with folder.output.open("wb") as output:
        if warm and not options and warm.start(arguments, job.target, environment):
            return warm
        interpreter.check(job.target, environment)
        return subprocess.Popen(
            interpreter.command_for(job.target, _START, options, arguments),
            cwd=job.target.cwd,
            env=environment,
            stdin=None if attended else subprocess.DEVNULL,
            stdout=sys.__stderr__ if attended else output,
            stderr=subprocess.STDOUT,
            start_new_session=not attended,
        )


def _watch(child: Child, folder: Folder, timeout: float, cancel: threading.Event) -> str:
    """Waits for the child, and kills all that it started. Returns the reason to give if it logged no end."""
    ended = threading.Event()

    def wait() -> None:  # a wait with a time limit would poll
        child.wait()
        ended.set()

    threading.Thread(target=wait, daemon=True).start()
    try:
        if _ends(ended, folder, timeout, cancel):
            return _ABRUPT.format(child.returncode)
        where = _whereabouts(child, folder)
        if _floods(folder):
            return f"Your code printed more than {_MOST_OUTPUT_BYTES // 2**20} MB{where}."
        return f"Your code was still running after {timeout:g} s{where}. " + hint("timeout")
    finally:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                child.send_signal(signal.SIGTERM)
            else:
                os.killpg(child.pid, signal.SIGKILL)
        ended.wait()


def _attend(child: Child) -> str:
    while child.returncode is None:
        with suppress(KeyboardInterrupt):  # it is the debugger's
            child.wait()
    return _ABRUPT.format(child.returncode)


def _ends(ended: threading.Event, folder: Folder, timeout: float, cancel: threading.Event) -> bool:
    deadline = time.monotonic() + timeout
    while (now := time.monotonic()) < deadline and not cancel.is_set() and not _floods(folder):
        if ended.wait(_POLL_SECONDS):
            return True
        if folder.over.exists():
            deadline = min(deadline, now + _GRACE_SECONDS)
    return False


def _floods(folder: Folder) -> bool:
    return folder.output.stat().st_size > _MOST_OUTPUT_BYTES


def _whereabouts(child: Child, folder: Folder) -> str:
    if sys.platform == "win32" or folder.over.exists() or not folder.stacks.exists():
        return ""
    child.send_signal(signal.SIGQUIT)  # it writes down its stacks
    time.sleep(5 * _POLL_SECONDS)
    stacks = folder.with_real_paths(folder.stacks.read_text("utf-8", "replace"))
    frames = re.findall(r'File "(.+)", line (\d+) in', stacks)
    own = ((file, line) for file, line in frames if file != "<string>" and is_user_code(file))
    return next((f", at line {line} of {file}" for file, line in own), "")


def _collect(folder: Folder, recorded: Scope, abort_reason: str) -> ReplayRun:
    events = events_in(folder)
    notes = events.notes
    if unusable := next((note for note in notes if note.kind == "unusable"), None):
        raise InputError(unusable.reason)
    end = next((note for note in notes if note.kind == "end"), None)
    stop = next((note for note in notes if note.kind == "stop"), None)
    if not (stop or end):
        stop = Event("stop", ending="blocked", reason=abort_reason)
    requests = [note for note in notes if note.kind == "request"]
    runs = {note.id: note for note in notes if note.kind == "run"}
    # The recorder may have stitched the requests into other conversations than it once did.
    ours = {note.conversation for note in requests}
    scopes = [scope for conversation, scope in events.scopes.items() if conversation in ours]
    recording = Recording(
        os.urandom(16).hex(),
        _scope(recorded, scopes, stop, end.error if end else None),
        [events.exchanges[note.id] for note in requests],
        [run for run in events.runs.values() if run.id in runs],
        [action for conversation, action in events.actions if conversation in ours],
    )
    return ReplayRun(
        read(recording),
        [note.round for note in requests],
        {note.round for note in requests if note.served},
        runs,
        None if stop and stop.ending == "moved_on" else stop,
        list(dict.fromkeys(note.id for note in notes if note.kind == "companion")),
        _end_of(folder),
        last.broke_off if (last := stop or end) else "",
        place=next((note.place for note in [*reversed(runs.values()), *reversed(requests)] if note.place), None),
        ends_on_new_line=any(note.from_new_line for note in requests),
    )


def _scope(recorded: Scope, scopes: list[Scope], stop: Event | None, escaped: Failure | None) -> Scope:
    """Builds the replay's scope. It leaves out what happened after the replay was stopped or the scope had ended."""
    scope = replace(scopes[0] if scopes else Scope(), incomplete=recorded.incomplete)
    scope.caught = {round_id: error for each in scopes for round_id, error in each.caught.items()}
    if stop and stop.ending != "moved_on":
        return replace(scope, error=None, ended_at=None, returned=False, left=False)
    own = next((each.error for each in scopes if each.error), None)
    error = own or (None if scope.explicit or stop else escaped)
    return replace(scope, error=error, entry=None if stop else scope.entry)


def _end_of(folder: Folder) -> str:
    with folder.output.open("rb") as file:
        file.seek(max(0, folder.output.stat().st_size - _OUTPUT_BYTES))
        return folder.with_real_paths(file.read().decode("utf-8", "replace"))
