"""A tape while it plays: which recorded round answers a request, and which recorded run answers a function's call.

Nothing is handed out twice, and a run only for the input that it had.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property

from calltape.replay.json_diff import Ignore, first_difference
from calltape.replay.plan.served_masks import served_tags
from calltape.replay.process.job import TapeInput
from calltape.tracer.jsontext import as_dict, as_dicts, dumps
from calltape.tracer.model import Conversation, Exchange, Json, Message, Round, ToolRun
from calltape.tracer.providers import PROVIDERS, history_of
from calltape.tracer.reader.conversation import read
from calltape.tracer.serialize.injected import blanked


def issued_ids(conversation: Conversation) -> set[str]:
    """The ids that the replies bring. A program must send them back as they are."""
    rounds = conversation.rounds
    return {name for round_ in rounds for name in (round_.reply.id, *(call.id for call in round_.calls)) if name}


def is_answered(round_: Round) -> bool:
    """False for a request that was in flight when the recording ended, and for a chat log's tail."""
    exchange = round_.exchange
    return exchange.status is not None or exchange.error is not None


def messages_of(asked: Exchange) -> list[Message]:
    return [PROVIDERS[asked.api].message(raw) for raw in history_of(asked.api, asked.request)]


def user_texts(messages: Iterable[Message]) -> list[str]:
    return [message.text for message in messages if message.role == "user" and message.text]


def earlier_turns(conversation: Conversation, others: Sequence[Conversation]) -> list[Conversation]:
    """Gives the conversations whose history this one continues, as when each turn of a chat is a loop of its own."""
    found = [conversation]
    while found[0].steps and (said := user_texts(found[0].steps[0].messages)[:-1]):
        start = found[0].scope.started_at or 0
        fitting = [
            other
            for other in others
            if other.steps and user_texts(other.steps[-1].messages) == said and (other.scope.started_at or 0) < start
        ]
        if not fitting:
            break
        found.insert(0, max(fitting, key=lambda other: other.scope.started_at or 0))
    return found[:-1]


class TapeMatcher:
    def __init__(self, tape: TapeInput, ignore: Ignore, allowed: Collection[str]) -> None:
        self.conversation, self.preconditions = read(tape.recording), tape.preconditions
        self.ignore = ignore.sparing(issued_ids(self.conversation)).expecting(served_tags(self.conversation, allowed))
        self.last: Round | None = None  # the latest that was served
        self.played: dict[str, Round] = {}  # by the id of the program's exchange
        self.seen_to_run: set[str] = set()
        self.due: set[str] = set()  # the tools whose recorded runs have come up
        self._next: dict[int | None, list[Round]] = {}
        for step in self.conversation.steps:
            self._next.setdefault(step.follows, []).append(step)
        self._ready = self._next.pop(None, [])
        self._runs = [] if self.conversation.rounds else list(self.conversation.recording.runs)
        for round_ in self.conversation.rounds:
            self._runs += [run for run in round_.tool_runs if run.capture != "inferred" and run.call_index is None]

    @property
    def is_over(self) -> bool:
        return not self._ready

    def awaits(self, text: str) -> bool:
        """Whether the user says this next."""
        return any(m.role == "user" and m.text == text for round_ in self._ready[:1] for m in round_.new_messages)

    def starts_with(self, asked: Exchange) -> bool:
        """Whether a history that is still to be played starts with exactly this request."""
        return any(not round_.follows and self._same(round_, asked) for round_ in self._ready)

    def is_about(self, asked: Exchange) -> bool:
        """Whether the request puts the conversation's question."""
        return self._question == self._first_words(messages_of(asked))

    def has_turns_of(self, asked: Exchange) -> bool:
        """Whether the user has said the same as in the conversation's first request."""
        then, now = (user_texts(each) for each in (self.conversation.steps[0].messages, messages_of(asked)))
        return list(map(self.ignore.masked, then)) == list(map(self.ignore.masked, now))

    @cached_property
    def _question(self) -> str:
        return self.ignore.masked(self.conversation.opening)

    def _first_words(self, messages: list[Message]) -> str:
        return self.ignore.masked(next((m.text for m in messages if m.role == "user" and m.text), ""))

    def round_for(self, asked: Exchange) -> Round | None:
        """Picks the round that answers a request: the next, or the closest of parallel ones. None past the end."""
        if len(self._ready) < 2:
            return next((round_ for round_ in self._ready if not self._comes_before(round_, asked)), None)
        if same := next((round_ for round_ in self._ready if self._same(round_, asked)), None):
            return same
        marks = self._marks(messages_of(asked))
        return min(self._ready, key=lambda round_: len(marks ^ self._marks(list(round_.messages))))

    def _comes_before(self, round_: Round, asked: Exchange) -> bool:
        """Whether the request sends the result that the recording dropped, and so is not yet the user's next turn."""
        is_next_turn = self.preconditions[round_.number - 1].next_turn
        return is_next_turn and any(message.results for message in messages_of(asked)[-1:])

    def _same(self, round_: Round, asked: Exchange) -> bool:
        return not first_difference(round_.request, asked.request, self.ignore)

    def _marks(self, messages: list[Message]) -> set[Hashable]:
        texts = {self.ignore.masked(message.text) for message in messages if message.text}
        return {*texts, *(call for message in messages for call in message.calls)}

    def play(self, round_: Round, asked: Exchange) -> None:
        later = self._next.pop(round_.number, [])
        self._ready = sorted([*(r for r in self._ready if r is not round_), *later], key=lambda step: step.number)
        self.last = self.played[asked.id] = round_
        runs = [run for run in round_.tool_runs if run.capture != "inferred" and run.call_index is not None]
        never_ran = self.preconditions[round_.number - 1].never_ran  # these have no outcome, and get a placeholder
        self._runs += [run for run in runs if run.finished or run.call_index not in never_ran]
        self.due.update(run.name for run in runs if not run.error and round_.results[run.call_index or 0])

    def run_for(self, asked: ToolRun, *, any_input: bool = False) -> ToolRun | None:
        """Takes the recorded run that answers this one. A run that answered a call is given only in its round."""
        round_ = self.played.get(asked.round_id)
        fitting = [
            run
            for run in self._runs
            if run.name == asked.name
            and (not round_ or run.call_index is None or run.round_id == round_.exchange.id)
            and (any_input or self._same_input(run.input, asked.input))
        ]
        self.seen_to_run.add(asked.name)
        if found := min(fitting, key=lambda run: run.call_index != asked.call_index, default=None):
            self._runs = [run for run in self._runs if run is not found]
        return found

    def _same_input(self, recorded: Json, given: Json) -> bool:
        """Whether two inputs match. Parameters may have been renamed, but a name that stays keeps its value."""
        if recorded == given:
            return True
        old, new = as_dict(recorded), as_dict(given)
        if len(old) != len(new):
            return False
        renamed = dict(zip((k for k in new if k not in old), (k for k in old if k not in new), strict=True))
        new = {renamed.get(name, name): value for name, value in new.items()}
        return not first_difference(_comparable(blanked(old, new)), _comparable(blanked(new, old)), self._inputs)

    @cached_property
    def _inputs(self) -> Ignore:
        """The rules for comparing inputs, under which a date or an id that the model gave must stay the same."""
        given: list[str] = []
        for round_ in self.conversation.rounds:
            said = "".join(call.arguments for call in round_.calls)
            given += [text for run in round_.tool_runs for text in _texts(run.input) if text in said]
        return self.ignore.sparing(given)


def _texts(value: Json) -> list[str]:
    if isinstance(value, dict | list):
        return [text for inner in (value.values() if isinstance(value, dict) else value) for text in _texts(inner)]
    return [value] if isinstance(value, str) else []


def _comparable(value: Json) -> Json:
    """Drops what differs between two runs of one program: an object's address, a set's order, the main module."""
    if isinstance(value, list):
        return [_comparable(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$type" not in value:
        return {key: _comparable(item) for key, item in value.items()}
    held = _comparable(value.get("value"))
    kind = str(value.get("class", "")).rpartition(":")[2]
    return [value["$type"], kind, sorted(map(dumps, held)) if value["$type"] in ("set", "frozenset") else held]


def misfit(signature: Json, given: Json) -> str:
    """Why a function with this recorded signature cannot be called so; empty if it can, or if it is not known."""
    parameters, names = as_dicts(as_dict(signature).get("parameters")), as_dict(given).keys()
    if not signature or any(p.get("kind") in ("var_positional", "positional_only") for p in parameters):
        return ""
    if not any(p.get("kind") == "var_keyword" for p in parameters):
        for name in sorted(names - {p.get("name") for p in parameters}):
            return (
                "got too many positional arguments" if name == "*" else f"got an unexpected keyword argument {name!r}"
            )
    missing = (p["name"] for p in parameters if p.get("required") and p.get("name") not in names)
    return next((f"missing a required argument: {name!r}" for name in missing), "")
