"""Tells whether what a loop returned or yielded holds the model's final text.

Values are read as the garbage collector reads them, so none of the program's code runs. None of them is kept.
"""

import gc
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import islice
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from calltape.tracer.jsontext import loads_or

_VISITS_A_RESULT, _VISITS_A_PIECE, _VISITS_IN_ALL = 5000, 500, 500_000
_MOST_CHARACTERS = 4 * 2**20
_WIDEST, _DEEPEST = 256, 10
_NO_DATA = (type, ModuleType, FunctionType, CodeType, FrameType, set, frozenset)
_EVENT_FIELD = re.compile(r"(?m)^(?:data:|(?:event|id):.*)")  # of a server-sent event
_JSON_START = re.compile(r'\s*[{\["]')
_MARKUP = re.compile(r"[*_#`]")
_FENCED = re.compile(r"(?s)```\w*(.*?)```")

_Path = tuple[object, ...]


class AnswerSearch:
    """Collects the texts and numbers that a loop hands over. Texts at one place in its items are pieces of one."""

    def __init__(self) -> None:
        self._texts: defaultdict[_Path, list[str]] = defaultdict(list)
        self._numbers: set[float] = set()
        self._characters = self._visits = 0

    def add(self, value: object, *, is_piece: bool = False) -> None:
        if self._visits > _VISITS_IN_ALL:
            return
        if self._characters > _MOST_CHARACTERS:  # such a loop yields all the text so far each time, so the last will do
            self._texts.clear()
            self._characters = 0
        waiting = deque[tuple[_Path, Any]]([((), value)])
        room, limit = (_VISITS_A_PIECE if is_piece else _VISITS_A_RESULT), self._characters + _MOST_CHARACTERS
        while waiting and self._characters < limit:
            path, value = waiting.popleft()
            self._visits += 1
            for key, item in islice(self._take_in(path, value), min(room, _WIDEST) if len(path) < _DEEPEST else 0):
                waiting.append(((*path, key), item))
                room -= 1

    def _take_in(self, path: _Path, value: Any) -> Iterable[tuple[object, object]]:
        """Keeps a text or a number. Gives what else the value holds, each under a key."""
        kind = type(value)
        if issubclass(kind, bytes):
            return [("text", bytes.__getitem__(value, slice(_MOST_CHARACTERS)).decode("utf-8", "ignore"))]
        if issubclass(kind, str):
            text = _EVENT_FIELD.sub("", str.__getitem__(value, slice(_MOST_CHARACTERS)))
            self._texts[path].append(text)
            self._characters += len(text)
            return [("json", loads_or(text, None))] if _JSON_START.match(text) else ()
        if kind is int or kind is float or kind is bool:
            self._numbers.add(value)
        return _members(value)

    def holds(self, answer: str) -> bool:
        """Tells whether the answer was handed over, whatever its spacing and markup. Of JSON, any value will do."""
        answer = answer.rpartition("</think>")[2]
        fenced = _FENCED.search(answer)
        parts = AnswerSearch()
        parts.add([answer, loads_or(fenced[1] if fenced else answer, None)])
        wanted = [text for pieces in islice(parts._texts.values(), _WIDEST) if (text := _squeezed(pieces[0]))]
        everything = "\n".join(_squeezed("".join(pieces)) for pieces in self._texts.values())
        return any(text in everything for text in wanted) or not self._numbers.isdisjoint(parts._numbers)


def _squeezed(text: str) -> str:
    return _MARKUP.sub("", "".join(text.split()))


def _members(value: Any) -> Iterable[tuple[object, object]]:
    """Gives what a value holds, each under a key. A sequence is read from its end, where a history has the answer."""
    kind = type(value)
    if issubclass(kind, dict):
        return ((key if type(key) is str else None, item) for key, item in dict.items(value))
    if issubclass(kind, list):
        return enumerate(list.__reversed__(value))
    if issubclass(kind, tuple):
        return enumerate(tuple.__getitem__(value, slice(None, -_WIDEST, -1)))
    if issubclass(kind, _NO_DATA):
        return ()
    return enumerate(gc.get_referents(value))
