"""The interceptor that records: it makes a round of each model call, and a span of each tool run."""

import time
from typing import TYPE_CHECKING

from calltape.tracer.capture.session.interceptor import Interceptor, Response
from calltape.tracer.capture.session.live_conversation import LiveConversation, place
from calltape.tracer.capture.session.live_round import LiveRound
from calltape.tracer.capture.session.runtime import runtime

if TYPE_CHECKING:
    from calltape.tracer.capture.session.model_call import ModelCall
    from calltape.tracer.capture.session.tool_invocation import ToolInvocation


class Recorder(Interceptor):
    """Records calls and runs. It also follows a conversation that is not kept, since guards need its rounds."""

    def before_call(self, call: "ModelCall") -> None:
        if call.retry_of:
            call.retry_of.retry()
        call.round = call.retry_of or LiveRound(call.conversation, call.exchange, call.body, call.request, call.history)

    def on_response(self, call: "ModelCall", response: Response) -> None:
        call.round.responded(response)

    def on_chunk(self, call: "ModelCall", chunk: bytes) -> None:
        call.round.received(chunk)

    def after_call(self, call: "ModelCall", error: BaseException | None, *, exhausted: bool) -> None:
        call.round.closed(exhausted=exhausted, error=error)

    def before_tool(self, run: "ToolInvocation") -> None:
        run.part.started_at = time.time_ns()
        run.span = run.conversation.start(run.part) if run.conversation else None

    def after_tool(self, run: "ToolInvocation", result: object, error: BaseException | None) -> None:
        if run.span:
            note_outcome(run, result, error)
            run.span.end(run.part.ended_at)


def note_outcome(run: "ToolInvocation", result: object, error: BaseException | None) -> None:
    part, mask = run.part, runtime.redactor
    part.ended_at, part.kind = time.time_ns(), run.kind
    output, part.lossy = run.output_of(result)
    part.output = mask.value(output)
    # A run that was cancelled, interrupted or dropped has no outcome of its own.
    part.finished = error is None or isinstance(error, Exception)
    if isinstance(error, Exception) and run.conversation:
        part.error = run.conversation.masked_failure(error)


_RECORDER = Recorder()


def is_intercepting() -> bool:
    """Tells whether calls that are made here concern calltape: it is recording, or a guard may be in force."""
    return bool(runtime.outbox or place.get().conversation)


def interceptors_for(conversation: LiveConversation | None) -> tuple[Interceptor, ...]:
    """Lists the interceptors in order. A guard comes first, so a request that it refuses is not recorded."""
    guards = [conversation.guard] if conversation and conversation.guard else []
    return *guards, _RECORDER, *runtime.interceptors
