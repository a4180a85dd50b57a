"""Finds where two JSON values differ, and shows each place in a few short lines.

Null counts as absent, and the order of an object's members does not count. Neither value is changed.
"""

import copy
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Json
from calltape.tracer.redaction import masks

Steps = tuple[str | int, ...]

_WIDTH = 100  # characters shown of a value
_LEAD = 30  # of them, those before the first one that differs

_WEEKDAY = r"(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?|(?:星期|周)[一二三四五六日天])"
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?: ?[AP]M)?(?:Z|[+-]\d\d:?\d\d)?"
_DATES = (
    r"\d{4}[-/]\d\d?[-/]\d\d?",
    r"\d\d?/\d\d?/\d{4}",
    r"\d{4} ?年 ?\d\d? ?月 ?\d\d? ?日",
    rf"{_MONTH}  ?\d\d?,? (?:{_TIME} )?\d{{4}}",
    rf"\d\d? {_MONTH},? \d{{4}}",
)
_CLOCKS_AND_IDS = (
    r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    r"(?=\d{0,31}[a-f])[0-9a-f]{16,64}",  # digits alone are more often an account or an order
    rf"(?:{_WEEKDAY},? )?(?:{'|'.join(_DATES)})(?:T{_TIME})?(?:[ ,，(（]{{0,2}}{_WEEKDAY}[)）]?)?",
    _TIME,
    r"\d\d?[时点]\d\d?分(?:\d\d?秒)?",
    r"1[7-9]\d{8}(?:\d{3}|\.\d{1,9})?",  # Unix time in seconds or milliseconds
)
# Not \b: Chinese puts no space around a date, and its characters are word characters.
_BUILTIN = re.compile(rf"(?<![0-9A-Za-z])(?:{'|'.join(_CLOCKS_AND_IDS)})(?![0-9A-Za-z])")
_WILDCARDS = {"**.": r"(?:.*\.)?", "[*]": r"\[\d+\]", "*": r"[^.\[]*"}


class Ignore:
    """Differences that do not count.

    A path covers all that is below it. In it `[*]` is any index, `*` any part of a name, and `**.` any depth.
    Text that a pattern matches is equal to any other text that a pattern matches. A mask is equal to any other,
    unless it is expected, or both were recorded and stand for different secrets.
    """

    def __init__(self, paths: Iterable[str] = (), patterns: Iterable[str] = (), builtin: bool = True) -> None:
        self._paths = [_path_pattern(path) for path in paths]
        self._patterns = [*map(_compiled, patterns), *([_BUILTIN] if builtin else [])]
        self._exact: frozenset[str] = frozenset()
        self._expected_tags: frozenset[str] = frozenset()
        self._builtin = builtin

    def sparing(self, texts: Iterable[str]) -> "Ignore":
        """The same rules, under which these whole texts equal only themselves: a call's id looks random, and is not."""
        rules = copy.copy(self)
        rules._exact = self._exact | frozenset(texts)
        return rules

    def expecting(self, tags: Iterable[str]) -> "Ignore":
        """The same rules, under which the masks with these tags equal only themselves."""
        other = copy.copy(self)
        other._expected_tags = frozenset(tags)
        return other

    def with_clocks(self) -> "Ignore":
        """The same rules, under which dates, times and ids count: in what the tape served, they are data."""
        rules = copy.copy(self)
        rules._patterns = [pattern for pattern in self._patterns if pattern is not _BUILTIN]
        return rules

    def covers(self, steps: Steps) -> bool:
        return any(pattern.match(_path(steps)) for pattern in self._paths)

    def masked(self, text: str) -> str:
        patterns = () if text in self._exact else self._patterns
        text = masks.untagged(text, self._expected_tags) if self._builtin else text
        for pattern in patterns:
            text = pattern.sub(lambda match: "…" if match[0] else "", text)
        return text

    def equates(self, old: str, new: str) -> bool:
        is_alike = (common := self.masked(old)) == self.masked(new)
        return is_alike and not (masks.is_in(common) and masks.are_swapped(old, new))


def _path_pattern(path: str) -> re.Pattern[str]:
    if not re.fullmatch(r"[^.\[\]]+(?:\.[^.\[\]]+|\[(?:\d+|\*)\])*", path):
        raise InputError(f"{path!r} is not a path to ignore. Write one like metadata.user or messages[*].name.")
    parts = re.split(r"(\*\*\.|\[\*\]|\*)", path)
    return re.compile("".join(_WILDCARDS.get(part) or re.escape(part) for part in parts) + r"(?:$|[.\[])")


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"The pattern to ignore {pattern!r} is not a regular expression: {error}.") from error


def _path(steps: Steps) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


USUAL, NOTHING = Ignore(), Ignore(builtin=False)


@dataclass(frozen=True, slots=True)
class Difference:
    """One place where two values differ. None stands for a value that is absent."""

    steps: Steps
    before: Json
    after: Json
    ignore: Ignore = field(default=NOTHING, compare=False, repr=False)

    @property
    def path(self) -> str:
        """Such as `messages[3].tool_call_id`. An index is the one in `after`, unless the item is only in `before`."""
        return _path(self.steps)

    def lines(self) -> list[str]:
        """The old value after "- " and the new after "+ ", as JSON. Long ones are cut to where they part."""
        values = [self.before, self.after]
        if isinstance(self.before, str) and isinstance(self.after, str) and max(map(len, values)) > _WIDTH:
            values = [self.ignore.masked(text) for text in values]  # or a clock would be shown, not the change
        texts = ["" if value is None else dumps(value).decode() for value in values]
        parting = next((index for index, (old, new) in enumerate(zip_longest(*texts)) if old != new), 0)
        start = max(0, parting - _LEAD) if max(map(len, texts)) > _WIDTH else 0
        return [f"{sign} {_window(text, start)}" for sign, text in zip("-+", texts, strict=True) if text]

    def as_json(self) -> dict[str, Json]:
        return {"path": self.path, "diff": self.lines()}


def _window(text: str, start: int) -> str:
    return "…" * (start > 0) + text[start : start + _WIDTH] + "…" * (len(text) > start + _WIDTH)


def first_difference(before: Json, after: Json, ignore: Ignore = USUAL, at: Steps = ()) -> Difference | None:
    """Finds the first place where two values differ. `at` is where the values stand in their documents."""
    return next(_walk(at, before, after, ignore, align=True), None)


def differences(before: Json, after: Json, ignore: Ignore = USUAL) -> Iterator[Difference]:
    """Yields each difference at its deepest place, in order. An item added to a list or removed counts as one."""
    return _walk((), before, after, ignore, align=True)


def _walk(steps: Steps, old: Json, new: Json, ignore: Ignore, *, align: bool) -> Iterator[Difference]:
    pending = [(steps, old, new)]  # a stack, as JSON may nest deeper than Python's calls
    while pending:
        steps, old, new = pending.pop()
        if _equal(old, new) or ignore.covers(steps):
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            new = _with_names_of(old, new)
            pending += reversed([((*steps, key), old.get(key), new.get(key)) for key in old | new])
        elif isinstance(old, list) and isinstance(new, list):
            end = _common_end(steps, old, new, ignore) if align and len(old) != len(new) else 0
            pairs = zip_longest(old[: len(old) - end], new[: len(new) - end])
            pending += reversed([((*steps, index), *pair) for index, pair in enumerate(pairs)])
        elif not (isinstance(old, str) and isinstance(new, str) and ignore.equates(old, new)):
            yield Difference(steps, old, new, ignore)


def _with_names_of(old: dict[str, Json], new: dict[str, Json]) -> dict[str, Json]:
    """Gives a member whose name is masked the name that it has in the old object, where only their tags differ."""
    if not (gone := [name for name in old if masks.is_in(name) and name not in new]):
        return new
    came = [name for name in new if masks.is_in(name) and name not in old]
    renamed = {
        after: before
        for before, after in zip(gone, came, strict=False)
        if masks.untagged(before) == masks.untagged(after) and not masks.are_swapped(before, after)
    }
    return {renamed.get(name, name): value for name, value in new.items()}


def _equal(old: Json, new: Json) -> bool:
    try:
        return bool(old == new or (old != old and new != new))  # NaN is not even equal to itself
    except RecursionError:
        return False  # the walk goes on into it


def _common_end(steps: Steps, old: list[Json], new: list[Json], ignore: Ignore) -> int:
    """How many items at the end of two lists are alike, leaving aside those that are alike from the start."""

    def alike(index: int) -> bool:
        return not any(_walk((*steps, index % len(new)), old[index], new[index], ignore, align=False))

    shorter = min(len(old), len(new))
    start = next((index for index in range(shorter) if not alike(index)), shorter)
    return next((count for count in range(shorter - start) if not alike(-1 - count)), shorter - start)
