"""Narrows a recorded run of pytest to the test that held the conversation.

The rest of the suite would slow a replay and decide its exit code, and may hold an exported test of this very tape.
"""

import os
import re
from itertools import pairwise
from pathlib import Path

from calltape.replay.process import command_line
from calltape.tracer.model import Entry

_PYTEST = ("pytest", "py.test", "pytest.exe")
_XDIST_WORKER = "sys.stdin.readline()"  # it reads its program from the pytest that started it
_TAKES_A_PATH = re.compile(r"-c|--(?:rootdir|confcutdir|basetemp|ignore|deselect|cov)")


def narrowed(entry: Entry) -> list[str]:
    """Gives the entry's command, with its options. Any other command than pytest's stays as it is."""
    if not ((parsed := command_line.program_of(entry.command)) and (test := _from_working_folder(entry))):
        return entry.command
    if parsed.kind == "code" and _XDIST_WORKER in parsed.program:
        return ["-m", "pytest", "-n0", test]
    if Path(parsed.program).name not in _PYTEST:
        return entry.command
    start = entry.command[: len(entry.command) - len(parsed.arguments)]
    pairs, cwd = pairwise(["", *parsed.arguments]), Path(entry.cwd)
    options = [word for before, word in pairs if _is_value(before, word, test, cwd) or not _chooses_tests(word, cwd)]
    return [*start, test, *options]


def _is_value(before: str, word: str, test: str, cwd: Path) -> bool:
    """Any plugin's long option may take a path. But what leads to the recorded test is taken to have chosen it."""
    file, given = (Path(os.path.normpath(cwd / each.partition("::")[0])) for each in (test, word))
    may_take_one = before.startswith("--") and before != "--" and "=" not in before
    return bool(_TAKES_A_PATH.fullmatch(before)) or (may_take_one and not file.is_relative_to(given))


def _from_working_folder(entry: Entry) -> str:
    """Gives the test as an argument, or nothing if its file is gone. Pytest's ids start from its root folder."""
    file, _, name = entry.test.partition("::")
    places = (folder / file for folder in (Path(entry.cwd), *Path(entry.cwd).parents))
    found = next(filter(os.path.isfile, places), None)
    return f"{Path(os.path.relpath(found, entry.cwd)).as_posix()}::{name}" if found and name else ""


def _chooses_tests(word: str, cwd: Path) -> bool:
    if not word or word.startswith("-"):
        return False
    path = cwd / word.partition("::")[0]
    if os.path.isdir(path):  # noqa: PTH112 (it never raises)
        return any(path.rglob("test_*.py")) or any(path.rglob("*_test.py"))
    return path.suffix == ".py"
