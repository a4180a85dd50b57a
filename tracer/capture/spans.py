"""OpenTelemetry spans on a private provider. A conversation is a trace, and each part of it a span.

The spans are never made current, so the application's own tracing neither sees nor samples them. Content travels
beside a span, not in its attributes: there the history would be copied and cut every round.
"""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.util.types import AttributeValue

from calltape import __version__
from calltape.tracer.formats import conventions as names
from calltape.tracer.model import Action, Exchange, Reply, Scope, ToolRun
from calltape.tracer.store.packing import Part, Request

Keep = Callable[[str, Part, Request | None], None]
Forward = Callable[[ReadableSpan, Part, Request | None], None]
Attributes = dict[str, AttributeValue]
_KEY = "calltape"


@dataclass(slots=True)
class _Content:
    conversation_id: str
    part: Part
    request: Request | None
    changed: bool = True  # since it was last kept


class _Turn(threading.local, IdGenerator):
    """What this thread is starting or ending. The SDK's own ids would draw on the host's seeded `random`."""

    content: _Content

    def generate_trace_id(self) -> int:
        return int(self.content.conversation_id, 16)

    def generate_span_id(self) -> int:
        part = self.content.part
        return int(os.urandom(8).hex() if isinstance(part, Scope) else part.id, 16)


class Spans(SpanProcessor):
    """Starts spans, and as their processor hands each one's state to `keep`, at its start and at its end."""

    def __init__(self, keep: Keep, forward: Forward) -> None:
        self._keep, self._forward, self.turn = keep, forward, _Turn()
        limits = SpanLimits(max_span_attributes=SpanLimits.UNSET, max_span_attribute_length=SpanLimits.UNSET)
        provider = TracerProvider(ALWAYS_ON, Resource.get_empty(), False, id_generator=self.turn, span_limits=limits)
        provider._disabled = False  # OTEL_SDK_DISABLED is meant for the application's tracing
        provider.add_span_processor(self)
        self._tracer = provider.get_tracer("calltape", __version__)

    def start(
        self,
        conversation_id: str,
        parent: "OpenSpan | None",
        part: Part,
        request: Request | None = None,
        model: str = "",
    ) -> "OpenSpan":
        content = self.turn.content = _Content(conversation_id, part, request)
        name, attributes = _heading(part, model)
        context = trace.set_span_in_context(parent.span if parent else trace.INVALID_SPAN, Context({_KEY: content}))
        kind = trace.SpanKind.CLIENT if isinstance(part, Exchange) else trace.SpanKind.INTERNAL
        span = self._tracer.start_span(name, context, kind, attributes, start_time=part.started_at)
        return OpenSpan(self, span, content)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if parent_context and isinstance(content := parent_context[_KEY], _Content):
            self.keep(content)

    def on_end(self, span: ReadableSpan) -> None:
        content = self.turn.content
        self.keep(content)
        self._forward(span, content.part, content.request)

    def keep(self, content: _Content) -> None:
        if content.changed:
            content.changed = False
            self._keep(content.conversation_id, content.part, content.request)


@dataclass(slots=True)
class OpenSpan:
    _spans: Spans
    span: trace.Span
    _content: _Content

    def update(self) -> None:
        """Keeps the part as it is now."""
        self._content.changed = True
        self._spans.keep(self._content)

    def end(self, at: int | None, reply: Reply | None = None, *, changed: bool = True) -> None:
        part = self._content.part
        attributes = _outcome(part, reply) if isinstance(part, Exchange) and reply else {}
        if error := (reply.error if reply else getattr(part, "error", None)):
            attributes[names.ERROR_TYPE] = error.type
            self.span.set_status(trace.StatusCode.ERROR)
        self.span.set_attributes(attributes)
        self._content.changed = changed
        self._spans.turn.content = self._content
        self.span.end(at)


def _heading(part: Part, model: str) -> tuple[str, Attributes]:
    attributes: Attributes
    if isinstance(part, Action):
        return f"guard {part.kind}", {names.ACTION: part.kind}
    if isinstance(part, Exchange):
        operation, subject = names.CHAT, model
        attributes = {names.REQUEST_MODEL: model, names.API: part.api}
    elif isinstance(part, ToolRun):
        operation, subject = names.EXECUTE_TOOL, part.name
        attributes = {names.TOOL_NAME: part.name, names.TOOL_CALL_ID: part.call_id or "", names.CAPTURE: part.capture}
    else:
        operation, subject = names.INVOKE_AGENT, part.name
        attributes = {names.AGENT_NAME: part.name, names.USER_ID: part.user, names.SESSION_ID: part.session}
        attributes |= {names.TAGS: part.tags, names.PARENT_ID: part.parent_id}
    return f"{operation} {subject}".rstrip(), {names.OPERATION: operation, **{k: v for k, v in attributes.items() if v}}


def _outcome(exchange: Exchange, reply: Reply) -> Attributes:
    attributes: Attributes = {names.ATTEMPTS: exchange.attempts}
    if reply.finish_reason:
        attributes[names.FINISH_REASONS] = (reply.finish_reason,)
    if reply.usage:
        attributes |= {names.INPUT_TOKENS: reply.usage.input_tokens, names.OUTPUT_TOKENS: reply.usage.output_tokens}
    return attributes
