"""Finds an identifying value or a date in a call that nothing in the conversation supports.

A model knows many public codes and may name what it creates, so only a record's id, an address and a year are judged.
An id or an address needs a second sign too: the call finds nothing, or the value looks made up.
"""

import re
from collections.abc import Iterator

from calltape.tracer.model import Finding
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, is_whole
from calltape.tracer.symptoms.analysis.given_values import Given, values_in
from calltape.tracer.symptoms.analysis.message_format import named, path_of, shown
from calltape.tracer.symptoms.analysis.schema_check import Path, is_required
from calltape.tracer.symptoms.text import phrases
from calltape.tracer.symptoms.text.action_verbs import acts
from calltape.tracer.symptoms.text.did_you_mean import words_of
from calltape.tracer.unicode_escapes import readable

_LONGEST = 64  # characters of an id
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+\.[\w.]+")
_ID = re.compile(r"[\w#+() -]+", re.ASCII)
_FIGURES = re.compile(r"\d{4,}")
_SAMPLE = re.compile(r"1234|9876|0000|1111|9999|13800138")  # as the examples of manuals have them
_NOTHING = re.compile(r"\[\]|^(?:\{\}|null|none)$")
_START = 300  # characters of a result
_NATIONAL_DIGITS = 8  # the end of a number, which a country code or a prefix leaves as it is
_DATE = re.compile(r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)[-/](?P<day>\d\d)(?:[T ][\d:.+Z-]+)?")
_NANOSECONDS_A_YEAR = 365.25 * 86_400e9
_NEAR = 0.25  # years from the time of the request; some providers tell the model the date themselves
CAUSES = ("invented_value", "invented_date")  # such a call is valid, and only the model can make a better one


def find(facts: Facts) -> Iterator[Finding]:
    """Yields at most one finding of each cause for a tool."""
    given, told = Given(facts.conversation), set()
    for attempt in facts.attempts:
        if not attempt.tool or not is_whole(attempt.round) or _failed_anyway(attempt):
            continue
        for steps, value in values_in(attempt.parsed.value):
            if len(value) > _LONGEST or value in told:
                continue
            if finding := _judged(attempt, steps, value, given, facts.turn_of[attempt.round.number].request):
                if (finding.cause, finding.tool) not in told:
                    yield finding
                told |= {value, (finding.cause, finding.tool)}


def _judged(attempt: Attempt, steps: Path, value: str, given: Given, request: str) -> Finding | None:
    name = words_of(next((step for step in reversed(steps) if isinstance(step, str)), ""))
    if date := _DATE.fullmatch(value):
        given.advance_to(attempt.round.number)
        is_guessed = _is_a_guessed_date(date, attempt, given, phrases.folded(phrases.ends(request)))
        return _invented_date(attempt, steps, value, given) if is_guessed else None
    if core := _identifying_part(value, name, attempt):
        given.advance_to(attempt.round.number)
        return (
            _invented_value(attempt, steps, value)
            if _is_doubtful(value, attempt, given) and given.lacks(core)
            else None
        )
    return None


def _failed_anyway(attempt: Attempt) -> bool:
    """Whether the call failed for a reason that no value explains."""
    said = phrases.folded(attempt.failed.text[:_START]) if attempt.failed else ""
    return any(phrases.has(f"failure.{kind}", said) for kind in ("passing", "unauthorised", "signature", "slip"))


def _is_doubtful(value: str, attempt: Attempt, given: Given) -> bool:
    """Whether something besides its absence speaks against the value. An id that finds its record was known somehow."""
    said = phrases.folded(readable(attempt.result.text[:_START])) if attempt.result else ""
    is_empty = not acts(attempt.action) and bool(_NOTHING.search(said))  # a deed may well report no errors
    finds_nothing = is_empty or phrases.has("failure.absent", said)
    if "@" in value:
        is_built_from_a_name = given.has_word(re.split(r"[.@_+-]", value)[0])
        return is_built_from_a_name or finds_nothing
    return finds_nothing or bool(attempt.failed or _SAMPLE.search(value)) or not attempt.result


def _identifying_part(value: str, name: list[str], attempt: Attempt) -> str:
    """The part that the model must have been told: an address, or an id's longest number. Empty for other values."""
    if _EMAIL.fullmatch(value):
        return value
    words = phrases.data("requests")["identifying"]
    if not name or name[-1] not in words["names"] or {*name} & {*words["open"]} or not _ID.fullmatch(value):
        return ""
    names_what_it_creates = attempt.action == "create" and {*name[:-1]} <= {*words_of(attempt.call.name), "new"}
    numbers = _FIGURES.findall(re.sub(r"(?<=\d)[() -]+(?=\d)", "", value))
    return "" if names_what_it_creates else max(numbers, key=len, default="")[-_NATIONAL_DIGITS:].lstrip("0")


def _is_a_guessed_date(date: re.Match[str], attempt: Attempt, given: Given, request: str) -> bool:
    """Whether the user counts from today, and the date is far from every year that the model was told or could know."""
    year, started = int(date["year"]), attempt.round.exchange.started_at
    is_told = not given.years.isdisjoint((year - 1, year, year + 1))
    is_near = started and abs(started / _NANOSECONDS_A_YEAR + 1970 - year - int(date["month"]) / 12) < _NEAR
    is_a_bound = (date["month"], date["day"]) in (("01", "01"), ("12", "31"))  # of a range that is left open
    return given.is_whole and not (is_told or is_near or is_a_bound) and phrases.has("requests.from_today", request)


def _invented_value(attempt: Attempt, steps: Path, value: str) -> Finding:
    path = shown(path_of(steps))
    remedy = f"Say in the description of {path} where it comes from, and to ask the user for it and never guess."
    if attempt.tool and is_required(attempt.tool.parameters, steps):
        remedy += " If the tool can do without it, make it optional."
    likely_cause = "The model had no value for it, and made one up or miscopied one instead of asking."
    return _finding(attempt, steps, value, cause="invented_value", likely_cause=likely_cause, remedy=remedy)


def _invented_date(attempt: Attempt, steps: Path, value: str, given: Given) -> Finding:
    likely_cause = "The model was not told today's date, and counts from the time of its training."
    remedy = "Put today's date, with the year and the weekday, in the system prompt of every request."
    if given.years:
        likely_cause = "The model counts from the time of its training, and not from any date in the conversation."
        remedy = f"Say in the description of {shown(path_of(steps))} what today's date is, with the year."
    return _finding(attempt, steps, value, cause="invented_date", likely_cause=likely_cause, remedy=remedy)


def _finding(attempt: Attempt, steps: Path, value: str, **advice: str) -> Finding:
    path = path_of(steps)
    said = f"{shown(path)} is {shown(value)}, which nothing in the conversation supports"
    what = f"in the call to {named(attempt.call.name)}, {said}."
    expected = "a value from the conversation"
    return attempt.finding(
        "bad_args", "suspected", "model", what, path=path, evidence=value, expected=expected, **advice
    )
