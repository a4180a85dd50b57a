"""The OTLP/HTTP route, `POST /v1/traces`. It imports no Streamlit, and any number may share a store.

It answers 200 only after the commit. Exporters send again after 503 and never after 400. So it answers 503 while the
store is down, and 400 for a body that can never be read.
"""

import gzip
import io
import logging
import threading
import time
import zlib
from collections.abc import Callable

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Route

from calltape.dashboard.ui.hints import DASHBOARD
from calltape.tracer.errors import CalltapeError, InputError
from calltape.tracer.hints import worded
from calltape.tracer.jsontext import loads
from calltape.tracer.otel import otlp_json, otlp_protobuf
from calltape.tracer.otel.span import Span
from calltape.tracer.store.connect import make_ready, open_store
from calltape.tracer.store.location import Database, locate
from calltape.tracer.transfer.ingest import Intake, Refusal

PATH = "/v1/traces"
WHERE_TO_SEND = f"calltape takes only spans, by OTLP/HTTP: POST them to {PATH}."
LARGEST_BODY = 128 * 2**20  # bytes, before and after decompression
_PATHS = (PATH, f"{PATH}/")
_QUIET_SECONDS = 60
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"


def _inflated(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    plain = inflater.decompress(data, LARGEST_BODY + 1)
    if not inflater.eof and len(plain) <= LARGEST_BODY:
        raise EOFError("its compressed data is cut short")
    return plain


_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "identity": bytes,
    "gzip": lambda data: gzip.GzipFile(fileobj=io.BytesIO(data)).read(LARGEST_BODY + 1),
    "deflate": _inflated,
}


class _TooLargeError(InputError):
    def __init__(self) -> None:
        super().__init__(f"The body passes {LARGEST_BODY >> 20} MiB. Lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE.")


def routes(db: Database = None) -> list[Route]:
    """The store is opened, and made, when the first spans come."""
    receiver = _Receiver(locate(db).target)
    return [Route(path, receiver.post, methods=["POST"]) for path in _PATHS]


def is_export(request: HTTPConnection) -> bool:
    """Whether an exporter seems to have sent it, to whatever path. The dashboard's pages post nothing."""
    return request.scope.get("method") == "POST" and (is_for_us(request) or _type_of(request) in (_PROTOBUF, _JSON))


def is_for_us(request: HTTPConnection) -> bool:
    return request.scope["path"] in _PATHS


def _type_of(request: HTTPConnection) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


class Refusals:
    """Answers an exporter in its own encoding. As exporters seldom show the answer, it is logged too."""

    def __init__(self) -> None:
        self._warned: dict[int, float] = {}  # by status

    def answer(self, request: HTTPConnection, status: int, reason: str) -> Response:
        self.warn(status, f"answered {status} to spans", reason)
        kind = _PROTOBUF if _type_of(request) == _PROTOBUF else _JSON
        return _response(kind, status, Status(message=_encodable(reason)))

    def warn(self, status: int, what: str, reason: str) -> None:
        """The reason may quote the sender, so it is cut and escaped."""
        if status not in self._warned or time.monotonic() - self._warned[status] >= _QUIET_SECONDS:
            self._warned[status] = time.monotonic()
            logging.getLogger("calltape").warning("calltape %s: %r", what, reason[:500])


class _Receiver:
    def __init__(self, db: str) -> None:
        self._db = db
        self._intake: Intake | None = None
        self._failed = False  # the store may since have been restored, from an older format too
        self._lock = threading.Lock()  # one batch at a time: each is set beside what is stored, and may be large
        self._refusals = Refusals()

    async def post(self, request: Request) -> Response:
        # A form or a simple fetch cannot send these types, so a foreign page would need a preflight, and gets none.
        kind = _type_of(request)
        encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
        if kind not in (_PROTOBUF, _JSON):
            return self._refusals.answer(request, 415, f"Send {_PROTOBUF} or {_JSON}.")
        if encoding not in _DECOMPRESSORS:
            return self._refusals.answer(request, 415, "Send the body as it is, or with gzip.")
        try:
            rejected, reason = await run_in_threadpool(self._store, await _body(request), kind, encoding)
        except ClientDisconnect:
            return self._refusals.answer(request, 400, "The body broke off.")
        except InputError as error:
            return self._refusals.answer(request, 413 if isinstance(error, _TooLargeError) else 400, str(error))
        except _UnavailableError as error:
            return self._refusals.answer(request, 503, worded(str(error), DASHBOARD))
        answer = ExportTraceServiceResponse()
        if rejected:
            answer.partial_success.rejected_spans, answer.partial_success.error_message = rejected, _encodable(reason)
            self._refusals.warn(200, f"refused {rejected:,} of a request's spans", reason)
        return _response(kind, 200, answer)

    def _store(self, body: bytes, kind: str, encoding: str) -> tuple[int, str]:
        """How many spans were refused, and why the first was."""
        with self._lock:
            refusals = self._take(_spans(body, kind, encoding))
        return sum(refusal.spans for refusal in refusals), refusals[0].reason if refusals else ""

    def _take(self, spans: list[Span]) -> list[Refusal]:
        try:
            self._intake = self._intake or Intake(open_store(self._db, create=True))
            if self._failed or self._intake.store.replaced:
                make_ready(self._intake.store)
            refusals, self._failed = self._intake.take_spans(spans).refusals, False
            return refusals
        except CalltapeError as error:
            self._failed = True
            raise _UnavailableError(error) from error


class _UnavailableError(Exception):
    """The fault is the receiver's, whatever kind of error it was."""


async def _body(request: Request) -> bytes:
    length = request.headers.get("content-length", "")
    if length.isdecimal() and (len(length) > 12 or int(length) > LARGEST_BODY):
        raise _TooLargeError
    body = io.BytesIO()  # a list of chunks and its join would hold the body twice
    async for chunk in request.stream():
        body.write(chunk)
        if body.tell() > LARGEST_BODY:
            raise _TooLargeError
    return body.getvalue()


def _spans(body: bytes, kind: str, encoding: str) -> list[Span]:
    try:
        data = _DECOMPRESSORS[encoding](body)
        if len(data) > LARGEST_BODY:
            raise _TooLargeError
        if kind == _PROTOBUF:
            return list(otlp_protobuf.spans_in(data))
        document = loads(data)
        listed = isinstance(document, dict) and any(isinstance(document.get(key), list) for key in otlp_json.RESOURCES)
        if not listed and document != {}:
            raise InputError('The body is not an OTLP export of spans: it has no list "resourceSpans".')
        return list(otlp_json.from_json(document))
    except (ValueError, OSError, EOFError, zlib.error, RecursionError) as error:
        raise InputError(f"The body cannot be read: {error}") from error


def _encodable(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()


def _response(kind: str, status: int, message: Message) -> Response:
    body = message.SerializeToString() if kind == _PROTOBUF else MessageToJson(message, indent=None)
    return Response(body, status, media_type=kind)
