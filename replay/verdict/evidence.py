"""Sets a recording and its replay side by side. The proofs read this, and raise objections."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from calltape.replay.json_diff import Difference, Ignore, first_difference
from calltape.replay.plan.tape_matcher import is_answered
from calltape.replay.process.supervisor import ReplayRun
from calltape.tracer.hints import hint
from calltape.tracer.jsontext import as_text, dumps, loads_or
from calltape.tracer.model import (
    OWN_ROLES,
    Conversation,
    Failure,
    Finding,
    Message,
    Round,
    ToolCall,
    ToolResult,
    ToolRun,
)
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.sources.changes import Changes
from calltape.tracer.symptoms import catalogue
from calltape.tracer.symptoms.analysis.unsent_results import caught_in
from calltape.tracer.symptoms.rules import bad_args_invented

Proof = Literal["requests", "runs", "results", "failures", "changes", "cause", "answer"]
Blame = Literal["regressed", "reproduced", "undecided"]
Origin = Literal["tape", "placeholder", "real"]

INVALID_CALL = catalogue.having("invalid_call")
FAILED_CALL = (*INVALID_CALL, "tool_error")
INVENTED = bad_args_invented.CAUSES
SLIP = re.compile(r"\b(?:Name|UnboundLocal|Import|ModuleNotFound|Syntax)Error\b")  # no value can cause these
NEEDS_A_MODEL = " The tape cannot tell what the model would say now. " + hint("live_model")


@dataclass(frozen=True, slots=True)
class Handling:
    """What one run of the program did about a call."""

    runs: list[ToolRun]
    result: ToolResult | None

    @property
    def run(self) -> ToolRun | None:
        return self.runs[-1] if self.runs else None

    @property
    def successes(self) -> list[ToolRun]:
        return [run for run in self.runs if not run.error]

    @property
    def outcome(self) -> str:
        error = self.run and self.run.error
        return f"{error.type}: {error.message}" if error else as_text(self.run and self.run.output)


@dataclass(eq=False, slots=True)
class Call:
    """A call in a reply that the replay served."""

    asked: ToolCall
    round: Round  # on the tape
    index: int
    findings: list[Finding]  # the recording's, muted ones too
    then: Handling
    now: Handling
    next_request: Round | None  # the replay's
    reply: list["Call"]  # all the calls of its reply
    copy_of: "Call | None" = None  # the first call like it, in a recording whose calls came doubled

    @property
    def is_sound(self) -> bool:
        faults = (each for each in self.findings if each.side != "host" and each.cause not in INVENTED)
        return not any(each.symptom in INVALID_CALL for each in faults)

    @property
    def is_spared_copy(self) -> bool:
        """Whether it only repeats an earlier call of a doubled reply, and the program has run that one in its place."""
        return self.copy_of is not None and bool(self.copy_of.now.runs) and not self.now.runs

    @property
    def is_asked_again(self) -> bool:
        """Whether its reply has an invalid call, and was thrown away before any of it ran, for a new one."""
        later = self.next_request
        is_thrown_away = later and (later.resends or not any(each.calls or each.results for each in later.new_messages))
        has_run = any(call.now.successes for call in self.reply)
        return bool(is_thrown_away) and not has_run and not all(call.is_sound for call in self.reply)

    def __str__(self) -> str:
        place = f"call {self.index + 1}" if len(self.reply) > 1 else "the call"
        return f"{place} to {self.asked.name[:60]} in round {self.round.number}"


@dataclass(frozen=True, slots=True)
class Objection:
    """One reason why a proof does not hold, and the verdict that it leads to."""

    proof: Proof
    message: str
    verdict: Blame = "undecided"
    call: Call | None = None
    round: int = 0  # of the request that it is about


@dataclass
class Evidence:
    recorded: Conversation
    played: ReplayRun
    ignore: Ignore
    allowed: Collection[str]
    changes: Changes
    ignore_prompt: bool
    _alike: dict[tuple[int, int], Message] = field(default_factory=dict)

    @property
    def error(self) -> Failure | None:
        """The exception that ended the replay."""
        return self.played.replayed.scope.error

    @cached_property
    def exception(self) -> Failure | None:
        """The exception that ended the replay, or else one that the program caught and lost a result over."""
        replayed = self.played.replayed
        crashes = (
            replayed.rounds[each.round - 1 : each.round] for each in replayed.findings if each.symptom == "host_crash"
        )
        return self.error or next((caught_in(round_, replayed.scope) for each in crashes for round_ in each), None)

    @cached_property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.recorded.findings if not finding.muted]

    @cached_property
    def exact(self) -> Ignore:
        return self.ignore.with_clocks()

    @cached_property
    def requests(self) -> list[tuple[Round | None, Round]]:
        """Each request of the replay, after the recorded one in whose place it came, if any."""
        steps, rounds = self.recorded.steps, self.played.replayed.rounds
        return [(steps[n - 1] if n else None, now) for n, now in zip(self.played.numbers, rounds, strict=True)]

    @property
    def has_placeholder_answer(self) -> bool:
        """Whether the last request was past the tape's end, and was answered all the same."""
        return self.played.numbers[-1:] == [0] and self.requests[-1][1].reply.message is not None

    @cached_property
    def differences(self) -> dict[int, Difference]:
        """The first difference in each round, by its number on the tape."""
        return {
            then.number: difference
            for then, now in self.requests
            if then and (difference := first_difference(then.request, now.request, self.ignore))
        }

    @cached_property
    def unplayed(self) -> list[Round]:
        return [each for each in self.recorded.rounds if is_answered(each) and each.number not in self.played.served]

    @cached_property
    def calls(self) -> list[Call]:
        return [call for then, now in self.requests if then for call in self._calls_of(then, now)]

    def _next_request(self, now: Round) -> tuple[Round | None, Round | None]:
        """Gives the request that continues this one, or else the next of any history, as `requests` does."""
        later = self.requests[now.number :]
        return next(
            (pair for pair in [*(pair for pair in later if pair[1].follows == now.number), *later]), (None, None)
        )

    def _calls_of(self, then: Round, now: Round) -> Iterator[Call]:
        twin, follower = self._next_request(now)
        # A result that differs from the recorded one only in what is ignored counts as that one.
        pairs = zip(follower.messages, self.history(twin, follower), strict=True) if follower else ()
        as_recorded = {id(a): b for new, old in pairs for a, b in zip(new.results, old.results, strict=False)}
        reply: list[Call] = []
        for index, (asked, sent, result) in enumerate(zip(now.calls, self._sent(then), now.results, strict=False)):
            findings = self._findings[then.number, index]
            before = Handling(_runs(then, index, findings), sent)
            today = Handling(_runs(now, index, findings), as_recorded.get(id(result), result))
            if asked.kind != "provider":
                reply.append(Call(then.calls[index], then, index, findings, before, today, follower, reply))
        if self.has_doubled_calls and 2 * len(firsts := _first_of_each(reply)) <= len(reply):
            is_named = any(each.cause == "doubled_call" and each.round == then.number for each in self.faults)
            for call, first in ((call, firsts[_wording(call)]) for call in reply):
                if first is not call and (is_named or first.then.outcome == call.then.outcome):
                    call.copy_of = first
        return iter(reply)

    @cached_property
    def has_doubled_calls(self) -> bool:
        return any(finding.cause == "doubled_call" for finding in self.faults)

    @cached_property
    def _findings(self) -> defaultdict[tuple[int, int | None], list[Finding]]:
        by_place = defaultdict(list)
        for finding in self.recorded.findings:
            by_place[finding.round, finding.call_index].append(finding)
        return by_place

    def _sent(self, round_: Round) -> list[ToolResult | None]:
        """Gives the recorded result of each call. Where the ids were at fault, only the results' order tells."""
        mismatched = (each.round for each in self.recorded.findings if each.symptom == "id_mismatch")
        for step in (self.recorded.steps[number - 1] for number in mismatched):
            results = [result for message in step.new_messages for result in message.results]
            if step.follows == round_.number and len(results) == len(round_.calls):
                return [*results]
        return round_.results

    def history(self, then: Round | None, now: Round) -> list[Message]:
        """Gives a request's messages. One that differs from the recorded one only in what is ignored is that one."""
        member, messages = PROVIDERS[now.exchange.api].HISTORY, list(now.messages)
        for index, (old, new) in enumerate(zip(then.messages if then else (), now.messages, strict=False)):
            if (key := (id(old), id(new))) not in self._alike:
                ignore = self.exact if old.results else self.ignore
                self._alike[key] = new if first_difference(old.raw, new.raw, ignore, (member, index)) else old
            messages[index] = self._alike[key]
        return messages

    def origin(self, run: ToolRun) -> Origin:
        """Tells where the outcome of one of the replay's runs came from."""
        if run.name in self.allowed or run.role in OWN_ROLES:
            return "real"
        return "placeholder" if self.played.runs[run.id].placeholder else "tape"

    def tools_with(self, *origins: Origin) -> list[str]:
        runs = self.played.replayed.recording.runs
        return list(dict.fromkeys(run.name for run in runs if self.origin(run) in origins))

    def blame(self, call: Call) -> Blame:
        """Names a certain fault in the handling of a call: the recording had one there, or it is new."""
        nearby = (each.round - call.round.number in (0, 1) for each in self.faults)
        is_in_own_loop = any((each.symptom, each.side) == ("loop", "host") for each in self.faults)
        return "reproduced" if is_in_own_loop or any(nearby) else "regressed"


def _wording(call: Call) -> tuple[str, bytes]:
    return call.asked.name, dumps(loads_or(call.asked.arguments, call.asked.arguments), sort_keys=True)


def _first_of_each(reply: list[Call]) -> dict[tuple[str, bytes], Call]:
    return {_wording(call): call for call in reversed(reply)}


def _runs(round_: Round, index: int, findings: list[Finding]) -> list[ToolRun]:
    """Gives the runs of a call. One to a tool that does not exist may be run by the tool that was meant."""
    meant = [finding.expected for finding in findings if finding.symptom == "unknown_tool"]
    seen = (run for run in round_.tool_runs if run.capture != "inferred")
    return [run for run in seen if run.call_index == index or (run.call_index is None and run.name in meant)]
