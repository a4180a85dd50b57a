"""Finds a reply that holds each of its calls more than once, so that the program does the work twice.

A reply with some calls repeated among others is left alone: looking again after a change is how work is checked.
"""

from collections import defaultdict
from collections.abc import Iterator

from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Finding
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, is_whole
from calltape.tracer.symptoms.analysis.message_format import named, one_line
from calltape.tracer.symptoms.text import action_verbs, phrases
from calltape.tracer.unicode_escapes import readable

_RUN_ONCE = "Run equal calls of one reply once, and send that result for each of them."
_BYPASS = "To find what doubles them, send the request straight to the provider, with and without streaming."


def find(facts: Facts) -> Iterator[Finding]:
    told: set[str] = set()
    for round_ in facts.rounds:
        attempts = [attempt for attempt in facts.attempts_of[round_.number] if attempt.call.kind != "provider"]
        if len(attempts) < 2 or not is_whole(round_):
            continue
        equal: defaultdict[tuple[str, bytes], list[Attempt]] = defaultdict(list)
        for attempt in attempts:
            arguments = attempt.call.arguments if attempt.parsed.value is None else attempt.parsed.value
            equal[attempt.call.name, dumps(arguments, sort_keys=True)].append(attempt)
        groups = list(equal.values())
        name = attempts[0].call.name
        if name in told or facts.settings.polls(name) or any(len(copies) < 2 for copies in groups):
            continue
        request = phrases.folded(phrases.ends(facts.turn_of[round_.number].request))
        if (_shares_an_id(groups[0]) or _is_unwanted(groups, request)) and not all(map(_is_taken_once, groups)):
            told.add(name)
            yield _finding(groups)


def _shares_an_id(copies: list[Attempt]) -> bool:
    return bool(copies[0].call.id) and copies[0].call.id == copies[1].call.id


def _is_unwanted(groups: list[list[Attempt]], request: str) -> bool:
    """Whether the copies serve no purpose. Those of a die or a cursor bring new results, and a user may want two."""
    if phrases.has("requests.to_repeat", request) or phrases.has("requests.twice", request):
        return False
    first = groups[0][0]
    if first.tool and phrases.has("requests.at_random", phrases.folded(phrases.ends(first.tool.description))):
        return False
    if len(groups) == 1 and not (first.action and first.parsed.value):
        return False
    if len(groups) == 1 and action_verbs.acts(first.action) and phrases.has("requests.several", request):
        return False
    return all(action_verbs.acts(copies[0].action) or _bring_the_same(copies) for copies in groups)


def _bring_the_same(copies: list[Attempt]) -> bool:
    return len({attempt.result.text for attempt in copies if attempt.result}) == 1


def _is_taken_once(copies: list[Attempt]) -> bool:
    """Whether the program has already dropped the copies: it ran one, or where no run was seen, answered one."""
    runs = sum(1 for attempt in copies if attempt.run and attempt.run.capture != "inferred")
    return (runs or sum(1 for attempt in copies if attempt.result)) == 1


def _finding(groups: list[list[Attempt]]) -> Finding:
    copies, at = groups[0], groups[0][1]
    is_copied = _shares_an_id(copies) or (len(groups) > 1 and all(len(each) == 2 for each in groups))
    if _shares_an_id(copies):
        likely_cause = "The copies have one id, so the server or a proxy repeated the model's call."
    elif is_copied:
        likely_cause = "The whole list of calls comes twice, as when a proxy or the server's parser adds it again."
    elif len(copies) == 2:
        likely_cause = "The model wrote the call twice, or a proxy doubled it."
    else:
        likely_cause = "The model repeats itself within one reply."
    remedy = f"{_RUN_ONCE} {_BYPASS}" if is_copied or len(copies) == 2 else _RUN_ONCE
    times = "twice" if len(copies) == 2 else f"{len(copies)} times"
    what = f"the reply calls {named(at.call.name)} {times} with {one_line(readable(at.call.arguments), 60) or '{}'}"
    if len(groups) > 1:
        what += ", and repeats each of its other calls too"
    return at.finding(
        "loop",
        "certain" if _shares_an_id(copies) else "suspected",
        "provider" if is_copied else "model",
        f"{what}.",
        cause="doubled_call",
        likely_cause=likely_cause,
        remedy=remedy,
        evidence=at.call.arguments,
        expected="each call once",
    )
