"""The parts of a request by which it can be tied to an earlier round. `lineage` holds the rules that use them."""

import functools
from collections.abc import Callable, Iterator
from typing import Protocol

from calltape.tracer.model import INSTRUCTIONS, Api, Json, Message
from calltape.tracer.providers import PROVIDERS

Mark = tuple[str | None, ...]  # its kind, and then its values


class Messages(Protocol):
    """A list of messages, which may parse each one only when it is asked for."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Message: ...


def server_ids(api: Api, member: Callable[[str], Json]) -> tuple[str, str]:
    """Gives the earlier reply and the thread whose history a request asks the server for. Either may be empty."""
    return PROVIDERS[api].HISTORY_RULES.server_ids(member)


def last_reply(messages: Messages, floor: int = 0) -> tuple[int, int, Message]:
    """Gives the start and the end of the last run of assistant messages above `floor`, and the run as one message."""
    end = len(messages)
    while end > floor and messages[end - 1].role != "assistant" and not messages[end - 1].summary:
        end -= 1
    start = end
    while start > floor and messages[start - 1].role in ("assistant", ""):
        start -= 1
    said = [messages[index] for index in range(start, end)]
    calls = tuple(call for message in said for call in message.calls)
    text = "\n".join(message.text for message in said if message.text)
    return start, end, Message("assistant", text, calls, summary="".join(message.summary for message in said))


def last_results(messages: Messages, floor: int = 0) -> tuple[int, list[Mark]]:
    """Gives where the results at the end of a history start, and the marks of the calls that they answer."""
    start = end = len(messages)
    while start > floor and messages[start - 1].results:
        start -= 1
    return start, [("id", result.call_id) for index in range(start, end) for result in messages[index].results]


def marks_of(reply: Message) -> Iterator[Mark]:
    """Yields what a reply can be recognised by when a later history repeats it, best first."""
    yield from (("id", call.id) for call in reply.calls if call.id)
    yield from (("arguments", call.name, call.arguments) for call in reply.calls)
    if not reply.calls and (text := reply.text.strip()):
        yield "text", text
    if reply.summary:
        yield "summary", reply.summary


class History:
    """A request's messages, with hashes that leave out the opening instructions, since those may hold a clock."""

    def __init__(self, messages: Messages, previous_reply: str, thread: str) -> None:
        self.messages, self.previous_reply, self.thread = messages, previous_reply, thread

    @functools.cached_property
    def start(self) -> int:
        """The place of the first message that is not an instruction."""
        end = len(self.messages)
        return next((index for index in range(end) if self.messages[index].role not in INSTRUCTIONS), end)

    def first(self) -> int | None:
        """Hashes the first message after the instructions, if there is one."""
        return self.last(self.start + 1) if self.start < len(self.messages) else None

    def last(self, end: int) -> int | None:
        """Hashes the message before `end`, however it is spelled. Gives None where only instructions come before."""
        return hash(self.messages[end - 1]) if end > self.start else None

    def digest(self, end: int) -> int:
        """Hashes all the messages before `end`."""
        return hash(tuple(self.messages[index] for index in range(self.start, end)))
