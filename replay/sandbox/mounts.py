"""Rebuilds the file tree of a new mount namespace, with every path where it was.

All of it is made read-only. Each covered folder then gets an overlay, which shows the real files and keeps changes in
memory. A socket that is seen through an overlay leads nowhere.
"""

import errno
import os
import re
import shutil
import stat
import struct
import tempfile
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from calltape.replay.sandbox import libc

_READ_ONLY, _NO_DEVICES = 1, 4  # a disk or a serial port can be written to on a read-only mount too
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_AT_CWD, _AT_RECURSIVE, _CLONE, _FROM_DESCRIPTOR = -100, 0x8000, 1, 4
_SERVICES = Path("/run")
_NO_SERVICES = [_SERVICES / name for name in ("secrets", "media", "current-system", "opengl-driver")]
# For a folder that has to be put together entry by entry:
_MOST_ENTRIES = 2000
_MOST_COPIED_BYTES = 64 * 2**20


class Tree(ExitStack):
    """Makes the tree read-only at once. When the block ends, the `real` paths are put back as they were."""

    def __init__(self, scratch: Path, real: Iterable[Path]) -> None:
        super().__init__()
        libc.call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)  # or these mounts would appear outside too
        self._above_mounts = {folder for point in _mount_points() for folder in point.parents}
        for path in sorted(filter(Path.exists, real), reverse=True):
            self.callback(_attach, _clone(path), path)
        libc.call(
            "mount_setattr", _AT_CWD, "/", _AT_RECURSIVE, struct.pack("4Q", _READ_ONLY | _NO_DEVICES, 0, 0, 0), 32
        )
        _mount("tmpfs", scratch)
        self._memory = self._pinned(scratch)

    def hide_services(self, sockets: Iterable[Path]) -> None:
        """Empties /run, and closes the sockets that are elsewhere."""
        for path in sockets:
            with suppress(FileNotFoundError):  # its server has just ended
                libc.call("mount", os.devnull, path, None, _BIND, None)
        kept = {path: _clone(path) for path in filter(os.path.isdir, _NO_SERVICES)}
        if _SERVICES.is_dir():
            _mount("tmpfs", _SERVICES)
        for path, clone in kept.items():
            _attach(clone, path)

    def cover(self, folders: Collection[Path], if_possible: Iterable[Path]) -> None:
        """Covers folders. One that lies in another gets its own overlay, as those between may be another user's."""
        originals = {folder: self._pinned(folder) for folder in {*folders, *if_possible} - {Path("/")}}
        for folder in sorted(originals):  # a folder comes before those inside it
            with suppress(*() if folder in folders else (OSError,)):
                self._cover(folder, originals[folder])

    def _cover(self, folder: Path, original: Path) -> None:
        """`original` leads to the folder's real content, which an outer folder's cover may have hidden."""
        if folder in self._above_mounts:
            self._cover_each_entry(folder, original)
            return
        upper, work = (self._memory / Path(tempfile.mkdtemp(dir=self._memory)).name for _ in range(2))
        upper.chmod(original.stat().st_mode)
        lower = os.open(original, os.O_PATH)
        try:
            _mount("overlay", folder, f"lowerdir=/proc/self/fd/{lower},upperdir={upper},workdir={work},userxattr")
        finally:
            os.close(lower)

    def _cover_each_entry(self, folder: Path, original: Path) -> None:
        """Puts a folder together in memory, since an overlay cannot show a mount that is inside it.

        Files cannot have overlays, so they are copied, smallest first. What is too large for that is read-only.
        """
        sizes = {entry: _size_of(entry) for entry in original.iterdir()}
        if len(sizes) > _MOST_ENTRIES:
            raise OSError(errno.E2BIG, f"{folder} has too many entries")
        _mount("tmpfs", folder, f"mode={stat.S_IMODE(original.stat().st_mode):o}")
        room = _MOST_COPIED_BYTES
        for entry in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[entry]
            with suppress(OSError):  # the program could not have read it either
                self._cover_entry(folder / entry.name, entry, may_copy=room >= 0)

    def _cover_entry(self, path: Path, original: Path, *, may_copy: bool) -> None:
        with suppress(OSError):
            if original.is_dir() and not original.is_symlink():
                path.mkdir()
                return self._cover(path, original)
            if original.is_symlink() or (original.is_file() and may_copy):
                shutil.copy2(original, path, follow_symlinks=False)
                return None
        if original.is_dir() or original.is_file():
            _attach(_clone(original), path)  # read-only, as the whole tree is by now
        return None

    def _pinned(self, folder: Path) -> Path:
        """Gives a path that leads to the folder whatever is mounted over it later, and that needs no quoting."""
        self.callback(os.close, descriptor := os.open(folder, os.O_PATH))
        return Path(f"/proc/self/fd/{descriptor}")


def renew_terminals() -> None:
    """Lets the program open terminals of its own, and no others."""
    with suppress(FileNotFoundError):
        _mount("devpts", Path("/dev/pts"), "newinstance,ptmxmode=0666")
        libc.call("mount", "/dev/pts/ptmx", "/dev/ptmx", None, _BIND, None)


def _mount_points() -> list[Path]:
    names = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), name) for name in names)
    return [Path(os.fsdecode(name)) for name in unescaped]


def _size_of(entry: Path) -> int:
    try:
        return entry.lstat().st_size
    except OSError:
        return 0


def _mount(kind: str, path: Path, options: str | None = None) -> None:
    libc.call("mount", kind, path, kind, 0, options)


def _clone(path: Path) -> int:
    """Gives a descriptor for a path as it is mounted now, which `_attach` can put back later."""
    return libc.call("open_tree", _AT_CWD, path, _CLONE | _AT_RECURSIVE | os.O_CLOEXEC)


def _attach(clone: int, path: Path) -> None:
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.mkdir() if stat.S_ISDIR(os.fstat(clone).st_mode) else path.touch()
        libc.call("move_mount", clone, "", _AT_CWD, path, _FROM_DESCRIPTOR)
    finally:
        os.close(clone)
