"""Sees through the escapes that JSON writers use without need, in text that may not parse: cut off, or quoted in prose.

PHP escapes a slash, Go an ampersand, Gson an equals sign and .NET a plus. Each further quoting adds backslashes.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import accumulate

CLUE = r"\\(?:/|u00[2-7])"
_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+(?:/|u00([2-7][0-9a-fA-F]))")


def may_be_in(data: bytes) -> bool:
    return data.find(b"\\/") >= 0 or data.find(b"\\u00") >= 0


def undone(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else "/", text)


def replace_behind(text: str, find: Callable[[str], Iterable[tuple[int, int]]], replacement: str) -> str:
    """Replaces the spans that `find` sees once the escapes are undone. The rest stays as it was written."""
    if not (escapes := [match.span() for match in _ESCAPE.finditer(text)]):
        return text
    dropped = [0, *accumulate(end - start - 1 for start, end in escapes)]
    places = [start - before for (start, _), before in zip(escapes, dropped, strict=False)]
    parts, done = [], 0
    for span in sorted(find(undone(text))):
        start, end = (place + dropped[bisect_left(places, place)] for place in span)
        if start >= done:
            parts += [text[done:start], replacement]
        done = max(done, end)
    return "".join([*parts, text[done:]])
