"""Puts the start-up hook's folder on PYTHONPATH, and tells it from the program's own folders there."""

import os
import sys
from os.path import abspath
from pathlib import Path

_STARTUP = str(Path(__file__).with_name("startup"))
_STARTUP_OF_ANY_CALLTAPE = ("tracer", "capture", "startup")
_ALONE = "CALLTAPE_STARTUP_ALONE"  # set where PYTHONPATH had been empty


def with_startup() -> dict[str, str]:
    """Gives the variables that make a Python run `startup/sitecustomize.py`."""
    others = [folder for folder in _listed() if not _is_startup(folder)]
    return {"PYTHONPATH": os.pathsep.join([_STARTUP, *others]), _ALONE: "" if others else "1"}


def in_effect() -> list[str]:
    """Lists the program's folders that this process took from PYTHONPATH.

    Where a start script has added to an empty PYTHONPATH, ours stands in the gap that means the working folder.
    """
    listed = _listed()
    gap = [""] if os.environ.get(_ALONE) and len(listed) > 1 else []
    folders = (abspath(each) for folder in listed for each in (gap if _is_startup(folder) else [folder]))  # noqa: PTH100
    return [folder for folder in dict.fromkeys(folders) if folder in sys.path]


def _listed() -> list[str]:
    return given.split(os.pathsep) if (given := os.environ.get("PYTHONPATH")) else []


def _is_startup(folder: str) -> bool:
    return Path(folder).parts[-3:] == _STARTUP_OF_ANY_CALLTAPE
