"""Lists the tables and keys of `[tool.calltape]`, and finds the names in a pyproject.toml that would go unread.

The names are listed here so that a traced program can check them without importing the code that reads each table.
A test holds the list to that code.
"""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from calltape.tracer.jsontext import as_dict
from calltape.tracer.model import Json

ROOT = "tool.calltape"
KEYS = {
    "record": ("redact", "sample", "http"),
    "symptoms": ("polling_tools", "loop_repeats", "no_trigger_threshold", "rules"),
    "problems": ("never_called_after", "jump_factor"),
    "prices": ("input", "output", "cached", "cache_write", "cache_write_1h", "web_searches"),  # under each model's name
    "lint": ("ignore", "max_tools", "max_temperature", "max_description_tokens"),
    "replay": ("ignore", "ignore_text", "allow_io", "timeout", "sandbox"),
}
_FULL_NAMES = {key: f"{ROOT}.{table}.{key}" for table, keys in KEYS.items() if table != "prices" for key in keys}
_ONE_SLIP = 0.85  # how alike two names are when a letter is missing, added or swapped


class Misspelling(NamedTuple):
    given: str
    nearest: str


def misspellings(document: dict[str, Json]) -> Iterator[Misspelling]:
    """Yields each name in a whole pyproject.toml that is meant for calltape and is not read."""
    yield from _near_misses(document)
    for table, content in as_dict(as_dict(document.get("tool")).get("calltape")).items():
        if table in KEYS:
            yield from unknown_keys(table, content)
        else:
            tables = {name: f"{ROOT}.{name}" for name in KEYS}
            choices = tables if isinstance(content, dict) else _FULL_NAMES | tables
            yield Misspelling(f"{ROOT}.{table}", choices[_nearest(table, choices)])


def unknown_keys(table: str, content: Json) -> Iterator[Misspelling]:
    """Yields each key that one of the tables does not have."""
    if table != "prices":
        yield from _unknown_in(f"{ROOT}.{table}", as_dict(content), KEYS[table])
        return
    for model, rate in as_dict(content).items():
        if model in _FULL_NAMES and not isinstance(rate, dict):
            yield Misspelling(f"{ROOT}.prices.{model}", _FULL_NAMES[model])
        yield from _unknown_in(f"{ROOT}.prices.{model}", as_dict(rate), KEYS[table])


def _unknown_in(table: str, given: Iterable[str], known: tuple[str, ...]) -> Iterator[Misspelling]:
    for key in given:
        if key not in known:
            yield Misspelling(f"{table}.{key}", _FULL_NAMES.get(key) or f"{table}.{_nearest(key, known)}")


def _near_misses(document: dict[str, Json]) -> Iterator[Misspelling]:
    """Looks only at the top and under `tool`. Deeper down, calltape is the name of a dependency."""
    names = list(document)
    for top, content in document.items():
        if get_close_matches(top.lower(), ["tool"], 1, 0.75):
            names += [f"{top}.{name}" for name in as_dict(content) if (top, name) != ("tool", "calltape")]
    for name in names:
        letters = re.sub(r"^tools?", "", re.sub(r"[\W_]", "", name.lower()))
        if (table := letters.removeprefix("calltape")) in KEYS and table != letters:
            yield Misspelling(name, f"{ROOT}.{table}")
        elif get_close_matches("calltape", [letters, name.lower().rpartition(".")[2]], 1, _ONE_SLIP):
            yield Misspelling(name, ROOT)


def _nearest(name: str, known: Iterable[str]) -> str:
    return get_close_matches(name.lower(), list(known), 1, 0)[0]
