"""Finds a search that is put in ever new words, while the same results come back."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from calltape.tracer.jsontext import as_dict, as_text
from calltape.tracer.model import Json
from calltape.tracer.symptoms.analysis.envelopes import opened
from calltape.tracer.symptoms.analysis.facts import Attempt, Turn
from calltape.tracer.symptoms.analysis.settings import Settings
from calltape.tracer.symptoms.text import action_verbs, phrases
from calltape.tracer.symptoms.text.did_you_mean import words_of
from calltape.tracer.symptoms.text.tool_relevance import terms
from calltape.tracer.unicode_escapes import readable

_LONGEST_QUERY = 300
_LEAST_PASSAGE = 60  # bytes; a shorter result may only say that nothing was found
_RANKING = re.compile(
    r"""(?:score|distance|similarity|relevance|rank|took|elapsed|time|request_?id)\w{0,9}['"]?[:=] ?['"]?[\w.:-]+"""
)
_QUOTES = ('""', "''", "“”", "「」")
_WORD = re.compile(r"\w+")


@dataclass(frozen=True, slots=True)
class _Search:
    attempt: Attempt
    query: str
    found: str
    is_for_a_new_thing: bool  # its query names something that the user or another result named, and no query before


def reworded(turn: Turn, settings: Settings) -> Iterator[list[Attempt]]:
    """Yields, once for a tool, the searches in a row that brought the same. There is one for each reply."""
    least = settings.loop_repeats + 1  # trying other words is reasonable for longer than trying the same
    if len(turn.rounds) < least:
        return
    for name, searches in _searches(turn, least).items():
        streaks = [list(streak) for _, streak in groupby(searches, lambda search: search.found)]
        for streak in () if settings.polls(name) else streaks:
            tries = {search.attempt.round.number: search for search in streak if _is_a_retry(search, streak[0])}
            came_good = streak is not streaks[-1]
            if len({search.query for search in tries.values()}) >= (2 * least if came_good else least):
                yield [search.attempt for search in tries.values()]
                break


def _searches(turn: Turn, least: int) -> dict[str, list[_Search]]:
    searches: defaultdict[str, list[_Search]] = defaultdict(list)
    queries = [_query(attempt) for attempt in turn.attempts]
    if sum(map(bool, queries)) < least:
        return searches
    named, asked = set(terms(turn.request)), set[str]()
    for attempt, query in zip(turn.attempts, queries, strict=True):
        if not attempt.result or attempt.failed:
            continue
        text = readable(as_text(opened(attempt.result.text).content))
        if not query:
            named |= _things(text)
            continue
        things = _things(query)
        is_new = not (things - asked).isdisjoint(named) or any(map(str.isdigit, things - asked))
        searches[attempt.call.name].append(_Search(attempt, query, _hits(text, query), is_new))
        asked |= things
    return searches


def _things(text: str) -> frozenset[str]:
    return terms(text) | {*re.findall(r"\d+", phrases.ends(text))}


def _query(attempt: Attempt) -> str:
    """The words that a call searches for; empty if it is no search."""
    if action_verbs.acts(attempt.action):
        return ""
    words = phrases.data("requests")["searching"]
    is_a_search = not {*words["tools"]}.isdisjoint(words_of(attempt.call.name))
    given: dict[str, Json] = as_dict(attempt.parsed.value)
    texts = {name: text for name, text in given.items() if isinstance(text, str) and len(text) <= _LONGEST_QUERY}
    queries = [text for name, text in texts.items() if not {*words["names"]}.isdisjoint(words_of(name))]
    query = next(iter(queries or (texts.values() if is_a_search and len(texts) == 1 else ())), "")
    return "" if query.lower().startswith("select ") else query


def _hits(text: str, query: str) -> str:
    """The result's words, without their order, their scores and the query's echo."""
    for quotes in _QUOTES:
        text = text.replace(f"{quotes[0]}{query}{quotes[1]}", "")
    return " ".join(sorted(_WORD.findall(_RANKING.sub("", text.lower()))))


def _is_a_retry(search: _Search, first: _Search) -> bool:
    """Searches for several things may each find nothing. They do not each find the same passages."""
    result = search.attempt.result.text if search.attempt.result else ""
    is_empty = len(search.found.encode(errors="replace")) < _LEAST_PASSAGE
    found_nothing = is_empty or phrases.has("failure.absent", phrases.folded(result[:_LONGEST_QUERY]))
    return search is first or not (found_nothing and search.is_for_a_new_thing)
