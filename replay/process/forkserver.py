"""Starts the children of many replays from one interpreter that has the SDKs imported, which is most of a start.

That interpreter never runs the user's code. Each child is a fork of it, and as much alone as one started cold.
"""

import gc
import importlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from calltape.replay.process import interpreter
from calltape.replay.process.job import Folder, Target

AVAILABLE = sys.platform == "linux"  # elsewhere a fork without an exec is unsafe, or there is none
_START = """
import sys
from calltape.replay.child.main import main
from calltape.replay.process.forkserver import serve
python_path = sys.argv[1:]
serve()
main(python_path)
"""


class ForkServer:
    """A fork server for one replay at a time. From `start` to the end of `wait` it acts as the child's `Popen`."""

    def __init__(self) -> None:
        self._server: subprocess.Popen[bytes] | None = None
        self._cwd, self._command = "", list[str]()
        self.pid = 0
        self.returncode: int | None = None

    def start(self, arguments: list[str], target: Target, environment: Mapping[str, str]) -> bool:
        """Forks a child with the arguments of `child.main`. Returns False if it has to be started afresh instead."""
        cwd, command = target.cwd, interpreter.command_for(target, _START)
        if command != self._command:  # another Python, or other folders to import from
            self.close()
        if self._server and cwd != self._cwd and environment.get("PYTHONPATH"):  # which may be relative
            return False
        if not self._server:
            interpreter.check(target, environment)
            self._cwd, self._command, pipe = cwd, command, subprocess.PIPE
            self._server = subprocess.Popen(
                command, 0, None, pipe, pipe, subprocess.DEVNULL, cwd=cwd, env=environment, start_new_session=True
            )
        assert self._server.stdin
        with suppress(BrokenPipeError), open(self._server.stdin.fileno(), "wb", closefd=False) as orders:
            orders.write(json.dumps([arguments, cwd, dict(environment)]).encode() + b"\n")
        self.pid, self.returncode = self._number() or 0, None
        return self.pid > 0

    def wait(self) -> int:
        if self.returncode is None:
            code = self._number()
            self.returncode = -1 if code is None else code
        return self.returncode

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def _number(self) -> int | None:
        """The server's next line; None once it is gone."""
        assert self._server
        assert self._server.stdout
        return int(line) if (line := self._server.stdout.readline()) else None

    def close(self) -> None:
        if self._server:
            with self._server:
                self._server.kill()
        self._server = None


def serve() -> None:
    """Forks a child for each order, and returns only there. The child writes its pid, and the server its exit code."""
    libraries: list[str] = []
    with os.fdopen(os.dup(0), "rb") as orders, os.fdopen(os.dup(1), "wb", 0) as numbers:
        with Path(os.devnull).open("r+b") as nothing:
            os.dup2(nothing.fileno(), 0)
            os.dup2(nothing.fileno(), 1)
        for line in orders:
            arguments, cwd, environment = json.loads(line)
            for name in libraries:
                with suppress(Exception):  # the program's own import will fail, and say why
                    importlib.import_module(name)
            gc.freeze()
            folder = Folder(arguments[0])
            if not (child := os.fork()):
                os.setsid()
                numbers.write(b"%d\n" % os.getpid())
                _move_in(folder, cwd, environment)
                sys.argv[1:] = arguments
                return
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            libraries = folder.libraries.read_text("utf-8").split() if folder.libraries.exists() else []
            numbers.write(b"%d\n" % code)
    sys.exit()


def _move_in(folder: Folder, cwd: str, environment: dict[str, str]) -> None:
    with folder.output.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
