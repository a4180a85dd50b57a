"""What the taps of all libraries share: they report a body as the program reads it, and its end once."""

from collections.abc import Iterable, Iterator

from calltape.tracer.capture.session.outgoing import Outgoing


class BodyTap:
    """It lets go of the call at the body's end, as an SDK's retry may reopen the round while this response lives on."""

    def __init__(self, call: Outgoing, breaks_with: Exception | None = None) -> None:
        """`breaks_with` is the error that a served body raises in place of its end."""
        self._call: Outgoing | None = call
        self.breaks_with, self.size = breaks_with, 0

    def received(self, chunk: bytes) -> None:
        if chunk and self._call:
            self.size += len(chunk)
            self._call.received(chunk)

    def closed(self, error: BaseException | None = None, *, exhausted: bool = False) -> None:
        call, self._call = self._call, None
        if call:
            call.closed(error, exhausted=exhausted)

    def ended(self) -> None:
        if error := self.breaks_with:
            self.closed(error)
            raise error
        self.closed(exhausted=True)

    def through(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                self.received(chunk)
                yield chunk
        except BaseException as error:
            self.closed(error)
            raise
        self.ended()
