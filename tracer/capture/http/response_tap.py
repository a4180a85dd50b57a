"""Reports an httpx response's bytes as the program reads them. Nothing is read ahead, held back or changed."""

import functools
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from calltape.tracer.capture.http.body_tap import BodyTap
from calltape.tracer.capture.session.interceptor import Response
from calltape.tracer.capture.session.outgoing import Outgoing
from calltape.tracer.config.record_settings import SIZE_LIMIT
from calltape.tracer.failsafe import suppress_internal_errors


class _Tap:
    def __init__(self, stream: Any, call: Outgoing) -> None:
        self._stream, self._tap = stream, BodyTap(call)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _SyncTap(_Tap):
    def __iter__(self) -> Iterator[bytes]:
        return self._tap.through(self._stream)

    def close(self) -> None:
        self._tap.closed()
        self._stream.close()


class _AsyncTap(_Tap):
    _was_read = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # OpenAI's SDK drains a finished stream by reading it again, and a body that is in memory then starts over.
        chunks, is_drained, self._was_read = aiter(self._stream), self._was_read, True
        try:
            async for chunk in chunks:
                if not is_drained:
                    self._tap.received(chunk)
                yield chunk
        except BaseException as error:
            if isinstance(error, GeneratorExit) and hasattr(chunks, "aclose"):
                await chunks.aclose()
            self._tap.closed(error)
            raise
        self._tap.closed(exhausted=True)

    async def aclose(self) -> None:
        self._tap.closed()
        await self._stream.aclose()


@functools.cache
def _tap_class(library: Any, is_async: bool) -> type:
    """Makes a tap that is also of the library's own stream class, as the library checks for that."""
    bases = (_AsyncTap, library.AsyncByteStream) if is_async else (_SyncTap, library.SyncByteStream)
    return type("RecordedStream", bases, {})


def attach(library: Any, response: Any, call: Outgoing, *, is_async: bool) -> None:
    with suppress_internal_errors("a reply"):
        head = Response(response.status_code, response.headers, open_socket=lambda: _open_socket(response))
        if response.is_stream_consumed:  # as a mock transport's is
            with suppress(library.ResponseNotRead):
                head.body = response.content
            call.responded(head)
            call.closed(exhausted=True)
            return
        if "content-encoding" in response.headers:
            head.decode = functools.partial(_decoded, library, response.headers["content-encoding"])
        response.stream = _tap_class(library, is_async)(response.stream, call)
        call.responded(head)


def _open_socket(response: Any) -> socket.socket | None:
    """Gives the socket of a body that is being read, unless HTTP/2 shares it or an event loop owns it."""
    if response.is_closed or response.http_version == "HTTP/2" or "network_stream" not in response.extensions:
        return None
    connection = response.extensions["network_stream"].get_extra_info("socket")
    return connection if isinstance(connection, socket.socket) else None


def _decoded(library: Any, encoding: str, chunks: list[bytes]) -> bytes:
    """Decompresses with the library's own decoders, as far as the bytes go."""
    data = bytearray()
    with suppress(library.DecodingError):
        for piece in library.Response(
            200, headers={"content-encoding": encoding}, content=iter(chunks[:])
        ).iter_bytes():
            data += piece
            if len(data) > SIZE_LIMIT:
                break
    return bytes(data)
