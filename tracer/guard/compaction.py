"""Shortens a Chat Completions or Responses history.

It is only ever cut just before a reply, so a call stays with its reasoning and its results.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from calltape.tracer.guard.sync_async import Runner
from calltape.tracer.jsontext import as_dicts
from calltape.tracer.model import INSTRUCTIONS, Json
from calltape.tracer.providers.content import text_of

Messages = list[dict[str, Json]]

_SUMMARY = "Summary of the earlier part of this conversation:\n"
_RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")
_INPUT_PARTS = ("input_text", "input_image", "input_file")  # of the Responses API


@dataclass(frozen=True, slots=True)
class Cut:
    """A history in three parts. `head` and `tail` are sent."""

    head: Messages  # of the old part: the instructions, and the question that the first kept round answers
    dropped: Messages
    tail: Messages

    def joined(self, summary: str = "") -> Messages:
        """The summary goes into the question. It is made of tool results, so it must not gain a system prompt's
        authority, and many chat templates refuse two user messages in a row."""
        if not summary:
            return self.head + self.tail
        note = _SUMMARY + summary
        if not self.head or self.head[-1].get("role") != "user":
            return [*self.head, {"role": "user", "content": note}, *self.tail]
        *instructions, question = self.head
        asked = question.get("content")
        kind = "input_text" if any(part.get("type") in _INPUT_PARTS for part in as_dicts(asked)) else "text"
        content = [{"type": kind, "text": note}, *asked] if isinstance(asked, list) else f"{note}\n\n{text_of(asked)}"
        return [*instructions, {**question, "content": content}, *self.tail]


def _role_of(message: dict[str, Json]) -> Json:
    """A Responses item with no role is a result, or else a part of a reply."""
    return message.get("role") or ("tool" if message.get("type") in _RESULT_ITEMS else "assistant")


def _reply_starts(messages: Sequence[dict[str, Json]]) -> list[int]:
    """Responses items in a row, which have a type, are one reply."""
    said = {place for place, message in enumerate(messages) if _role_of(message) == "assistant"}
    return [place for place in sorted(said) if not (place - 1 in said and "type" in messages[place - 1])]


def cut(messages: Sequence[dict[str, Json]], keep_rounds: int | None) -> Cut:
    roles, replies = list(map(_role_of, messages)), _reply_starts(messages)
    if keep_rounds is None or len(replies) <= keep_rounds:
        return Cut([], [], list(messages))
    start = replies[-keep_rounds]
    # A question may be several messages in a row, such as a document and what is asked about it.
    asked = max((place for place in range(start) if roles[place] == "user"), default=-1)
    question = set()
    while asked >= 0 and roles[asked] in ("user", *INSTRUCTIONS):
        question.add(asked)
        asked -= 1
    kept = [place in question or roles[place] in INSTRUCTIONS for place in range(start)]
    return Cut(
        [message for message, keep in zip(messages, kept, strict=False) if keep],
        [message for message, keep in zip(messages, kept, strict=False) if not keep],
        list(messages[start:]),
    )


def shortened(messages: Messages, longest: int | None) -> tuple[Messages, int]:
    """Cuts the results that the model has already answered to `longest` characters, and counts the cuts."""
    latest = max(_reply_starts(messages), default=0)
    shorter, count = list(messages), 0
    for place, message in enumerate(messages[:latest]):
        if longest is not None and _role_of(message) == "tool":
            member = "content" if "role" in message else "output"
            text = text_of(message.get(member))
            short = f"{text[:longest]}… [{len(text) - longest:,} more characters left out]"
            if len(short) < len(text):
                shorter[place], count = {**message, member: short}, count + 1
    return shorter, count


class Compactor:
    """Compacts one growing history for each of its requests. No message is handed to the summariser twice."""

    def __init__(
        self, keep_rounds: int | None, longest: int | None, summarize: Callable[[Messages], Any] | None, runner: Runner
    ) -> None:
        self._keep_rounds, self._longest, self._summarize, self._runner = keep_rounds, longest, summarize, runner
        self._summary = ""
        self._summarized: set[int] = set()  # ids of messages, which the history keeps alive

    async def compacted(self, messages: Messages) -> tuple[Messages, str]:
        """Returns the messages to send, and a note of what was done to them, if anything."""
        parts = cut(messages, self._keep_rounds)
        if self._summarize and (fresh := [one for one in parts.dropped if id(one) not in self._summarized]):
            earlier = [{"role": "user", "content": _SUMMARY + self._summary}] if self._summary else []
            try:
                summary = await self._runner.call(partial(self._summarize, earlier + fresh), in_thread=True)
            except Exception as error:  # a longer request is better than a lost conversation
                return list(messages), f"Sent the whole history, as the summariser raised {type(error).__name__}."
            if not summary or not isinstance(summary, str):
                return list(messages), "Sent the whole history, as the summariser gave no text."
            self._summary = summary
            self._summarized.update(map(id, fresh))
        sent, count = shortened(parts.joined(self._summary), self._longest)
        how = "Summarised" if self._summarize else "Left out"
        done = [f"{how} {len(parts.dropped)} of {len(messages)} messages."] * bool(parts.dropped)
        done += [f"Shortened {count} old result{'s' * (count > 1)}."] * bool(count)
        return sent, " ".join(done)
