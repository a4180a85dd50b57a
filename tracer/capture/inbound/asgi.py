"""Reports an ASGI request and its response as they pass. Nothing is read ahead, held back or changed."""

import functools
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

from calltape.tracer.capture.inbound import incoming
from calltape.tracer.capture.inbound.incoming import PATH_CHARACTERS, Head
from calltape.tracer.failsafe import suppress_internal_errors


async def answer(
    app: object, call: Callable[..., Any], scope: Any, receive: Any, send: Any, *, from_server: bool = False
) -> Any:
    """Lets `call` answer for `app`. `from_server` says that uvicorn is calling, and no other app."""
    request = None
    with suppress_internal_errors("a web request"):
        if scope["type"] == "http":  # routing changes the scope, hence the copy
            request = incoming.begin(app, functools.partial(_head, dict(scope)), from_server=from_server)
    if not request:
        return await call(scope, receive, send)

    async def receiving() -> Any:
        message = await receive()
        if message.get("type") == "http.request":
            request.received(message.get("body", b""))
        return message

    async def sending(message: Any) -> Any:
        with suppress_internal_errors("a web request"):
            if message["type"] == "http.response.start":
                headers = message.get("headers")  # an iterator would be used up
                request.responded(message["status"], decoded(headers if isinstance(headers, list | tuple) else ()))
            elif message["type"] == "http.response.body":
                request.sent(message.get("body", b""), is_last=not message.get("more_body"))
        return await send(message)

    try:
        with request:
            return await call(scope, receiving, sending)
    finally:
        request.end()


def _head(scope: dict[str, Any]) -> Head:
    path = (scope.get("raw_path") or b"").decode("latin-1").partition("?")[0] or quote(scope["path"], PATH_CHARACTERS)
    query, headers = scope.get("query_string", b"").decode("latin-1"), decoded(scope.get("headers", ()))
    return Head(scope["method"], scope.get("scheme", "http"), scope.get("root_path", ""), path, query, headers)


def decoded(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    return [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in headers]
