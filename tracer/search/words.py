"""Turns a text, and a search, into the words that the index holds. Both databases are given words, and never text.

Case, accents, width and the two Chinese scripts are folded, and punctuation only parts words. In a script without
spaces each character is a word together with the next one, so a search needs no dictionary.
"""

import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from calltape.tracer.unicode_escapes import spelt_out

SIGNS = "%+$"  # the ASCII signs that count as words
GAP = "_"  # a word that no search holds, so that no phrase spans it

_LONGEST_WORD, _LONGEST_PHRASE, _MOST_TERMS = 64, 32, 20
# PostgreSQL keeps only so many positions of one word, and in all.
_MOST_REPEATS, _MOST_WORDS = 255, 16_000
# Thai and Lao, Myanmar, Khmer, kana, Chinese, Hangul.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff"
_UNSPACED_RUN = f"[{_UNSPACED}]+"  # compiled on first use, as it takes milliseconds
_ACCENTS = re.compile("[\u00ad\u0300-\u036f\u05b0-\u05bc\u05c1\u05c2\u064b-\u0652\ufe00-\ufe0f]")  # and the soft hyphen
# A terminal's colours and the escapes of JSON and of a repr, whose last letter would join the next word.
_ESCAPE = re.compile(r"(?:\x1b|\\{1,2}(?:u001|x1)[bB])\[[0-9;]*[mK]|\\(?:[nrt]|u[0-9a-fA-F]{4}|x[0189a][0-9a-f])")
# A name such as KeyError, getUserId, listS3Buckets, parseJSON or W2378156. Few random ids have such a shape.
_JOINED = re.compile(
    r"(?<![A-Za-z0-9])(?:[A-Za-z]+(?:[0-9]{0,3}[A-Z][a-z]{2,}(?:ById|Ids?|[A-Z]+s?|[0-9]+)?|[0-9]{3,})"
    r"|[a-z]{3,}[A-Z]{3,})(?![A-Za-z0-9])"
)
_TAILS = re.compile(r"(?<=[A-Za-z0-9])(?=([A-Z][a-z]{2}.*|(?<=[a-z])[A-Z]{3}.*|(?<![0-9])[0-9]{3}.*))")
_AFTER_BACKSLASH = re.compile(r"\\([nrt][a-z]+)")
_NESTED = re.compile(r"(?<!\\)\\{2,}(?=u[0-9a-fA-F]{4})")
_TERM = re.compile(r'["“]([^"“”]*)["”]|(\S+)')


class Term(NamedTuple):
    """Words that must follow one another."""

    words: tuple[str, ...]
    open_ended: bool  # the last may be only the start of a word
    typed: str

    def is_in(self, passage: str) -> bool:
        return f" {' '.join(self.words)}{'' if self.open_ended else ' '}" in f" {passage} "


class _Folds(dict[int, str]):
    """A table for `str.translate`, filled as characters are met."""

    def __missing__(self, code: int) -> str:
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", chr(code)).casefold())
        self[code] = "".join(map(_folded_letter, unicodedata.normalize("NFC", bare)))
        return self[code]


_FOLDS = _Folds()


def _folded_letter(letter: str) -> str:
    kind = unicodedata.category(letter)[0]
    if kind in "LNM":
        return _simplified().get(letter, letter) if letter >= "\u3400" else letter
    return f" {letter} " if letter in SIGNS or (kind == "S" and not letter.isascii()) else " "


@cache
def _simplified() -> dict[str, str]:
    return dict(tomllib.loads(Path(__file__).with_name("simplified.toml").read_text("utf-8"))["pairs"].split())


def unescaped(text: str) -> str:
    """Spells out the letters that JSON has escaped, even in JSON within JSON."""
    return spelt_out(_NESTED.sub(r"\\", text)) if "\\u" in text else text


def _without_escapes(text: str) -> str:
    """Keeps every character in its place."""
    return _ESCAPE.sub(lambda escape: " " * len(escape[0]), text)


def _folded(text: str) -> str:
    return _without_escapes(text).translate(_FOLDS)


def _in_pairs(run: re.Match[str]) -> str:
    return f" {' '.join(run[0][at : at + 2] for at in range(len(run[0])))} "


def _words(text: str) -> list[str]:
    folded = _folded(text)
    if not folded.isascii():  # kana and Hangul may come in parts, as in the file names of macOS
        folded = re.sub(_UNSPACED_RUN, _in_pairs, unicodedata.normalize("NFC", folded))
    return [word[:_LONGEST_WORD] for word in folded.split()]


def _inner_words(text: str) -> list[str]:
    r"""Gives the `error` of `KeyError`, the number of `W2378156`, and the `temp` of `C:\temp`."""
    tails = [tail for word in _JOINED.findall(_without_escapes(text)) for tail in _TAILS.findall(word[:_LONGEST_WORD])]
    return list(dict.fromkeys(word.lower()[:_LONGEST_WORD] for word in (*tails, *_AFTER_BACKSLASH.findall(text))))


def passages(text: str) -> list[str]:
    """Gives a text's words, with spaces between them. A long text gives several passages, which overlap by a phrase."""
    words = _words(text) + [word for inner in _inner_words(text) for word in (GAP, inner)]
    return [" ".join(part) for part in _parts(words) if part]


def _parts(words: list[str]) -> Iterator[list[str]]:
    if len(words) <= _MOST_REPEATS or (len(words) <= _MOST_WORDS and max(Counter(words).values()) <= _MOST_REPEATS):
        yield words
    else:
        middle = len(words) // 2
        yield from _parts(words[: middle + _LONGEST_PHRASE])
        yield from _parts(words[middle:])


def terms(search: str) -> list[Term]:
    """Reads a search, all of whose terms must be found. What stands in quotes is one term, of whole words."""
    typed = _TERM.findall(unescaped(search))
    found = (term for phrase, word in typed for term in _terms(phrase or word, open_ended=bool(word)))
    return list(dict.fromkeys(found))[:_MOST_TERMS]


def as_phrase(search: str) -> list[Term]:
    """Reads a search as if its words had to stand together. Gives nothing where that is what it means anyway."""
    return _terms(unescaped(search), open_ended=True)[:_MOST_TERMS] if len(terms(search)) > 1 else []


def _terms(typed: str, *, open_ended: bool) -> list[Term]:
    words = _words(typed)
    if words and not words[-1].isascii() and re.match(_UNSPACED_RUN, words[-1]):
        # In the text, the last character may be paired with one that follows.
        is_in_a_pair = len(words) > 1 and words[-2][1:] == words[-1] and bool(re.match(_UNSPACED_RUN, words[-2]))
        words, open_ended = words[: -1 if is_in_a_pair else None], not is_in_a_pair
    return [
        Term(tuple(words[at : at + _LONGEST_PHRASE]), open_ended and at + _LONGEST_PHRASE >= len(words), typed)
        for at in range(0, len(words), _LONGEST_PHRASE)
    ]


def places(text: str, term: Term) -> list[tuple[int, int]]:
    """Finds where a text spells a term: at the start of a word, or else inside one."""
    folds = [_FOLDS[ord(letter)] for letter in _without_escapes(text)]
    folded, origins = "".join(folds), [at for at, fold in enumerate(folds) for _ in fold]
    spelling = " *".join(map(re.escape, _folded(term.typed).split()))
    whole = rf"(?<![a-z0-9]){spelling}{'' if term.open_ended else '(?![a-z0-9])'}" if spelling.isascii() else spelling
    found = list(re.finditer(whole, folded)) or list(re.finditer(spelling, folded))
    return [(origins[match.start()], origins[match.end() - 1] + 1) for match in found]
