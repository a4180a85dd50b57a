"""Works out once what several rules need to know: each call with its outcome, and the user's turns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from calltape.tracer.jsontext import as_dict
from calltape.tracer.model import (
    Confidence,
    Conversation,
    Failure,
    Finding,
    Message,
    Round,
    Side,
    ToolCall,
    ToolDefinition,
    ToolResult,
    ToolRun,
)
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.pairing import PairingFault
from calltape.tracer.symptoms.analysis.context_window import Contents, trimmed
from calltape.tracer.symptoms.analysis.failed_results import Failed, failure
from calltape.tracer.symptoms.analysis.json_arguments import Parsed, parse
from calltape.tracer.symptoms.analysis.message_format import LONGEST_EVIDENCE, place
from calltape.tracer.symptoms.analysis.pairing_errors import mispairings
from calltape.tracer.symptoms.analysis.refusals import Refusal, refusals
from calltape.tracer.symptoms.analysis.settings import Settings
from calltape.tracer.symptoms.text import phrases
from calltape.tracer.symptoms.text.action_verbs import of_tool
from calltape.tracer.symptoms.text.tool_relevance import Index

# Finish reasons that end no turn.
# Finish reasons that end no turn. With the first two, Ollama has only loaded or unloaded a model.
_UNDER_WAY = ("load", "unload", "queued", "in_progress", "pause_turn", "server_timeout", "compaction", "cancelled")
_USUAL_ENDS = ("", "stop", "tool_calls")


@dataclass
class Attempt:
    """A call, with what became of it."""

    round: Round
    index: int
    call: ToolCall
    tool: ToolDefinition | None
    run: ToolRun | None
    result: ToolResult | None

    @cached_property
    def parsed(self) -> Parsed:
        if self.call.kind != "function":
            return Parsed(None)
        last = self.index == len(self.round.calls) - 1
        if last and self.round.reply.truncated and self._is_blank():
            return Parsed(None, "cut_off")
        return parse(self.call.arguments)

    def _is_blank(self) -> bool:
        """Whether the arguments are empty, or are what the API gives in place of ones that were cut off."""
        needs_arguments = self.tool and as_dict(self.tool.parameters).get("required")
        cut_off = PROVIDERS[self.round.exchange.api].CUT_ARGUMENTS if needs_arguments else ""
        return self.call.arguments.strip() in ("", cut_off)

    @cached_property
    def failed(self) -> Failed | None:
        return failure(self.run, self.result)

    @property
    def action(self) -> str:
        return of_tool(self.call.name, self.tool.description if self.tool else "")

    def finding(self, symptom: str, confidence: Confidence, side: Side, what: str, **details: Any) -> Finding:
        details.update(tool=self.call.name, call_id=self.call.id, call_index=self.index)
        return make_finding(symptom, confidence, side, self.round, what, **details)


@dataclass
class Turn:
    """The rounds that answer one message of the user, in one history."""

    request: str
    previous: "Turn | None"
    called_before: frozenset[str]  # the tools that earlier turns of this history called, recorded or not
    rounds: list[Round] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)


class Facts:
    def __init__(self, conversation: Conversation, settings: Settings) -> None:
        self.conversation, self.settings = conversation, settings
        self.rounds = conversation.rounds
        self.turns: list[Turn] = []
        self.turn_of: dict[int, Turn] = {}  # by round number, as is the next
        self.attempts_of: dict[int, list[Attempt]] = {}
        self._by_name: dict[int, dict[str, ToolDefinition]] = {}
        self._indexes: dict[int, Index] = {}
        for round_ in self.rounds:
            turn = self.turn_of[round_.number] = self._turn(round_)
            attempts = self.attempts_of[round_.number] = self._attempts(round_)
            turn.rounds.append(round_)
            turn.attempts += attempts
        self.attempts = [attempt for attempts in self.attempts_of.values() for attempt in attempts]

    @cached_property
    def mispairings(self) -> list[tuple[Round, PairingFault]]:
        return list(mispairings(self.conversation))

    @cached_property
    def refusals(self) -> dict[int, Refusal]:
        """Why each request failed, by its round's number."""
        return refusals(self.conversation, {each.number: error for each in self.rounds if (error := error_of(each))})

    @cached_property
    def trimmed(self) -> dict[int, Contents]:
        """What each request held that the server has silently trimmed, by its round's number."""
        return trimmed(self.rounds)

    def offered(self, round_: Round) -> dict[str, ToolDefinition]:
        """The round's tools by name, and by `namespace.name`."""
        if (tools := self._by_name.get(id(round_.tools))) is None:
            tools = {tool.name: tool for tool in round_.tools}
            tools |= {f"{tool.namespace}.{tool.name}": tool for tool in round_.tools if tool.namespace}
            tools |= {
                f"{tool.namespace}.*": tool for tool in round_.tools if tool.namespace and tool.kind == "provider"
            }
            self._by_name[id(round_.tools)] = tools
        return tools

    def tool_for(self, round_: Round, call: ToolCall) -> ToolDefinition | None:
        """The round's definition of a call's tool, or of the provider's toolset that has it."""
        names = f"{call.namespace}.{call.name}", f"{call.namespace}.*", call.name
        return next(filter(None, map(self.offered(round_).get, names)), None)

    def index(self, round_: Round) -> Index:
        """Returns a word index of the round's tools, without those that the provider runs itself."""
        if (index := self._indexes.get(id(round_.tools))) is None:
            index = self._indexes[id(round_.tools)] = Index(tool for tool in round_.tools if tool.kind != "provider")
        return index

    def echo(self, attempt: Attempt) -> ToolCall | None:
        """The call as the program sent it back."""
        return self._echoes.get((attempt.round.number, attempt.call.id)) if attempt.call.id else None

    @cached_property
    def _echoes(self) -> dict[tuple[int | None, str | None], ToolCall]:
        steps = reversed(self.conversation.steps)
        return {(s.follows, call.id): call for s in steps for message in s.new_messages for call in message.calls}

    def followed(self, round_: Round) -> Round | None:
        return self.rounds[round_.follows - 1] if round_.follows else None

    def _turn(self, round_: Round) -> Turn:
        earlier = self.turn_of.get(round_.follows or 0)
        # A user message that comes with results is the program's: a reminder, or a picture that a tool returned.
        goes_on = any(message.results for message in round_.new_messages)
        said = _last_words(round_.new_messages)
        if earlier and (goes_on or not said):
            return earlier
        called = {call.name for message in round_.new_messages for call in message.calls}
        if earlier:
            called |= earlier.called_before | {attempt.call.name for attempt in earlier.attempts}
        self.turns.append(Turn(said, earlier, frozenset(called)))
        return self.turns[-1]

    def _calls(self, round_: Round) -> list[tuple[int, ToolCall]]:
        """Returns each call with its index. Pieces streamed under new indexes are joined, if the user's code did so."""
        calls = list(enumerate(round_.calls))
        if not round_.exchange.streamed or all(call.name for call in round_.calls) or not round_.calls[0].name:
            return calls
        pieces: dict[int, list[str]] = {}
        for index, call in calls:
            if call.name or call.id:
                latest = pieces[index] = []
            latest.append(call.arguments)
        joined = [(index, replace(round_.calls[index], arguments="".join(pieces[index]))) for index in pieces]
        echoes = [self._echoes.get((round_.number, call.id)) for _, call in joined]
        knows = all(echo and _say_the_same(echo, call) for echo, (_, call) in zip(echoes, joined, strict=True))
        return joined if knows and not any(self._echoes.get((round_.number, blank)) for blank in (None, "")) else calls

    def _attempts(self, round_: Round) -> list[Attempt]:
        runs = {run.call_index: run for run in round_.tool_runs}
        return [
            Attempt(round_, index, call, self.tool_for(round_, call), runs.get(index), round_.results[index])
            for index, call in self._calls(round_)
        ]


def _say_the_same(one: ToolCall, other: ToolCall) -> bool:
    return parse(one.arguments).value == parse(other.arguments).value is not None


def _last_words(messages: tuple[Message, ...]) -> str:
    return next((message.text for message in reversed(messages) if message.role == "user" and message.text), "")


def make_finding(symptom: str, confidence: Confidence, side: Side, round_: Round, what: str, **details: Any) -> Finding:
    """A finding whose message starts with its place."""
    if details.get("general_cause") == details.get("cause"):
        details.pop("general_cause", None)
    details["evidence"] = details.get("evidence", "")[:LONGEST_EVIDENCE]
    message = f"{place(round_.number, details.get('message_index'))}: {what}"
    return Finding(symptom, confidence, side, round_.number, message, **details)


def is_whole(round_: Round) -> bool:
    """Whether the reply was received and kept to its end. Half a reply says nothing about the model."""
    unended = round_.reply.finish_reason in ("", "in_progress")
    cut_by_guard = unended and any(action.kind == "timeout" for action in round_.actions)
    return round_.exchange.finished and not round_.exchange.cut and not cut_by_guard and not error_of(round_)


def ends_no_turn(round_: Round) -> bool:
    """Whether the reply is only a step on the way to one: it is queued or paused, or only sums up the history."""
    said, details = round_.reply.message, as_dict(as_dict(round_.reply.body).get("stop_details"))
    is_summary = bool(said and said.summary and not (said.text or said.calls))
    return (
        round_.reply.finish_reason in _UNDER_WAY or is_summary or bool(as_dict(details.get("resumption")).get("token"))
    )


def error_of(round_: Round) -> Failure | None:
    """The provider's error. Some servers tell of one by the finish reason alone."""
    reason = round_.reply.finish_reason
    failed = reason not in _USUAL_ENDS and phrases.has("failure.finish_reason", phrases.folded(reason[:100]))
    return round_.reply.error or (Failure(reason, f"its finish reason is {reason}") if failed else None)


def tool_choice(round_: Round) -> tuple[str, str]:
    """The mode (auto, none or required), and the tool's name if one is forced."""
    return PROVIDERS[round_.exchange.api].tool_choice(round_.request)
