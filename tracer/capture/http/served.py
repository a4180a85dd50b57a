"""An interceptor's answer as an HTTP response, for a transport to make its library's own objects of."""

import re
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from calltape.tracer.model import Exchange, Failure, HttpCall
from calltape.tracer.providers import as_served, aws
from calltape.tracer.serialize.exceptions import exception_of
from calltape.tracer.serialize.values import RebuildError

_END_OF_EVENT = re.compile(rb"(?<=\n)(?![\r\n])(?:(?<=\n\n)|(?<=\n\r\n)|(?<=\}\n)(?=\{))")


@dataclass(frozen=True, slots=True)
class Served:
    status: int | None  # None where the error came before any response
    headers: dict[str, str]
    data: bytes
    error: Failure | None
    is_stream: bool

    @classmethod
    def of(cls, answer: Exchange | HttpCall) -> "Served":
        if isinstance(answer, HttpCall):
            data, is_stream = answer.response.encode("utf-8", "replace"), False
            # An SDK need not wait to retry, as the tape has that too.
            headers = {"content-type": f"{answer.response_type or 'text/plain'}; charset=utf-8", "retry-after-ms": "1"}
            headers |= {"location": answer.location} if answer.location else {}
        else:
            (content_type, data), is_stream = as_served(answer), answer.streamed
            headers = {"content-type": content_type, "x-should-retry": "false"}
        if (answer.status or 0) >= 400:
            data, named = aws.error_type_apart(data)
            headers |= named
        return cls(answer.status, headers, data, answer.error, is_stream)

    @property
    def reason(self) -> str:
        return next((status.phrase for status in HTTPStatus if status == self.status), "")

    def chunks(self) -> list[bytes]:
        """Splits a stream into its events, since many a program takes each chunk for one."""
        return [*filter(None, _END_OF_EVENT.split(self.data) if self.is_stream else [self.data])]

    def exception(self, own: tuple[type[Exception], ...], timeout: type[Exception], other: type[Exception]) -> Any:
        """Rebuilds the error if it is of one of the library's `own` classes. Another library's becomes the nearest."""
        if not self.error:
            return None
        with suppress(RebuildError):
            if isinstance(error := exception_of(self.error), own):
                return error
        kind = timeout if "Timeout" in self.error.type else other
        return exception_of(Failure(kind.__name__, self.error.message, kind.__module__))
