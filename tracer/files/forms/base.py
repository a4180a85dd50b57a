"""What a form is: a `Container` that holds conversations, or a `Dialect` in which their messages are spelled.

A form changes none of its arguments, and raises nothing but InputError, which names what it did not understand. What it
writes is hashed into a conversation's id, so a released form must go on writing the same.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_text
from calltape.tracer.model import Json, Usage

Object = dict[str, Json]


@dataclass(frozen=True, slots=True)
class Generation:
    """One model call as a tracing service keeps it. Its input and output are in any dialect."""

    trace: str
    id: str
    input: Json
    output: Json
    parent: str = ""
    started: str = ""  # a time that sorts as text
    settings: Object = field(default_factory=dict)  # the members of the request that are kept beside the input
    usage: Usage | None = None
    error: str = ""
    is_summary: bool = False  # it is the whole trace's input and output, and counts only where no model call is kept


@dataclass(frozen=True, slots=True)
class Container:
    """A value that holds logs, pairs or generations, such as a benchmark's results."""

    owns: Callable[[Object], bool]
    unpack: Callable[[Object], Iterable[Object | Generation]]


@dataclass(frozen=True, slots=True)
class Dialect:
    """A spelling of messages, which is rewritten as Chat Completions."""

    owns: Callable[[list[Object]], bool]  # whether these messages are spelled so
    request: Callable[[Object], Object]  # rewrites a log, whose messages are a list under "messages"
    response: Callable[[Json], Object | None] | None = None  # of a model API; it gives None for any other body
    logs_only: bool = False  # in a request that was really sent, this spelling is the program's doing, and is kept


def not_understood(what: str, value: Json) -> InputError:
    """Makes the refusal of a value. An object is named by its members, since its content may be secret."""
    if isinstance(value, dict):
        members = ", ".join(repr(name[:30]) for name in list(value)[:6])
        return InputError(f"{what} with {members or 'no members'} is not understood.")
    return InputError(f"{what} {as_text(value)[:40]!r} is not understood.")
