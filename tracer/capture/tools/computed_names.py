"""Finds functions whose names a program computes from a tool's, as in `getattr(self, f"tool_{name}")`."""

import re
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType

from calltape.tracer.capture.tools.function_search import Found, code_within

_LOOKUPS = {"getattr", "globals", "locals", "vars", "__dict__", "methodcaller", "attrgetter"}
_PATTERN = re.compile(r"(\w*)(?:(?:\{\w*\}|%s)(\w*))?")
_LONGEST_PATTERN = 40


def bare(name: str) -> str:
    """Gives what `get-order`, `get_order` and `getOrder` have in common."""
    return re.sub(r"[\W_]", "", name).lower()


def find(names: Collection[str], functions: Iterable[FunctionType], code: Iterable[CodeType]) -> Iterator[Found]:
    """Only a prefix or a suffix that stands in code which looks names up counts, so `check_NAME` is not taken."""
    affixes = {pair for outer in code for inner in code_within(outer) if _looks_up(inner) for pair in _affixes(inner)}
    spellings = {bare(before + name + after): name for name in names for before, after in affixes}
    for function in functions if spellings else ():
        if name := spellings.get(bare(function.__name__)):
            yield Found(name, function)


def _affixes(code: CodeType) -> Iterator[tuple[str, str]]:
    yield "", ""
    for text in code.co_consts:
        if type(text) is str and len(text) <= _LONGEST_PATTERN and (match := _PATTERN.fullmatch(text)):
            yield from [(text, ""), ("", text)] if match[2] is None else [(match[1], match[2])]


def looks_up(code: CodeType) -> bool:
    return any(map(_looks_up, code_within(code)))


def _looks_up(code: CodeType) -> bool:
    return not _LOOKUPS.isdisjoint(code.co_names)
