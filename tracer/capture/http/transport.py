"""The transport for httpx. It stands between a client and whatever transport the client picks.

So every SDK, call style and custom transport crosses it, and the SDKs' own objects are never touched.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from calltape.tracer.capture.http import intercept, response_tap
from calltape.tracer.capture.http.served import Served
from calltape.tracer.capture.session.outgoing import Outgoing
from calltape.tracer.capture.session.recorder import is_intercepting
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import Exchange, HttpCall

_WAITS = ("connect", "read", "write", "pool")


def patch(library: ModuleType) -> None:
    for client in (library.Client, library.AsyncClient):
        client._transport_for_url = _picker(library, client._transport_for_url)


def _picker(library: ModuleType, pick: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(pick)
    def picker(client: Any, url: Any) -> Any:
        transport = pick(client, url)
        return _Transport(library, transport) if is_intercepting() else transport

    return picker


class _Transport:
    def __init__(self, library: ModuleType, transport: Any) -> None:
        self._library, self._transport = library, transport

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def handle_request(self, request: Any) -> Any:
        if not (call := self._begin(request)):
            return self._transport.handle_request(request)
        with call:
            answer = call.answer()
            response = self._serve(answer, request) if answer else self._transport.handle_request(request)
        response_tap.attach(self._library, response, call, is_async=False)
        return response

    async def handle_async_request(self, request: Any) -> Any:
        if not (call := self._begin(request)):
            return await self._transport.handle_async_request(request)
        with call:
            answer = call.answer()
            response = self._serve(answer, request) if answer else await self._transport.handle_async_request(request)
        response_tap.attach(self._library, response, call, is_async=True)
        return response

    def _begin(self, request: Any) -> Outgoing | None:
        def read_body() -> bytes:  # after a redirect, `request.content` is not set
            return b"".join(request.stream) if isinstance(request.stream, self._library.ByteStream) else b""

        call = None
        with suppress_internal_errors("a model request"):
            call = intercept.begin(request.method, str(request.url), request.headers.raw, read_body)
            if call and (seconds := call.timeout) is not None:
                waits = request.extensions.get("timeout") or {}
                limited = {name: seconds if waits.get(name) is None else min(waits[name], seconds) for name in _WAITS}
                request.extensions = {**request.extensions, "timeout": limited}
        return call

    def _serve(self, answer: Exchange | HttpCall, request: Any) -> Any:
        """Makes the library's response of an interceptor's answer, or raises the error that came before any."""
        library, served = self._library, Served.of(answer)
        if error := served.exception((library.RequestError,), library.ReadTimeout, library.TransportError):
            error.request = request
            if served.status is None:
                raise error
        body = _ServedBody(served.data, error)
        return library.Response(served.status, headers=served.headers, stream=body, request=request)


class _ServedBody:
    """Gives a recorded body to a sync or async client, and then raises the error that broke it off, if any."""

    def __init__(self, data: bytes, error: Exception | None) -> None:
        self._data, self._error = data, error

    def __iter__(self) -> Any:
        yield self._data
        if self._error:
            raise self._error

    async def __aiter__(self) -> Any:
        for data in self:
            yield data

    def close(self) -> None:
        pass

    async def aclose(self) -> None:
        pass
