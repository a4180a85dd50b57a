"""Tells whether a text holds a value, whether it is written as JSON, as Python, as `name=value`, or in an envelope."""

import ast
import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache

from calltape.tracer.jsontext import as_text, loads
from calltape.tracer.model import Json
from calltape.tracer.serialize.values import TAG

Words = tuple[str, ...]
Leaves = dict[tuple[str | int, ...], Words]  # the scalars of a value in order, each under its path
Mask = Callable[[str], str]  # hides the differences that do not count

_WORD = re.compile(r"""(?:(?<![0-9A-Za-z])-)?\d+(?:\.\d+)?|[A-Za-z]+|[^\s"'`{}\[\](),:;=|\\._-]""")
_SPELLING = re.compile(r"(?<=\d)T(?=\d)|\b(?:None|null)\b")  # between a date and a time; and for no value
_OF_A_TAG = {TAG, "class", "value", "unset", "repr", "str"}
_FLAGS = {"True": "true", "False": "false"}
_LONGEST_LITERAL = 100_000  # Python's parser needs far more memory than the text


def words_of(text: str) -> Words:
    """Splits a text into words, numbers and symbols. The punctuation of a notation is left out."""
    found = _WORD.findall(_SPELLING.sub(" ", text))
    return tuple(word.rstrip("0").rstrip(".") if "." in word else _FLAGS.get(word, word) for word in found)


def parsed(value: Json) -> Json:
    """Reads a text that is written as JSON or as Python, and takes a recorded value out of its tag."""
    if isinstance(value, dict) and TAG in value and value.keys() <= _OF_A_TAG:
        held: Json = value.get("value", value.get("str") or value.get("repr"))
        is_mapping = value[TAG] in ("dict", "ordered_dict", "counter")
        return {as_text(parsed(key)): inner for key, inner in held} if is_mapping else parsed(held)
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "[", "(", '"'))):
        return value
    with suppress(ValueError):
        return parsed(loads(value))
    errors = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, SystemError)
    with suppress(*errors), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(value.strip()) if len(value) <= _LONGEST_LITERAL else value
    return value


def leaves_of(value: Json, mask: Mask, *, ordered: bool = True) -> Leaves:
    """Flattens a value. A member that is null counts as absent, and an empty value has no words."""
    leaves: Leaves = {}
    waiting: list[tuple[tuple[str | int, ...], Json]] = [((), value)]
    while waiting:
        path, value = waiting.pop()
        value = parsed(value)
        if isinstance(value, dict) and (members := [pair for pair in value.items() if pair[1] is not None]):
            waiting += [((*path, mask(str(name))), inner) for name, inner in reversed(members)]
        elif isinstance(value, list | tuple | set) and value:
            rows = enumerate(value if ordered else sorted(value, key=repr))
            waiting += reversed([((*path, index), inner) for index, inner in rows])
        else:
            leaves[path] = () if isinstance(value, dict) else words_of(mask(str(value)))
    return leaves


def surplus(text: str, value: Json, mask: Mask) -> list[Words] | None:
    """Gives what a text says besides a value, or None unless it holds the whole value, row for row."""
    written = as_text(value)
    ordered = not re.search(r'"\$type": "(?:frozen)?set"', written)
    wanted, sent = _leaves_of_text(written, mask, ordered), _leaves_of_text(text, mask, ordered)
    for rest, gaps in (_in_structure(wanted, sent), _in_prose(wanted, sent)):
        names = {path[-1] for path in wanted if path}
        has_other_rows = any(
            names.intersection(path[-1:]) or any(isinstance(step, int) and step for step in path) for path in rest
        )
        if gaps is not None and not has_other_rows:
            return [*gaps, *rest.values()]
    return None


@lru_cache(maxsize=256)  # each result of a reply is compared with every other
def _leaves_of_text(text: str, mask: Mask, ordered: bool) -> Leaves:
    return leaves_of(text, mask, ordered=ordered)


def _in_structure(wanted: Leaves, sent: Leaves) -> tuple[Leaves, list[Words] | None]:
    first = next(iter(wanted))
    for path in sent:
        envelope = path[: len(path) - len(first)]
        if envelope + first == path and all(sent.get(envelope + inner) == words for inner, words in wanted.items()):
            own = {envelope + inner for inner in wanted}
            return {other: words for other, words in sent.items() if other not in own}, []
    return {}, None


def _in_prose(wanted: Leaves, sent: Leaves) -> tuple[Leaves, list[Words] | None]:
    """Looks in the longest text for each scalar in turn, after the name of its field."""
    path = max(sent, key=lambda path: len(sent[path]))
    if not any(wanted.values()):
        return {}, None  # any text would hold an empty value
    names = (words_of(inner[-1]) if inner and isinstance(inner[-1], str) else () for inner in wanted)
    named = (name + words for name, words in zip(names, wanted.values(), strict=True))
    return {other: words for other, words in sent.items() if other != path}, gaps_between(named, sent[path])


def gaps_between(pieces: Iterable[Words], text: Words) -> list[Words] | None:
    """Gives what a text has around these pieces, or None unless it has them all in this order."""
    gaps, rest, start = [], spaced(text), 0
    for piece in filter(None, pieces):
        if (found := rest.find(spaced(piece), start)) < 0:
            return None
        gaps.append(tuple(rest[start:found].split()))
        start = found + len(spaced(piece)) - 1
    return [*gaps, tuple(rest[start:].split())]


def spaced(words: Words) -> str:
    """Joins words so that one such text is in another only as whole words."""
    return f" {' '.join(words)} "
