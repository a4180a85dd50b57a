"""A conversation while it goes on, and the place in it where the running code is."""

import os
import random
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from types import CodeType
from typing import TYPE_CHECKING, Any

from calltape.tracer.capture.session import entry_point, http_log
from calltape.tracer.capture.session.interceptor import Interceptor
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.visit import Visit
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import Action, Exchange, Failure, HttpCall, Json, Scope, ToolRun
from calltape.tracer.providers.raw_request import Request
from calltape.tracer.redaction import masks, signed_entry
from calltape.tracer.serialize.exceptions import failure_of
from calltape.tracer.serialize.injected import failure_without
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
        self.declared: dict[str, frozenset[str]] = {}  # by each offered tool, the names of its arguments
        self.held: list[Any] = []  # runs of functions that may be dispatchers, until the next request tells
        self.before_end: Callable[[], object] = lambda: None
        self.raised = 0  # the id of the latest exception that one of its tools raised
        self.injected: list[Json] = []  # into the tools that have raised, whose exceptions may repeat it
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
        self.visit: Visit | None = parent.visit if parent else place.get().open_visit
        self._take_surroundings()
        if self.recorded:
            scope.rule_fingerprints = runtime.redactor.fingerprints
            if not runtime.replaying:
                entry = entry_point.with_test(scope.entry or runtime.entry)
                scope.entry = signed_entry.signed(self.visit.with_app(entry) if self.visit else entry, self.id)
            scope.left = runtime.replaying and not scope.explicit  # a replay is read only once its program has ended
            runtime.enrol(self.id)
            self._has_asked = not scope.explicit  # such a conversation starts with its first request
            self._note_sources(frame.f_code.co_filename for frame in (user_frames() if self._has_asked else ()))
            self._span = _start_span(self.id, None, scope)

    def _take_surroundings(self) -> None:
        """Takes the web request that led here, and the HTTP calls that came before."""
        with runtime.lock:
            if self.scope.explicit:
                runtime.http.end_startup()
            before = self.visit.http if self.visit else [] if self.parent else runtime.http.take()
            self.scope.http, self.scope.startup_http = http_log.within_limit([], before), runtime.http.startup
        if self.parent:  # a replay of this conversation alone has to get here first
            self.scope.http = self.parent.scope.http
        if self.visit:
            with suppress_internal_errors("a web request"):
                self.visit.note_request(self)

    def add_http(self, calls: list[HttpCall]) -> None:
        """Adds calls that are masked already."""
        if self._span and calls:
            with runtime.lock:
                self.scope.http = http_log.within_limit(self.scope.http, calls)
            self._span.update()

    def note_visit(self, visit: Visit) -> None:
        """Records a web request that goes on with this conversation, or what more is known of one."""
        if self.visit is not visit:
            self.visit, self.scope.left = visit, runtime.replaying
            self.add_http(visit.http)
        visit.note_request(self)
        if self._span:
            self._span.update()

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

    def add_mcp(self, answers: list[dict[str, Json]]) -> None:
        """Adds answers of MCP servers, which are masked already."""
        if self._span and answers:
            self.scope.mcp = self.scope.mcp + answers
            self._span.update()

    def masked_failure(self, error: Exception) -> Failure:
        """Also masks the web request's credentials. They are learned only here, as few secrets are remembered."""
        failure = failure_without(failure_of(error), self.injected, masks.MASK)
        if visit := place.get().open_visit or self.visit:
            told = failure.traceback + repr(failure.state)
            for credential in filter(told.__contains__, visit.credentials()):
                runtime.redactor.learn(credential)
        return runtime.redactor.failure(failure)

    def fail(self, error: Exception) -> None:
        if self._span:
            self.scope.error = self.masked_failure(error)
            self._note_sources()
            self._span.update()

    def note_caught(self, failure: Failure) -> None:
        if self._span:
            latest = list(self.scope.caught.items())[1 - _MOST_CAUGHT :]
            masked = runtime.redactor.failure(failure_without(failure, self.injected, masks.MASK))
            kept = {key: text for key, text in asdict(masked).items() if text}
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
        with suppress_internal_errors("a tool run"):
            self.before_end()
        if self.scope.explicit:
            self.scope.ended_at = self.active_at = time.time_ns()
        if self._span:
            self._span.end(self.active_at, changed=self._note_sources() or self.scope.explicit)


@dataclass(frozen=True, slots=True)
class CallContext:
    """Inside a scope, or inside a tool that runs for a conversation. There a model request starts a child."""

    conversation: LiveConversation | None = None
    tool: str = ""
    visit: Visit | None = None  # outside those, the web request that is being answered

    @property
    def open_visit(self) -> Visit | None:
        """The web request, unless it is over: a task that it has started may go on to serve others."""
        visit = self.visit
        return None if visit is None or visit.is_over else visit

    @property
    def scope(self) -> LiveConversation | None:
        """The conversation that a request made here belongs to, if the program has said."""
        return None if self.tool else self.conversation


NOWHERE = CallContext()
place: ContextVar[CallContext] = ContextVar("calltape_place", default=NOWHERE)


def current() -> LiveConversation | None:
    """The conversation of the innermost scope or tool run around the caller."""
    return place.get().conversation
