"""Works out what `calltape run` starts: a script or a module under the project's Python, or any other command."""

import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from calltape.tracer.capture import interpreters
from calltape.tracer.errors import InputError

_PYTHON_FILES = (".py", ".pyw", ".pyc", ".pyz", ".zip")


def is_command(program: list[str], *, after_dashes: bool) -> bool:
    """Tells a command from a Python script. Raises InputError for what is neither.

    After `--`, whatever a shell could start is a command. Without it, a file of Python is a script even so.
    """
    word = program[0]
    exists = os.path.exists(word)  # noqa: PTH110 (it never raises)
    if found := shutil.which(word):
        return _starts_itself(found) if after_dashes else not (exists and _is_script(Path(word)))
    if exists and not _is_script(Path(word)):
        raise InputError(f"{word} is no Python script, and cannot be started as it is. Try: -- sh {shlex.quote(word)}")
    if exists:
        return False
    if word.endswith(_PYTHON_FILES) or os.sep in word:
        raise InputError(f"There is no file {word}.")
    module = shlex.join(program[1:] if word == "-m" else program)
    raise InputError(f"There is no file or command {word}. For a module, use: calltape run -m {module}")


def python_for(program: list[str], *, module: bool) -> str:
    return interpreters.for_project(_folder_of(program, module=module))


def passed_over(program: list[str], *, module: bool) -> list[str]:
    """Tells of a project's environment that was not used, which may be why the program has failed in ours."""
    if interpreters.named() or not (other := interpreters.other_environment(_folder_of(program, module=module))):
        return []
    return [f"It ran in calltape's own Python, as yours has no calltape. {interpreters.what_to_install(other)}"]


def _folder_of(program: list[str], *, module: bool) -> Path:
    """Gives the working folder, or else the script's if that is somewhere else."""
    folder = Path.cwd() if module else Path(program[0]).resolve().parent
    return Path.cwd() if folder.is_relative_to(Path.cwd()) else folder


def _starts_itself(file: str) -> bool:
    return not file.endswith(_PYTHON_FILES) or _first_line(Path(file)).startswith(b"#!")


def _is_script(path: Path) -> bool:
    if path.is_dir():
        return (path / "__main__.py").exists() or not shutil.which(path)
    line = _first_line(path)
    if path.suffix in _PYTHON_FILES:
        return True
    if line.startswith(b"#!"):
        is_installed = path.with_name("python").exists()  # it belongs to the Python beside it
        return b"python" in line and not is_installed
    return b"\0" not in line and path.suffix != ".sh"


def _first_line(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():  # a pipe could be read only once
            with path.open("rb") as file:
                return file.readline(256)
    return b""
