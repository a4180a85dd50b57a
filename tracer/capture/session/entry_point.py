"""Notes how to run a program again: its command, or its loop's function and arguments."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from calltape.tracer.capture import python_path
from calltape.tracer.model import Entry, Json
from calltape.tracer.redaction.redactor import Redactor
from calltape.tracer.redaction.secret_names import names_a_secret
from calltape.tracer.redaction.signed_entry import masked_command
from calltape.tracer.serialize.values import Encoder


def of_process(redactor: Redactor) -> Entry:
    """Notes the command, its Python and the working folder. Call it early, before the program can change those."""
    command = masked_command(sys.orig_argv[1:], redactor)
    python = os.path.normpath(sys.executable) if sys.executable else ""
    return Entry(str(Path.cwd()), command, python=python, python_path=python_path.in_effect())


def with_test(entry: Entry) -> Entry:
    """Notes the test that this process is running. Its parameters are left out, as they may hold anything."""
    running = os.environ.get("PYTEST_CURRENT_TEST", "") if "_pytest" in sys.modules else ""
    return replace(entry, test=found[0]) if (found := re.match(r".+?::[^\[ ]+", running)) else entry


def of_call(process: Entry, function: Callable[..., Any], passed: Mapping[str, Any], redactor: Redactor) -> Entry:
    """Notes a loop's call. For a function that cannot be imported, such as a closure, only the command is kept."""
    entry = replace(process, arguments=redactor.value(_masked(Encoder().encode(passed), redactor)))
    function = inspect.unwrap(function)
    name, module = getattr(function, "__qualname__", "<"), getattr(function, "__globals__", {})
    if "<" not in name and module.get("__file__"):
        entry.function = f"{getattr(module.get('__spec__'), 'name', module['__name__'])}:{name}"
        entry.file = str(Path(process.cwd, module["__file__"]))
    return entry


def _masked(value: Json, redactor: Redactor, name: str = "") -> Json:
    """Masks the arguments that have a secret's name, since a key may have no shape to know it by."""
    if isinstance(value, dict):
        return {key: _masked(item, redactor, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, redactor) for item in value]
    return redactor.whole(value) if type(value) is str and names_a_secret(name) else value
