"""The transport for aiohttp. It is each request's innermost middleware, so it sees what the program's own have made."""

import functools
import sys
from collections.abc import Awaitable, Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from calltape.tracer.capture.http import aiohttp_reader, intercept
from calltape.tracer.capture.http.served import Served
from calltape.tracer.capture.session.recorder import is_intercepting
from calltape.tracer.signatures import signature


def patch(client: ModuleType) -> None:
    send = client.ClientSession._request
    if not hasattr(client, "build_client_middlewares"):  # before 3.12
        return

    @functools.wraps(send)
    async def request(session: Any, *args: Any, **options: Any) -> Any:
        if is_intercepting():
            own, decompresses = options.get("middlewares"), options.get("auto_decompress")
            ours = functools.partial(_send, session.auto_decompress if decompresses is None else decompresses)
            options["middlewares"] = (*((session._middlewares or ()) if own is None else own), ours)
        return await send(session, *args, **options)

    client.ClientSession._request = request


async def _send(decompresses: bool, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
    body = getattr(request.body, "_value", request.body)
    if not (call := intercept.begin_plain(request.method, str(request.url), request.headers, body)):
        return await handler(request)
    asyncio, served, error = sys.modules["asyncio"], None, None
    deadline = None if call.timeout is None else request.loop.time() + call.timeout
    with call:
        if answer := call.answer():
            error = _error_of(served := Served.of(answer), request)
            if error and served.status is None:
                raise error
            response = _response_of(served, request)
        else:
            with request._timer:  # it turns the cancellation by the program's own timeout into that error
                async with asyncio.timeout_at(deadline):
                    response = await handler(request)
    tap = aiohttp_reader.ReaderTap(call, error, deadline, served.chunks() if served else None)
    aiohttp_reader.attach(response, call, tap, is_decompressed=decompresses)
    return response


def _error_of(served: Served, request: Any) -> Any:
    aiohttp = sys.modules["aiohttp"]
    broken = aiohttp.ClientConnectionError if served.status is None else aiohttp.ClientPayloadError
    error = served.exception((aiohttp.ClientError, TimeoutError), aiohttp.ServerTimeoutError, broken)
    if isinstance(error, aiohttp.ClientConnectorError):
        vars(error).update(_conn_key=request.connection_key, _os_error=OSError(str(error)))
    elif isinstance(error, aiohttp.ServerDisconnectedError):
        error.message = str(error)
    return error


def _response_of(served: Served, request: Any) -> Any:
    aiohttp, multidict = sys.modules["aiohttp"], sys.modules["multidict"]
    parts = {
        "writer": None,
        "continue100": None,
        "timer": None,
        "request_info": request.request_info,
        "traces": [],
        "loop": request.loop,
        "session": request.session,
        "stream_writer": SimpleNamespace(output_size=0),
    }
    wanted = signature(aiohttp.ClientResponse).parameters  # they differ between releases
    response = request.response_class(request.method, request.url, **{k: v for k, v in parts.items() if k in wanted})
    response.version, response.status, response.reason = request.version, served.status, served.reason
    response._headers = multidict.CIMultiDictProxy(multidict.CIMultiDict(served.headers))
    response._raw_headers = tuple((name.encode(), value.encode()) for name, value in served.headers.items())
    response.content = aiohttp.StreamReader(_NoConnection(), max(len(served.data), 2**16), loop=request.loop)
    return response


class _NoConnection:
    """What a reader asks of its connection, for a body that has none."""

    _reading_paused = False

    def pause_reading(self) -> None:
        pass

    def resume_reading(self, resume_parser: bool = True) -> None:
        pass
