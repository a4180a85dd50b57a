"""Finds the folders of the program that is recorded, so that its settings hold wherever it was started from.

None of the program's code is imported for this.
"""

import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from traceback import walk_stack

from calltape.tracer import config
from calltape.tracer.user_code import is_user_code

_TAKES_A_VALUE = re.compile(r"-[A-Za-z]*?(?P<letter>[cmWX])(?P<value>.*)", re.DOTALL)
_IMPORT_NAME = re.compile(r"\w+(\.\w+)*")


def include_process() -> bool:
    """Includes the settings of this process's command, and of the files that are calling. True if any are new."""
    frames = [frame for frame, _ in walk_stack(sys._getframe())]
    modules = [*(frame.f_globals for frame in frames), getattr(sys.modules.get("__main__"), "__dict__", {})]
    files = [each.get("__file__") for each in modules if not str(each.get("__name__")).startswith("calltape.")]
    callers = _include(Path(file) for file in dict.fromkeys(file for file in files if isinstance(file, str)))
    return include_command(sys.orig_argv[1:]) or callers


def include_command(command: Sequence[str]) -> bool:
    """Includes the settings of the program that `python COMMAND` runs. True if any are new.

    An installed program may be a launcher, such as uvicorn or pytest, whose arguments name the user's code.
    """
    paths, arguments = _program_of(command)
    is_launcher = any(_is_installed(path.resolve()) for path in paths)
    related = include_named(arguments if is_launcher else [])
    return _include(paths) or related


def include_named(arguments: Sequence[str]) -> bool:
    """Includes the settings of the code that a launcher's arguments may name. True if any are new."""
    named = [path for argument in arguments for path in _named_by(argument)]
    return config.include(related=[_folder_of(form) for path in named for form in _forms_of(path)])


def _include(paths: Iterable[Path]) -> bool:
    """Includes the settings for these paths. An installed one is only related, as with a project's own venv."""
    forms = [form for path in paths for form in _forms_of(path)]
    own = [_folder_of(form) for form in forms if not _is_installed(form)]
    return config.include(own, related=map(_folder_of, filter(_is_installed, forms)))


def _forms_of(path: Path) -> list[Path]:
    """Gives where a path leads and, for a symbolic link, where the link lies. A missing file gives nothing."""
    with suppress(OSError, ValueError, RuntimeError):
        target = path.resolve(strict=True)
        return [target, path.parent.resolve() / path.name] if path.is_symlink() and target.is_file() else [target]
    return []


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _is_installed(path: Path) -> bool:
    """Tells whether a file or folder is a library's, or a script that was installed beside Python."""
    return not is_user_code(f"{path}{os.sep}") or path.parent == Path(sys.executable).parent


def _program_of(command: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Skips Python's own options, and returns the script or the module's place, and the program's arguments."""
    words = iter(command)
    for word in words:
        if not word.startswith("-"):
            return _forms_of(Path(word)), list(words)
        if word == "-":
            break
        if word == "--check-hash-based-pycs":
            next(words, "")
        elif option := _TAKES_A_VALUE.fullmatch(word):
            value = option["value"] or next(words, "")
            if option["letter"] in "cm":
                return _module_paths(value) if option["letter"] == "m" else [], list(words)
    return [], []


def _named_by(argument: str) -> Iterator[Path]:
    """Reads an argument as a path or a module: `bot/tests/test_a.py::one`, `--app-dir=bot`, `bot.app:app`."""
    value = argument.partition("=")[2] if argument.startswith("-") else argument
    if name := re.sub(r"(?s)(?<=..):.*", "", value):  # the colon of a Windows drive stays
        yield Path(name)
        yield from _module_paths(name)


def _module_paths(name: str) -> list[Path]:
    """Finds a module, or else its innermost package. A namespace package may be in several folders."""
    if not _IMPORT_NAME.fullmatch(name):
        return []
    first, *inner = name.split(".")
    paths: list[str] = []
    with suppress(Exception):  # any library may have added a finder
        local = PathFinder.find_spec(first, [str(Path.cwd()), *sys.path])
        # An editable install may have a finder of its own, and a bare folder of the same name must not hide it.
        for spec in filter(None, [local] if local and local.origin else [local, importlib.util.find_spec(first)]):
            paths += spec.submodule_search_locations or [spec.origin or ""]
    found = [Path(path) for path in paths if Path(path).is_absolute()]  # a built-in module has no path
    for part in inner:
        below = [path / each for path in found for each in (part, f"{part}.py")]
        found = list(filter(_forms_of, below)) or found
    return found
