"""Taps and serves the responses of urllib3, on which both `requests` and botocore are built."""

import functools
import io
import socket
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from calltape.tracer.capture.http.body_tap import BodyTap
from calltape.tracer.capture.http.served import Served
from calltape.tracer.capture.session.interceptor import Response
from calltape.tracer.capture.session.outgoing import Outgoing
from calltape.tracer.config.record_settings import SIZE_LIMIT
from calltape.tracer.failsafe import suppress_internal_errors

_PIECE = 2**12  # bytes decompressed at a time, and so the most that a damaged body can lose


def limited(timeout: Any, seconds: float) -> Any:
    """Makes a `Timeout` that waits no longer than this one, nor than the seconds."""
    timeout = timeout.clone()
    timeout.total = max(min(seconds, timeout.total or seconds), sys.float_info.epsilon)
    return timeout


def error_of(served: Served) -> Any:
    errors = sys.modules["urllib3"].exceptions
    if error := served.exception((errors.HTTPError,), errors.ReadTimeoutError, errors.ProtocolError):
        vars(error).update(pool=None, url=None)
    return error


def response_of(served: Served) -> Any:
    kind = _mixed(_InEvents, sys.modules["urllib3"].HTTPResponse)
    options = {"reason": served.reason, "version": 11, "preload_content": False, "decode_content": False}
    raw = kind(io.BytesIO(served.data), served.headers, served.status, **options)
    raw._event_sizes = map(len, served.chunks() if served.is_stream else ())
    return raw


def attach(raw: Any, call: Outgoing, served: Served | None) -> None:
    """Has a response report to the call. It holds no reference to itself, so one that is dropped closes at once."""
    with suppress_internal_errors("a reply"):
        coding, alive = _Coding(raw.headers.get("content-encoding", "")), weakref.ref(raw)
        raw._tap, raw._coding = BodyTap(call, error_of(served) if served else None), coding
        raw.__class__ = _mixed(_Tapped, raw.__class__)
        call.responded(Response(raw.status, raw.headers, None, coding.decode, lambda: _open_socket(alive())))


@functools.cache
def _mixed(mixin: type, own: type) -> Any:
    """Makes a subclass of the library's own class, under its name, with the methods of a mixin."""
    methods = {name: value for name, value in vars(mixin).items() if callable(value) and hasattr(own, name)}
    return type(own)(own.__name__, (own,), methods | {"__module__": own.__module__, f"_under{mixin.__name__}": own})


class _Coding:
    """The program chooses, as it reads, whether urllib3 decompresses the body."""

    def __init__(self, name: str) -> None:
        self.name, self.is_undone = name, False

    def decode(self, chunks: list[bytes]) -> bytes:
        if self.is_undone or not self.name:
            return b"".join(chunks)
        urllib3, data = sys.modules["urllib3"], bytearray()
        raw = urllib3.HTTPResponse(io.BytesIO(b"".join(chunks)), {"content-encoding": self.name}, preload_content=False)
        with suppress(urllib3.exceptions.HTTPError):
            while len(data) <= SIZE_LIMIT and (piece := getattr(raw, "read1", raw.read)(_PIECE)):
                data += piece
        return bytes(data)


class _Tapped:
    """Every way of reading a body comes down to `read`, `read1` or `read_chunked`."""

    def read(self: Any, amt: int | None = None, decode_content: bool | None = None, *rest: Any, **more: Any) -> Any:
        data = _read(self, decode_content, lambda: self._under_Tapped.read(self, amt, decode_content, *rest, **more))
        if amt is None or amt < 0 or (amt and not data) or _is_all_read(self):
            self._tap.ended()
        return data

    def read1(self: Any, amt: int | None = None, decode_content: bool | None = None) -> Any:
        data = _read(self, decode_content, lambda: self._under_Tapped.read1(self, amt, decode_content))
        if (amt != 0 and not data) or _is_all_read(self):
            self._tap.ended()
        return data

    def read_chunked(self: Any, amt: int | None = None, decode_content: bool | None = None) -> Iterator[bytes]:
        chunks = self._under_Tapped.read_chunked(self, amt, decode_content)
        try:
            while chunk := _read(self, bool(decode_content), lambda: next(chunks, b"")):
                yield chunk
        except GeneratorExit as error:  # urllib3 then closes the connection
            chunks.close()
            self._tap.closed(error)
            raise
        self._tap.ended()

    def stream(self: Any, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        yield from self._under_Tapped.stream(self, *args, **kwargs)
        self._tap.ended()

    def close(self: Any) -> None:
        if not vars(self).get("_is_reading"):  # urllib3 closes a broken response before it raises the error
            self._tap.closed()
        self._under_Tapped.close(self)


def _read(raw: Any, decodes: bool | None, read: Callable[[], bytes]) -> bytes:
    raw._is_reading = True
    try:
        if data := read():
            raw._coding.is_undone = raw.decode_content if decodes is None else decodes
            raw._tap.received(data)
    except BaseException as error:
        raw._tap.closed(error)
        raise
    finally:
        raw._is_reading = False
    return data


def _is_all_read(raw: Any) -> bool:
    """Tells whether the last byte has been handed out, after which a program need not ask again."""
    is_comparable = not (raw._coding.name and raw._coding.is_undone)
    return bool(is_comparable and raw.length_remaining == 0 and raw._tap.size == raw.tell())


class _InEvents:
    """Gives a served stream event by event, as a chunked response would."""

    def stream(self: Any, amt: int | None = 2**16, decode_content: bool | None = None) -> Iterator[bytes]:
        for size in self._event_sizes:
            for start in range(0, size, amt or size):
                if chunk := self.read(min(amt or size, size - start), decode_content):
                    yield chunk
        yield from self._under_InEvents.stream(self, amt, decode_content)


def _open_socket(raw: Any) -> socket.socket | None:
    with suppress(AttributeError):  # the response is gone, closed or served
        return connection if isinstance(connection := raw._fp.fp.raw._sock, socket.socket) else None
    return None
