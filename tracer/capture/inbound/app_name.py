"""Finds the name by which a replay can import the web app that has taken a request."""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import FunctionType, ModuleType

from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import Entry
from calltape.tracer.user_code import is_user_code

BY_COMMAND = "__main__"  # in place of a name: the program's script sets the app up, and starts a server that is known
_ARGUMENT = re.compile(r"(?:--[\w-]+=)?(?P<module>[\w.]+):(?P<name>\w+)(?:\(\))?")
_FACTORIES = ("create_app", "make_app")
_SERVER_COMMANDS = ("uvicorn", "flask", "fastapi")
_names: dict[int, tuple[object, str, str]] = {}  # by the app's id


def in_entry(app: object, from_server: bool, entry: Entry) -> Entry:
    """Adds the app's name to an entry. `from_server` says that a replay can stand in for its server."""
    with suppress_internal_errors("a web app's name"):
        if id(app) not in _names:
            if len(_names) > 16:  # a test suite may make an app for each test
                _names.clear()
            _names[id(app)] = app, *_name_of(app, from_server)
        _, name, file = _names[id(app)]
        return replace(entry, app=name, app_file=file and str(Path(entry.cwd, file)))
    return entry


def _name_of(app: object, from_server: bool) -> tuple[str, str]:
    main = sys.modules["__main__"]
    is_script = main.__name__ == "__main__" and _is_own(main)  # a spawned worker's has another name
    is_servers_command = is_script and Path(vars(main)["__file__"]).name in _SERVER_COMMANDS
    if from_server and is_script and not is_servers_command:
        return BY_COMMAND, ""
    for module, name in _candidates(app):
        known_as = getattr(module.__spec__, "name", None) or module.__name__.replace("__mp_main__", "__main__")
        return f"{known_as}:{name}", vars(module).get("__file__") or ""
    return "", ""


def _candidates(app: object) -> Iterator[tuple[ModuleType, str]]:
    """Yields what the server's command names, then the variables that hold the app, then the usual factories."""
    for given in filter(None, map(_ARGUMENT.fullmatch, sys.argv)):
        if (module := sys.modules.get(given["module"])) and callable(vars(module).get(given["name"])):
            yield module, given["name"]
    # The module whose import ended last comes first, as it may import others that add routes.
    own = [module for module in reversed(sys.modules.copy().values()) if _is_own(module)]
    for wanted in (lambda name, value: value is app), _is_factory:
        yield from (
            (module, name) for module in own for name, value in vars(module).copy().items() if wanted(name, value)
        )


def _is_factory(name: str, value: object) -> bool:
    if name not in _FACTORIES or type(value) is not FunctionType:
        return False
    return value.__code__.co_argcount == len(value.__defaults__ or ())


def _is_own(module: object) -> bool:
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return isinstance(file, str) and is_user_code(file, vars(module).get("__name__"))
