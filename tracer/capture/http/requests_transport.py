"""The transport for `requests`. It wraps the adapter, which sends each hop of a redirect and has the signed request."""

import functools
import sys
from types import ModuleType
from typing import Any

from calltape.tracer.capture.http import intercept, urllib3_response
from calltape.tracer.capture.http.served import Served

_OPTIONS = ("stream", "timeout", "verify", "cert", "proxies")  # of `send`, in order


def patch(adapters: ModuleType) -> None:
    send = adapters.HTTPAdapter.send

    @functools.wraps(send)
    def sending(adapter: Any, request: Any, *args: Any, **options: Any) -> Any:
        if not (call := intercept.begin_plain(request.method, request.url, request.headers, request.body)):
            return send(adapter, request, *args, **options)
        with call:
            if served := Served.of(answer) if (answer := call.answer()) else None:
                response = _serve(served, adapter, request)
            else:
                if call.timeout is not None:
                    options, args = dict(zip(_OPTIONS, args, strict=False)) | options, ()
                    options["timeout"] = _limited(options.get("timeout"), call.timeout)
                response = send(adapter, request, *args, **options)
        urllib3_response.attach(response.raw, call, served)
        return response

    adapters.HTTPAdapter.send = sending


def _limited(timeout: Any, seconds: float) -> Any:
    kind = sys.modules["urllib3"].Timeout
    if not isinstance(timeout, kind):
        connect, read = timeout if isinstance(timeout, tuple) else (timeout, timeout)
        timeout = kind(connect=connect, read=read)
    return urllib3_response.limited(timeout, seconds)


def _serve(served: Served, adapter: Any, request: Any) -> Any:
    errors = sys.modules["requests.exceptions"]
    if served.error and served.status is None:
        error = served.exception((errors.RequestException,), errors.ReadTimeout, errors.ConnectionError)
        error.request, error.response = request, None
        raise error
    return adapter.build_response(request, urllib3_response.response_of(served))
