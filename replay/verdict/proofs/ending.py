"""Proves that the answer still arrives: the program plays the tape to its end, or ends a loop on purpose."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

from calltape.replay.plan.tape_matcher import user_texts
from calltape.replay.process.job import EXITED
from calltape.replay.verdict.evidence import Evidence, Objection
from calltape.tracer.model import Failure, Finding
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms.analysis.facts import ends_no_turn, tool_choice
from calltape.tracer.symptoms.text import phrases
from calltape.tracer.user_code import is_user_code

_FRAME = re.compile(  # a frozen module's frame has no statement, so the next line may be another frame
    r'^[ |]*File "(?P<file>[^"\n]*)", line (?P<line>\d+).*(?:\n(?![ |]*File ")[ |]+(?P<statement>\w*))?', re.M
)


def objections(case: Evidence, *, ends_a_loop: bool) -> Iterator[Objection]:
    played, then, now = case.played, case.recorded.scope, case.played.replayed.scope
    is_cut_short = played.stop or ends_a_loop
    if case.unplayed and not is_cut_short:
        how_far = f"Your code stops after {len(played.served)} of the {len(case.recorded.rounds)} recorded rounds."
        is_elsewhere = played.companions and not played.served
        yield Objection("answer", how_far, "undecided" if case.faults or is_elsewhere else "regressed")
    if case.error:
        is_old = then.error is not None and then.error.type == case.error.type
        if not ends_a_loop and (case.faults or not is_old):  # a guard may end a healthy conversation with one
            message = f"Your code ends with {described(case.error)}."
            yield Objection("answer", message, "reproduced" if is_old else "undecided")
    elif played.broke_off and not now.returned and not (ends_a_loop and played.broke_off == EXITED):
        yield Objection("answer", played.broke_off)
    elif not (is_cut_short or case.unplayed) and now.entry and now.entry.arguments is not None:  # a marked loop
        if then.returned and not now.returned:
            yield Objection("answer", "Your loop no longer returns.")
        elif then.answered and not now.answered:
            yield Objection("answer", "Your loop no longer returns the model's answer.")
    if _forces_another_call(case):
        yield Objection("answer", "Your code forces the same tool again after its result, so no answer can come.")
    if _asks_after_the_answer(case):
        yield Objection("answer", "Your code asks the model again after its final answer, and may never stop.")


def ended_loop(case: Evidence) -> Finding | None:
    """Finds the model's loop that the program has ended by itself, once a call had repeated."""
    if case.played.stop or not (case.calls and case.unplayed) or (case.error and not _is_deliberate(case.error)):
        return None
    rounds, last = case.recorded.rounds, max(case.played.served)
    answers = [round_.number for round_ in rounds if not round_.calls]
    start = max((number for number in answers if number <= last), default=0)
    end = min((number for number in answers if number > last), default=len(rounds) + 1)
    for loop in case.faults:
        if (loop.symptom, loop.side) == ("loop", "model") and loop.cause != "doubled_call" and start < loop.round < end:
            is_reworded = loop.cause == "reworded_call"
            keys = ({(call.name, is_reworded or call.arguments) for call in each.calls} for each in rounds[start:last])
            if max(Counter(key for each in keys for key in each).values(), default=0) > 1:
                return loop
    return None


def origin_of(error: Failure) -> tuple[str, int] | None:
    """Gives the innermost line of the user's code that an exception passed."""
    own = [frame for frame in _FRAME.finditer(error.traceback) if is_user_code(frame["file"])]
    return (own[-1]["file"], int(own[-1]["line"])) if own else None


def described(error: Failure) -> str:
    said = f"{error.type}: {' '.join(error.message[:200].split())}".removesuffix(": ").rstrip(".")
    return f"{said}, at line {origin[1]} of {PurePath(origin[0]).name}" if (origin := origin_of(error)) else said


def _is_deliberate(error: Failure) -> bool:
    """Whether an exception is how a program ends a loop: its own `raise`, a guard's, or a framework's limit."""
    raised = [frame for frame in [*_FRAME.finditer(error.traceback)][-1:] if frame["statement"] in ("raise", "assert")]
    names_a_limit = phrases.has("failure.limit", phrases.folded(f"{error.type} {error.message}"))
    return error.module.startswith("calltape.") or any(is_user_code(each["file"]) or names_a_limit for each in raised)


def _forces_another_call(case: Evidence) -> bool:
    if case.played.numbers[-1:] != [0] or not case.calls or not (call := case.calls[-1]).now.successes:
        return False
    return tool_choice(case.requests[-1][1])[1] == call.asked.name


def _asks_after_the_answer(case: Evidence) -> bool:
    if case.played.numbers[-1:] != [0] or len(case.requests) < 2:
        return False
    answered, extra = case.played.replayed.rounds[-2:]
    is_final = answered.reply.message and answered.reply.message.text and not (answered.calls or answered.reply.error)
    sent = {result for message in answered.messages for result in message.results}
    brings_a_result = any(result not in sent for message in extra.new_messages for result in message.results)
    if not is_final or ends_no_turn(answered) or brings_a_result:
        return False
    said = user_texts(extra.messages)
    return said == user_texts(answered.messages) or (is_held(extra) and not said)
