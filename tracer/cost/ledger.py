"""The sums behind the cost report. Ledgers hold whole numbers, so they add and subtract exactly.

A ledger's key is a kind and a name, as in `tool get_weather`. Its value has the fields of that kind's tuple.
"""

from itertools import zip_longest
from typing import NamedTuple

Ledger = dict[str, list[int]]

KEPT_ROUNDS = (3, 2)
LAST_ROUND = 30  # later rounds are counted with this one
TOKEN, DOLLAR = 10**3, 10**12  # how many of a ledger's units make an estimated token, and a dollar


class Whole(NamedTuple):
    conversations: int = 0
    looping: int = 0  # conversations
    looped_rounds: int = 0


class Model(NamedTuple):
    rounds: int = 0
    estimated_rounds: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    priced: int = 0  # rounds
    dollars: float = 0


class Step(NamedTuple):
    """The rounds of one number, and the parts of their input."""

    conversations: int = 0
    rounds: int = 0
    definitions: float = 0
    system: float = 0
    history: float = 0
    results: float = 0
    other: float = 0


class Share(NamedTuple):
    """The tokens of a tool's definition, or those that a change would save."""

    tokens: float = 0
    priced: int = 0  # rounds
    dollars: float = 0
    offered: int = 0  # conversations
    called: int = 0


def add(ledger: Ledger, more: Ledger, sign: int = 1) -> Ledger:
    """Changes the first ledger, and returns it. A row that comes to nothing is dropped."""
    for key, amounts in more.items():
        ledger[key] = [old + sign * new for old, new in zip_longest(ledger.get(key, ()), amounts, fillvalue=0)]
        if not any(ledger[key]):
            del ledger[key]
    return ledger


def called_tools(ledger: Ledger) -> set[str]:
    return {key.removeprefix("tool ") for key, row in ledger.items() if key.startswith("tool ") and Share(*row).called}


def whole_cost(ledger: Ledger) -> float | None:
    """Gives the dollars in all, or None if any round has no price, since a part would mislead."""
    models = [Model(*amounts) for key, amounts in ledger.items() if key.startswith("model ")]
    is_known = models and all(model.priced == model.rounds for model in models)
    return sum(model.dollars for model in models) / DOLLAR if is_known else None
