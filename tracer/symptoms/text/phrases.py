"""The phrases of the text rules, compiled from the files in wordlists/.

Text is folded before it is searched, one character to one, so a match's span also holds in the text as recorded.
No phrase has an unbounded repeat, so a search is linear in the text.
"""

import re
import string
import tomllib
from functools import cache
from pathlib import Path

from calltape.tracer.model import Json

FOLDER = Path(__file__).with_name("wordlists")
# Before Python 3.11.5, a possessive repeat of a group that looks ahead matches wrongly, and can hang.
_SENTENCE = re.compile(
    r"(?>(?:[^.!?。！？;；\n]|[.!?](?=[a-z0-9@_/])|(?<=\b(?:dr|mr|ms|st))\.|(?<=\bmrs)\.)+)[.!?。！？;；]*"
)
_LONGEST_TEXT = 6000  # of a longer text, both ends are read


@cache
def data(topic: str) -> dict[str, Json]:
    return tomllib.loads((FOLDER / f"{topic}.toml").read_text("utf-8"))


def source(name: str) -> str:
    """The pattern of `file.list`, in all its languages. English phrases match whole words."""
    topic, key = name.split(".")
    table = data(topic)[key]
    english = [rf"(?<![a-z0-9])(?:{'|'.join(table['en'])})(?![a-z0-9])"] if "en" in table else []
    return "|".join([*english, *table.get("zh", []), *table.get("any", [])])


@cache
def pattern(name: str) -> re.Pattern[str]:
    return re.compile(source(name))


def has(name: str, text: str) -> bool:
    """Whether folded text holds a phrase of this list."""
    return pattern(name).search(text) is not None


@cache
def _folding() -> dict[int, int]:
    pairs = data("traditional")["pairs"].split()
    traditional, simplified = ("".join(pair[side] for pair in pairs) for side in (0, 1))
    return str.maketrans(
        string.ascii_uppercase + "’‘：\u00a0" + traditional, string.ascii_lowercase + "'': " + simplified
    )


def folded(text: str) -> str:
    """In lower case and simplified characters, with the same length."""
    return text.lower() if text.isascii() else text.translate(_folding())


def spoken(text: str) -> str:
    """A reply without the thoughts that some servers leave in it."""
    for tag in ("</think>", "</thinking>"):
        text = text.rpartition(tag)[2]
    return "" if text.lstrip().startswith("<think>") else text.strip()


def ends(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n{text[-half:]}"


def sentences(text: str, blank: re.Pattern[str] | None = None) -> list[tuple[str, str]]:
    """Each sentence, as recorded and folded. What `blank` matches is left out of the folded form."""
    text = ends(text)
    plain = folded(blank.sub(lambda found: " " * len(found[0]), text) if blank else text).replace("*", " ")
    found = (
        (text[match.start() : match.end()].strip(), " ".join(match[0].split())) for match in _SENTENCE.finditer(plain)
    )
    return [pair for pair in found if pair[1]]
