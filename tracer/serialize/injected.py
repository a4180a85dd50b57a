"""Tells what a program injects into a tool, such as a login or a client, from what the model gave.

The model never saw an injected value, so only its name and type are kept: `{"$type": "injected", "class": ...}`.
A value stays if it has the name of one of the tool's arguments, or was made from the model's.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from calltape.tracer.jsontext import as_dict, as_list, loads_or
from calltape.tracer.model import Failure, Json, ToolDefinition
from calltape.tracer.serialize.values import INJECTED, TAG

_SHORTEST = 3  # characters; a text that is no longer says nothing of anyone
_WORD = re.compile(r"[0-9]+|[a-z]+|[^\W_]")
_RECORDS = ("dataclass", "pydantic", "namedtuple")
_OBJECTS = (*_RECORDS, "opaque", "cut", "bytes", "dict", "ordered_dict")
_CALLER = re.compile(
    r"login|user|account|tenant|owner|session|auth|cred|token|key|secret|pass|pwd|cookie|header|dsn|conn|context|ctx",
    re.I,
)


def is_injected(value: Json) -> bool:
    return isinstance(value, dict) and value.get(TAG) == INJECTED


def declared_by(tool: ToolDefinition) -> frozenset[str]:
    return frozenset(as_dict(as_dict(tool.parameters).get("properties")))


def without_injected(passed: dict[str, Json], arguments: str | None, declared: Collection[str]) -> dict[str, Json]:
    """Puts a marker in place of each injected value of a run's input.

    `arguments` are those of the call that the run answers, if any, and `declared` the names in the tool's schema.
    """
    if all(name in declared for name in passed):
        return passed
    given = loads_or(arguments or "{}", None)
    asked = given if isinstance(given, dict) else {"": arguments}
    return _Origins(passed, asked, declared, is_unasked=arguments is None).members(passed)


class _Origins:
    def __init__(
        self, passed: dict[str, Json], asked: dict[str, Json], declared: Collection[str], *, is_unasked: bool
    ) -> None:
        self._names, self._said = {*asked, *declared}, words_in(asked)
        self._values = [words for value in scalars_in(asked) if (words := words_in(value))]
        self._elsewhere = {name: words_in(value) for name, value in asked.items() if name not in passed}
        self._awaited = self._elsewhere.keys() | ({*declared} if passed.keys().isdisjoint(declared) else set())
        arrived = words_in(passed)
        lost = (name for name, words in self._elsewhere.items() if words and words.isdisjoint(arrived))
        # An argument that arrived in no known form may have been looked up, as a city is for its coordinates.
        self._is_one_lost = is_unasked or any(name in declared or not declared for name in lost)

    def members(self, members: dict[str, Json]) -> dict[str, Json]:
        return {name: value if name in self._names else self._kept(name, value) for name, value in members.items()}

    def _kept(self, name: str, value: Json) -> Json:
        if value is None or isinstance(value, bool) or value in ({}, []) or is_injected(value):
            return value
        tag = as_dict(value).get(TAG)
        if isinstance(value, dict) and (not tag or tag in _RECORDS):
            members = as_dict(value.get("value")) if tag else value
            if not any(key in self._awaited or self._stands_for_one(inner) for key, inner in members.items()):
                return _marker(value)
            return value | {"value": self.members(members)} if tag else self.members(members)
        if isinstance(value, list):
            items = [self._kept(name, item) for item in value]
            return _marker(value) if all(map(is_injected, items)) else items
        if tag in ("tuple", "set", "frozenset", "deque"):
            rows = self._kept(name, as_list(value.get("value")))
            return _marker(value) if is_injected(rows) else value | {"value": rows}
        if tag in _OBJECTS:
            return value if self._stands_for_one(value) else _marker(value)
        return value if self._is_converted(name, words_in(value)) else _marker(value)

    def _stands_for_one(self, value: Json) -> bool:
        """Whether it holds an argument that did not arrive under its own name."""
        words = words_in(value)
        return any(wanted and wanted <= words and len(words) <= 8 * len(wanted) for wanted in self._elsewhere.values())

    def _is_converted(self, name: str, words: set[str]) -> bool:
        if words <= self._said:
            return True
        if _CALLER.search(name):
            return False
        return self._is_one_lost or any(
            value <= words and (value in self._elsewhere.values() or len("".join(value)) > 3) for value in self._values
        )


def _marker(value: Json) -> Json:
    tagged = as_dict(value)
    kind = tagged.get("class") or tagged.get(TAG) or type(value).__name__
    return {TAG: INJECTED, "class": kind}


def failure_without(failure: Failure, injected: Collection[Json], mask: str) -> Failure:
    """Takes injected values out of an exception: an object by its type, and a text wherever it is quoted."""
    texts = {each for value in injected for each in scalars_in(value) if isinstance(each, str) and each[_SHORTEST:]}
    if not texts:
        return failure
    quoted = re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))))

    def cleaned(value: Json) -> Json:
        if isinstance(value, str):
            return quoted.sub(mask, value)
        if isinstance(value, list):
            return [*map(cleaned, value)]
        if not isinstance(value, dict):
            return value
        if value in injected or (TAG in value and isinstance(value.get("value"), str) and value["value"] in texts):
            return _marker(value)
        return {name: inner if name in (TAG, "class") else cleaned(inner) for name, inner in value.items()}

    lines = (
        line if line.startswith("  ") else cleaned(line) for line in failure.traceback.split("\n")
    )  # not its frames
    return replace(failure, message=cleaned(failure.message), traceback="\n".join(lines), state=cleaned(failure.state))


def scalars_in(value: Json) -> Iterator[Json]:
    """Yields the texts, numbers and flags of a value in tagged JSON, without the names of its members."""
    if isinstance(value, dict) and TAG in value:
        yield from scalars_in([value.get(key) for key in ("value", "repr", "str")])
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from scalars_in(inner)
    elif isinstance(value, str) and value.startswith(("{", "[", '"')) and (held := loads_or(value, None)) is not None:
        yield from scalars_in(held)
    elif value is not None:
        yield value


def words_in(value: Json) -> set[str]:
    """Gives the words and figures of a value, so that it is known again in another case, type or notation."""
    texts = (str(each).removesuffix(".0").casefold() for each in scalars_in(value))
    return {word.lstrip("0") or "0" for text in texts for word in _WORD.findall(text)}


def blanked(value: Json, other: Json) -> Json:
    """Gives a value with None wherever it or the other has a marker, since injected values are never compared."""
    if is_injected(value) or is_injected(other):
        return None
    if isinstance(value, dict):
        return {name: blanked(inner, as_dict(other).get(name)) for name, inner in value.items()}
    if isinstance(value, list):
        others = as_list(other)
        return [blanked(inner, others[at] if at < len(others) else None) for at, inner in enumerate(value)]
    return value
