"""Writes a Chat Completions history, turn by turn, and gives ids to the calls and results that have none."""

import hashlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeVar

from calltape.tracer.errors import InputError
from calltape.tracer.files.forms.base import Object, not_understood
from calltape.tracer.files.forms.chat_parts import content_of, parts_of
from calltape.tracer.files.forms.roles import CALL, RESULT
from calltape.tracer.jsontext import as_dict, as_text, dumps, parsed
from calltape.tracer.model import Json, ToolCall

T = TypeVar("T")
_MOST_REPEATED = 2**24  # characters of one result, counted once for each further call that it answers


def call_of(call_id: Json, name: Json, arguments: Json) -> ToolCall:
    """Makes a call. Arguments that are text stay as they are, so that broken JSON shows."""
    return ToolCall(as_text(call_id) or None, as_text(name), "{}" if arguments is None else as_text(arguments))


def calls_in(listed: Json) -> list[ToolCall]:
    """Reads one call or a list of them, each flat or under "function"."""
    listed = parsed(listed) or []
    return [_call(raw) for raw in (listed if isinstance(listed, list) else [listed])]


def _call(raw: Json) -> ToolCall:
    fields = as_dict(as_dict(raw).get("function")) or as_dict(raw)
    if "name" not in fields and not isinstance(fields.get("function"), str):
        raise not_understood("A tool call", raw)
    arguments = next((fields[key] for key in ("arguments", "args", "parameters", "input") if key in fields), None)
    return call_of(raw.get("id"), fields.get("name", fields.get("function")), arguments)


@dataclass(slots=True)
class _Reply:
    parts: list[Object] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[Object] = field(default_factory=list)

    def message(self, glue: str) -> Object:
        message = {"role": "assistant", "content": content_of(self.parts, glue) or (None if self.calls else "")}
        optional = {"tool_calls": self.calls, "reasoning_content": glue.join(filter(None, self.reasoning))}
        return message | {name: value for name, value in optional.items() if value}


class ChatWriter:
    """With `by_name`, a result needs no id even if its call has one. Otherwise it keeps that fault, to be found."""

    def __init__(self, system: Json = None, *, by_name: bool = False, glue: str = "\n") -> None:
        """`glue` goes between the pieces of a reply's text."""
        self._by_name, self._glue = by_name, glue
        self._written: list[Object | _Reply] = []
        self._open = OrderedDict[str, bool]()  # the last reply's calls that await a result: whether the id is the log's
        self._named = defaultdict[str, deque[str]](deque)
        if system:
            self.say("system", system)

    @property
    def awaited(self) -> int:
        """How many calls of the last reply have no result yet."""
        return len(self._open)

    def write(self, messages: Iterable[T], write_one: Callable[[Self, T], None]) -> list[Object]:
        """Has each message written, and gives the history. A refusal gains the number of its message."""
        for number, message in enumerate(messages, 1):
            try:
                write_one(self, message)
            except InputError as error:
                raise InputError(f"Message {number}: {error}") from error
        return [each.message(self._glue) if isinstance(each, _Reply) else each for each in self._written]

    def say(self, role: str, content: Json) -> None:
        """Adds a message of the user's, or instructions."""
        if role in (CALL, RESULT, "tool", "function"):
            raise InputError(f"The role {role!r} is not understood in this form of log.")
        self._written.append({"role": role, "content": content_of(parts_of(content))})

    def reply(self, content: Json, calls: Sequence[ToolCall] = (), reasoning: str = "", *, joins: bool = False) -> None:
        """Adds a reply. With `joins`, it is more of the reply that stands directly before it, if one does."""
        last = self._written[-1] if joins and self._written else None
        if not isinstance(last, _Reply):
            self._written.append(last := _Reply())
            self._open.clear()
            self._named.clear()
        last.parts += parts_of(content)
        last.reasoning.append(reasoning)
        for call in calls:
            call_id = call.id or _made_up_id(call, len(last.calls))
            function = {"name": call.name, "arguments": call.arguments}
            last.calls.append({"id": call_id, "type": "function", "function": function})
            self._open[call_id] = bool(call.id)
            self._named[call.name].append(call_id)

    def result(self, content: Json, call_id: Json = None, name: Json = None, *, failed: bool = False) -> None:
        """Adds a result. Chat Completions has no flag for a failed one, so that becomes `{"error": ...}`."""
        content = content_of(parts_of(content))
        if failed and not as_dict(parsed(content)).get("error"):
            content = as_text({"error": content or True})
        answered = self._answered(as_text(call_id), as_text(name))
        self._open.pop(answered, None)
        self._written.append({"role": "tool", "content": content} | ({"tool_call_id": answered} if answered else {}))

    def shared_result(self, content: Json, call_ids: Sequence[Json]) -> None:
        """Adds one result as the answer to each of several calls."""
        if (len(call_ids) - 1) * len(as_text(content)) > _MOST_REPEATED:
            raise InputError(f"One result is too long to answer {len(call_ids):,} calls. Give each call its own.")
        for call_id in call_ids:
            self.result(content, call_id)

    def _answered(self, call_id: str, name: str) -> str:
        """Finds a result's call: by id, or else by name, or else by order. A wrong id or name stays wrong."""
        if call_id in self._open:
            return call_id
        namesakes = self._named[name]
        while namesakes and namesakes[0] not in self._open:
            namesakes.popleft()
        likely = next(iter(namesakes if name else self._open), None)
        if likely is None:
            return call_id or name
        needs_its_id = self._open[likely] and (call_id or not self._by_name)
        return call_id if needs_its_id else likely


def _made_up_id(call: ToolCall, index: int) -> str:
    """Makes an id of the call alone, so that it is the same in a reply and in each history that repeats it.

    It is too short for `lineage` to take it as proof that two requests are one conversation.
    """
    return "call_" + hashlib.sha256(dumps([call.name, call.arguments, index])).hexdigest()[:6]
