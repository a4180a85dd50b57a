"""Decides what one replay's sandbox covers, and what it leaves open."""

from contextlib import suppress
from dataclasses import dataclass
from os.path import expanduser, isfile, lexists, realpath  # unlike those of Path, they never raise
from pathlib import Path

from calltape.replay.process import command_line
from calltape.replay.process.job import Folder, Job, Target
from calltape.tracer.capture.interpreters import project_around

DEVICES = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")]
_SQLITE, _WAL_VERSIONS = b"SQLite format 3\0", b"\2\2"


@dataclass(frozen=True)
class Policy:
    """All of its paths are absolute, and have no symbolic links in them."""

    folder: Folder  # the replay's own, through which the child reports
    starts: list[Path]  # the working folder, and that of the program's file
    real: list[Path]  # the files, folders, devices and sockets that the user has let the program change
    network: bool
    openings: list[str]  # the last two, in words

    @property
    def projects(self) -> list[Path]:
        return [project_around(folder) for folder in self.starts]


def policy_for(job: Job, folder: Folder) -> Policy:
    cwd = Path(job.target.cwd).resolve()
    paths = {name: path for name in job.allow_io if (path := _path_named(name, cwd))}
    files = [name for name, path in paths.items() if not path.is_socket()]
    network = bool(job.allow or set(job.allow_io) - set(files))
    real = [*paths.values(), *(log for path in paths.values() if path.is_file() for log in _write_ahead_log(path))]
    openings = ["network open"] * network + [f"real writes to {name}" for name in files]
    return Policy(folder, [cwd, *_folder_of_program(job.target, cwd)], real, network, openings)


def _path_named(name: str, cwd: Path) -> Path | None:
    """Gives the path that an `allow_io` name stands for. A folder needs a slash, as a host may have the same name."""
    path = Path(realpath(cwd / expanduser(name)))  # noqa: PTH111
    return path if isfile(path) or ("/" in name and lexists(path)) else None  # noqa: PTH113


def _write_ahead_log(path: Path) -> list[Path]:
    """Makes the two files beside a SQLite database in WAL mode. Its commits would be lost if they were not real too."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(_SQLITE)) == _SQLITE and file.read(4)[2:] == _WAL_VERSIONS:
            beside = [Path(f"{path}-wal"), Path(f"{path}-shm")]
            for each in beside:
                each.touch(path.stat().st_mode)
            return beside
    return []


def _folder_of_program(target: Target, cwd: Path) -> list[Path]:
    file = cwd / (target.file if target.function else command_line.parse(target.command).program)
    return [file.resolve().parent] if isfile(file) else []  # noqa: PTH113
