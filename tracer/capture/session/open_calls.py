"""Ties a function's run to the tool call that asked for it.

Your code does not say which call it is answering, and a run may happen outside any scope, as in a queue's worker. So a
run goes to the open call with its name whose arguments agree best; of equal ones, to the first that has no run yet.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from calltape.tracer.capture.session.live_conversation import LiveConversation, place
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.jsontext import as_dict, loads
from calltape.tracer.model import Json, ToolCall

_WAITING_CONVERSATIONS = 2048
_PASSED_CALLS = 32  # unanswered calls kept past the next request, for a scope that holds several histories
_EQUAL = 2.0
_waiting: dict[str, LiveConversation] = {}  # the conversations whose latest reply asked for tools, oldest first


@dataclass(slots=True, eq=False)
class OpenCall:
    conversation: LiveConversation
    round_id: str
    index: int
    call: ToolCall  # as the program got it, not redacted
    taken: bool = False
    passed: bool = False  # the conversation has made another request since
    tried_by: tuple[object, ...] = ()  # functions that were given it, and may not be its tool


def offer(conversation: LiveConversation, round_id: str, calls: Iterable[ToolCall]) -> None:
    """Opens a reply's calls. A stream's may be offered again when more of it has come."""
    with runtime.lock:
        taken = {c.index for c in conversation.calls if c.round_id == round_id and c.taken}
        opened = [OpenCall(conversation, round_id, i, call, i in taken) for i, call in enumerate(calls)]
        conversation.calls = [c for c in opened if c.call.kind != "provider"] + [
            c for c in conversation.calls if c.round_id != round_id
        ]
        _waiting.pop(conversation.id, None)
        if conversation.calls and not conversation.ended:
            _waiting[conversation.id] = conversation
            if len(_waiting) > _WAITING_CONVERSATIONS:
                del _waiting[next(iter(_waiting))]


def move_on(conversation: LiveConversation) -> None:
    """Closes the answered calls of a conversation that makes its next request, or all of them if it has ended."""
    if not conversation.calls:
        return
    with runtime.lock:
        conversation.calls = (
            [] if conversation.ended else [c for c in conversation.calls if not c.taken][:_PASSED_CALLS]
        )
        for call in conversation.calls:
            call.passed = True
        if not conversation.calls:
            _waiting.pop(conversation.id, None)


def forget() -> None:
    _waiting.clear()


def any_open() -> bool:
    return bool(_waiting)


def waiting() -> list[LiveConversation]:
    """Gives the conversations with open calls, the latest first."""
    with runtime.lock:
        return list(reversed(_waiting.values()))


def awaits(name: str, passed: dict[str, Json]) -> bool:
    """Whether some conversation has exactly this call open."""
    with runtime.lock:
        calls = (c for one in reversed(_waiting.values()) for c in one.calls if c.call.name == name and not c.taken)
        return any(_agreement(c.call.arguments, passed) == _EQUAL for c in calls)


def by_id(call_id: str | None, name: str, own: LiveConversation | None) -> OpenCall | None:
    with runtime.lock:
        fitting = [c for c in (own.calls if own else ()) if c.call.id == call_id and c.call.name == name]
        return _take(min(fitting, key=lambda call: call.taken, default=None))


def by_arguments(
    name: str,
    passed: dict[str, Json],
    own: LiveConversation | None,
    *,
    only_own: bool,
    trial: object = None,
    call_id: str | None = None,
) -> OpenCall | None:
    """Takes the open call that fits best. `own`, the conversation of this thread or task, needs less proof.

    A `trial` leaves the call open, but is given another of equal ones the next time. Where open calls have the given
    id, it is one of those: some servers give the same id in every conversation.
    """
    visit = None if own else place.get().open_visit  # a request that approves a call has no conversation yet
    strangers = {one for one in waiting() if not visit.may_continue(one)} if visit else set()
    with runtime.lock:
        candidates = (one for one in reversed(_waiting.values()) if one not in strangers)
        if call_id and (same := _with_id(call_id, name, [own] if only_own else [own, *candidates])):
            return _take(max(same, key=lambda call: _rank(call, passed, own)))
        ranked = [(_rank(c, passed, own), c) for c in (own.calls if own else ()) if c.call.name == name]
        if not only_own and not any(rank[:2] == (_EQUAL, True) for rank, _ in ranked):
            others = [
                c for one in reversed(_waiting.values()) if one is not own and one not in strangers for c in one.calls
            ]
            ranked += [(_rank(c, passed, own), c) for c in others if c.call.name == name]
        free = [call for _, call in ranked if not (call.taken or call.passed)]
        likely = [
            (rank, call)
            for rank, call in ranked
            if rank[0] == _EQUAL or (not call.passed and (call.conversation is own or rank[0] > 0 or free == [call]))
        ]
        best = max(likely, key=lambda pair: (pair[0], trial not in pair[1].tried_by))[1] if likely else None
        if best and trial:
            best.tried_by += (trial,)
            return best
        return _take(best)


def _with_id(call_id: str, name: str, conversations: list[LiveConversation | None]) -> list[OpenCall]:
    return [c for one in conversations if one for c in one.calls if c.call.id == call_id and c.call.name == name]


def _take(call: OpenCall | None) -> OpenCall | None:
    if call:
        call.taken = True
    return call


def _rank(call: OpenCall, passed: dict[str, Json], own: LiveConversation | None) -> tuple[float, bool, bool, bool]:
    return _agreement(call.call.arguments, passed), not call.taken, not call.passed, call.conversation is own


def _agreement(raw: str, passed: dict[str, Json]) -> float:
    """Scores from 0 to 1 the share of a call's arguments that arrived, or `_EQUAL` where exactly those did.

    A program may rename arguments, convert them, add its own, or hand them over as one dict, model or string.
    """
    values = [_bare(value) for value in passed.values()]
    if raw in values:
        return _EQUAL
    try:
        asked = as_dict(loads(raw or "{}"))
    except ValueError:
        return 0
    if asked == dict(zip(passed, values, strict=True)) or asked in values:
        return _EQUAL
    values += [_bare(inner) for value in values for inner in as_dict(value).values()]
    by_name = sum(key in passed and _bare(passed[key]) == value for key, value in asked.items())
    return (by_name + sum(value in values for value in asked.values())) / (2 * len(asked)) if asked else 1


def _bare(value: Json) -> Json:
    """Gives a tagged value as the model would have written it."""
    return value.get("value") if isinstance(value, dict) and "$type" in value else value
