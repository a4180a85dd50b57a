"""An HTTP call that is no model request, and that a replay needs: retrieval, or any call to a host that is named."""

import base64
import hashlib
import re
import sys
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from types import FrameType
from urllib.parse import urlsplit, urlunsplit

from calltape.tracer.capture.session import http_log
from calltape.tracer.capture.session.interceptor import Response
from calltape.tracer.capture.session.live_conversation import place
from calltape.tracer.capture.session.outgoing import Outgoing
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.config.record_settings import HTTP_SIZE_LIMIT
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import HttpCall
from calltape.tracer.providers import aws
from calltape.tracer.redaction import http_messages
from calltape.tracer.serialize.exceptions import failure_of

_RETRIEVAL_PATHS = (
    r"/(?:embed|embeddings|rerank|reranking|moderations)",
    r":(?:batchE|e)mbedContents?",  # Gemini
    r"/models/[^/]*embedding[^/]*:predict",  # Vertex
    r"/model/[^/]*(?:embed|rerank)[^/]*/invoke",  # Bedrock
    r"/services/(?:embeddings|rerank)/[\w-]+/[\w-]+",  # DashScope
    r"/api/generate",  # Ollama's completion of a lone prompt, which takes no tools
)
_RETRIEVAL = re.compile(rf"(?:{'|'.join(_RETRIEVAL_PATHS)})/?\Z")
_TOKENS = re.compile(r"\[\d++(?:,\s*+\d++)++\]")
_CHARSET = re.compile(r'charset="?([\w-]+)', re.I)
_PORTS = {"http": 80, "https": 443}
_NOT_TEXT = "its response is no text"


def is_retrieval(method: str, url: str) -> bool:
    """Tells whether a request is for embeddings, reranking or moderation. As for a model, only the path counts."""
    return method == "POST" and bool(_RETRIEVAL.search(url.partition("?")[0]))


def is_named(url: str) -> bool:
    """Tells whether the settings name a URL's host, alone or with its port."""
    if not runtime.http_hosts:
        return False
    parts = urlsplit(url)
    names = parts.hostname or "", f"{parts.hostname}:{parts.port or _PORTS.get(parts.scheme)}"
    return any(fnmatchcase(name, pattern.lower()) for name in names for pattern in runtime.http_hosts)


def described(method: str, url: str, content_type: str, body: bytes) -> HttpCall:
    """Gives the request's half of a call, not yet masked."""
    parts = urlsplit(url)
    url = urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, parts.query, ""))
    content_type, _, boundary = content_type.partition("; boundary=")
    try:
        text = (body.replace(boundary.encode(), b"boundary") if boundary else body).decode()
    except UnicodeError:
        text = _digest(body)
    if is_retrieval(method, url):  # no rule can find a secret in a text that has become token ids
        text = _TOKENS.sub(lambda tokens: f'"{_digest(tokens[0].encode())}"', text)
    return HttpCall(method, url, text, content_type)


def _digest(data: bytes) -> str:
    return "hashed:" + base64.b32encode(hashlib.blake2b(data, digest_size=10).digest()).decode()


class Fetch(Outgoing):
    """One that has an answer from a tape records nothing."""

    def __init__(self, asked: HttpCall, signature: bytes, recorded: HttpCall | None = None) -> None:
        self._asked, self.signature, self._recorded = asked, signature, recorded
        here = place.get()
        self._scope, self._visit, self._caller = here.scope, here.open_visit, http_log.caller()
        self._is_startup = bool(self._scope or self._visit) and _is_in_an_import()
        self._response: Response | None = None
        self._chunks: list[bytes] = []
        self._size, self._is_done = 0, recorded is not None

    def answer(self) -> HttpCall | None:
        return self._recorded

    def responded(self, response: Response) -> None:
        self._response = response
        if response.body is not None:
            self.received(response.body)

    def received(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size <= HTTP_SIZE_LIMIT:
            self._chunks.append(chunk)

    def closed(self, error: BaseException | None = None, *, exhausted: bool = False) -> None:
        was_done, self._is_done = self._is_done, True
        if not was_done and (self._response or isinstance(error, Exception)):
            with suppress_internal_errors("an HTTP call"):
                self._keep(http_messages.masked_call(self._finished(error), runtime.redactor))
        self._chunks, self._response = [], None

    def _finished(self, error: BaseException | None) -> HttpCall:
        call = replace(self._asked, error=failure_of(error, whole=False) if isinstance(error, Exception) else None)
        if not (response := self._response):
            return call
        if self._size > HTTP_SIZE_LIMIT or len(data := response.decode(self._chunks)) > HTTP_SIZE_LIMIT:
            return HttpCall(call.method, call.url, lost=http_log.TOO_MUCH)
        content_type = response.headers.get("content-type", "")
        call.status, call.location, call.lost = response.status, response.headers.get("location", ""), _NOT_TEXT
        data = aws.with_error_type(data, response.headers.get(aws.ERROR_TYPE, ""))
        with suppress(UnicodeError, LookupError):
            call.response, call.lost = data.decode([*_CHARSET.findall(content_type), "utf-8"][0]), ""
            call.response_type = content_type.partition(";")[0]
        return call

    def _keep(self, call: HttpCall) -> None:
        with runtime.lock:
            if self._is_startup:
                runtime.http.add_to_startup([call])
            elif self._visit and not self._scope:
                self._visit.http = http_log.within_limit(self._visit.http, [call])
            elif not self._scope:
                runtime.http.wait(self._caller, call)
        for conversation in [self._scope] if self._scope else self._visit.conversations[-1:] if self._visit else []:
            conversation.add_http([call])


def _is_in_an_import() -> bool:
    """Tells whether a scope or a web request is importing a module, as Django's first request does with the views."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not str(frame.f_globals.get("__name__")).endswith((".call_lifetime", ".inbound.wsgi", ".asgi")):
        if frame.f_globals.get("__name__") == "importlib._bootstrap":
            return True
        frame = frame.f_back
    return False
