"""Runs a command with a hook of ours at the start of each Python, and otherwise as if it had been run directly."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from calltape.tracer.capture import python_path
from calltape.tracer.errors import InputError

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_SENT_BY_KERNEL = 0x80


def environment_for(hook: str) -> dict[str, str]:
    """Makes the environment in which Python runs `hook`, a `module:function` of calltape's, at start-up.

    Child processes inherit it. In one that drops PYTHONPATH, calltape.pth starts the hook.
    """
    return {**os.environ, **python_path.with_startup(), "CALLTAPE_STARTUP": hook}


def with_callers_locale(environment: Mapping[str, str]) -> dict[str, str]:
    """Undoes the LC_CTYPE that our own Python sets under the C locale. It would change how other programs read text."""
    with suppress(OSError):
        inherited = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        locale = dict(each.partition("=")[::2] for each in inherited if each.startswith("LC_CTYPE="))
        return {name: value for name, value in environment.items() if name != "LC_CTYPE"} | locale
    return dict(environment)


def run(command: Sequence[str], environment: Mapping[str, str], meanwhile: Callable[[], object]) -> int:
    """Runs a command with our streams and signals. Returns its exit code, or minus the signal that ended it.

    On Linux, `meanwhile` is called about once a second. Raises InputError if the command cannot be started.
    """
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_THE_KEYBOARD and _in_foreground()):
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays ignored for the child.
    before = {n: signal.signal(n, pass_on) for n in numbers if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        child = _start(command, environment)
        for number in early:
            child.send_signal(number)
        return _wait(child, [number for number in before if number.name in _FROM_THE_KEYBOARD], meanwhile)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _start(command: Sequence[str], environment: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        lacks_shebang = error.errno == errno.ENOEXEC and sys.platform != "win32"
        if lacks_shebang:  # a shell would run such a script itself
            return _start(["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]], environment)
        raise InputError(f"{command[0]} cannot be started: {error.strerror}. Check its first line.") from error


def _wait(child: "subprocess.Popen[bytes]", keys: list[signal.Signals], meanwhile: Callable[[], object]) -> int:
    """Waits for the child. Linux names a signal's sender, so one from a process is not taken for a key press."""
    if sys.platform == "linux":
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited := [*keys, signal.SIGCHLD])
        try:
            while child.poll() is None:
                if (got := signal.sigtimedwait(awaited, 1)) and got.si_signo in keys and got.si_code != _SENT_BY_KERNEL:
                    child.send_signal(got.si_signo)
                elif not got:
                    meanwhile()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return child.wait()


def _in_foreground() -> bool:
    """Tells whether the terminal signals the child itself, which must not get a key press twice."""
    if sys.platform == "win32":
        return True
    with suppress(OSError), Path(os.ctermid()).open("rb", 0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def end_as(code: int) -> NoReturn:
    """Exits with a code, or dies of the signal that a negative one names, so that a shell sees what it would have."""
    if code < 0:
        sys.stderr.flush()
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code if code >= 0 else 128 - code)
