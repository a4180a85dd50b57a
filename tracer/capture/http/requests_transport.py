"""The transport for `requests`. It carries retrieval and the calls to named hosts, and no model request."""

import functools
import io
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from calltape.tracer.capture.http import import_hooks, intercept
from calltape.tracer.capture.http.fetch import Fetch, served_headers
from calltape.tracer.capture.session.interceptor import Response
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import HttpCall


@functools.cache
def install() -> None:
    import_hooks.when_imported("requests", _patch)


def _patch(requests: ModuleType) -> None:
    if not hasattr(requests, "adapters"):  # a module of the program's own
        return
    send = requests.adapters.HTTPAdapter.send

    @functools.wraps(send)
    def sending(adapter: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if not (fetch := _begin(request)):
            return send(adapter, request, *args, **kwargs)
        if answer := fetch.answer():
            return adapter.build_response(request, _served(requests, answer, request))
        with fetch:
            response = send(adapter, request, *args, **kwargs)
        with suppress_internal_errors("an HTTP call"):
            fetch.responded(Response(response.status_code, response.headers))
            response.raw.stream = functools.partial(_tapped, response.raw.stream, fetch)
        return response

    requests.adapters.HTTPAdapter.send = sending


def _begin(request: Any) -> Fetch | None:
    with suppress_internal_errors("an HTTP call"):
        headers = ((_bytes(name), _bytes(value)) for name, value in request.headers.items())
        if fetch := intercept.begin_other(request.method, request.url, headers, lambda: _bytes(request.body)):
            return fetch
        for interceptor in runtime.interceptors if request.url.startswith(("http:", "https:")) else ():
            interceptor.other_request(request.method, request.url)
    return None


def _bytes(value: object) -> bytes:
    """Gives no bytes for a body that reading would use up."""
    return value.encode("utf-8", "replace") if isinstance(value, str) else value if isinstance(value, bytes) else b""


def _tapped(stream: Any, fetch: Fetch, *args: Any, **kwargs: Any) -> Iterator[bytes]:
    """`requests` reads every body through this method of urllib3's, which also decompresses it."""
    try:
        for chunk in stream(*args, **kwargs):
            fetch.received(chunk)
            yield chunk
    except BaseException as error:
        fetch.closed(error)
        raise
    fetch.closed(exhausted=True)


def _served(requests: ModuleType, answer: HttpCall, request: Any) -> Any:
    if answer.error:
        kind: Any = getattr(requests.exceptions, answer.error.type, None)
        is_known = isinstance(kind, type) and issubclass(kind, requests.RequestException)
        raise (kind if is_known else requests.ConnectionError)(answer.error.message, request=request)
    body = io.BytesIO(answer.response.encode("utf-8", "replace"))
    return sys.modules["urllib3"].HTTPResponse(body, served_headers(answer), answer.status, preload_content=False)
