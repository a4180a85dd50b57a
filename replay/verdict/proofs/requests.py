"""Proves that a strict provider would accept each request, and tells whether the cause of a refusal is gone."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from calltape.replay.verdict.evidence import Evidence, Objection
from calltape.tracer.model import Conversation, Finding, Round
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms.analysis.pairing_errors import problems_of

_OF_FORM = re.compile(r"content|output|argument|message|role|tool|function|\btype\b|string|类型|格式|字符串|参数", re.I)


def objections(case: Evidence) -> Iterator[Objection]:
    """What the user's own provider has accepted, or has sent itself, is no fault."""
    accepted = cache(lambda: _accepted_problems(case.recorded))
    recorded = cache(lambda: kinds_of_problem(case.recorded.steps, case.recorded))
    for then, now in case.requests:
        is_known = then and then.number not in case.differences and (then.exchange.status == 200 or not case.faults)
        for problem in () if is_known else problems_of(now, case.played.replayed):
            if not problem.echoed and problem.kind not in accepted():
                message = f"A strict provider would refuse request {now.number}. {problem.message}"
                yield Objection("requests", message, "reproduced" if problem.kind in recorded() else "regressed")
        before = case.played.replayed.rounds[now.follows - 1] if now.follows else None
        if not is_known and before and before.request.get("store") is False and is_held(now):
            yield Objection("requests", f"Request {now.number} goes on from a reply that was not stored.", "regressed")


def causes_of(refusal: Finding, recorded: Conversation) -> set[str]:
    """Names the problems of a refused request that explain the refusal, which may also be about a key or a setting."""
    is_about_form = refusal.cause == "refused" and _OF_FORM.search(refusal.evidence)
    if not (refusal.caused_by or refusal.cause == "reasoning_dropped" or is_about_form):
        return set()
    return kinds_of_problem([recorded.steps[refusal.round - 1]], recorded) - _accepted_problems(recorded)


def kinds_of_problem(rounds: Iterable[Round], conversation: Conversation) -> set[str]:
    return {problem.kind for round_ in rounds for problem in problems_of(round_, conversation)}


def _accepted_problems(recorded: Conversation) -> set[str]:
    return kinds_of_problem((round_ for round_ in recorded.rounds if round_.exchange.status == 200), recorded)
