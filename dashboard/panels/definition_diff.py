"""What changed between two versions of a tool's definition: each place, with the changed words marked."""

import difflib
import re
from collections.abc import Iterator
from itertools import islice

import htpy as h
from htpy import Element, Node

from calltape.dashboard.ui import markup
from calltape.replay.json_diff import NOTHING, Difference, differences
from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Json

# A word or a sign, with the space after it. Chinese and Japanese have no spaces, so each character is a word.
_WORD = re.compile(r"(?:[^\W\u2e80-\u9fff]+|.) ?", re.DOTALL)
_MOST_PLACES = 60
_MOST_WORDS = 2000  # between the first change and the last; more are marked as one, since difflib is quadratic
_CONTEXT = 80  # characters kept on each side of a change
_LONGEST_CHANGE = 8000

_Piece = tuple[bool, str, str]  # whether it is the same, and its text before and after


def of(old: Json, new: Json) -> Node:
    found = list(islice(differences(old, new, NOTHING), _MOST_PLACES + 1))
    more = len(found) > _MOST_PLACES and h.div(".place")[f"Only the first {_MOST_PLACES} changes are shown."]
    if not found:
        return markup.note("They differ only in masked or empty values.")
    return h.div(".diff.code.by-word")[map(_place, found[:_MOST_PLACES]), more]


def _place(difference: Difference) -> Node:
    values = difference.before, difference.after
    old, new = ("" if value is None else dumps(value).decode() for value in values)
    if isinstance(difference.before, str) and isinstance(difference.after, str):
        old, new = difference.before, difference.after
    pieces = list(_pieces(_WORD.findall(old), _WORD.findall(new)))
    removed = (_shown(h.del_, same, before) for same, before, _ in pieces)
    added = (_shown(h.ins, same, after) for same, _, after in pieces)
    return [
        h.div(".place")[markup.line(difference.path, 200)],
        difference.before is not None and h.div(".removed")["- ", removed],
        difference.after is not None and h.div(".added")["+ ", added],
    ]


def _pieces(old: list[str], new: list[str]) -> Iterator[_Piece]:
    start = _common_start(old, new)
    end = _common_start(old[start:][::-1], new[start:][::-1])
    before, after = old[start : len(old) - end], new[start : len(new) - end]
    yield True, "".join(old[:start]), "".join(new[:start])
    if max(len(before), len(after)) > _MOST_WORDS:
        yield False, "".join(before), "".join(after)
    else:
        matcher = difflib.SequenceMatcher(None, [*map(_bare, before)], [*map(_bare, after)])
        for kind, a, b, c, d in matcher.get_opcodes():
            yield kind == "equal", "".join(before[a:b]), "".join(after[c:d])
    yield True, "".join(old[len(old) - end :]), "".join(new[len(new) - end :])


def _common_start(old: list[str], new: list[str]) -> int:
    shorter = min(len(old), len(new))
    return next((index for index in range(shorter) if old[index] != new[index]), shorter)


def _bare(word: str) -> str:
    """A word is the same word whether or not a space follows."""
    return word.removesuffix(" ")


def _shown(mark: Element, same: bool, text: str) -> Node:
    kept = _CONTEXT if same else _LONGEST_CHANGE // 2
    left_out = h.span(".note")[f" … {len(text) - 2 * kept:,} characters … "]
    shown: Node = [text[:kept], left_out, text[-kept:]] if len(text) > 3 * kept else text
    return shown if same or not text else mark[shown]
