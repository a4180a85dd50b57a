"""Works out what a fuller copy of a conversation adds to the stored one. Pure.

A copy from the same source only adds: its new spans, and the finished state of those that were stored unfinished.
What calltape recorded itself takes the place of a copy that was made of spans or of a chat log, which holds less.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from calltape.tracer.jsontext import as_list
from calltape.tracer.model import Action, Exchange, Recording, ToolRun
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.reader.shared_history import unfolded

SpanKey = tuple[str, str]  # a span's kind and id, as a store names them
_Span = Exchange | ToolRun | Action
_SIGNS_OF_AN_END = ("ended_at", "error", "left", "caught")
_SCOPE = ("scope", "scope")
_FIRST_HAND = ("capture", "fork")


@dataclass(frozen=True, slots=True)
class Extension:
    recording: Recording
    taken: set[SpanKey]  # the spans of `recording` to store
    dropped: set[SpanKey]  # the stored spans that they make needless


def extension(stored: Recording, copy: Recording, *, trusted: bool) -> Extension | None:
    """Gives what a copy adds to a stored conversation, or None.

    A copy that is not `trusted` replaces nothing, and leaves alone what was recorded from the user's program.
    """
    if stored.scope.entry and not trusted:
        return None
    had, has = _spans(stored), _spans(copy)
    if stored.scope.source != copy.scope.source:
        is_original = copy.scope.source in _FIRST_HAND and stored.scope.source not in _FIRST_HAND
        is_fuller = is_original and len(copy.exchanges) >= len(stored.exchanges)
        return replacement(stored, copy) if trusted and is_fuller else None
    if not _same_conversation(stored, copy):
        return None
    taken = {key for key, span in has.items() if key[0] != "tail" and _is_further(span, had.get(key))}
    outgrown = len(copy.exchanges) > len(stored.exchanges) or _has_longer_tail(stored, copy)
    dropped = {key for key in had if key[0] == "tail" and outgrown}
    taken |= {key for key in has if key[0] == "tail" and outgrown}
    has_ended = any(getattr(copy.scope, sign) and not getattr(stored.scope, sign) for sign in _SIGNS_OF_AN_END)
    if has_ended:
        taken.add(_SCOPE)
    # The stored entry stays: it says what a replay may run, and may be signed.
    return (
        Extension(replace(copy, scope=replace(copy.scope, entry=stored.scope.entry)), taken, dropped) if taken else None
    )


def replacement(stored: Recording, copy: Recording) -> Extension:
    """Puts the copy in the place of all that is stored."""
    return Extension(copy, {*_spans(copy), _SCOPE}, {*_spans(stored), _SCOPE})


def _spans(recording: Recording) -> dict[SpanKey, _Span]:
    tail = [recording.tail] if recording.tail else []
    kinds: dict[str, Sequence[_Span]] = {
        "round": recording.exchanges,
        "tail": tail,
        "run": recording.runs,
        "action": recording.actions,
    }
    return {(kind, span.id): span for kind, spans in kinds.items() for span in spans}


def _same_conversation(stored: Recording, copy: Recording) -> bool:
    """Whether the two have a start or a round in common, and no round that they share contradicts that."""
    starts = {exchange.id: exchange.started_at for exchange in stored.exchanges}
    shared = [exchange.started_at == starts[exchange.id] for exchange in copy.exchanges if exchange.id in starts]
    return all(shared) if shared else stored.scope.started_at == copy.scope.started_at


def _is_further(span: _Span, stored: _Span | None) -> bool:
    if isinstance(span, Exchange) and isinstance(stored, Exchange):
        retried = span.attempts > stored.attempts or span.polled > stored.polled
        return retried or (not stored.finished and (span.finished or len(span.body) > len(stored.body)))
    if isinstance(span, ToolRun) and isinstance(stored, ToolRun):
        return span.finished and not stored.finished
    return stored is None


def _has_longer_tail(stored: Recording, copy: Recording) -> bool:
    def length(tail: Exchange | None) -> int:
        return len(as_list(tail.request.get(PROVIDERS[tail.api].HISTORY))) if tail else 0

    if not copy.tail or len(copy.exchanges) != len(stored.exchanges):
        return False
    return length(unfolded(copy).tail) > length(stored.tail)
