"""What Amazon Bedrock's APIs share: the vendor, the model in the URL, and the binary framing of a stream."""

import base64
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from calltape.tracer.jsontext import as_dict, as_text, dumps, loads_or
from calltape.tracer.model import Failure, Json
from calltape.tracer.providers import sse
from calltape.tracer.providers.base import Object, Vendor
from calltape.tracer.providers.framing import Framing

BEDROCK = Vendor(
    "aws.bedrock",
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "https://bedrock-runtime.us-east-1.amazonaws.com",
    ("AWS_BEARER_TOKEN_BEDROCK",),
    ("botocore", "aiobotocore", "anthropic"),
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
)
ERROR_TYPE = "x-amzn-errortype"  # the header from which botocore takes the class of its exception
_KEPT_TYPE = re.compile(rb'\{"__type": ?"([\w.#]+)",?')
_MODEL = re.compile(r"/model/(.+)/[\w-]+/?$")
_PRELUDE = struct.Struct(">III")  # the lengths of the frame and of its headers, and the checksum of those two
_CHECKSUM = 4  # bytes
_TEXT = 7  # the type of a header's value; Bedrock sends no other


def model_in(url: str) -> Object:
    """Gives the request's member for the model that a URL names."""
    found = _MODEL.search(urlsplit(url).path)
    return {"model": unquote(found[1])} if found else {}


def with_error_type(data: bytes, header: str) -> bytes:
    """Puts a refusal's type into its body, as AWS's other protocols spell it, since no header is kept."""
    if not header or not data.startswith(b"{") or b'"__type"' in data:
        return data
    comma = b"" if data[1:].lstrip().startswith(b"}") else b","
    return b'{"__type":%b%b%b' % (dumps(header.partition(":")[0]), comma, data[1:])


def error_type_apart(data: bytes) -> tuple[bytes, dict[str, str]]:
    """Undoes `with_error_type`, and gives the body and the headers."""
    found = _KEPT_TYPE.match(data)
    return (b"{" + data[found.end() :], {ERROR_TYPE: found[1].decode()}) if found else (data, {})


def refusal_in(body: Object) -> Failure | None:
    kind = as_text(body.get("__type")).rpartition("#")[2]
    return Failure(kind, as_text(body.get("message") or body.get("Message"))) if kind else None


class EventStream(Framing):
    """An event is kept as botocore gives it, `{name: payload}`. A model's own event is taken out of its `chunk`."""

    CONTENT_TYPE = "application/vnd.amazon.eventstream"

    def __init__(self, *, in_chunks: bool) -> None:
        self._in_chunks = in_chunks

    def frames(self, content_type: str, data: bytes) -> bool:
        return self.CONTENT_TYPE in content_type or data.startswith(b"\0")

    def to_sse(self, data: bytes) -> tuple[bytes, bytes]:
        events, start = [], 0
        while len(data) - start >= _PRELUDE.size:
            length, of_headers, _ = _PRELUDE.unpack_from(data, start)
            if not _PRELUDE.size + of_headers + _CHECKSUM <= length <= len(data) - start:
                break
            frame = data[start + _PRELUDE.size : start + length - _CHECKSUM]
            payload = as_dict(loads_or(frame[of_headers:].decode("utf-8", "replace"), None))
            events.append(self._event(dict(_headers_in(frame[:of_headers])), payload))
            start += length
        return sse.written(events).encode("utf-8", "replace"), data[start:]

    def _event(self, headers: dict[str, str], payload: Object) -> Object:
        if failure := headers.get(":exception-type") or headers.get(":error-code"):
            said = payload.get("message") or payload.get("Message") or headers.get(":error-message", "")
            return {"error": {"type": failure, "message": said}}
        with suppress(ValueError):
            if self._in_chunks:
                return as_dict(loads_or(base64.b64decode(as_text(payload.get("bytes"))).decode(), None))
        return {headers.get(":event-type", ""): {key: value for key, value in payload.items() if key != "p"}}  # padding

    def from_sse(self, body: str) -> bytes:
        return b"".join(self._frame(event) for event in sse.events(body) if event)

    def _frame(self, event: Object) -> bytes:
        if (error := as_dict(event.get("error"))) and "type" not in event:
            return _frame("exception", as_text(error.get("type")), {"message": error.get("message")})
        if self._in_chunks:
            return _frame("event", "chunk", {"bytes": base64.b64encode(dumps(event)).decode()})
        return _frame("event", *next(iter(event.items())))


def _headers_in(data: bytes) -> Iterator[tuple[str, str]]:
    while data and data[data[0] + 1 : data[0] + 2] == bytes([_TEXT]):
        name, data = data[1 : data[0] + 1], data[data[0] + 2 :]
        end = 2 + int.from_bytes(data[:2])
        yield name.decode("utf-8", "replace"), data[2:end].decode("utf-8", "replace")
        data = data[end:]


def _frame(kind: str, name: str, payload: Json) -> bytes:
    named = {":message-type": kind, f":{kind}-type": name[:200], ":content-type": "application/json"}
    values = ((key.encode(), value.encode("utf-8", "replace")) for key, value in named.items())
    headers = b"".join(bytes([len(key), *key, _TEXT]) + len(value).to_bytes(2) + value for key, value in values)
    body = dumps(payload)
    lengths = struct.pack(">II", _PRELUDE.size + len(headers) + len(body) + _CHECKSUM, len(headers))
    frame = lengths + zlib.crc32(lengths).to_bytes(_CHECKSUM) + headers + body
    return frame + zlib.crc32(frame).to_bytes(_CHECKSUM)
