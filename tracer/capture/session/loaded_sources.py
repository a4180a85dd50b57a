"""Keeps the hashes of the user's source files that this process has loaded.

A file is read once. If it was edited after the process started, it is not known which text ran, and its hash says so.
"""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from calltape.tracer.redaction.redactor import Redactor
from calltape.tracer.sources import hashes
from calltape.tracer.user_code import is_user_code

_MOST_FILES = 300  # every conversation keeps the list
_RECHECK_SECONDS = 1.0  # a program may reload a file that was edited


class LoadedSources:
    """Threads share it without a lock: each mapping is replaced when it grows, and is never changed."""

    def __init__(self, root: str, *, may_be_edited: bool = True) -> None:
        self._root = root
        self._unedited_since = _STARTED_AT if may_be_edited else float("inf")
        self._files: dict[str, str] = {}  # by the name that Python has for a file, its hash
        self._modules: set[str] = set()
        self._checked_at = time.monotonic()
        self._parsed: dict[str, hashes.SourceFile] = {}
        self._shown: tuple[object, object, dict[str, str]] = None, None, {}  # with the files and rules it was made of

    def current(self, redactor: Redactor, running: Iterable[str] = ()) -> dict[str, str]:
        """Gives the value for `Scope.source_hashes`. It is the same object until there is news.

        `running` names files whose code is running, since one that was executed without an import is in no module.
        """
        self._add(running)
        if len(sys.modules) != len(self._modules):
            modules = sys.modules.copy()
            self._add(sorted(filter(None, (_file_of(modules[name]) for name in modules.keys() - self._modules))))
            self._modules = set(modules)
        if time.monotonic() - self._checked_at > _RECHECK_SECONDS:
            self._checked_at = time.monotonic()
            if edited := [file for file, known in self._files.items() if known and not self._is_unedited(file)]:
                self._files = self._files | dict.fromkeys(edited, hashes.UNKNOWN)
        files, rules = self._files, redactor.fingerprints
        if self._shown[0] is not files or self._shown[1] != rules:
            self._shown = files, rules, {redactor.text(self.path_of(file)): known for file, known in files.items()}
        return self._shown[2]

    def path_of(self, file: str) -> str:
        """Gives the path from the working folder, by which a recording knows a file."""
        with suppress(ValueError):  # it is on another drive
            return Path(os.path.relpath(Path(self._root, file), self._root)).as_posix()
        return Path(file).name

    def function(self, file: str, name: str, first_line: int) -> hashes.Function | None:
        """Finds a function in a file, if that is still the text that was loaded."""
        if not self._is_unedited(file):
            return None
        if file not in self._parsed:
            self._parsed[file] = hashes.SourceFile(hashes.read(Path(self._root, file)) or b"")
        return self._parsed[file].function(name, first_line)

    def _add(self, files: Iterable[str]) -> None:
        for file in files:
            if file in self._files or file.startswith("<"):  # no file holds the code of `python -c`
                continue
            if len(self._files) >= _MOST_FILES:
                self._files = self._files if "..." in self._files else self._files | {"...": hashes.UNKNOWN}
            elif Path(file).parent != Path(sys.executable).parent:  # not an installed script, such as pytest
                data = hashes.read(Path(self._root, file))
                known = hashes.file_hash(data) if data is not None and self._is_unedited(file) else hashes.UNKNOWN
                self._files = self._files | {file: known}

    def _is_unedited(self, file: str) -> bool:
        with suppress(OSError, ValueError):
            status = Path(self._root, file).stat()
            return max(status.st_mtime, status.st_ctime) <= self._unedited_since
        return False


def _file_of(module: object) -> str | None:
    """Gives the file of a module of the user's. Looking at a lazy module in the usual way would run its code."""
    members = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
    file, name = members.get("__file__"), members.get("__name__")
    return file if type(file) is str and type(name) is str and is_user_code(file, name) else None


def _process_start() -> float:
    """Gives the time at which this process started. Where the system does not tell, the present stands in."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError, IndexError):
            if ticks := int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19]):
                age = time.clock_gettime(time.CLOCK_BOOTTIME) - (ticks + 1) / os.sysconf("SC_CLK_TCK")  # rounded down
                return time.time() - age
    return time.time()


_STARTED_AT = _process_start()
