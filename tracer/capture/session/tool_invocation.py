"""One run of a tool, as a wrapper or a framework's adapter reports it to the interceptors."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from calltape.tracer.capture.session import caught_exceptions, live_round, open_calls
from calltape.tracer.capture.session.live_conversation import CallContext, LiveConversation, place, span_id
from calltape.tracer.capture.session.recorder import interceptors_for
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import Capture, Json, ToolRun
from calltape.tracer.serialize.injected import is_injected, without_injected
from calltape.tracer.serialize.values import Encoder

if TYPE_CHECKING:
    from calltape.tracer.capture.session.spans import Span

Kind = Literal["function", "coroutine", "generator", "async_generator"]
_MOST_INJECTED = 32
Conversion = Callable[[Any], Any]


class ToolInvocation:
    """The wrapper calls `start`, and then has `call_lifetime.follow` run the function that it returns."""

    function: Callable[..., Any]  # the tool's own, from `start` on
    pauses: tuple[type[BaseException], ...] = ()  # the exceptions by which it waits for a person
    _injected: Sequence[Json] = ()
    skips_pauses = False  # its pause cannot be raised again, so a replay gives the outcome that came after it
    as_kept: Conversion = staticmethod(lambda output: output)  # what is recorded of an output
    as_returned: Conversion = staticmethod(lambda output: output)  # and what a stand-in makes of that

    def __init__(
        self,
        name: str,
        passed: Mapping[str, Any],
        kind: Kind,
        capture: Capture,
        call_id: str | None = None,
        *,
        by_id: bool = False,
        on_trial_by: object = None,
    ) -> None:
        """Finds the tool call that this run answers: by its id, or else by the arguments that were passed.

        A function that may not be the tool gives itself as `on_trial_by`, and then leaves the call open.
        """
        caught_exceptions.stop_tracing()
        here, given = place.get(), Encoder().encode(passed)
        own = here.scope or live_round.own_conversation()
        if own or not open_calls.awaits(name, given):
            live_round.catch_up(own)
        if by_id:
            call = open_calls.by_id(call_id, name, own)
        elif capture == "adapted":  # a framework may run it in another task than the one that made the request
            call = open_calls.by_arguments(name, given, own, only_own=here.scope is not None, call_id=call_id)
        else:
            call = open_calls.by_arguments(name, given, own, only_own=here.conversation is not None, trial=on_trial_by)
        self.call = call
        self.conversation: LiveConversation | None = call.conversation if call else None
        # A function that only shares a tool's name is not known to be a tool, outside a scope.
        if not call and (here.conversation or capture == "wrapped"):
            self.conversation = here.conversation or (own if own and own.calls else None)
        elif not call and capture == "adapted":  # an agent may read its calls out of the model's text
            self.conversation = own
        self.kind, self.place = kind, CallContext(self.conversation, name)
        mask = runtime.redactor
        self.part = ToolRun(
            span_id(), mask.text(name), capture, call_id, input=mask.value(given), kind=kind, finished=False
        )
        declared = self.conversation.declared.get(name, ()) if self.conversation else ()
        # All of it was masked first, so that a password which the tool repeats is known.
        asked = call.call.arguments if call else None
        if capture != "adapted" and (kept := without_injected(given, asked, declared)) is not given:
            self.part.input = mask.value(kept)
            self._injected = [given[name] for name, value in kept.items() if is_injected(value)]
        if call:
            self.part.call_id = call.call.id and mask.text(call.call.id)
            self.part.round_id, self.part.call_index = call.round_id, call.index
        self.span: Span | None = None  # the recorder sets it
        self.recorded: ToolRun | None = None  # in a replay, the run that stands in for this one
        self._interceptors = interceptors_for(self.conversation)
        self._encoder, self._items = Encoder(), list[Json]()

    def start(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Lets the interceptors admit the run. Returns the function to call: the given one, or its stand-in."""
        self.function = function
        with suppress_internal_errors(f"a run of {self.place.tool}"):
            for interceptor in self._interceptors:
                interceptor.before_tool(self)
            for interceptor in self._interceptors:
                if stand_in := interceptor.stand_in(self):
                    return stand_in
        return function

    def yielded(self, item: object) -> None:
        if self.span and self._encoder.room >= 0:
            with suppress_internal_errors("a tool's output"):
                self._items.append(self._encoder.encode(item))

    def end(self, result: object, error: BaseException | None) -> None:
        if isinstance(error, self.pauses):
            self.part.role = "pause"
        elif error is not None and self.conversation:
            self.conversation.raised = id(error)
            self.conversation.injected = [*self.conversation.injected, *self._injected][-_MOST_INJECTED:]
        elif self.call and self.part.role in ("result", "direct"):
            self.call.passed = True  # the model is owed nothing for it
        with suppress_internal_errors("a tool's output"):
            for interceptor in reversed(self._interceptors):
                interceptor.after_tool(self, result, error)
            if self.span and self.conversation and self.part.round_id == self.conversation.round_id:
                caught_exceptions.watch(self.conversation)

    def output_of(self, result: object) -> tuple[Json, bool]:
        """Gives the run's output as JSON, not yet masked, and whether some of it was lost in encoding."""
        if self.recorded and self.kind == self.recorded.kind == "function":
            return self.recorded.output, self.recorded.lossy
        output = self._items if self.kind.endswith("generator") else self._encoder.encode(self.as_kept(result))
        return output, self._encoder.lossy
