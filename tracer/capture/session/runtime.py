"""The state of recording in this process: where spans go, what is masked, and which conversations are kept."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from calltape.tracer.capture.session import entry_point
from calltape.tracer.capture.session.http_log import HttpLog
from calltape.tracer.capture.session.interceptor import Interceptor
from calltape.tracer.capture.session.loaded_sources import LoadedSources
from calltape.tracer.config import record_settings
from calltape.tracer.failsafe import warn_once
from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Entry, Json
from calltape.tracer.redaction.redactor import Redactor, Rule
from calltape.tracer.store.encode import Part
from calltape.tracer.store.location import Location
from calltape.tracer.store.outbox import Outbox

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan


class Forwarder(Protocol):
    """Sends spans on to other tracing tools."""

    def finished(self, span: "ReadableSpan", part: Part, request: Callable[[], dict[str, Json]]) -> None:
        """Called on the program's thread. The part is redacted; `request()` parses and redacts a round's request."""

    def flush(self) -> None: ...


class Runtime:
    """What `init` or a replay has set up. Nothing is recorded until there is an outbox."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()  # over what threads share; never held across the program's code or a write
        self.outbox: Outbox | None = None
        self.redactor = Redactor(learns=True)
        self.sample = 1.0
        self.http, self.http_hosts = HttpLog(), list[str]()
        self.entry = Entry()
        self.sources = LoadedSources("")
        self.discovers = False
        self.replaying = False
        self.interceptors: tuple[Interceptor, ...] = ()  # those that follow the recorder in every conversation
        self.forwarder: Forwarder | None = None
        self.run_manifest: Path | None = None  # where `calltape run` learns which conversations are this run's

    def add_rules(self, rules: Iterable[Rule]) -> None:
        """Adds masking rules. None is ever dropped, so one part of a program cannot unmask what another hides."""
        self.redactor.add_rules(rules)
        self.entry = replace(self.entry, command=[self.redactor.text(argument) for argument in self.entry.command])

    def open(self, location: Location) -> None:
        if self.outbox and self.outbox.location == location:
            return
        if not self.entry.cwd:
            self.entry = entry_point.of_process(self.redactor)
            self.sources = LoadedSources(self.entry.cwd)
        before, self.outbox = self.outbox, Outbox(location, lambda data: self.redactor.piece(data))
        if before:
            before.close()

    def load_settings(self) -> None:
        loaded = record_settings.load()
        self.add_rules(loaded.redact)
        self.sample, self.http_hosts = loaded.sample, loaded.http

    def admits(self, conversation_id: str) -> bool:
        return self.outbox is not None and int(conversation_id[-8:], 16) < self.sample * 2**32

    def enrol(self, conversation_id: str) -> None:
        if self.run_manifest and self.outbox:
            try:
                with (
                    suppress(FileNotFoundError),
                    self.run_manifest.open("ab", 0) as file,
                ):  # its folder ends with the run
                    file.write(dumps([self.outbox.location.target, conversation_id]) + b"\n")
            except OSError as error:
                warn_once(f"the summary of this run will lack conversations: {error.strerror}")


runtime = Runtime()
if hasattr(os, "register_at_fork"):  # another thread may have held the lock
    os.register_at_fork(after_in_child=lambda: setattr(runtime, "lock", threading.RLock()))
