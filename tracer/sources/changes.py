"""Tells what has changed in the user's code since a conversation was recorded."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from calltape.tracer.model import Scope
from calltape.tracer.sources import hashes

State = Literal["changed", "unchanged", "unknown"]


@dataclass(frozen=True, slots=True)
class Changes:
    """`Changes()` says that nothing is known."""

    program: State = "unknown"
    files: tuple[str, ...] = ()  # the source files that have changed
    tools: Mapping[str, State] = field(default_factory=dict)

    def tool(self, name: str) -> State:
        """Tells whether a tool's own code has changed. That is unknown for one that did not run in the recording."""
        return self.tools.get(name, "unknown")


def changes_since(recorded: Scope, folder: Path, replayed: Scope | None = None) -> Changes:
    """Compares a recording with the project in `folder`, which stands for the recording's working folder.

    `replayed` is the scope that a replay of it has recorded. It shows source files that run only now, and which
    function is behind each tool today. The program is `unchanged` only if every source file that ran is as it was, and
    no other has run. Installed packages, data files and the environment are not compared.
    """
    now = replayed or Scope()
    files = {path: _file_state(then, folder / path) for path, then in recorded.source_hashes.items()}
    states = list(files.values())
    if not set(now.source_hashes.values()) <= set(recorded.source_hashes.values()):
        states.append("unknown")  # a new file may play no part in the conversation, so it proves no change
    parse = functools.cache(lambda path: hashes.SourceFile(hashes.read(folder / path) or b""))
    tools = {
        name: _tool_state(then, now.tool_hashes.get(name, {}), parse) for name, then in recorded.tool_hashes.items()
    }
    return Changes(_overall(states), tuple(path for path, state in files.items() if state == "changed"), tools)


def _file_state(then: str, path: Path) -> State:
    """A missing file is no proof of a change: it may lie outside the project that a tape has travelled with."""
    if then == hashes.UNKNOWN or (data := hashes.read(path)) is None:
        return "unknown"
    return "unchanged" if hashes.file_hash(data) == then else "changed"


def _overall(states: Iterable[State]) -> State:
    seen = set(states)
    if "changed" in seen:
        return "changed"
    return "unchanged" if seen == {"unchanged"} else "unknown"


def _tool_state(then: dict[str, str], now: dict[str, str], parse: Callable[[str], hashes.SourceFile]) -> State:
    """Compares with the functions that the replay found behind the tool, or else with those in today's files."""
    before, after = set(then.values()), set(now.values())
    if before and after and hashes.UNKNOWN not in before | after:
        return "unchanged" if before == after else "changed"
    return _overall(_function_state(place, known, parse) for place, known in then.items())


def _function_state(place: str, then: str, parse: Callable[[str], hashes.SourceFile]) -> State:
    path, _, qualified_name = place.rpartition(":")
    if then == hashes.UNKNOWN or not (today := parse(path).hashes_of(qualified_name.rpartition(".")[2])):
        return "unknown"
    return "unchanged" if then in today else "changed"
