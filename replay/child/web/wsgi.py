"""Sends a client's requests to a WSGI app."""

import io
import sys
import time
import traceback
from typing import Any
from urllib.parse import unquote

from calltape.replay.child.web.client import Client, Outcome
from calltape.tracer.capture.inbound import wsgi
from calltape.tracer.model import WebRequest

_BACKGROUND_SECONDS = 2.0


def serve(app: Any, client: Client) -> None:
    for request, outcome in client.requests():
        try:
            _send(app, request, outcome)
        except Exception as error:
            outcome.error = error
            traceback.print_exc()
        deadline = time.monotonic() + _BACKGROUND_SECONDS
        while client.is_waiting and time.monotonic() < deadline:
            time.sleep(0.01)


def _send(app: Any, request: WebRequest, outcome: Outcome) -> None:
    def start_response(status: str, headers: list[tuple[str, str]], exc_info: object = None) -> Any:
        outcome.status, outcome.response.headers = int(status[:3]), [(name.lower(), value) for name, value in headers]
        return outcome.response.add

    body = wsgi.answer(app, app, _environ(request), start_response)
    try:
        for chunk in body:
            outcome.response.add(chunk)
    finally:
        if hasattr(body, "close"):
            body.close()


def _environ(request: WebRequest) -> dict[str, Any]:
    body = request.body.encode("utf-8", "replace")
    path, _, query = request.url.partition("?")
    headers = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in request.headers.items()}
    return {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": request.root,
        "PATH_INFO": unquote(path, "latin-1").removeprefix(request.root),
        "QUERY_STRING": query,
        "CONTENT_TYPE": headers.pop("HTTP_CONTENT_TYPE", ""),
        "CONTENT_LENGTH": str(len(body)),
        "REMOTE_ADDR": "127.0.0.1",
        "SERVER_NAME": "127.0.0.1",
        "SERVER_PORT": "443" if request.scheme == "https" else "80",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": request.scheme,
        "wsgi.input": io.BytesIO(body),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
        **headers,
    }
