"""Where in a conversation a search's words stand, with some text around them."""

import re
from typing import NamedTuple

from calltape.tracer.model import INSTRUCTIONS, Conversation
from calltape.tracer.search import words
from calltape.tracer.search.pieces import Piece, pieces
from calltape.tracer.search.words import Term

_BEFORE, _EXCERPT = 40, 160  # characters
_SPACE = re.compile(r"\s+")


class Hit(NamedTuple):
    round: int  # 0 for the conversation as a whole
    kind: str
    parts: list[str]  # an excerpt on one line, of which every second part matches

    @property
    def place(self) -> str:
        return f"round {self.round}, {self.kind}" if self.round else self.kind


def hits(conversation: Conversation, search: str, limit: int) -> list[Hit]:
    """Gives the texts that hold most of the search. The first few show all its terms between them."""
    terms, phrase = words.terms(search), words.as_phrase(search)
    # A system prompt is the same in many conversations, so it tells least.
    ordered = sorted(pieces(conversation), key=lambda piece: piece.kind in INSTRUCTIONS)
    held = {piece: _held([*phrase, *terms], piece) for piece in ordered}
    left = set(phrase) if phrase and any(each >= set(phrase) for each in held.values()) else set(terms)
    wanted, groups = set(left), []
    while most := max((len(each & left) for each in held.values()), default=0):
        groups.append([piece for piece, each in held.items() if len(each & left) == most])
        left -= held[groups[-1][0]]
    chosen = dict.fromkeys([*(group[0] for group in groups), *(piece for group in groups for piece in group)])
    return [_hit(piece, held[piece] & wanted) for piece in list(chosen)[:limit]]


def _held(terms: list[Term], piece: Piece) -> set[Term]:
    return {term for passage in words.passages(piece.text) for term in terms if term.is_in(passage)}


def _hit(piece: Piece, terms: set[Term]) -> Hit:
    text = piece.text
    places = [words.places(text, term) for term in sorted(terms, key=lambda term: (-len(term.typed), term))]
    first, last = next((each[0] for each in places if each), (0, 0))  # of the longest term, which says most
    space = _SPACE.search(text, first - _BEFORE, first) if first > _BEFORE else None
    start = space.end() if space else max(0, first - _BEFORE)
    end = max(start + _EXCERPT, last)
    parts, at = [], start
    for left, right in sorted(place for each in places for place in each):
        if at <= left and right <= end:
            parts += [text[at:left], text[left:right]]
            at = right
    parts.append(text[at:end] + "…" * (end < len(text)))
    parts[0] = "…" * bool(start) + parts[0]
    return Hit(piece.round, piece.kind, [_SPACE.sub(" ", part) for part in parts])
