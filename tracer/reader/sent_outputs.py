"""Tells whether what a function gave is what the program sent to the model. Only then was it the tool.

A validator or a logger may have a tool's name, or take its name and arguments, while the work is done elsewhere.
"""

from calltape.tracer.model import Json
from calltape.tracer.serialize.injected import words_in

# A check says these as readily as a tool does.
_STOCK = frozenset("true false none null ok yes no valid success pass passed allowed approved".split())  # noqa: SIM905
_LONGEST_ACKNOWLEDGEMENT = 12  # words, or Chinese characters


def share_sent(output: Json, arguments: str, sent: list[str]) -> float:
    """Gives the share of the output's own words that are in the results. The call's arguments prove nothing."""
    own = words_in(output) - words_in(arguments) - _STOCK
    return len(own & words_in(sent)) / len(own) if own else 0


def news_in(sent: str, output: Json, arguments: str) -> set[str]:
    """Gives the words of a result that come neither from the output nor from the call."""
    return words_in(sent) - words_in([output, arguments]) - _STOCK


def is_acknowledgement(news: set[str]) -> bool:
    """Whether a result only says that something was done, as a program does for a tool that returns nothing."""
    return len(news) <= _LONGEST_ACKNOWLEDGEMENT and not any(map(str.isdigit, news))
