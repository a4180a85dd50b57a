"""Chooses what a replay runs. What a recording says is run only if it was recorded by this user on this machine."""

import functools
import inspect
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from calltape.replay.plan import checkout, pytest_command, standalone_check
from calltape.replay.process import command_line
from calltape.replay.process.job import Target
from calltape.tracer.capture import interpreters
from calltape.tracer.capture.inbound.app_name import BY_COMMAND
from calltape.tracer.errors import InputError
from calltape.tracer.hints import hint
from calltape.tracer.model import Entry, Recording
from calltape.tracer.redaction import masking, signed_entry

Function = str | Callable[..., object]  # or its name, as module:function or path/file.py:function
Folder = str | os.PathLike[str]
_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_ENTRY = re.compile(rf"(?:(?P<file>.+\.py)|(?P<module>{_NAME})):(?P<function>{_NAME})")


def target_of(
    recording: Recording,
    entry: Function = "",
    command: Sequence[str] = (),
    cwd: Folder | None = None,
    python_path: Sequence[Folder] = (),
    *,
    from_outside: bool = False,
) -> Target:
    """Picks the given entry or command, else the recorded function, else the recorded command. Raises InputError.

    What was recorded runs in the Python that was recorded. What is given runs in the caller's own, as a test must,
    unless the caller is `from_outside` the program, as the commands and the dashboard are.
    """
    if entry and command:
        raise InputError("Give an entry or a command, not both.")
    recorded = recording.scope.entry
    local = recorded if recorded and signed_entry.is_local(recorded, recording.id) else None
    folder = Path(cwd or (local.cwd if local and not (entry or command) else "")).absolute()
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder} to run your code in. Go to where it is now. " + hint("entry"))
    local = local and checkout.as_seen_from(folder, local)
    python, path = sys.executable, list[str]()
    if from_outside or not (entry or command):
        python, path = _python_for(local, folder, from_outside=from_outside), local.python_path if local else []
    words = list(command)
    if words and interpreters.is_python(words[0]) and Path(typed := words.pop(0)).name != typed:
        python = shutil.which(str(folder / typed)) or python  # a colleague's command names their own
    target = _typed(words, folder, python) if command else _function_or_recorded(recording, local, entry, folder)
    path = [*(os.path.normpath(folder / each) for each in python_path), *path]
    return replace(target, python="" if interpreters.is_ours(python) else python, python_path=tuple(path))


def _python_for(local: Entry | None, folder: Path, *, from_outside: bool) -> str:
    if local and local.python:
        return interpreters.named() or local.python
    return interpreters.for_project(folder) if from_outside else sys.executable


def _function_or_recorded(recording: Recording, local: Entry | None, entry: Function, folder: Path) -> Target:
    if entry:
        return _given(entry, folder) if isinstance(entry, str) else _of_function(entry, folder)
    if not local:
        made = "was not recorded by you on this machine" if recording.scope.entry else "does not say what ran it"
        raise InputError(f"Conversation {recording.id[:8]} {made}, so there is nothing to run. " + hint("what_to_run"))
    is_loop_alone = local.function and any(request.lost for request in recording.scope.web_requests)
    if local.app == BY_COMMAND and not is_loop_alone:
        return Target(str(folder), command=tuple(local.command), shown=_masked(local.command))
    if local.app and not is_loop_alone:
        return Target(str(folder), *local.app.partition(":")[::2], local.app_file)
    module, _, function = local.function.partition(":")
    if function and "." not in function and not _needs_its_program(local):  # a method's object was not recorded
        return Target(str(folder), module, function, local.file, _if_a_program(local.command))
    if recording.scope.web_requests and not local.app:
        why = f"The web app of conversation {recording.id[:8]} is in no module's variable, and has no known factory. "
        raise InputError(why + "An entry may be an app, or a function that makes one. " + hint("entry"))
    if "multiprocessing" in (parsed := command_line.parse(local.command)).program and parsed.kind == "code":
        raise InputError(f"Conversation {recording.id[:8]} was recorded in a worker process. " + hint("entry"))
    command = pytest_command.narrowed(local)
    return Target(str(folder), command=tuple(command), shown=_masked(command))


def _typed(words: list[str], folder: Path, python: str) -> Target:
    advice = "Give what follows `python`: a script and its arguments, or -m and a module."
    if not (parsed := command_line.program_of(words)):
        raise InputError(f"The command starts no program of yours. {advice}")
    if parsed.kind == "script" and (installed := _installed_script(parsed.program, folder, python)):
        words[-len(parsed.arguments) - 1] = installed
    elif parsed.kind == "script" and not os.path.exists(folder / parsed.program):  # noqa: PTH110 (it never raises)
        raise InputError(f"There is no file {parsed.program[:200]!r} in {folder}. {advice}")
    return Target(str(folder), command=tuple(words), shown=_masked(words), typed=True)


def _installed_script(name: str, folder: Path, python: str) -> str:
    """Finds a command such as pytest or uvicorn beside its Python, unless the folder has a script of that name."""
    if Path(name).name != name or os.path.isfile(folder / name):  # noqa: PTH113 (it never raises)
        return ""
    script = shutil.which(name, path=str(Path(python).parent))
    return script if script and not interpreters.is_python(script) else ""


def _of_function(function: Callable[..., object], folder: Path) -> Target:
    """Finds the name by which another process can import a function."""
    plain = inspect.unwrap(getattr(function, "__func__", function))
    name, module = getattr(plain, "__qualname__", type(plain).__name__), getattr(plain, "__globals__", {})
    if module and not _is_same_file(module.get("__file__"), plain.__code__.co_filename):
        raise InputError(
            f"{name} is defined in a notebook or at a prompt, where a replay's process cannot import it. "
            "Move it to a module, with its tools, and import it from there."
        )
    top, *below = name.split(".")
    found = functools.reduce(lambda owner, member: getattr(owner, member, None), below, module.get(top))
    if found != function and not (callable(found) and inspect.unwrap(found) is function):
        names = [key for key, value in module.items() if value is function]  # as `traced = tracer.loop(answer)`
        if not names:
            raise InputError(
                f"A replay's process cannot import {name}. Give a function that is defined at the top of a module, "
                "and that makes any object which your loop needs."
            )
        name = names[0]
    module_name = getattr(module.get("__spec__"), "name", module["__name__"])
    return Target(str(folder), module_name, name, str(Path(module["__file__"]).absolute()))


def _is_same_file(first: str | None, second: str) -> bool:
    return first is not None and os.path.isfile(first) and os.path.realpath(first) == os.path.realpath(second)  # noqa: PTH113


def _masked(command: list[str]) -> tuple[str, ...]:
    """Masks the program's arguments. An exported test could not run a program whose own name was masked."""
    start = len(command) - len(command_line.parse(command).arguments)
    return (*command[:start], *signed_entry.masked_command(command[start:], masking.project_redactor()))


def _needs_its_program(entry: Entry) -> bool:
    module, _, function = entry.function.partition(":")
    if not _if_a_program(entry.command) or (command := command_line.parse(entry.command)).kind == "code":
        return False
    is_main = module in ("__main__", command.program)
    return standalone_check.has_lost_argument(entry) or (
        is_main and standalone_check.needs_main_block(entry.file, function)
    )


def _given(entry: str, folder: Path) -> Target:
    if not (parts := _ENTRY.fullmatch(entry.strip())):
        raise InputError(f"The entry {entry[:80]!r} is not of the form module:function or path/to/file.py:function.")
    file = str(folder / parts["file"]) if parts["file"] else ""
    return Target(str(folder), parts["module"] or "", parts["function"], file)


def _if_a_program(command: list[str]) -> tuple[str, ...]:
    return tuple(command) if command_line.program_of(command) else ()
