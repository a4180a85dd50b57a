"""What a transport reports a request to, whether it is a `ModelCall` or a `Fetch`."""

from abc import ABC, abstractmethod
from contextvars import ContextVar

from calltape.tracer.capture.session.interceptor import Response
from calltape.tracer.model import Exchange, HttpCall

sending: ContextVar[bytes | None] = ContextVar("calltape_sending", default=None)  # the signature on its way out


class Outgoing(ABC):
    """The transport sends the request inside `with call:`, unless `answer` gives a reply. Then it reports the body."""

    signature: bytes  # tells this request from another, where a custom transport hands it on to a second client
    timeout: float | None = None  # the most seconds that the transport may wait, where a guard limits that

    def __enter__(self) -> None:
        self._outer = sending.get()
        sending.set(self.signature)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        sending.set(self._outer)
        if error:
            self.closed(error)

    @abstractmethod
    def answer(self) -> Exchange | HttpCall | None:
        """Gives what the program gets in place of the server's response, or None if the request is to be sent."""

    @abstractmethod
    def responded(self, response: Response) -> None: ...

    @abstractmethod
    def received(self, chunk: bytes) -> None: ...

    @abstractmethod
    def closed(self, error: BaseException | None = None, *, exhausted: bool = False) -> None:
        """Ends the attempt. `exhausted` says that the whole body was read."""
