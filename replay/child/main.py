"""The process in which a program is replayed.

None of its code runs before the sandbox, the player and the guard on connections and new programs are in place. They
stay until the process is gone.
"""

import atexit
import faulthandler
import gc
import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from calltape.replay.child import dummy_keys, google_credentials, run_target
from calltape.replay.child.player import Player
from calltape.replay.child.stdin import Keyboard
from calltape.replay.plan.headers import secrets_in
from calltape.replay.process.event_log import Transcript
from calltape.replay.process.job import EXITED, Event, Folder, Job
from calltape.replay.safety.io_guard import IoGuard
from calltape.replay.sandbox import confine
from calltape.tracer.capture import launcher, lifecycle
from calltape.tracer.capture.session import live_round, uncaught_exceptions
from calltape.tracer.capture.session.interceptor import Interceptor
from calltape.tracer.capture.session.model_call import ModelCall
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.tool_invocation import ToolInvocation
from calltape.tracer.errors import CalltapeError
from calltape.tracer.failsafe import Halt
from calltape.tracer.model import Failure
from calltape.tracer.serialize.exceptions import failure_of
from calltape.tracer.user_code import CALLTAPE_FILE, is_installed

_SHARED = {"openai", "anthropic", "httpx", "httpx2", "httpcore", "httpcore2", "pydantic"}
_FOLDER = "CALLTAPE_REPLAY"


def main(python_path: list[str]) -> None:
    """Runs a replay. The command line gives its folder, and the seconds after which this process ends itself.

    The program's folders go on `sys.path` only in the sandbox, as a module there may hide one that a library imports.
    """
    folder, seconds = Folder(sys.argv[1]), float(sys.argv[2])
    job, transcript = folder.job(), Transcript(folder)
    if job.sandbox:
        job = confine.enter(job, folder)
    sys.path[:0] = python_path
    try:
        player = _start(job, folder, transcript)
    except CalltapeError as error:
        transcript.note(Event("unusable", reason=str(error)))
        return
    stacks = folder.stacks.open("wb")
    if sys.platform != "win32":
        faulthandler.register(signal.SIGQUIT, stacks)
    if seconds:
        faulthandler.dump_traceback_later(seconds, file=stacks, exit=True)
    os.environ.update(launcher.environment_for(f"{__name__}:start_below"), **{_FOLDER: str(folder.path)})
    dummy_keys.supply(player.track.conversation)
    google_credentials.supply(player.track.conversation)
    runtime.redactor.learn(dummy_keys.DUMMY)  # the tape has a mask wherever the real key stood
    for secret in secrets_in(job.headers):
        runtime.redactor.learn(secret)
    keyboard = Keyboard(job.turns, player)
    keyboard.install()
    ending = _Ending(folder, transcript, player)
    atexit.register(ending.at_exit)
    gc.freeze()  # so that the program's collections need not walk calltape and the tapes
    ending.run(job, keyboard)


def _start(job: Job, folder: Folder, transcript: Transcript) -> Player:
    player = Player(job, folder, transcript)
    runtime.redactor = player.redactor
    if folder.copy.exists():
        player.redactor.with_real_paths = folder.with_real_paths
    entry = [job.target.file] if job.target.file else ["-m", job.target.module]
    lifecycle.start_replay(player, transcript, [entry, job.target.command], player.halting)
    io_guard = IoGuard(job.allow_io, lambda: player.runs_real_tool, player.refuse)
    player.reaches = io_guard.permits_url
    io_guard.install()
    player.watch()
    if job.debug_round:
        from calltape.replay.child.debugger import break_after_reply

        player.before_reply = lambda number: break_after_reply(number, folder) if number == job.debug_round else None
    return player


def start_below() -> None:
    """The start-up hook of a Python program that the replayed one may start. It gets no reply, and runs no tool."""
    try:
        folder = Folder(os.environ[_FOLDER])
        transcript = Transcript(folder)
        lifecycle.start_replay(_Below(folder, transcript), transcript)
        atexit.unregister(lifecycle.stop)
    except Exception:
        traceback.print_exc()
        os._exit(1)  # Python would go on without it


class _Below(Interceptor):
    """Stops a program that the replayed one has started, when it calls a model or runs a tool."""

    def __init__(self, folder: Folder, transcript: Transcript) -> None:
        self._folder, self._transcript, self._allowed = folder, transcript, folder.job().allow

    def answer(self, call: ModelCall) -> NoReturn:
        self._stop("calls a model")

    def stand_in(self, run: ToolInvocation) -> None:
        if run.part.name not in self._allowed:
            self._stop(f"runs {run.part.name}")

    def _stop(self, deed: str) -> NoReturn:
        reason = f"A program that your code started {deed}, but a replay serves only your code's own process."
        self._transcript.note(Event("stop", ending="blocked", reason=reason))
        self._folder.over.touch()
        raise Halt(reason)


class _Ending:
    def __init__(self, folder: Folder, transcript: Transcript, player: Player) -> None:
        self._folder, self._transcript, self._player, self._process = folder, transcript, player, os.getpid()
        self._error: Failure | None = None
        self._broke_off: str | None = None

    def run(self, job: Job, keyboard: Keyboard) -> None:
        try:
            run_target.run(job, self._player, keyboard)
        except run_target.Unusable as error:
            self._transcript.note(Event("unusable", reason=str(error)))
        except SystemExit as error:
            self._broke_off = EXITED if error.code else ""
            if isinstance(error.code, str):
                print(error.code, file=sys.stderr)
        except BaseException as error:
            if not self._player.stopped:
                print(self._folder.with_real_paths(_as_python_prints(error)), end="", file=sys.stderr)
                uncaught_exceptions.record(error)
                self._broke_off = "" if isinstance(error, Exception) else f"Your code ends with {type(error).__name__}."
                self._error = runtime.redactor.failure(failure_of(error))
        if self._error or self._player.track.is_over:  # otherwise a thread may still be at it
            self._note()

    def at_exit(self) -> NoReturn:
        """Ends the process before recording stops, since a thread that lingers could then reach the model."""
        try:
            self._note()
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            self._folder.libraries.write_text("\n".join(_libraries()), "utf-8")
        finally:
            os._exit(0)

    def _note(self) -> None:
        live_round.catch_up(None)
        if os.getpid() == self._process:
            self._player.ended(crashed=bool(self._error))
            broke_off = self._player.unwound() if self._broke_off is None else self._broke_off
            self._transcript.note(Event("end", error=self._error, broke_off=broke_off))
            self._folder.over.touch()


def _as_python_prints(error: BaseException) -> str:
    """Gives a traceback without the frames that only a replay has."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not (CALLTAPE_FILE.search(frame.filename) or frame.filename == "<frozen runpy>")
    ]
    return "".join(report.format())


def _libraries() -> list[str]:
    """The SDKs' modules that the program has imported, if importing them before it runs would change nothing."""
    if any(name.startswith("AZURE_OPENAI_") for name in os.environ):  # read on import, perhaps after a .env file
        return []
    shared = {name: module for name, module in sys.modules.copy().items() if name.partition(".")[0] in _SHARED}
    installed = all(is_installed(str(getattr(shared[name], "__file__", ""))) for name in _SHARED & shared.keys())
    return list(shared) if installed else []
