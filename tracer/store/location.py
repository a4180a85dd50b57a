"""Where a store and its journal are. Finding them touches no file."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from calltape.tracer.errors import InputError

DEFAULT = Path(".calltape", "calltape.db")
_URL = re.compile(r"(?P<engine>\w+)(\+\w+)?://(?:.*@)?(?P<place>[^?]*)", re.DOTALL)
_SQLITE_URL = re.compile(r"sqlite(\+\w+)?:///([^?]+)")

Database = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Location:
    target: str = field(repr=False)  # an absolute path, or a URL that may hold a password: the value for CALLTAPE_DB
    label: str  # safe to show
    path: Path | None  # None for a server
    journal: Path

    def __str__(self) -> str:
        return self.label

    def exists(self) -> bool:
        """False only where nothing was ever recorded."""
        return self.path is None or self.path.exists() or self.journal.exists()

    def prepare(self) -> None:
        """Makes the folders, private to their owner."""
        self.journal.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.journal.mkdir(mode=0o700, exist_ok=True)
        if self.path and self.path.parent.name == DEFAULT.parent.name:
            ignore = self.path.with_name(".gitignore")
            if not ignore.exists():
                ignore.touch(0o600)
                ignore.write_text("*\n")


def locate(db: Database = None) -> Location:
    """The store that `db` names, else CALLTAPE_DB's, else the default under the working folder."""
    target = os.fspath(db or os.environ.get("CALLTAPE_DB") or DEFAULT)
    if sqlite := _SQLITE_URL.match(target):
        return _file(unquote(sqlite[2]))
    if not (url := _URL.match(target)):
        return _file(target)
    if url["engine"] not in ("postgresql", "postgres"):
        raise InputError(f"{url['engine']}:// names no store. Give a file path, sqlite:///PATH or postgresql://...")
    from platformdirs import user_state_path

    # A password may change while journals wait. A socket's folder and port are in the query.
    socket = re.findall(r"[?&]((?:host|port|dbname|service|options)=[^&]*)", target)
    name = hashlib.sha256(ascii([url["place"], socket]).encode()).hexdigest()[:16]
    return Location(target, f"postgresql://{url['place']}", None, user_state_path("calltape") / f"{name}.journal")


def _file(name: str) -> Location:
    if name == ":memory:":
        raise InputError("A store in memory would be lost with the process. Give a file path.")
    path = Path(name).expanduser().resolve()
    return Location(str(path), str(path), path, path.with_name(f"{path.name}.journal"))
