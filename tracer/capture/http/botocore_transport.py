"""The transport for botocore, and so for boto3.

It wraps botocore's own pools of connections. A request is signed by then, and botocore turns what is raised there
into its own exceptions, in a replay too.
"""

import functools
import sys
import time
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from calltape.tracer.capture.http import intercept, urllib3_response
from calltape.tracer.capture.http.served import Served

_USUAL_PORTS = (("http", 80), ("https", 443))
_retry_by: ContextVar[float | None] = ContextVar("calltape_retry_by", default=None)  # on the monotonic clock


def patch(endpoint: ModuleType) -> None:
    pools = sys.modules["botocore.awsrequest"]
    for pool in (pools.AWSHTTPConnectionPool, pools.AWSHTTPSConnectionPool):
        pool.urlopen = _opener(pool)
    vars(endpoint)["time"] = _Clock()


def _opener(kind: Any) -> Callable[..., Any]:
    @functools.wraps(kind.urlopen)
    def urlopen(
        pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *rest: Any, **more: Any
    ) -> Any:
        send = functools.partial(super(kind, pool).urlopen, method, url, body, headers, *rest)
        _retry_by.set(None)
        if not (call := intercept.begin_plain(method, _whole(pool, url), headers or {}, body)):
            return send(**more)
        with call:
            if served := Served.of(answer) if (answer := call.answer()) else None:
                _retry_by.set(time.monotonic())
                if served.error and served.status is None:
                    raise urllib3_response.error_of(served)
            elif call.timeout is not None:
                _retry_by.set(time.monotonic() + call.timeout)
                more["timeout"] = urllib3_response.limited(more.get("timeout", pool.timeout), call.timeout)
            raw = urllib3_response.response_of(served) if served else send(**more)
        urllib3_response.attach(raw, call, served)
        return raw

    return urlopen


def _whole(pool: Any, target: str) -> str:
    if not target.startswith("/"):  # as it is sent to a proxy
        return target
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    port = "" if (pool.scheme, pool.port) in _USUAL_PORTS else f":{pool.port}"
    return f"{pool.scheme}://{host}{port}{target}"


class _Clock:
    """Stands for `time` where botocore waits to retry: not past a guard's deadline, and not at all for a tape."""

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)

    def sleep(self, seconds: float) -> None:
        latest = _retry_by.get()
        time.sleep(seconds if latest is None else max(0, min(seconds, latest - time.monotonic())))
