"""A look at the texts of a Chat Completions stream, at a fraction of the cost of putting the stream together.

It knows only the usual members of a delta, and gives up on any other, so no text can pass unseen.
"""

import operator

import msgspec


class _Function(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    name: str | None = None
    arguments: str | None = None


class _Call(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    function: _Function
    index: int
    id: str | None = None
    type: str | None = None


class _Delta(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    role: str | None = None
    content: str | None = None
    reasoning_content: str | None = None
    refusal: None = None
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta
    index: int = 0


class _Event(msgspec.Struct, gc=False):
    choices: list[_Choice]


_EVENTS = msgspec.json.Decoder(_Event).decode_lines


def texts(body: str) -> list[str] | None:
    """Each text that came in pieces stands whole within one of these. None where the stream is not a usual one."""
    lines = body.removeprefix("data:").rstrip().removesuffix("data: [DONE]").replace("\ndata:", "\n")
    try:
        choices = [choice for event in _EVENTS(lines) for choice in event.choices]
    except (ValueError, RecursionError):
        return None
    deltas = [choice.delta for choice in choices if not choice.index]
    if len(deltas) < len(choices):
        return None
    calls = sorted([call for delta in deltas for call in delta.tool_calls or ()], key=operator.attrgetter("index"))
    return [
        "".join([delta.content or "" for delta in deltas]),
        "".join([delta.reasoning_content or "" for delta in deltas]),
        "".join([call.function.arguments or "" for call in calls]),
    ]
