"""Writes a value that is no plain JSON in each way that programs usually do, so that a verdict can know it again."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from calltape.tracer.jsontext import plain
from calltape.tracer.model import ToolRun
from calltape.tracer.serialize.values import TAG, decode


def spellings_of(run: ToolRun, main: str) -> list[str]:
    """Only this process has the program's classes. See `values.decode` for `main`."""
    if run.lossy or TAG.encode() not in plain(run.output):
        return []
    from pydantic_core import to_json

    writers: list[Callable[[Any], str]] = [str, lambda v: json.dumps(v, default=str), lambda v: to_json(v).decode()]
    spellings = []
    for write in writers:
        with suppress(Exception):  # the program's own `__str__` may raise anything
            spellings.append(write(decode(run.output, main)))
    return spellings
