"""Reports an aiohttp response's bytes as the program takes them from its `StreamReader`, and feeds a served one."""

import functools
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from calltape.tracer.capture.http.body_tap import BodyTap
from calltape.tracer.capture.session.interceptor import Response
from calltape.tracer.capture.session.outgoing import Outgoing
from calltape.tracer.config.record_settings import SIZE_LIMIT
from calltape.tracer.failsafe import suppress_internal_errors

_READS = ("read", "readany", "readuntil", "readchunk", "readexactly")  # the iterators and `readline` call these


class ReaderTap(BodyTap):
    def __init__(
        self, call: Outgoing, breaks_with: Exception | None, deadline: float | None, served: list[bytes] | None
    ) -> None:
        """`deadline` is a guard's, on the event loop's clock. `served` are the chunks of a body from a tape."""
        super().__init__(call, breaks_with)
        self.deadline, self.unfed = deadline, None if served is None else served[::-1]
        self.is_refusal = False


_taps: dict[int, ReaderTap] = {}  # by the reader's id, as a reader has no room for an attribute


def attach(response: Any, call: Outgoing, tap: ReaderTap, *, is_decompressed: bool) -> None:
    with suppress_internal_errors("a reply"):
        reader, head = response.content, Response(response.status, response.headers.copy())
        if not is_decompressed and (coding := head.headers.get("content-encoding", "").lower()):
            head.decode = functools.partial(_decoded, coding)
        call.responded(head)
        if reader.at_eof():  # all empty bodies share one reader
            tap.ended()
            return
        tap.is_refusal, _taps[id(reader)] = response.status >= 400, tap
        reader.__class__ = _tapped_class(reader.__class__)
        if tap.unfed:
            _feed(reader, tap)


def _feed(reader: Any, tap: ReaderTap) -> None:
    """Gives a served reader its next chunk, or its end."""
    if tap.unfed:
        reader.begin_http_chunk_receiving()
        reader.feed_data(tap.unfed.pop())
        reader.end_http_chunk_receiving()
    elif tap.breaks_with:
        raise tap.breaks_with
    if not (tap.unfed or tap.breaks_with):
        reader.feed_eof()


@functools.cache
def _tapped_class(own: Any) -> type:
    """Makes a subclass of the library's own reader, under its name."""
    asyncio, aiohttp = sys.modules["asyncio"], sys.modules["aiohttp"]

    def _read_nowait_chunk(reader: Any, size: int) -> Any:
        """Every byte leaves the buffer here. One that the program has put back leaves it twice."""
        tap, start = _taps[id(reader)], reader._cursor
        data = own._read_nowait_chunk(reader, size)
        tap.received(data[tap.size - start :])
        if reader.at_eof():
            tap.ended()
        return data

    async def _wait(reader: Any, name: str) -> None:
        if (tap := _taps[id(reader)]).unfed is not None:
            _feed(reader, tap)
        else:
            async with asyncio.timeout_at(tap.deadline):
                await own._wait(reader, name)

    def set_exception(reader: Any, error: BaseException, *cause: Any) -> None:
        if type(error) is aiohttp.ClientConnectionError:  # as the response does when it is released
            _let_go(reader, _taps[id(reader)])
        own.set_exception(reader, error, *cause)

    def __del__(reader: Any) -> None:
        _let_go(reader, _taps.pop(id(reader)))

    methods = {method.__name__: method for method in (_read_nowait_chunk, _wait, set_exception, __del__)}
    reads = {name: _reported(getattr(own, name)) for name in _READS}
    return type(own.__name__, (own,), {"__slots__": (), "__module__": own.__module__, **methods, **reads})


def _reported(read: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    @functools.wraps(read)
    async def reading(reader: Any, *args: Any, **kwargs: Any) -> Any:
        tap = _taps[id(reader)]
        try:
            data = await read(reader, *args, **kwargs)
        except Exception as error:  # after a cancellation, as by `wait_for`, the program may read on
            is_the_connection_s = not isinstance(error, ValueError | EOFError | RuntimeError)
            if is_the_connection_s or error is reader.exception():
                tap.closed(error)
            raise
        if reader.at_eof():
            tap.ended()
        return data

    return reading


def _let_go(reader: Any, tap: ReaderTap) -> None:
    """Ends a body that was not read to its end. `raise_for_status` reads none of a refusal, which says why."""
    if tap.is_refusal and not tap.size:
        tap.received(b"".join(reader._buffer))
        tap.closed(exhausted=reader.is_eof())
    tap.closed()


def _decoded(coding: str, chunks: list[bytes]) -> bytes:
    """Decompresses with the library's own decoders, for a program that has switched them off."""
    decoders, data = sys.modules["aiohttp.compression_utils"], b"".join(chunks)
    if coding in ("gzip", "deflate"):
        return bytes(decoders.ZLibDecompressor(coding).decompress_sync(data, SIZE_LIMIT + 1))
    if name := {"br": "BrotliDecompressor", "zstd": "ZSTDDecompressor"}.get(coding):
        return bytes(getattr(decoders, name)().decompress_sync(data, SIZE_LIMIT + 1))
    return data
