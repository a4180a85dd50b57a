"""Finds functions whose names a program computes from a tool's, as in `getattr(self, f"tool_{name}")`."""

import re
from collections.abc import Collection, Iterable
from types import CodeType, FunctionType
from typing import Any

from calltape.tracer.capture.tools.function_search import Found, code_within

_LOOKUPS = {"getattr", "globals", "locals", "vars", "__dict__", "methodcaller", "attrgetter"}
_PATTERN = re.compile(r"(\w*)(?:(?:\{\w*\}|%s)(\w*))?")
_PATH = re.compile(r"(?:([\w.]+)[:.])?(\w+)")
_LONGEST = 100  # of a pattern or a path


def bare(name: str) -> str:
    """Gives what `get-order`, `get_order` and `getOrder` have in common."""
    return re.sub(r"[\W_]", "", name).lower()


class ComputedNames:
    """Gathers the ways in which the program makes a function's name, for modules that come later too."""

    def __init__(self) -> None:
        self._affixes: set[tuple[str, str]] = set()
        self._paths: dict[tuple[str, str], str] = {}  # by a module, which may be empty, and a function: the tool

    def read_code(self, outer: CodeType, variables: dict[str, Any]) -> None:
        """Only a prefix or a suffix of code that looks names up counts, so `check_NAME` is not taken for the tool."""
        for code in code_within(outer):
            if not _LOOKUPS.isdisjoint(code.co_names):
                for text in ("", *code.co_consts, *map(variables.get, code.co_names)):
                    if match := _matched(_PATTERN, text):
                        before, after = match.groups()
                        self._affixes.update([(before, ""), ("", before)] if after is None else [(before, after)])

    def read_tables(self, values: Iterable[object], names: Collection[str]) -> None:
        """Reads tables such as `{"get_order": "shop.orders:fetch"}`."""
        for table in values:
            if type(table) is dict:
                paths = ((name, _matched(_PATH, table.get(name))) for name in names)
                self._paths |= {(path[1] or "", path[2]): name for name, path in paths if path}

    def find(self, names: Collection[str], functions: Iterable[FunctionType]) -> list[Found]:
        spellings = {bare(before + name + after): name for name in names for before, after in self._affixes}
        found = []
        for function in functions if spellings else ():
            own, module = function.__name__, str(function.__module__)
            name = self._paths.get((module, own)) or self._paths.get(("", own)) or spellings.get(bare(own))
            found += [Found(name, function)] if name and name in names else []
        return found


def _matched(pattern: re.Pattern[str], text: object) -> re.Match[str] | None:
    return pattern.fullmatch(text) if type(text) is str and len(text) <= _LONGEST else None
