"""What a replay found. Programs read its JSON form: add keys, and never change one."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from calltape.replay.json_diff import Difference
from calltape.tracer.hints import worded
from calltape.tracer.model import Conversation, Finding, Json

Verdict = Literal["passed", "fixed", "reproduced", "regressed", "undecided"]
_SHOWN_TEXT = 300  # characters of a call's arguments or result
_SHOWN_LINES = 15  # of the program's output


@dataclass(frozen=True, slots=True)
class Check:
    """One proof, or one thing that the replay could not look at."""

    name: str
    state: Literal["held", "failed", "unproven", "unchecked"]
    text: str


@dataclass(frozen=True, slots=True)
class CallReport:
    """What your code did about one tool call in the replay."""

    round: int
    tool: str
    call_id: str | None
    arguments: str  # as the model wrote them
    input: str | None = None  # what the tool's function was given; None if it was not called
    outcome: str | None = None  # what that returned or raised
    source: Literal["tape", "placeholder", "real"] | None = None  # of the outcome
    sent: str | None = None  # what went back to the model; None if nothing did
    sent_id: str | None = None  # the id that it went under

    @property
    def steps(self) -> dict[str, str]:
        """Tells the call's story, each step under its label."""
        label = {"tape": "recorded outcome", "placeholder": "placeholder", "real": "real outcome", None: ""}
        run = {"tool got": self.input, label[self.source]: self.outcome} if self.source else {}
        steps = {"model asked": self.arguments, **run, "your code sent": "nothing" if self.sent is None else self.sent}
        if self.sent is not None and self.sent_id != self.call_id:
            steps["under the id"] = f"{self.sent_id}, not {self.call_id}"
        return {name: text or '""' for name, text in steps.items()}


@dataclass(frozen=True, repr=False)
class Result:
    """The outcome of one replay. Its text is a short report, so `assert result.ok, result` says what went wrong."""

    id: str  # of the recorded conversation
    verdict: Verdict
    reason: str
    gone: list[Finding] = field(default_factory=list)
    stayed: list[Finding] = field(default_factory=list)
    came: list[Finding] = field(default_factory=list)
    unsettled: list[Finding] = field(default_factory=list)  # the replay shows neither that they went nor that they stay
    difference: Difference | None = None  # the first, between a recorded request and the actual one
    difference_round: int | None = None
    rounds_played: int = 0
    rounds_recorded: int = 0
    companions: list[str] = field(default_factory=list)  # the ids of the other conversations that were served
    output: str = ""  # the end of what the program printed
    replayed: Conversation | None = None  # the run, diagnosed; it is never stored
    checks: list[Check] = field(default_factory=list)
    calls: list[CallReport] = field(default_factory=list)  # those that were at fault, are in doubt, or really ran
    error: str = ""  # the exception that ended your code, with its line
    file: str | None = None  # of your code: where that came from, or else where it last ran a tool or asked the model
    line: int | None = None

    @property
    def ok(self) -> bool:
        return self.verdict in ("passed", "fixed")

    def __bool__(self) -> bool:
        """So that a bare `assert replay.run(...)` can fail."""
        return self.ok

    @property
    def findings(self) -> dict[str, list[Finding]]:
        return {"gone": self.gone, "stayed": self.stayed, "came": self.came, "unsettled": self.unsettled}

    def as_json(self) -> dict[str, Json]:
        return {
            "id": self.id,
            "verdict": self.verdict,
            "reason": self.reason,
            **{fate: [{"key": f.key, **asdict(f)} for f in each] for fate, each in self.findings.items()},
            "difference": self.difference and {"round": self.difference_round, **self.difference.as_json()},
            "rounds_played": self.rounds_played,
            "rounds_recorded": self.rounds_recorded,
            "output": self.output,
            "checks": [asdict(check) for check in self.checks],
            "calls": [asdict(call) for call in self.calls],
            "error": self.error or None,
        }

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}"]
        lines += [f"{fate}: {f.symptom}, {f.message}" for fate, each in self.findings.items() for f in each]
        lines += [f"{check.state}: {check.text}" for check in self.checks if check.text != self.reason]
        for call in self.calls:
            lines += [f"Round {call.round}, {call.tool}:"]
            lines += [f"  {label}: {text[:_SHOWN_TEXT]}" for label, text in call.steps.items()]
        if self.difference:
            lines += [f"First difference, in round {self.difference_round} at {self.difference.path}:"]
            lines += [f"  {line}" for line in self.difference.lines()]
        if self.output.strip() and not self.ok:
            lines += ["Your code printed:", *(f"  {line}" for line in self.output.splitlines()[-_SHOWN_LINES:])]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<{self}>"


def in_words(result: Result, words: Mapping[str, str]) -> Result:
    """Gives the result with its hints in one front end's words."""
    checks = [replace(check, text=worded(check.text, words)) for check in result.checks]
    return replace(result, reason=worded(result.reason, words), checks=checks)
