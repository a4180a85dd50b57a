"""The HTTP libraries that calltape sees. A new one is a file with a function `patch`, and a line in `CLIENTS`."""

import functools

from calltape.tracer.capture.http import requests_transport, transport


@functools.cache
def install() -> None:
    transport.install()
    requests_transport.install()
