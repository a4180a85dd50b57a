"""A conversation while it goes on, and the place in it where the running code is."""

import os
import random
import time
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from types import CodeType
from typing import TYPE_CHECKING

from calltape.tracer.capture.session.interceptor import Interceptor
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import Action, Exchange, Failure, Json, Scope, ToolRun
from calltape.tracer.providers.raw_request import Request
from calltape.tracer.redaction import signed_entry
from calltape.tracer.serialize.exceptions import failure_of
from calltape.tracer.store.encode import Part
from calltape.tracer.user_code import user_frames

if TYPE_CHECKING:
    from calltape.tracer.capture.session.open_calls import OpenCall
    from calltape.tracer.capture.session.spans import Span

_STOPS = ("max_rounds", "timeout", "loop")
_MOST_CAUGHT = 32
_random = random.Random()  # not the module's own, which the program may have seeded
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def span_id() -> str:
    return _random.randbytes(8).hex()


def _start_span(conversation_id: str, parent: "Span | None", part: Part, request: Request | None = None) -> "Span":
    """Starts a span. The import is late, so a child process that calls no model never loads OpenTelemetry."""
    from calltape.tracer.capture.session.spans import Span

    return Span(conversation_id, parent, part, request)


class LiveConversation:
    """A conversation under way. One that is not `recorded` is still followed, for its guards and its later rounds."""

    def __init__(self, scope: Scope, parent: "LiveConversation | None" = None) -> None:
        """Starts the conversation. The scope's texts must be redacted already."""
        self.id, self.scope, self.parent = os.urandom(16).hex(), scope, parent
        self.recorded: bool = parent.recorded if parent else runtime.admits(self.id)
        self.guard: Interceptor | None = parent.guard if parent else None
        self.exchanges: list[Exchange] = []  # a guard keeps the latest here; their requests are not redacted
        self.round_id = ""  # of the latest round
        self.answer = ""  # the text of its reply, if that has been read and calls no tool; not redacted
        self.calls: list[OpenCall] = []
        self.callers: list[tuple[int, CodeType]] = []  # the user's frames that made its request, by id and code
        self.process = os.getpid()
        self.searched: set[str] = set()  # the tool names that discovery has looked for
        self.ended = False
        self.stopped = False  # by a guard, so what its function gives is a fallback
        self._span: Span | None = None
        self._sources: dict[str, str] = {}  # the process's hashes, when they were last taken
        self._has_asked = False
        scope.started_at = self.active_at = time.time_ns()
        if parent:
            scope.parent_id, scope.tags = parent.id, list(dict.fromkeys(parent.scope.tags + scope.tags))
            scope.session = scope.session or parent.scope.session
            if not (scope.user or scope.user_fingerprint):
                scope.user, scope.user_fingerprint = parent.scope.user, parent.scope.user_fingerprint
        if self.recorded:
            scope.rule_fingerprints = runtime.redactor.fingerprints
            if not runtime.replaying:
                scope.entry = signed_entry.signed(scope.entry or runtime.entry, self.id)
            scope.left = runtime.replaying and not scope.explicit  # a replay is read only once its program has ended
            runtime.enrol(self.id)
            self._has_asked = not scope.explicit  # such a conversation starts with its first request
            self._note_sources(frame.f_code.co_filename for frame in (user_frames() if self._has_asked else ()))
            self._span = _start_span(self.id, None, scope)

    def start(self, part: Exchange | ToolRun | Action, request: Request | None = None) -> "Span | None":
        if self._span and self.scope.rule_fingerprints != (fingerprints := runtime.redactor.fingerprints):
            self.scope.rule_fingerprints = fingerprints  # a rule was added while the conversation went on
            self._span.update()
        if self._span and isinstance(part, Exchange):
            frames, self._has_asked = () if self._has_asked else user_frames(), True
            if self._note_sources(frame.f_code.co_filename for frame in frames):
                self._span.update()
        return _start_span(self.id, self._span, part, request) if self.recorded else None

    def _note_sources(self, running: Iterable[str] = ()) -> bool:
        """Adds the hashes of the source files that have been loaded. Tells whether any is new."""
        known = self.scope.source_hashes
        with suppress_internal_errors("the program's source files"):
            if (loaded := runtime.sources.current(runtime.redactor, running)) is not self._sources:
                self._sources, self.scope.source_hashes = loaded, loaded | known if known else loaded
        return len(self.scope.source_hashes) > len(known)

    def note_tool(self, name: str, hashes: dict[str, str]) -> None:
        """Adds the hashes of the code behind a tool that runs. The name and the places must be redacted already."""
        known = self.scope.tool_hashes.get(name, {})
        if self._span and not hashes.keys() <= known.keys():
            self.scope.tool_hashes = self.scope.tool_hashes | {name: hashes | known}
            self._span.update()

    def act(self, kind: str, message: str = "", *, call_id: str | None = None, tool: str = "") -> None:
        """Records what a guard did, in the latest round."""
        self.stopped |= kind in _STOPS
        with suppress_internal_errors("a guard's action"):
            mask = runtime.redactor.text
            action = Action(span_id(), kind, mask(message), self.round_id, call_id, mask(tool), time.time_ns())
            if span := self.start(action):
                span.end(action.started_at, changed=False)

    def describe(self, functions: dict[str, Json]) -> None:
        """Adds the signatures of tools' functions."""
        if self._span and not functions.keys() <= self.scope.functions.keys():
            self.scope.functions = self.scope.functions | runtime.redactor.value(functions)
            self._span.update()

    def fail(self, error: Exception) -> None:
        if self._span:
            self.scope.error = runtime.redactor.failure(failure_of(error))
            self._note_sources()
            self._span.update()

    def note_caught(self, failure: Failure) -> None:
        if self._span:
            latest = list(self.scope.caught.items())[1 - _MOST_CAUGHT :]
            kept = {key: text for key, text in asdict(runtime.redactor.failure(failure)).items() if text}
            self.scope.caught = dict(latest) | {self.round_id: kept}
            self._note_sources()
            self._span.update()

    def leave(self) -> None:
        """Records that the program is done with the conversation, if that leaves calls of its last reply open."""
        if self._span and any(not call.passed for call in self.calls):
            self.scope.left = True
            self._span.update()

    def end(self) -> None:
        if self.ended:
            return
        self.ended = True
        if self.scope.explicit:
            self.scope.ended_at = self.active_at = time.time_ns()
        if self._span:
            self._span.end(self.active_at, changed=self._note_sources() or self.scope.explicit)


@dataclass(frozen=True, slots=True)
class CallContext:
    """Inside a scope, or inside a tool that runs for a conversation. There a model request starts a child."""

    conversation: LiveConversation | None = None
    tool: str = ""

    @property
    def scope(self) -> LiveConversation | None:
        """The conversation that a request made here belongs to, if the program has said."""
        return None if self.tool else self.conversation


NOWHERE = CallContext()
place: ContextVar[CallContext] = ContextVar("calltape_place", default=NOWHERE)


def current() -> LiveConversation | None:
    """The conversation of the innermost scope or tool run around the caller."""
    return place.get().conversation
