"""Who may reach the dashboard and the receiver. One middleware stands before every route and WebSocket.

A request needs the token: an exporter sends it as a bearer token; a browser brings it once as `?token=`, and gets a
cookie. No page of another origin may write or open a socket.

A local server is one on loopback with no CALLTAPE_TOKEN set. It asks no token for spans, nor of the user who started
it. Its Host header must name this machine, which stops a page that has rebound its own name to 127.0.0.1.
"""

import hashlib
import hmac
import ipaddress
import os
import re
import secrets
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calltape.dashboard.server import otlp_route, socket_owner, token_page
from calltape.tracer.errors import InputError

TOKEN_VARIABLE = "CALLTAPE_TOKEN"
HEADERS = {
    # Markdown in recorded text would load remote images with no click.
    "Content-Security-Policy": "img-src 'self' data: blob:; media-src 'self' data: blob:; frame-ancestors 'self'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[^:\[\]]+))(?::\d+)?")
_NEEDS_TOKEN = "This needs the token. Open the link that calltape printed, or send `Authorization: Bearer TOKEN`."
_EXPORTER_NEEDS_TOKEN = "The token is missing or wrong. Set OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20TOKEN."
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def token_for(host: str) -> str:
    """The token that every request to `host` needs: CALLTAPE_TOKEN's, else a new one. A local server has none."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch("[!-~]*", token):
        raise InputError(f"{TOKEN_VARIABLE} must be ASCII with no spaces, because it travels in a header.")
    return token or ("" if is_loopback(host) else new_token())


def new_token() -> str:
    return secrets.token_urlsafe(24)


def middleware(token: str, *, local: bool = False) -> list[Middleware]:
    """An empty token lets in every user of this machine, so it is only for a server that takes nothing but spans.

    A local server must run without uvicorn's `proxy_headers`, or a header could name another connection as the client.
    """
    return [Middleware(_Access, token=token, local=local or not token)]


class _Access:
    def __init__(self, app: ASGIApp, token: str, local: bool) -> None:
        self._app, self._token, self._local = app, token, local
        self._refusals = otlp_route.Refusals()
        # Cookies ignore ports, so each token has a name of its own.
        self._cookie = "calltape_" + hmac.digest(token.encode(), b"name", hashlib.sha256).hex()[:8]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        answer = None if scope["type"] == "lifespan" else self._own_answer(HTTPConnection(scope))
        if answer and scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await (answer or self._app)(scope, receive, send_with_headers)

    def _own_answer(self, request: HTTPConnection) -> Response | None:
        """A refusal or a redirect; None lets the request through."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if self._local and not _names_loopback(host):
            return self._refusal(request, 403, f"Only this machine is served. For another name, set {TOKEN_VARIABLE}.")
        if origin is not None and not _reads(request) and origin.lower().partition("://")[2] != host:
            return self._refusal(request, 403, "A page of another origin may not do this.")
        if otlp_route.is_export(request):
            return self._answer_to_exporter(request)
        return None if not self._token or self._bears_token(request) else self._answer_to_visitor(request)

    def _answer_to_exporter(self, request: HTTPConnection) -> Response | None:
        if not (self._local or self._bears_token(request)):
            return self._refusal(request, 401, _EXPORTER_NEEDS_TOKEN)
        if not otlp_route.is_for_us(request):
            return self._refusal(request, 404, f"{otlp_route.WHERE_TO_SEND} This went to {request.scope['path']}.")
        return None

    def _answer_to_visitor(self, request: HTTPConnection) -> Response | None:
        user = socket_owner.user_of(request.scope.get("client"), request.scope.get("server"))
        is_owner = self._local and socket_owner.is_us(user)
        query = request.scope["query_string"].decode("latin-1")
        for token, rest in token_page.readings(query) if _reads(request) else ():
            if _same(token, self._token):
                return self._welcome(request, rest, None if is_owner else self._pass_for(user))
        if is_owner or _same(request.cookies.get(self._cookie, ""), self._pass_for(user)):
            return None
        if _reads(request) and "text/html" in request.headers.get("accept", ""):
            return HTMLResponse(token_page.html_of(query), 401, _CHALLENGE)
        return self._refusal(request, 401, _NEEDS_TOKEN)

    def _bears_token(self, request: HTTPConnection) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and _same(bearer.strip(), self._token)

    def _refusal(self, request: HTTPConnection, status: int, reason: str) -> Response:
        is_export = otlp_route.is_export(request)
        response = self._refusals.answer(request, status, reason) if is_export else PlainTextResponse(reason, status)
        response.headers.update(_CHALLENGE if status == 401 else {})
        return response

    def _pass_for(self, user: int | None) -> str:
        """A cookie's value. It does not give the token away, and serves only the user of this machine who got it.

        A browser sends it to every port of the host, and so to any server that another user runs there.
        """
        return hmac.digest(self._token.encode(), f"cookie for {user}".encode(), hashlib.sha256).hex()

    def _welcome(self, request: HTTPConnection, query: str, cookie: str | None) -> Response:
        """Takes the token out of the address, where it would stay in the history and in shared links."""
        path = "/" + quote(request.scope["path"].lstrip("/"))  # two slashes would lead to another host
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        if cookie:
            response.set_cookie(self._cookie, cookie, httponly=True, secure=request.scope["scheme"] == "https")
        return response


def _reads(request: HTTPConnection) -> bool:
    return request.scope.get("method") in ("GET", "HEAD")


def _names_loopback(host_header: str) -> bool:
    named = _HOST.fullmatch(host_header)
    return bool(named and is_loopback(named["address"] or named["name"]))


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode("utf-8", "replace"), expected.encode())
