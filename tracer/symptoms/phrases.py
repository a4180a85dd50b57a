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
_SENTENCE = re.compile(r"(?:[^.!?。！？;；\n]|[.!?](?=[a-z0-9@_/]))++[.!?。！？;；]*")
_LONGEST_TEXT = 6000  # of a longer text, both ends are read


@cache
def data(topic: str) -> dict[str, Json]:
    return tomllib.loads((FOLDER / f"{topic}.toml").read_text("utf-8"))


@cache
def source(name: str) -> str:
    """The pattern of `topic.list`. English phrases match whole words, and `<<other>>` stands for that list's phrases."""
    topic, key = name.split(".")
    table = data(topic)[key]
    english = [rf"(?<![a-z0-9])(?:{'|'.join(table['en'])})(?![a-z0-9])"] if "en" in table else []
    joined = "|".join([*english, *table.get("zh", ()), *table.get("any", ())])
    return "(?:" + re.sub(r"<<(\w+)>>", lambda other: source(f"{topic}.{other[1]}"), joined) + ")"


@cache
def pattern(name: str) -> re.Pattern[str]:
    return re.compile(source(name))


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


def ends(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n{text[-half:]}"


def sentences(text: str) -> list[tuple[str, str]]:
    """Each sentence, as recorded and folded."""
    text = ends(text)
    found = (
        (text[match.start() : match.end()].strip(), match[0].strip()) for match in _SENTENCE.finditer(folded(text))
    )
    return [pair for pair in found if pair[1]]
