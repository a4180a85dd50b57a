"""Chooses the Python for a user's program, which need not be the one that calltape is installed in."""

import os
import re
import shutil
import sys
from os.path import isfile, lexists, realpath  # unlike those of Path, they never raise
from pathlib import Path

from calltape.tracer.config import is_planted
from calltape.tracer.errors import InputError
from calltape.version import __version__

VARIABLE = "CALLTAPE_PYTHON"
_NAME = re.compile(r"(?i)(?:.*[/\\])?(?:python[\d.]*t?|py)(?:\.exe)?")
_PROJECT_MARKS = ("pyproject.toml", ".git")
_TOOL_MARKS = ("uv-receipt.toml", "pipx_metadata.json")
_PLACES = ("bin/python", "Scripts/python.exe", "python.exe")
_INSTALLED = ("lib/python*/site-packages/*calltape*", "Lib/site-packages/*calltape*")


def is_python(word: str) -> bool:
    return bool(_NAME.fullmatch(word))


def is_ours(python: str) -> bool:
    """Tells whether this is the running Python. Environments link to one file, so the link's folder counts too."""
    folders = {realpath(Path(each).parent) for each in (python, sys.executable)}
    return len(folders) == 1 and realpath(python) == realpath(sys.executable)


def named() -> str:
    """Gives the Python that the user has set, if any. Raises InputError if there is no such program."""
    if not (given := os.environ.get(VARIABLE)):
        return ""
    if not (found := shutil.which(given)):
        raise InputError(f"{VARIABLE} is {given!r}, but there is no such program. Give the path of a Python.")
    return str(Path(found).absolute())


def for_project(folder: Path) -> str:
    """Gives the Python for the code in a folder: that of the project's environment, or else ours.

    A tool's environment is never the project's. Any other may be, so it gives way only to one that has calltape too.
    """
    if python := named():
        return python
    environment = other_environment(folder)
    is_tool = any(isfile(Path(sys.prefix, mark)) for mark in _TOOL_MARKS)  # noqa: PTH113
    if environment and (is_tool or any(any(environment.glob(pattern)) for pattern in _INSTALLED)):
        return _python_in(environment)
    return sys.executable


def other_environment(folder: Path) -> Path | None:
    """Gives the active environment, or else the project's `.venv`. There is none if ours is the project's."""
    project, ours = project_around(folder), Path(realpath(sys.prefix))
    conda = os.environ.get("CONDA_PREFIX")
    is_base = os.environ.get("CONDA_DEFAULT_ENV") == "base"  # which is active in every shell
    own = project / ".venv" if _is_there(project / ".venv") else None
    names = [os.environ.get("VIRTUAL_ENV"), *([own, conda] if is_base else [conda, own])]
    found = next((Path(name).absolute() for name in names if name and _python_in(Path(name))), None)
    is_ours_the_projects = ours.parent == Path(realpath(project)) or (found and Path(realpath(found)) == ours)
    return None if is_ours_the_projects else found


def _python_in(environment: Path) -> str:
    return next((str(environment / place) for place in _PLACES if isfile(environment / place)), "")  # noqa: PTH113


def project_around(start: Path) -> Path:
    return next(filter(is_project, (start, *start.parents)[:-1]), start)


def is_project(folder: Path) -> bool:
    return any(_is_there(folder / mark) for mark in _PROJECT_MARKS)


def _is_there(path: Path) -> bool:
    return lexists(path) and not is_planted(path)


def what_to_install(environment: str | Path, *, replacing: bool = False) -> str:
    """Another release must go first, since the full package would hide the slim one."""
    return f"{'Uninstall it, and install' if replacing else 'Install'} calltape-slim {__version__} in {environment}."
