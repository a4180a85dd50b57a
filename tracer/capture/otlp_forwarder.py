"""Copies finished spans to the OTLP endpoint that the standard OTEL_* variables name, or to the program's own provider.

The store has the recording, so this is best effort: the program only appends to a bounded queue, and waits at most two
seconds at its exit. Nothing is sent unless an endpoint is named, and no content unless that is asked for as well.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.sampling import Decision, TraceIdRatioBased
from opentelemetry.trace import Status, StatusCode

from calltape.tracer.failsafe import warn_once
from calltape.tracer.jsontext import as_text, dumps
from calltape.tracer.model import Exchange, Json, Scope, ToolRun
from calltape.tracer.otel import semconv as names
from calltape.tracer.otel.to_spans import Gist, gist_with, labels_of, span_of
from calltape.tracer.store.encode import Part
from calltape.version import __version__

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_WANTS_CONTENT = ("true", "span_only", "span_and_event")
_EXPORTERS = {"otlp", "otlp_proto_http", "otlp_proto_grpc"}
_PROTOCOL = "http/protobuf"
_GATHER_SECONDS, _FLUSH_SECONDS = 1.0, 2.0
_QUEUE_BYTES, _BATCH_BYTES = 64 * 2**20, 2 * 2**20
_MOST_GISTS = 2000
_SPAN_BYTES = 4096  # what a span counts as beside its texts, so that the number of spans is bounded too


def _setting(*variables: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in variables)), "")


def from_environment() -> "Forwarder | None":
    content = _setting(CONTENT_VARIABLE) in _WANTS_CONTENT
    if _setting("CALLTAPE_MIRROR") in ("1", "true", "on"):
        # The program's own exporter reads the same variables, and would get each span twice.
        return Forwarder(None, mirrors_labels=content)
    exporters = {name.strip() for name in (_setting("OTEL_TRACES_EXPORTER") or "otlp").split(",")} & _EXPORTERS
    off = _setting("OTEL_SDK_DISABLED") == "true" or _setting("CALLTAPE_FORWARD") in ("0", "false", "off")
    named = _setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    if off or not named or not exporters:
        return None
    protocol = _setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL") or _PROTOCOL
    if protocol == "grpc" or exporters == {"otlp_proto_grpc"} or named.startswith("grpc"):
        warn_once("spans are not forwarded, because calltape cannot speak grpc. CALLTAPE_FORWARD=0 silences this.")
        return None
    if protocol != _PROTOCOL:  # an OTLP/HTTP endpoint usually takes both encodings
        warn_once(f"calltape cannot speak {protocol[:40]!r}, so spans are forwarded as {_PROTOCOL}.")
    try:
        return Forwarder(_Sender(_sampled_share(), content=content))
    except Exception as error:
        warn_once(f"spans are not forwarded: the OTEL_* settings gave a {type(error).__name__}")
        return None


def _sampled_share() -> float:
    """Gives the share of conversations to send. Each is a trace with no parent, so the root's sampler decides."""
    named = _setting("OTEL_TRACES_SAMPLER") or "always_on"
    sampler = named.removeprefix("parentbased_")
    if sampler in ("always_on", "always_off"):
        return float(sampler == "always_on")
    if sampler != "traceidratio":
        warn_once(f"calltape does not know the sampler {named[:40]!r}, so every span is forwarded.")
        return 1
    with suppress(ValueError):
        if 0 <= (share := float(_setting("OTEL_TRACES_SAMPLER_ARG") or 1)) <= 1:
            return share
    warn_once("OTEL_TRACES_SAMPLER_ARG is not a number from 0 to 1, so every span is forwarded.")
    return 1


class Forwarder:
    """Sends each ended span on. With no sender, the program's own provider gets a copy that has no messages."""

    def __init__(self, sender: "_Sender | None", *, mirrors_labels: bool = False) -> None:
        self._sender, self._mirrors_labels = sender, mirrors_labels

    def finished(self, span: ReadableSpan, part: Part, request: Callable[[], dict[str, Json]]) -> None:
        if self._sender:
            self._sender.put(span, part, request)
            return
        links = [trace.Link(span.context)] if span.context else []  # its trace id is the conversation's id
        tracer = trace.get_tracer("calltape", __version__)
        mirror = tracer.start_span(span.name, None, span.kind, span.attributes, links, span.start_time)
        if self._mirrors_labels and isinstance(part, Scope):
            mirror.set_attributes(labels_of(part))
        mirror.set_status(span.status)
        mirror.end(span.end_time)

    def flush(self) -> None:
        if self._sender:
            self._sender.flush()


@dataclass(slots=True)
class _Item:
    span: ReadableSpan
    part: Part
    size: int


class _Sender:
    """Safe across threads and forks. The SDK's batch processor bounds neither its bytes nor its flush."""

    def __init__(self, share: float, *, content: bool) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        self._content, self._resource, self._new_exporter = content, Resource.create(), OTLPSpanExporter
        self._sampler = TraceIdRatioBased(share)  # by the trace's id, so a conversation is sent whole or not at all
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid, self._exporter = os.getpid(), self._new_exporter()
        self._changed, self._hurry = threading.Condition(), threading.Event()
        self._queue: deque[_Item] = deque()
        self._gists: dict[int, Gist] = {}  # by trace, until its root is sent
        self._size = 0  # of the queue and of the batch that is being sent
        self._thread: threading.Thread | None = None
        self._stuck = False  # a flush timed out, and no batch has arrived since

    def put(self, span: ReadableSpan, part: Part, request: Callable[[], dict[str, Json]]) -> None:
        trace_id = span.context.trace_id if span.context else 0
        if self._sampler.should_sample(Context(), trace_id, span.name).decision is Decision.DROP:
            return
        if self._pid != os.getpid():
            self._start_afresh()
        if self._size > _QUEUE_BYTES:
            warn_once("the OTLP endpoint is too slow, so some spans are not forwarded. The store has them all.")
            return
        item = _Item(span, replace(part), _SPAN_BYTES)
        if isinstance(item.part, Exchange):
            # Redacted now: by the time of sending, recording may have stopped and its rules be gone.
            model = as_text((span.attributes or {}).get(names.REQUEST_MODEL))
            item.part.request = request() if self._content else {"model": model}
            item.size += len(item.part.body) + len(dumps(item.part.request))
        elif isinstance(item.part, ToolRun):
            if not self._content:
                item.part.input = item.part.output = item.part.envelope = None
            item.size += len(dumps([item.part.input, item.part.output]))
        with self._changed:
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="calltape-forwarder", daemon=True)
                thread.start()
                self._thread = thread
            self._queue.append(item)
            self._size += item.size
            self._changed.notify_all()
            if self._size > _BATCH_BYTES:
                self._hurry.set()

    def flush(self) -> None:
        """Waits briefly for the queue to empty. A dead endpoint is waited for once, and not at every flush."""
        if self._pid == os.getpid():
            with self._changed:
                if self._size and not self._stuck:
                    self._hurry.set()
                    self._stuck = not self._changed.wait_for(lambda: not self._size, _FLUSH_SECONDS)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
            self._hurry.wait(_GATHER_SECONDS)
            batch, size = list[_Item](), 0
            with self._changed:
                while self._queue and size < _BATCH_BYTES:
                    batch.append(self._queue.popleft())
                    size += batch[-1].size
                if not self._queue:
                    self._hurry.clear()
            try:
                sent = self._exporter.export([self._readable(item) for item in batch]).name == "SUCCESS"
            except Exception as error:
                sent = False
                warn_once(f"some spans could not be forwarded: {type(error).__name__}")
            with self._changed:
                self._size -= size
                self._stuck = self._stuck and not sent
                self._changed.notify_all()

    def _gist_after(self, item: _Item) -> Gist:
        if not (self._content and item.span.context):
            return Gist()
        gist = self._gists.pop(trace_id := item.span.context.trace_id, Gist())
        if not isinstance(item.part, Scope):
            self._gists[trace_id] = gist_with(gist, item.part) if isinstance(item.part, Exchange) else gist
        if len(self._gists) > _MOST_GISTS:
            del self._gists[next(iter(self._gists))]
        return gist

    def _readable(self, item: _Item) -> ReadableSpan:
        ended, span = item.span, span_of("0" * 32, item.part, content=self._content, gist=self._gist_after(item))
        return ReadableSpan(
            span.name,
            ended.context,
            ended.parent,
            self._resource,
            span.attributes,
            [Event(name, attributes, ended.end_time) for name, attributes in span.events],
            kind=ended.kind,
            status=Status(StatusCode.OK) if span.error is None else Status(StatusCode.ERROR, span.error),
            start_time=ended.start_time,
            end_time=ended.end_time,
            instrumentation_scope=ended.instrumentation_scope,
        )
