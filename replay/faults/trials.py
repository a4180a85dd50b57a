"""Replays a healthy conversation once for each fault, and reads from the verdict's proofs how the code coped."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Literal

from calltape.replay import runner
from calltape.replay.faults.catalogue import FAULTS, MOST_ROUNDS, Fault, empty_reply, endless_calls
from calltape.replay.faults.scene import scenes_of
from calltape.replay.plan import inputs
from calltape.replay.plan.headers import Headers
from calltape.replay.plan.inputs import Loaded, Source
from calltape.replay.plan.target import Folder, Function, target_of
from calltape.replay.process.forkserver import AVAILABLE, ForkServer
from calltape.replay.process.job import Target
from calltape.replay.runner import Names, Options, listed
from calltape.replay.verdict.result import Result
from calltape.tracer.errors import InputError
from calltape.tracer.hints import PYTHON, Hinted, parts_of, worded
from calltape.tracer.model import Conversation, Finding, Json, Recording
from calltape.tracer.symptoms.analysis.facts import tool_choice
from calltape.tracer.symptoms.engine import Rules

Outcome = Literal["survived", "failed", "undecided"]


@dataclass(frozen=True)
class Trial:
    """How your code coped with one fault."""

    fault: str
    outcome: Outcome
    reason: str  # what happened
    file: str | None = None  # of your code, where it did not survive
    line: int | None = None
    remedy: str | None = None

    def __bool__(self) -> bool:
        """So that a bare `assert trial` can fail."""
        return self.outcome == "survived"


def as_json(trial: Trial, words: Mapping[str, str]) -> dict[str, Json]:
    return asdict(replace(trial, reason=worded(trial.reason, words)))


def stress(
    tape: Source,
    entry: Function = "",
    *,
    faults: Names = (),
    command: Sequence[str] = (),
    cwd: str | os.PathLike[str] | None = None,
    python_path: Sequence[Folder] = (),
    confirmed: bool = False,
    allow_io: Names = (),
    timeout: float | None = None,
    sandbox: bool | None = None,
    headers: Headers = (),
    companions: Iterable[Source] = (),
) -> list[Trial]:
    """Changes one thing on a healthy conversation's tape at a time, and tells which faults your code survives.

    `faults` chooses among them. One that cannot happen in this conversation is left out. The rest is as for `run`.
    """
    rules = Rules.load()
    recorded = inputs.diagnosed(tape, rules)
    target = target_of(recorded.recording, entry, listed(command), cwd, python_path)
    if target.needs_confirming and not confirmed:
        raise InputError(f"This would run the whole command {target}. Pass confirmed=True, or give an entry.")
    test = StressTest(recorded, target, rules, list(companions), listed(faults))
    trials = test.run(
        Options.of((), allow_io, timeout=timeout, sandbox=sandbox, headers=headers), [each for each in sys.path if each]
    )
    return [replace(trial, reason=worded(trial.reason, PYTHON)) for trial in trials]


def obstacle_in(conversation: Conversation) -> str:
    """Says why a conversation cannot be stressed. It is empty if it can."""
    name = f"Conversation {conversation.id[:8]}"
    own = (each for each in conversation.findings if each.side == "host" and each.symptom != "tool_error")
    if fault := next((each for each in own if not each.muted), None):
        return f"{name} has a fault of your code's own, {fault.symptom}. Fix that, and record a healthy one."
    if not any(round_.calls for round_ in conversation.rounds):
        return f"{name} has no tool call. Choose one in which the model calls a tool."
    if not scenes_of(conversation):
        return f"{name} has no call whose function was seen to return a result. Mark its tool with @tracer.tool."
    return ""


class StressTest:
    """Making one runs nothing. It raises InputError for an unknown fault, or a conversation that will not do."""

    def __init__(
        self, recorded: Loaded, target: Target, rules: Rules, companions: Sequence[Source], names: Sequence[str] = ()
    ) -> None:
        for name in (name for name in names if name not in FAULTS):
            raise InputError(f"There is no fault {name[:60]!r}. The faults are {', '.join(FAULTS)}.")
        if obstacle := obstacle_in(recorded):
            raise InputError(obstacle)
        self._recorded, self._target, self._rules, self._companions = recorded, target, rules, companions
        scenes, chosen = scenes_of(recorded), [name for name in FAULTS if name in names or not names]
        tapes = {name: next(filter(None, map(FAULTS[name].inject, scenes)), None) for name in chosen}
        self.tapes: dict[str, Recording] = {name: tape for name, tape in tapes.items() if tape}
        self._unchanged = scenes[0].unchanged()
        self.left_out = [name for name in chosen if name not in self.tapes]  # they cannot happen in this conversation
        self.baseline: Result | None = None  # of the unchanged tape, once it has run

    def run(self, options: Options, path: Sequence[str] = ()) -> Iterator[Trial]:
        """Yields a trial for each tape. Nothing can be told from a changed tape unless the unchanged one passes."""
        options = replace(options, allow=[], ignore_prompt=True, strict=False)
        with closing(ForkServer()) if AVAILABLE else nullcontext() as warm:
            play: Callable[[Loaded], Result] = partial(
                runner.replay,
                target=self._target,
                options=options,
                rules=self._rules,
                companions=self._companions,
                path=path,
                warm=warm,
            )
            self.baseline = play(self._diagnosed(self._unchanged))
            for name, tape in self.tapes.items():
                if _outcome_of(self.baseline) == "survived":
                    yield _trial(FAULTS[name], play(_with_open_calls(self._diagnosed(tape))))
                else:
                    yield Trial(
                        name, "undecided", "Your code does not pass the unchanged tape. " + _reason_of(self.baseline)
                    )

    def _diagnosed(self, tape: Recording) -> Loaded:
        return inputs.diagnosed(tape, self._rules, [each.key for each in self._recorded.findings if each.muted])


def _with_open_calls(changed: Loaded) -> Loaded:
    """A call that a fault has added has no result on the tape. As a finding, it is for the code to run and answer."""
    known = {(finding.round, finding.call_index) for finding in changed.findings}
    for round_ in changed.rounds[-2:-1]:
        for index, (call, result) in enumerate(zip(round_.calls, round_.results, strict=True)):
            if not (result or call.kind == "provider" or (round_.number, index) in known):
                found = Finding("ignored_call", "certain", "host", round_.number, "", tool=call.name, call_index=index)
                changed.findings.append(found)
    return changed


def _outcome_of(result: Result) -> Outcome:
    states = {check.state for check in result.checks}
    return "failed" if "failed" in states else "undecided" if "unproven" in states else "survived"


def _reason_of(result: Result) -> str:
    """Leaves out the advice to let a tool really run, which a stress test cannot do."""
    parts = [part for part in parts_of(result.reason) if isinstance(part, str) or part[0] != "allow"]
    return Hinted(*parts[:-1], *(part.rstrip() if isinstance(part, str) else part for part in parts[-1:]))


def _forbids_calls(result: Result) -> bool:
    """Whether the tape went on calling after the program had taken the tools away, which a model cannot do."""
    calling = [each for each in result.replayed.rounds if each.calls] if result.replayed else []
    return any(tool_choice(each)[0] == "none" or (calling[0].tools and not each.tools) for each in calling)


def _trial(fault: Fault, result: Result) -> Trial:
    outcome, reason = _outcome_of(result), _reason_of(result)
    if fault.inject is empty_reply and not result.error:  # the code is free to end, ask again or make a reply up
        doubts = {(check.name, check.state) for check in result.checks if check.state in ("failed", "unproven")}
        outcome = "survived" if doubts <= {("answer", "failed"), ("changes", "unproven")} else outcome
    if fault.inject is endless_calls:  # what the code sends on the way may differ, as when it warns the model
        if any(finding.symptom == "loop" for finding in result.gone):
            return Trial(fault.name, "survived", f"It stops by itself after {result.rounds_played} rounds.")
        if _forbids_calls(result):
            return Trial(fault.name, "survived", "It takes the tools away, so that the model must answer.")
        if result.rounds_played == result.rounds_recorded:
            outcome, reason = "failed", f"Your code is still going after {MOST_ROUNDS} rounds of the same call."
    if outcome == "survived":
        return Trial(fault.name, outcome, fault.survival)
    own = next(
        (
            finding
            for finding in result.came + result.stayed
            if finding.side == "host" and finding.symptom != "tool_error" and finding.message
        ),
        None,
    )
    if outcome == "failed" and own and reason == _reason_of(result):  # its line has a place of its own
        reason = own.message[0].upper() + own.message[1:]
    return Trial(fault.name, outcome, reason, result.file, result.line, fault.remedy if outcome == "failed" else None)
