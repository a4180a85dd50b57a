"""Runs the program's code in the child: a command as Python would, or a function without its module's main block."""

import asyncio
import importlib.util
import inspect
import runpy
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from calltape.replay.child.player import OtherQuestion, Player
from calltape.replay.child.stdin import Keyboard
from calltape.replay.plan.standalone_check import client_class
from calltape.replay.process import command_line
from calltape.replay.process.job import Job, Target
from calltape.tracer.hints import hint
from calltape.tracer.jsontext import as_dict, dumps
from calltape.tracer.model import Json
from calltape.tracer.serialize.arguments import Parameters
from calltape.tracer.serialize.values import RebuildError, decode, find_class
from calltape.tracer.signatures import signature

Call = tuple[list[Any], dict[str, Any]]


class Unusable(BaseException):
    """The entry is wrong, which says nothing about the program."""


def run(job: Job, player: Player, keyboard: Keyboard) -> None:
    """Runs the job's function or command. An exception in the program is raised here."""
    sys.path += [folder for folder in job.path if folder not in sys.path]
    serve = _web_app_runner(job, player) if player.track.conversation.scope.web_requests else lambda entry: False
    if job.target.function:
        _run_function(job, player, keyboard.turns, serve)
    else:
        if job.turns[0] in job.target.command:
            keyboard.turns.popleft()
        _run_command(command_line.parse(job.target.command))


def _web_app_runner(job: Job, player: Player) -> Callable[[object], bool]:
    """Prepares for a web back end. What it gives runs an entry that is an app, and tells whether it has."""
    from calltape.replay.child.web import apps
    from calltape.replay.child.web.client import Client

    apps.stand_in_for_servers(client := Client(job, player))
    return lambda entry: client.has_sent or apps.serve(entry, client)


def _run_command(command: command_line.Command) -> None:
    sys.argv[:] = [command.program, *command.arguments]
    sys.path.insert(0, str(Path(command.program).resolve().parent if command.kind == "script" else Path.cwd()))
    if command.kind == "code":
        sys.argv[0], sys.modules["__main__"] = "-c", ModuleType("__main__")
        exec(compile(command.program, "<string>", "exec"), vars(sys.modules["__main__"]))
    elif command.kind == "module":
        runpy.run_module(command.program, run_name="__main__", alter_sys=True)
    elif not (script := Path(command.program).absolute()).exists():
        raise Unusable(f"There is no file {script} any more. " + hint("entry"))
    else:
        runpy.run_path(str(script), run_name="__main__")


def _run_function(job: Job, player: Player, turns: deque[str], serve: Callable[[object], bool]) -> None:
    target, entry = job.target, player.track.conversation.scope.entry
    sys.argv[:] = [
        target.file or target.module,
        *(command_line.parse(target.command).arguments if target.command else ()),
    ]
    player.importing = True
    module = _imported(target, player)
    player.importing = False
    if player.started or player.stopped:
        return  # a script that held the conversation as it was imported
    function: Any = module
    for name in target.function.split("."):
        function = getattr(function, name, None)
    if not callable(function):
        raise Unusable(f"{target.file or target.module} has no function {target.function}. " + hint("entry"))
    if serve(function):
        return
    player.called = True
    player.intercept()
    recorded = player.redactor.with_numbers(entry.arguments) if entry else None
    history_is_given = len(job.turns) > 1 and dumps(job.turns[0])[1:-1] in dumps(recorded)
    for track in () if history_is_given or recorded is None else player.earlier:
        before = track.conversation.scope.entry
        arguments = player.redactor.with_numbers(before and before.arguments)
        call = _first_call(function, target, arguments, list(turns), player.main)
        with suppress(Exception):  # it has its own verdict
            _finish(function, _taking_a_turn(call, turns))
    _finish(function, _taking_a_turn(_first_call(function, target, recorded, job.turns, player.main), turns))
    # A function that takes one thing that the user says is called for each that it has not read by itself.
    while recorded is None and turns and not player.stopped and player.track.awaits(turns[0]):
        if not _binds(function, call := ([turns.popleft()], dict[str, Any]())):
            break
        _finish(function, call)


def _taking_a_turn(call: Call, turns: deque[str]) -> Call:
    if turns and any(type(value) is str and value == turns[0] for value in (*call[0], *call[1].values())):
        turns.popleft()
    return call


def _imported(target: Target, player: Player) -> ModuleType:
    """Imports the target's module. If it starts another conversation meanwhile, the import stops there."""
    name = Path(target.file).stem if target.module in ("", "__main__") else target.module
    folder = Path(target.file).parents[name.count(".")] if target.file else Path.cwd()
    sys.path.insert(0, str(folder.parent if Path(target.file).stem == "__init__" else folder))
    if not target.file or "." in name:
        try:
            spec = importlib.util.find_spec(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            spec = None
        if name in sys.modules:  # its package has imported it
            player.main = name
            return sys.modules[name]
    else:
        name = f"_{name}" if name in sys.modules else name
        spec = importlib.util.spec_from_file_location(name, target.file) if Path(target.file).is_file() else None
    if not (spec and spec.loader):
        raise Unusable(f"There is no module {target.file or name} in {target.cwd}. " + hint("entry"))
    player.main = name
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with suppress(OtherQuestion):
        spec.loader.exec_module(module)
    return module


def _first_call(function: Callable[..., Any], target: Target, recorded: Json, turns: list[str], main: str) -> Call:
    calls: list[Call] = []
    if recorded is not None:
        try:
            passed = decode(recorded, main)
            passed |= {
                name: find_class(kind)() for name, value in as_dict(recorded).items() if (kind := client_class(value))
            }
        except RebuildError as error:
            raise Unusable(f"The recorded arguments cannot be given again: {error}.") from error
        calls = [Parameters(function).call_of(passed), (list(passed.values()), {})]
    calls += [(turns[:1], {}), ([], {})]
    if call := next((call for call in calls if _binds(function, call)), None):
        return call
    given = "the question" if recorded is None else "the recorded arguments, or with the question"
    raise Unusable(f"{target.function}{signature(function)} cannot be called with {given}. " + hint("entry"))


def _binds(function: Callable[..., Any], call: Call) -> bool:
    try:
        signature(function).bind(*call[0], **call[1])
    except TypeError:
        return False
    return True


def _finish(function: Callable[..., Any], call: Call) -> None:
    result = function(*call[0], **call[1])
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        result = asyncio.run(_awaited(result))
    for _ in result if inspect.isgenerator(result) else ():
        pass


async def _awaited(result: Any) -> Any:
    result = await result if inspect.isawaitable(result) else result
    if inspect.isasyncgen(result):
        async for _ in result:
            pass
    return result
