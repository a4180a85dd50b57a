"""Makes the throwaway copy of a project in which a program runs under Landlock.

The copy has the project's whole path below a new root. Whatever is not copied is a link to the original, so the program
can read all that it could before: the folders around the project, its dependencies, and the rest of a large project.
"""

import os
import shutil
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from os.path import exists, isabs, lexists, realpath
from pathlib import Path
from types import ModuleType

from calltape.replay.process.job import Job
from calltape.replay.sandbox.policy import Policy
from calltape.tracer.user_code import is_user_code

_MOST_ENTRIES = 2000
_MOST_BYTES = 256 * 2**20
_NEVER_COPIED = {".git", ".calltape", ".mypy_cache", ".ruff_cache", ".tox", "node_modules"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_KERNEL_FOLDERS = [Path("/proc"), Path("/sys"), Path("/dev")]


def make(policy: Policy) -> None:
    """Copies the project, starting with what is nearest to the working folder."""
    copier = _Copier(policy)
    way_up = dict.fromkeys(folder for start in policy.starts for folder in (start, *start.parents))
    copier.folders.extend(folder for folder in way_up if not any(map(folder.is_relative_to, policy.real)))
    for folder in copier.folders:
        copier.place_of(folder).mkdir(parents=True, exist_ok=True)
    while copier.folders:
        copier.fill(copier.folders.popleft())


def move_into(root: Path, job: Job) -> Job:
    """Points the job and all imports at the copy, so that files beside `__file__` can be written too."""
    finder, target = _CopyFinder(root), job.target
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    file, command = finder.moved(target.file), tuple(map(finder.moved, target.command))
    return replace(job, target=replace(target, cwd=str(Path.cwd()), file=file, command=command))


class _CopyFinder:
    """Loads each of the user's modules from the copy, also one that an editable install finds by its real path."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)

    def moved(self, word: str) -> str:
        if not isabs(word) or word.startswith(self._root) or not is_user_code(word):  # noqa: PTH117
            return word
        return place if exists(place := self._root + realpath(word)) else word  # noqa: PTH110 (it never raises)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and is_user_code(spec.origin, name):
            return spec_from_file_location(name, self.moved(spec.origin))
        return spec


class _Copier:
    def __init__(self, policy: Policy) -> None:
        self.folders = deque[Path]()  # those that have been made, and are still empty
        self._root, self._projects = policy.folder.copy, policy.projects
        self._linked = {policy.folder.path, *policy.real, *_KERNEL_FOLDERS}
        self._entries_left, self._bytes_left = _MOST_ENTRIES, _MOST_BYTES

    def place_of(self, path: str | Path) -> Path:
        return Path(f"{self._root}{path}")

    def fill(self, folder: Path) -> None:
        in_project = any(map(folder.is_relative_to, self._projects))
        with suppress(PermissionError, FileNotFoundError):
            for entry in sorted(folder.iterdir()):
                if not lexists(place := self.place_of(entry)) and not (in_project and self._copy(entry, place)):
                    place.symlink_to(entry)

    def _copy(self, entry: Path, place: Path) -> bool:
        """Copies one entry, and tells whether it did."""
        if entry.name in _NEVER_COPIED or entry in self._linked:
            return False
        try:
            if entry.is_symlink():
                place.symlink_to(self.place_of(realpath(entry)))
                return True
            return self._copy_folder(entry, place) if entry.is_dir() else self._copy_file(entry, place)
        except OSError:
            place.unlink(missing_ok=True)
            return False

    def _copy_folder(self, folder: Path, place: Path) -> bool:
        names = os.listdir(folder)  # noqa: PTH208 (only the names are needed)
        if len(names) > self._entries_left or not _ENVIRONMENT_MARKS.isdisjoint(names):
            return False
        self._entries_left -= len(names)
        place.mkdir()
        self.folders.append(folder)
        return True

    def _copy_file(self, file: Path, place: Path) -> bool:
        if not file.is_file() or (size := file.stat().st_size) > self._bytes_left:
            return False
        self._bytes_left -= size
        shutil.copy2(file, place)
        return True
