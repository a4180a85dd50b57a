"""Reports a WSGI request and its response as they pass. Nothing is read ahead, held back or changed."""

import functools
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from calltape.tracer.capture.inbound import incoming
from calltape.tracer.capture.inbound.incoming import PATH_CHARACTERS, Head, Incoming
from calltape.tracer.failsafe import suppress_internal_errors


def answer(app: object, call: Callable[..., Any], environ: Any, start_response: Any) -> Any:
    """Lets `call` answer for `app`."""
    request = None
    with suppress_internal_errors("a web request"):
        head = functools.partial(_head, dict(environ))
        if request := incoming.begin(app, head, from_server="werkzeug.socket" in environ):
            environ["wsgi.input"] = _Input(environ["wsgi.input"], request)
    if not request:
        return call(environ, start_response)

    def starting(status: str, headers: Any, *args: Any, **kwargs: Any) -> Any:
        with suppress_internal_errors("a web request"):
            request.responded(int(status[:3]), [(name.lower(), value) for name, value in headers])
        return start_response(status, headers, *args, **kwargs)

    try:
        with request:
            body = call(environ, starting)
    except BaseException:
        request.end()
        raise
    # A server treats these apart: it takes a list's length, and may hand a file to the kernel.
    if isinstance(body, list | tuple) or type(body) is environ.get("wsgi.file_wrapper"):
        for chunk in body if isinstance(body, list | tuple) else ():
            request.sent(chunk, is_last=True)
        request.end()
        return body
    return _Body(body, request)


def _head(environ: dict[str, Any]) -> Head:
    root = environ.get("SCRIPT_NAME", "")
    path = quote(root + environ.get("PATH_INFO", ""), PATH_CHARACTERS, "latin-1")
    named = {name: value for name, value in environ.items() if name.startswith(("HTTP_", "CONTENT_")) and value}
    headers = [(name.removeprefix("HTTP_").lower().replace("_", "-"), str(value)) for name, value in named.items()]
    scheme, query = environ.get("wsgi.url_scheme", "http"), environ.get("QUERY_STRING", "")
    return Head(environ["REQUEST_METHOD"], scheme, root, path, query, headers)


class _Input:
    """The request's body. It has the methods that the server's stream has, and no others."""

    def __init__(self, stream: Any, request: Incoming) -> None:
        self._stream, self._request = stream, request

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._stream, name)
        is_reader = name in ("read", "read1", "readline", "readlines", "readinto", "readinto1")
        return functools.partial(self._read, member) if is_reader else member

    def _read(self, read: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        got = read(*args, **kwargs)
        with suppress_internal_errors("a web request"):
            data = bytes(args[0][:got]) if isinstance(got, int) else b"".join(got) if isinstance(got, list) else got
            self._request.received(data or b"")
        return got

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")

    def __next__(self) -> Any:
        return self._read(functools.partial(next, self._stream))

    def __enter__(self) -> "_Input":
        self._stream.__enter__()
        return self

    def __exit__(self, *raised: object) -> Any:
        return self._stream.__exit__(*raised)


class _Body:
    """The response's body. A streamed one runs the program's code at each step, and so inside the request."""

    def __init__(self, body: Any, request: Incoming) -> None:
        self._body, self._request = body, request
        self._chunks: Iterator[bytes] | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "__len__":  # a server asks for it before it calls `len`, which would not find it
            raise AttributeError(name)
        return getattr(self._body, name)

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        with self._request:
            if self._chunks is None:
                self._chunks = iter(self._body)
            chunk = next(self._chunks, None)
        self._request.sent(chunk or b"", is_last=chunk is None)
        if chunk is None:
            self._request.end()
            raise StopIteration
        return chunk

    def close(self) -> None:
        try:
            with self._request:
                if hasattr(self._body, "close"):
                    self._body.close()
        finally:
            self._request.end()
