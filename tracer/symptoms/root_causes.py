"""Ties each finding to the one that led to it, and puts causes first.

A tie always points from a later symptom in the chain to an earlier one, so there is no circle.
"""

from collections import defaultdict
from collections.abc import Iterator

from calltape.tracer.model import Finding, Round
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms import catalogue
from calltape.tracer.symptoms.analysis import context_window
from calltape.tracer.symptoms.analysis.facts import Facts
from calltape.tracer.symptoms.analysis.json_arguments import parse
from calltape.tracer.symptoms.text import phrases

_OF_A_CALL = catalogue.having("invalid_call")
_MORE_EXACT = catalogue.having("replaces_no_trigger")
_OF_A_HISTORY = ("id_mismatch", "ignored_call", "bad_json")  # what may explain a refusal, likeliest first
_ARGUMENT_ERRORS = ("Decode", "Type", "Key", "Value", "Validation", "Attribute", "Syntax")
# Some servers answer a bad history with 500.
_MAY_BE_PROVOKED = ("refused", "server_error", "reasoning_dropped", "call_rejected")
_MEND_THE_ECHO = "Where a call's arguments are not JSON, send {} back in their place. "
_WITHOUT_STREAMING = "Ask without streaming, to see whether only the server's stream parser is at fault."
_RECENT = 16  # how far back a cause is looked for, which keeps tying linear


def distinct(findings: list[Finding]) -> list[Finding]:
    """Drops a suspected no_trigger or announcement where another finding says more exactly why a round has no call."""
    sharper = {finding.round for finding in findings if finding.symptom in _MORE_EXACT}
    missed = sharper | {finding.round for finding in findings if finding.symptom == "no_trigger"}

    def is_said_better(finding: Finding) -> bool:
        if finding.symptom == "no_trigger":
            return finding.round in sharper and finding.confidence != "certain"
        return (finding.symptom, finding.cause) == ("no_answer", "announced") and finding.round in missed

    return [finding for finding in findings if not is_said_better(finding)]


def blame_trimming(findings: list[Finding], facts: Facts) -> None:
    """Explains the model's faults in a round of which the server showed it only a part."""
    for finding in (each for each in findings if each.side == "model" and each.round in facts.trimmed):
        sent, counted = facts.trimmed[finding.round].sent, context_window.counted(facts.rounds[finding.round - 1])
        finding.likely_cause = (
            f"The request holds {context_window.about(sent)}, and the server counts {counted:,}, so it has probably "
            f"trimmed the history to fit its context. Otherwise: {finding.likely_cause}"
        )
        finding.remedy = f"{context_window.LARGER_CONTEXT} Otherwise: {finding.remedy}"


def suspect_streams(findings: list[Finding], facts: Facts) -> None:
    """Advises asking without streaming where a parser may be at fault, since servers have one of their own for that."""
    for finding in (each for each in findings if 0 < each.round <= len(facts.rounds)):
        round_ = facts.rounds[finding.round - 1]
        if not round_.exchange.streamed or finding.symptom == "api_error" or "streaming" in finding.remedy:
            continue
        if finding.cause == "missing_required" and not parse(round_.calls[finding.call_index or 0].arguments).value:
            finding.likely_cause = "No argument came at all, so the server's stream parser may have lost them."
            finding.remedy = f"{_WITHOUT_STREAMING} Otherwise: {finding.remedy}"
        elif finding.side == "provider":
            finding.remedy += f" {_WITHOUT_STREAMING}"


def tie(findings: list[Finding], facts: Facts) -> None:
    """Sets `caused_by`. A tool or API error that has a cause also takes its side and remedy from that."""
    ties = _Ties(findings, facts)
    for finding in findings:
        if not (cause := next(ties.causes_of(finding), None)):
            continue
        finding.caused_by = cause.key
        if finding.symptom == "no_answer":
            finding.side = cause.side
        if finding.symptom in ("tool_error", "api_error"):
            # A refusal for a broken call is for the user's code to fix, since it sent the call back.
            finding.side = cause.side if finding.symptom == "tool_error" else "host"
            finding.likely_cause = f"It follows from the {cause.symptom} in round {cause.round}."
            is_echoed = (finding.symptom, cause.symptom) == ("api_error", "bad_json") and cause.side != "host"
            finding.remedy = _MEND_THE_ECHO + cause.remedy if is_echoed else cause.remedy


class _Ties:
    def __init__(self, findings: list[Finding], facts: Facts) -> None:
        self._facts = facts
        self._by_round: defaultdict[int, list[Finding]] = defaultdict(list)
        self._by_call: defaultdict[tuple[int, int | None], list[Finding]] = defaultdict(list)
        self._by_tool: defaultdict[tuple[str, str | None], list[Finding]] = defaultdict(list)  # with the call's id
        self._loops = [finding for finding in findings if finding.symptom == "loop"]
        self._too_long = [finding for finding in findings if finding.cause == "fills_context"]
        for finding in findings:
            self._by_round[finding.round].append(finding)
            self._by_call[finding.round, finding.call_index].append(finding)
            self._by_tool[finding.tool, finding.call_id].append(finding)

    def causes_of(self, effect: Finding) -> Iterator[Finding]:
        """Yields the findings that may have led to this one, likeliest first."""
        if effect.call_index is not None and effect.symptom in ("tool_error", "ignored_call", "loop"):
            yield from self._of_call(effect)
        elif effect.symptom == "bad_json" and effect.cause in ("cut_off", "stream_parser"):
            yield from (f for f in self._by_call[effect.round, None] if f.cause == "broken_reply")
        elif effect.symptom == "false_claim":
            same = [finding for finding in self._by_tool[effect.tool, effect.call_id] if finding.round < effect.round]
            yield from _of(same[::-1], "tool_error", "ignored_call", "leaked_call")
        elif effect.symptom == "api_error" and effect.cause in _MAY_BE_PROVOKED:
            yield from self._of_refusal(self._facts.rounds[effect.round - 1])
        elif effect.symptom == "api_error" and effect.cause == "context_length":
            yield from self._filling_result(effect.round)
            yield from self._loop_in(effect.round)
        elif effect.symptom == "no_answer":
            yield from _of(self._by_round[effect.round], "leaked_call", "no_trigger")
        elif effect.symptom == "host_crash" and self._facts.rounds:
            yield from self._of_crash(effect)

    def _of_call(self, effect: Finding) -> Iterator[Finding]:
        here = self._by_call[effect.round, effect.call_index]
        faults = _of(here, *_OF_A_CALL)
        if effect.symptom == "tool_error":
            faults.sort(key=lambda fault: not _is_mentioned(fault, effect))
            faults = [fault for fault in faults if _may_have_failed_on(fault, effect)]
        yield from faults
        if effect.symptom == "loop":
            yield from _of(here, "tool_error", "bad_result")
            yield from _of(self._by_round[effect.round], "id_mismatch")[:1]  # the model never sees its answer
        elif effect.symptom == "tool_error":
            same = _of(self._by_tool[effect.tool, effect.call_id][:_RECENT], "bad_json")
            yield from (f for f in same if f.side == "host" and f.round == effect.round + 1)

    def _of_refusal(self, round_: Round) -> Iterator[Finding]:
        """Yields faults of the refused request, and of earlier refused ones that it repeats or extends."""
        for _ in range(_RECENT):
            here = self._by_round[round_.number]
            yield from (f for f in _of(here, *_OF_A_HISTORY) if f.message_index is not None)
            echoed = {call.id for message in round_.new_messages for call in message.calls}
            before = _of(self._by_round[round_.follows or 0], "ignored_call", "bad_json")
            yield from (f for f in before if f.call_index is not None and (f.call_id in echoed or is_held(round_)))
            yield from (f for f in self._by_round[round_.follows or 0] if f.cause == "not_text")
            yield from (f for f in here if f.cause == "invalid_schema")
            earlier = round_.resends or round_.follows
            if not earlier or not self._facts.rounds[earlier - 1].reply.error:
                return
            round_ = self._facts.rounds[earlier - 1]

    def _of_crash(self, crash: Finding) -> Iterator[Finding]:
        here, said = self._by_round[crash.round], f"{crash.cause} {crash.evidence}"
        yield from _of(here, "api_error")
        for finding in _of(here, "tool_error", *_OF_A_CALL, "leaked_call", "no_trigger", "no_answer"):
            if _explains(finding, said):
                yield finding
        if phrases.has("failure.limit", phrases.folded(said)):
            yield from self._loop_in(crash.round)

    def _filling_result(self, number: int) -> Iterator[Finding]:
        contents = self._facts.refusals[number].contents
        filling = contents and contents.filling_result
        return (f for f in self._too_long if filling and filling in self._facts.rounds[f.round - 1].results)

    def _loop_in(self, number: int) -> Iterator[Finding]:
        turns = self._facts.turn_of
        return (finding for finding in self._loops[-_RECENT:] if turns[finding.round] is turns[number])


def _is_mentioned(fault: Finding, error: Finding) -> bool:
    return any(len(word) > 1 and word in error.message for word in (fault.path, fault.evidence.strip("[]'")[:40]))


def _may_have_failed_on(fault: Finding, error: Finding) -> bool:
    """Whether the bad call explains the tool's error. Many tools accept "5" for 5, and fail for another reason."""
    if fault.cause != "wrong_type" or error.cause == "raised" or _is_mentioned(fault, error):
        return True
    return phrases.has("failure.about_arguments", phrases.folded(error.message))


def _explains(finding: Finding, crash: str) -> bool:
    if finding.symptom == "tool_error":
        return finding.cause == "raised" and finding.evidence[:100] in crash
    if finding.symptom == "unknown_tool":
        return finding.tool in crash or "NoneType" in crash
    if finding.symptom in ("leaked_call", "no_trigger"):
        return "NoneType" in crash or "IndexError" in crash  # the program counted on a call
    if finding.symptom == "no_answer":
        return any(sign in crash for sign in ("NoneType", "IndexError", "JSONDecodeError"))  # it counted on text
    return any(kind in crash for kind in _ARGUMENT_ERRORS)


def _of(findings: list[Finding], *symptoms: str) -> list[Finding]:
    return [f for symptom in symptoms for f in findings if f.symptom == symptom and f.cause != "invalid_schema"]


def ordered(findings: list[Finding]) -> list[Finding]:
    """Root causes by round, then what followed from them, each after its own cause."""
    causes = {finding.key: finding.caused_by for finding in findings}

    def depth(finding: Finding) -> int:
        steps, key = 0, finding.caused_by
        while key and steps < _RECENT:  # a user's rule may tie a circle
            steps, key = steps + 1, causes.get(key)
        return steps

    return sorted(findings, key=lambda finding: (depth(finding), finding.round))
