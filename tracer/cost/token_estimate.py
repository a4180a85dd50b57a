"""Estimates what a request's input tokens were spent on, without a tokenizer.

Only the proportions are ours: the parts of a round add up to the count that the provider reported, where it gave one.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from calltape.tracer.jsontext import as_dict, as_text
from calltape.tracer.model import INSTRUCTIONS, Conversation, Message, Round, ToolDefinition
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.reader.token_count import estimate

SHORT_RESULT = 500  # characters left of an old result once it is shortened
PART_TITLES = {
    "definitions": "Tool definitions",
    "system": "System prompt",
    "history": "Resent history",
    "results": "Tool results",
    "other": "New messages, other",
}

_FRAME = 4  # tokens that mark where a message or a call starts and ends
_CLAUDE_PREAMBLE = 400  # tokens of instructions that Anthropic adds to any request with tools
_MEDIA = ("[image]", "[audio]", "[video]", "[file]", "[document]")
_WIDEST_SCALE = 1.25  # where a request holds what we cannot see, a count beyond this is put down to that


@dataclass(frozen=True, slots=True)
class Split:
    """Input tokens, by what they were spent on."""

    definitions: float = 0
    system: float = 0
    history: float = 0  # the model's replies, and user messages that it had already seen
    results: float = 0
    other: float = 0  # new user messages, media, and what the provider's own tools added

    @property
    def total(self) -> float:
        return self.definitions + self.system + self.history + self.results + self.other

    def __add__(self, more: "Split") -> "Split":
        return Split(
            self.definitions + more.definitions,
            self.system + more.system,
            self.history + more.history,
            self.results + more.results,
            self.other + more.other,
        )

    def __mul__(self, factor: float) -> "Split":
        parts = (self.definitions, self.system, self.history, self.results, self.other)
        return Split(*(part * factor for part in parts))


@dataclass(frozen=True, slots=True)
class Weighed:
    """One round's tokens."""

    round: Round
    split: Split
    reply: float  # our estimate of the output
    scale: float  # from our estimate to the provider's count
    tools: dict[str, float]  # by name, before scaling
    beyond_rounds: dict[int, float]  # by how many rounds are kept, the tokens of those before them
    beyond_short: float  # the tokens that shortening old results takes away


def split_rounds(conversation: Conversation) -> list[Split]:
    """Returns what each round's input tokens were spent on."""
    return [weighed.split for weighed in weigh(conversation)]


def weigh(conversation: Conversation, keep: Sequence[int] = ()) -> Iterator[Weighed]:
    history, offered, tools = _History(), None, dict[str, float]()
    carried: dict[int, Split] = {}  # by round, what a server that holds the history sends again for us
    for round_ in conversation.rounds:
        if round_.tools is not offered:
            offered, tools = round_.tools, _tool_weights(round_.tools)
        history.advance(round_.messages)
        preamble = _CLAUDE_PREAMBLE if tools and "claude" in round_.model.lower() else 0
        held = is_held(round_)
        sent = history.split(0 if held else round_.first_new) + carried.get(round_.follows or 0, Split()) * held
        reply = _said(round_.reply.message)
        carried[round_.number] = Split(0, sent.system, sent.history + sent.other + reply, sent.results)
        guess = sent + Split(sum(tools.values()) + preamble, estimate(round_.system))

        reported = round_.reply.usage.input_tokens if round_.reply.usage else 0
        scale = reported / guess.total if reported and guess.total else 1
        unseen_history = held and round_.follows is None
        if unseen_history or history.has_media or any(tool.kind == "provider" for tool in round_.tools):
            scale = min(scale, _WIDEST_SCALE)
        rest = max(0, reported - guess.total * scale)
        split = guess * scale + (Split(history=rest) if unseen_history else Split(other=rest))
        beyond = {rounds: history.before_last(rounds) * scale for rounds in keep}
        yield Weighed(round_, split, reply, scale, tools, beyond, history.old_excess() * scale)


def _tool_weights(tools: Sequence[ToolDefinition]) -> dict[str, float]:
    """Without their quotes, since providers write definitions out more briefly than JSON does."""
    return {
        tool.name: _FRAME + estimate(f"{tool.name} {tool.description} {as_text(tool.parameters)}".replace('"', ""))
        for tool in tools
        if tool.kind != "provider" and not as_dict(tool.raw).get("defer_loading")
    }


def _said(message: Message | None) -> float:
    if message is None or (message.results and not message.text):
        return 0
    calls = sum(_FRAME + estimate(call.name + call.arguments) for call in message.calls)
    return _FRAME + estimate(message.text + message.reasoning) + calls


class _History:
    """Running sums over a history, so that each message is weighed once however often it is resent."""

    def __init__(self) -> None:
        self._restart()

    def _restart(self) -> None:
        self._messages: tuple[Message, ...] = ()
        self._sums = [Split()]  # of the messages before each place; `other` holds the user's
        self._excess = [0.0]  # likewise, of results beyond their shortened length
        self._replies: list[int] = []
        self._questions: list[int] = []
        self.has_media = False

    def advance(self, messages: tuple[Message, ...]) -> None:
        if messages[: len(self._messages)] != self._messages:
            self._restart()
        for place in range(len(self._messages), len(messages)):
            self._add(place, messages[place], messages[place - 1].role if place else "")
        self._messages = messages

    def _add(self, place: int, message: Message, previous_role: str) -> None:
        said, texts = _said(message), [result.text for result in message.results]
        results = sum(_FRAME + estimate(text) for text in texts)
        if message.role in INSTRUCTIONS:
            weight = Split(system=said)
        elif message.role == "user":
            weight = Split(results=results, other=said)
            self._questions += [place] * (not texts)
        else:
            weight = Split(history=said, results=results)
            self._replies += [place] * (message.role == "assistant" != previous_role)
        self._sums.append(self._sums[-1] + weight)
        self._excess.append(self._excess[-1] + sum(estimate(text[SHORT_RESULT:]) for text in texts))
        self.has_media = self.has_media or any(mark in text for text in (message.text, *texts) for mark in _MEDIA)

    def split(self, first_new: int) -> Split:
        whole, seen = self._sums[-1], self._sums[min(first_new, len(self._messages))].other
        return Split(0, whole.system, whole.history + seen, whole.results, whole.other - seen)

    def before_last(self, rounds: int) -> float:
        """As compaction cuts: system messages stay, and so does the question that the first kept round answers."""
        if len(self._replies) <= rounds:
            return 0
        cut = self._replies[-rounds]
        dropped = self._sums[cut].total - self._sums[cut].system
        if asked := bisect_left(self._questions, cut):
            question = self._questions[asked - 1]
            dropped -= self._sums[question + 1].other - self._sums[question].other
        return dropped

    def old_excess(self) -> float:
        return self._excess[self._replies[-1]] if self._replies else 0
