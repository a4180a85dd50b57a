"""Starts the child's Python, which may be another environment's. That one must have this very release of calltape."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from calltape.replay.process.job import Target
from calltape.tracer.capture import interpreters
from calltape.tracer.errors import InputError
from calltape.tracer.model import Entry
from calltape.version import __version__

# Any Python can run this.
_ASK = """
import sys
sys.path[:] = filter(None, sys.path)
try:
    from calltape.version import __version__
except Exception:
    __version__ = getattr(sys.modules.get("calltape"), "__version__", "")
sys.stdout.write("\\0".join(["", sys.prefix, __version__, ""]))
"""
_ANSWER_SECONDS = 60
_OTHER = f"To replay in another Python, set {interpreters.VARIABLE} to its path."


def command_for(target: Target, start: str, options: Sequence[str] = (), arguments: Sequence[str] = ()) -> list[str]:
    """Gives the command that runs the source in `start`. The folders for it to put on `sys.path` follow its arguments.

    They are not given as PYTHONPATH, since a sitecustomize in one of them would run outside the sandbox.
    """
    return [target.python or sys.executable, *options, "-P", "-u", "-c", start, *arguments, *_path_for(target)]


def _path_for(target: Target) -> list[str]:
    """Gives what goes to the front of `sys.path`. A folder that is new on today's PYTHONPATH stays the first."""
    given = os.environ.get("PYTHONPATH")
    today = [os.path.normpath(Path(target.cwd, folder)) for folder in given.split(os.pathsep)] if given else []
    if set(target.python_path) <= set(today):
        return []
    return [*(folder for folder in today if folder not in target.python_path), *target.python_path]


def if_not_recorded(target: Target, entry: Entry | None) -> str:
    """Gives the target's Python, unless it is known to be the one that was recorded."""
    is_recorded = entry and entry.python and entry.python == (target.python or os.path.normpath(sys.executable))
    return "" if is_recorded else target.python or sys.executable


def check(target: Target, environment: Mapping[str, str]) -> None:
    """Raises InputError if the target's Python is another one, and cannot replay."""
    if not (python := target.python):
        return
    start = f"Nothing was replayed, as your program's Python, {python},"
    try:
        done = subprocess.run(
            [python, "-c", _ASK],
            cwd=target.cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_SECONDS,
        )
    except FileNotFoundError as error:
        raise InputError(f"{start} is gone. Make its environment again. {_OTHER}") from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{start} does not start: {getattr(error, 'strerror', 'it hangs')}. {_OTHER}") from error
    match os.fsdecode(done.stdout).split("\0"):
        case [_, prefix, version, _] if version != __version__:
            has = f"has calltape {version}" if version else "has no calltape"
            advice = interpreters.what_to_install(prefix, replacing=bool(version))
            raise InputError(f"{start} {has}. {advice} {_OTHER}")
        case [_, _, _, _]:
            return
    raise InputError(f"{start} does not start: it ends with code {done.returncode}. {_OTHER}")
