"""Reads `[tool.calltape]` from every pyproject.toml at or above the program and the working folder.

The `redact` rules of all these files add up. Any other key is taken from the first file that has it: the program's
before the working folder's, and a nearer one before one above it. Each part of calltape checks its own table's values.
"""

import os
import re
import stat
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from calltape.tracer.config import setting_names
from calltape.tracer.config.setting_names import ROOT, Misspelling
from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_dict
from calltape.tracer.model import Json

Table = TypeVar("Table")

_program_folders: list[Path] = []
_related_folders: list[Path] = []


def include(program: Iterable[Path] = (), related: Iterable[Path] = ()) -> bool:
    """Reads settings from these folders too, from now on. Returns whether any of them is new.

    `program` holds the user's code. `related` folders only may, so they give `redact` rules and nothing else: other
    settings can run code, or switch recording off.
    """
    before = len(_program_folders) + len(_related_folders)
    _program_folders[:] = dict.fromkeys([*_program_folders, *program])
    _related_folders[:] = dict.fromkeys([*_related_folders, *related])
    return len(_program_folders) + len(_related_folders) > before


def forget_program() -> None:
    _program_folders.clear()
    _related_folders.clear()


def folders() -> list[Path]:
    """Every folder from which settings are sought upward."""
    return list(dict.fromkeys([*_program_folders, Path.cwd(), *_related_folders]))


def project_files() -> list[Path]:
    """The files that have a `[tool.calltape]`, in the order in which they count."""
    return list(_sections())


def project_file(table: str = "", key: str = "") -> Path | None:
    """The first file with settings, or the one that gives a table's key. Failing that, the nearest pyproject.toml."""
    giving = (path for path, section in _sections().items() if not table or key in as_dict(section.get(table)))
    return next(giving, None) or next(iter(_files_above([Path.cwd()])), None)


def check() -> None:
    """Raises InputError for a table or key that nothing reads, since it may hold rules that were meant to mask."""
    for path, document in _documents(folders()).items():
        _refuse(path, setting_names.misspellings(document))


def settings() -> dict[str, Json]:
    """All tables, merged and unchecked."""
    sections = list(_sections().values())
    names = dict.fromkeys(name for section in sections for name in section)
    return {name: _merged(name, [section.get(name) for section in sections]) for name in names}


def table(name: str, shape: type[Table]) -> Table:
    """`[tool.calltape.NAME]`, checked against a msgspec.Struct whose fields all have defaults."""
    given = {path: section[name] for path, section in _sections().items() if name in section}
    for path, content in given.items():
        _refuse(path, setting_names.unknown_keys(name, content))
        try:
            msgspec.convert(content, shape)
        except msgspec.ValidationError as error:
            raise InputError(f"{path}: [{ROOT}.{name}]: {error}") from error
    return msgspec.convert(_merged(name, list(given.values())), shape)


def _refuse(path: Path, misspellings: Iterable[Misspelling]) -> None:
    for given, nearest in misspellings:
        raise InputError(f"{path}: {given} is not read. Did you mean {nearest}?")


def _merged(name: str, contents: list[Json]) -> dict[str, Json]:
    merged = {key: value for content in reversed(contents) for key, value in as_dict(content).items()}
    if name == "record" and "redact" in merged:
        lists = [rules for content in contents if isinstance(rules := as_dict(content).get("redact"), list)]
        merged["redact"] = [rule for rules in lists for rule in rules]
    return merged


def _sections() -> dict[Path, dict[str, Json]]:
    """The `[tool.calltape]` of each file that has one."""
    documents, sections = _documents(folders()), {}
    trusted = _files_above([*_program_folders, Path.cwd()])
    for path in dict.fromkeys([*trusted, *documents]):
        section = as_dict(documents.get(path, {}).get("tool")).get("calltape")
        if section is not None and not isinstance(section, dict):
            raise InputError(f"{path}: {ROOT} must be a table, such as [{ROOT}.record].")
        if section and path in trusted:
            sections[path] = section
        elif section and "record" in section:
            record = section["record"]
            sections[path] = {"record": {"redact": record.get("redact", [])} if isinstance(record, dict) else record}
    return sections


def _documents(starts: list[Path]) -> dict[Path, dict[str, Json]]:
    """A broken file of some other project is passed over, unless it speaks of calltape."""
    documents = {}
    for path in _files_above(starts):
        data = None
        try:
            data = path.read_bytes()
            documents[path] = tomllib.loads(data.decode("utf-8-sig"))
        except (OSError, ValueError) as error:
            may_hold_rules = data is None or re.search(rb"(?i)call.?tape|redact", data.replace(b"\0", b""))
            if may_hold_rules or [path] == _files_above([Path.cwd()])[:1]:
                raise InputError(f"{path} cannot be read: {error}") from error
    return documents


def _files_above(starts: list[Path]) -> list[Path]:
    """A folder that is above several of the starts comes after all that are below it."""
    upward = [folder for start in starts for folder in (start, *start.parents)]
    paths = [folder / "pyproject.toml" for folder in reversed(dict.fromkeys(reversed(upward)))]
    return [path for path in paths if os.path.isfile(path) and not is_planted(path)]  # noqa: PTH113 (it never raises)


def is_planted(path: Path) -> bool:
    """Whether another user has left the file in a folder such as /tmp, where it would run their code as ours."""
    folder = path.parent.stat()
    shared = folder.st_mode & stat.S_ISVTX and folder.st_mode & stat.S_IWOTH
    return bool(shared) and path.lstat().st_uid not in (folder.st_uid, os.geteuid())
