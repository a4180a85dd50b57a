"""One attempt at a model request, as a transport reports it to the interceptors."""

from collections.abc import Sequence

from calltape.tracer.capture.session import live_round
from calltape.tracer.capture.session.interceptor import Response
from calltape.tracer.capture.session.live_conversation import LiveConversation, span_id
from calltape.tracer.capture.session.live_round import LiveRound
from calltape.tracer.capture.session.outgoing import Outgoing
from calltape.tracer.capture.session.recorder import interceptors_for
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.stitcher import History
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import Api, Exchange
from calltape.tracer.providers.raw_request import Request


class ModelCall(Outgoing):
    round: LiveRound  # the recorder sets it

    def __init__(
        self, api: Api, url: str, body: bytes, request: Request, *, sdk_retries: bool, betas: Sequence[str] = ()
    ) -> None:
        """Finds the request's conversation, and lets the interceptors admit it. The URL has no credentials."""
        self.body, self.request, self.history = body, request, History(api, request)
        self.signature = body
        self.retry_of = live_round.retried(body, by_sdk=sdk_retries)
        self.conversation: LiveConversation
        if self.retry_of:
            self.conversation, self.exchange = self.retry_of.conversation, self.retry_of.exchange
        else:
            self.conversation = live_round.conversation_for(self.history, body)
            self.exchange = Exchange(span_id(), api, url=runtime.redactor.label(url), finished=False, betas=[*betas])
        self._interceptors = interceptors_for(self.conversation)
        self._on_the_way_back = self._interceptors[::-1]
        for interceptor in self._interceptors:
            interceptor.before_call(self)

    def answer(self) -> Exchange | None:
        with suppress_internal_errors("a model request"):
            for interceptor in self._interceptors:
                if answer := interceptor.answer(self):
                    return answer
        return None

    def responded(self, response: Response) -> None:
        for interceptor in self._on_the_way_back:
            interceptor.on_response(self, response)

    def received(self, chunk: bytes) -> None:
        for interceptor in self._on_the_way_back:
            interceptor.on_chunk(self, chunk)

    def closed(self, error: BaseException | None = None, *, exhausted: bool = False) -> None:
        for interceptor in self._on_the_way_back:
            interceptor.after_call(self, error, exhausted=exhausted)
