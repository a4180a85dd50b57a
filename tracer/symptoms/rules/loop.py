"""The same calls, or a cycle of them, bring no new result within one turn of the user.

Polling, paging and a retry that succeeds are no loops. A loop is reported once.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from calltape.tracer.jsontext import as_text
from calltape.tracer.model import Conversation, Finding, Json
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, Turn, tool_choice
from calltape.tracer.symptoms.analysis.message_format import listed, named, one_line
from calltape.tracer.symptoms.analysis.settings import Settings
from calltape.tracer.symptoms.catalogue import Entry
from calltape.tracer.symptoms.rules import loop_doubled, loop_searches
from calltape.tracer.symptoms.text import action_verbs, phrases
from calltape.tracer.symptoms.text.did_you_mean import words_of
from calltape.tracer.symptoms.text.tool_relevance import without_filler
from calltape.tracer.unicode_escapes import readable

ENTRY = Entry(
    title="Calls go round in circles",
    seen_when="The same calls, or a cycle of them, bring no new result.",
    likely_cause="Tools overlap, or tool_choice stays forced.",
    check="Say when not to use each tool, and limit the number of rounds.",
    traits=("survivable",),
)
_PATIENCE = 4  # polling may go on this many times longer than other repeats
_SHORT = 300  # characters; a longer text is no query and no status
_DEEPEST = 8
_VOLATILE = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.]{0,10}"
    r'|"(?:request_?[iI]d|trace_?[iI]d|timestamp|ts|elapsed\w{0,8}|latency\w{0,3}|took\w{0,3})": ?"?[\w.-]{1,64}'
)
_CAP = "Limit the rounds, and stop when a call repeats."
# cause or circumstance: the likely cause, the remedy
_ADVICE = {
    "same_call": (
        "The model does not take the result as final, or does not see what to do instead.",
        "Make the result of {tools} say that asking again will bring the same, and what to do next.",
    ),
    "failing_call": (
        "The model tries again after each failure, as if the next try might work.",
        "Make the error of {tools} say which argument to change, or else to stop and tell the user.",
    ),
    "blank_result": (
        "The result is empty, so the model cannot tell that the call was run.",
        "Have {tools} return a sentence that says what it did, or that it found nothing.",
    ),
    "repeated_action": (
        "The model does not take the result to mean that the action is done.",
        "Make the result of {tools} say that it must not be called again, and have the tool refuse a repeat.",
    ),
    "endless_wait": (
        "The result keeps saying that the work is under way, and the model keeps asking.",
        "Wait inside {tools}, up to a deadline. If such polling is as you want it, add it to polling_tools.",
    ),
    "reworded_call": (
        "The model hopes that other words will bring another result.",
        "When {tools} finds nothing new, have it say so, and that the model should answer with what it has.",
    ),
    "cycle": (
        "The tools overlap, or each result sends the model back to the other.",
        "Say in the descriptions of {tools} when not to use each.",
    ),
    "forced_tool_choice": (
        "tool_choice stays forced, so the model can never answer in prose.",
        'Set tool_choice back to "auto" once the call has been made.',
    ),
    "history_not_growing": (
        "Your code runs the call, and sends the same history again.",
        "Append the reply and its results to the history before the next request.",
    ),
}


@dataclass(frozen=True, slots=True)
class _Repeat:
    attempts: list[Attempt]  # one for each reply
    same_result: bool = True
    certain: bool = True
    in_other_words: bool = False  # searches that have only their results in common
    waits: bool = False  # the results say to ask again


def find(facts: Facts) -> Iterator[Finding]:
    stopped = any(action.kind == "loop" for action in facts.conversation.recording.actions)
    for turn in facts.turns:
        loops = _loops(turn, facts, stopped=stopped)
        looping = {repeat.attempts[0].call.name for repeats in loops for repeat in repeats}
        searches = (each for each in loop_searches.reworded(turn, facts.settings) if each[0].call.name not in looping)
        for repeats in (*loops, *([_Repeat(each, certain=False, in_other_words=True)] for each in searches)):
            yield _finding(repeats, facts.settings, stopped=stopped)
    yield from _resent_histories(facts)
    yield from loop_doubled.find(facts)


def current(conversation: Conversation, settings: Settings | None = None) -> Finding | None:
    """The loop that the conversation is in at its end, for a guard. The last reply's calls need no results yet."""
    facts = Facts(conversation, settings or Settings())
    # Threads may take turns in one conversation, each with its own history.
    continued = facts.followed(conversation.tail) if conversation.tail else None
    last = continued or (facts.rounds[-1] if facts.rounds else None)
    for repeats in _loops(facts.turn_of[last.number], facts) if last else ():
        if any(repeat.attempts[-1].round is last for repeat in repeats):
            return _finding(repeats, facts.settings)
    return None


def _loops(turn: Turn, facts: Facts, *, stopped: bool = False) -> list[list[_Repeat]]:
    """Repeats whose rounds interleave are one loop. `stopped` says that a guard has stopped a loop."""
    if len(turn.rounds) < facts.settings.loop_repeats:
        return []
    by_call: defaultdict[Hashable, dict[int, Attempt]] = defaultdict(dict)
    for attempt in turn.attempts:
        answered = attempt.result or attempt.run or attempt.round is turn.rounds[-1]
        if answered and attempt.call.kind != "provider" and not facts.settings.polls(attempt.call.name):
            by_call[attempt.call.name, _call_key(attempt)].setdefault(attempt.round.number, attempt)
    progress = _Progress(turn, stopped)
    repeated = (list(same.values()) for same in by_call.values() if len(same) >= facts.settings.loop_repeats)
    repeats = [repeat for same in repeated if (repeat := _repeat(same, turn, progress, facts.settings.loop_repeats))]
    loops: list[list[_Repeat]] = []
    end = 0
    for repeat in sorted(repeats, key=lambda repeat: repeat.attempts[0].round.number):
        if repeat.attempts[0].round.number > end:
            loops.append([])
        loops[-1].append(repeat)
        end = max(end, repeat.attempts[-1].round.number)
    return loops


class _Progress:
    """Reads a turn's results, and counts those that it had not seen before."""

    def __init__(self, turn: Turn, stopped: bool) -> None:
        self._turn, self._stopped = turn, stopped

    @cached_property
    def _so_far(self) -> dict[int, int]:
        seen: set[Hashable] = set()
        counts = {}
        for attempt in self._turn.attempts:
            if (outcome := self.outcome(attempt)) is not None:
                seen.add((attempt.call.name, _call_key(attempt), outcome))
            counts[attempt.round.number] = len(seen)
        return counts

    def outcome(self, attempt: Attempt) -> str | None:
        """What the call brought, in the notation in which results were sent to the model.

        A loop's last result is never sent, and a run's value is not spelt like a result. So an unsent one counts as
        the result that an equal run gave. Where a guard saw it and stopped a loop, it counts as the usual result.
        """
        if attempt.result:
            return _outcome(attempt)
        call, output = (attempt.call.name, _call_key(attempt)), _output(attempt)
        by_output, by_call = self._sent
        if output is not None and (call, output) in by_output:
            return by_output[call, output]
        return by_call[call].most_common(1)[0][0] if self._stopped and call in by_call else output

    @cached_property
    def _sent(self) -> tuple[dict[Hashable, str | None], dict[Hashable, Counter[str | None]]]:
        """The results that were sent: the latest for each call and output, and how often each call got each."""
        by_output: dict[Hashable, str | None] = {}
        by_call: dict[Hashable, Counter[str | None]] = {}
        for attempt in self._turn.attempts:
            if attempt.result:
                call, outcome = (attempt.call.name, _call_key(attempt)), _outcome(attempt)
                by_output[call, _output(attempt)] = outcome
                by_call.setdefault(call, Counter())[outcome] += 1
        return by_output, by_call

    def between(self, first: Attempt, last: Attempt) -> int:
        return self._so_far[last.round.number] - self._so_far[first.round.number]


def _repeat(same: list[Attempt], turn: Turn, progress: _Progress, least: int) -> _Repeat | None:
    """Whether these equal calls are a loop."""
    action = same[0].action
    asked_for = phrases.has("requests.to_repeat", phrases.folded(turn.request[:_SHORT]))
    if asked_for and len(same) < least * _PATIENCE and not same[-1].failed:
        return None
    outcomes = [progress.outcome(attempt) for attempt in same]
    if outcomes[-1] is None:
        outcomes[-1] = outcomes[-2]  # the recording ends on the call, which is the model's part of the loop
    by_outcome: defaultdict[str | None, list[Attempt]] = defaultdict(list)
    for attempt, outcome in zip(same, outcomes, strict=True):
        by_outcome[outcome].append(attempt)
    outcome, alike = max(by_outcome.items(), key=lambda pair: len(pair[1]))
    if len(alike) >= least:
        came_good = outcomes[-1] != outcome and not same[-1].failed
        meant, told = _means_to_wait(alike[0], turn), _is_told_to_wait(alike[0], turn, outcome or "")
        if came_good and (meant or told or alike[0].failed):
            return None
        if told and not _acts_again(alike[0]):
            is_endless = len(alike) >= least * (_PATIENCE if meant else 2)
            return _Repeat(alike, certain=False, waits=True) if is_endless else None
        if any(not progress.between(first, then) for first, then in pairwise(alike)):
            return _Repeat(alike, certain=not came_good)
        # Looking again after each new step is how work is checked, unless the look fails, or goes on and on.
        in_a_row = alike[least - 1].round.number - alike[0].round.number < least
        if alike[0].failed or (action == action_verbs.READING and (in_a_row or len(alike) > least + 1)):
            return _Repeat(alike, certain=False)
    acts_on_something = action_verbs.acts(action) and same[0].parsed.value
    if len(same) > least and (acts_on_something or all(attempt.failed for attempt in same)):
        return _Repeat(same, same_result=False, certain=False)
    return None


def _acts_again(attempt: Attempt) -> bool:
    """Whether the call repeats an action such as sending. That is not polling, unless the definition says so."""
    return action_verbs.acts(attempt.action) and not phrases.has("failure.ask_again", _about_tool(attempt))


def _about_tool(attempt: Attempt) -> str:
    description = attempt.tool.description[:_SHORT] if attempt.tool else ""
    return phrases.folded(f"{' '.join(words_of(attempt.call.name))} {description}")


def _means_to_wait(attempt: Attempt, turn: Turn) -> bool:
    """Whether the tool or the request is about waiting."""
    request = phrases.folded(phrases.ends(turn.request))
    return phrases.has("failure.about_a_job", _about_tool(attempt)) or phrases.has("requests.to_wait", request)


def _is_told_to_wait(attempt: Attempt, turn: Turn, outcome: str) -> bool:
    if attempt.failed:
        return False
    words, said = set(words_of(attempt.call.name)), phrases.folded(outcome[:_SHORT])
    if words & {"wait", "sleep", "poll"}:
        return True
    if len(outcome) <= _SHORT and phrases.has("failure.under_way", said):
        return True
    pending = phrases.has("failure.pending", said) or phrases.has("failure.under_way", said)
    return pending and _means_to_wait(attempt, turn)


def _call_key(attempt: Attempt) -> str:
    value = attempt.parsed.value
    return attempt.call.arguments if value is None else json.dumps(_plain(value), sort_keys=True)


def _plain(value: Json, depth: int = 0) -> Json:
    """The value without what rewording changes: case, spacing, word order, filler, and arguments left empty."""
    if isinstance(value, dict) and depth < _DEEPEST:
        return {key: _plain(inner, depth + 1) for key, inner in value.items() if inner not in (None, "")}
    if isinstance(value, list) and depth < _DEEPEST:
        return [_plain(inner, depth + 1) for inner in value]
    if isinstance(value, str) and len(value) <= _SHORT:
        return without_filler(value)
    return value


def _outcome(attempt: Attempt) -> str | None:
    """The result that was sent, without clocks and request ids; None if there is none."""
    return _VOLATILE.sub("", readable(attempt.result.text)) if attempt.result else None


def _output(attempt: Attempt) -> str | None:
    """What the tool's function raised or returned, without clocks and request ids; None if no run is recorded."""
    if not attempt.run:
        return None
    error = attempt.run.error
    return _VOLATILE.sub("", f"{error.type}: {error.message}" if error else as_text(attempt.run.output))


def _resent_histories(facts: Facts) -> Iterator[Finding]:
    """Finds code that runs a call and then resends the same history. Mere resampling runs no tool, so it is not one."""
    streak: list[Attempt] = []
    for round_ in facts.rounds:
        ran = [a for a in facts.attempts_of[round_.number] if a.run and not a.result]
        again = (
            streak and ran and round_.resends == streak[-1].round.number and _call_key(ran[0]) == _call_key(streak[0])
        )
        streak = [*streak[: facts.settings.loop_repeats], ran[0]] if again else ran[:1]
        long_enough = len(streak) == facts.settings.loop_repeats
        if long_enough and facts.turn_of[round_.number] is not facts.turn_of[streak[0].round.number]:
            yield _finding([_Repeat(streak)], facts.settings)


def _finding(repeats: list[_Repeat], settings: Settings, *, stopped: bool = False) -> Finding:
    first = min(repeats, key=lambda repeat: repeat.attempts[settings.loop_repeats - 1].round.number)
    attempts, at = first.attempts, first.attempts[settings.loop_repeats - 1]
    names = list(dict.fromkeys(repeat.attempts[0].call.name for repeat in repeats))
    cycle = len({repeat.attempts[0].round.number for repeat in repeats}) > 1
    reworded = any(attempt.parsed.value != at.parsed.value for attempt in attempts)
    cause = "cycle" if cycle else "reworded_call" if reworded else "same_call"
    if at.round.resends and not attempts[0].result:
        cause = "history_not_growing"
    elif _is_forced(at):
        cause = "forced_tool_choice"
    tools = listed([named(name) for name in names])
    rounds = listed([str(attempt.round.number) for attempt in attempts])
    result = "the same result" if first.same_result else "no progress"
    if cycle:
        what = f"calls to {tools} take turns, {len(attempts)} times over, with {result}."
    elif first.in_other_words:
        what = f"{named(at.call.name)} is called in rounds {rounds} with other words each time, and {result}."
    else:
        given = one_line(readable(at.call.arguments), 60) or "{}"
        arguments = f"{'nearly ' if reworded else ''}the same arguments, {given},"
        what = f"{named(at.call.name)} is called in rounds {rounds} with {arguments} and {result}."
    is_host_s = cause in ("history_not_growing", "forced_tool_choice")
    likely_cause, remedy = _ADVICE[cause if is_host_s else _circumstance(first, cause, len(names))]
    if not (is_host_s or stopped):
        remedy += " Limit the calls to it in one turn." if first.in_other_words else f" {_CAP}"
    return at.finding(
        "loop",
        "certain" if first.certain else "suspected",
        "host" if is_host_s else "model",
        what,
        cause=cause,
        likely_cause=likely_cause,
        remedy=remedy.format(tools=tools),
        evidence=at.call.arguments,
        expected="another call, or an answer",
    )


def _circumstance(repeat: _Repeat, cause: str, tools: int) -> str:
    """Picks the advice for a loop of the model's, by what the model was sent."""
    first = repeat.attempts[0]
    if repeat.waits:
        return "endless_wait"
    if cause == "cycle":
        return cause if tools > 1 else "same_call"
    if first.failed:
        return "failing_call"
    if first.result and not first.result.text.strip():
        return "blank_result"
    return "repeated_action" if action_verbs.acts(first.action) else cause


def _is_forced(attempt: Attempt) -> bool:
    """Whether tool_choice leaves the model no way to stop. With `required`, a final-answer tool is such a way."""
    mode, forced = tool_choice(attempt.round)
    exits = {"final", "finish", "answer", "done", "respond", "submit"}
    return mode == "required" and (bool(forced) or not any(exits & {*words_of(t.name)} for t in attempt.round.tools))
