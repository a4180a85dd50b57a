"""The HTTP libraries that calltape sees. A new one is a file with a function `patch`, and a line in `CLIENTS`."""

import functools
from collections.abc import Callable
from types import ModuleType

from calltape.tracer.capture.http import (
    aiohttp_transport,
    botocore_transport,
    import_hooks,
    requests_transport,
    transport,
)
from calltape.tracer.failsafe import suppress_internal_errors

CLIENTS: dict[str, Callable[[ModuleType], None]] = {
    "httpx2": transport.patch,  # the current SDKs use this one, and older ones the next
    "httpx": transport.patch,
    "requests.adapters": requests_transport.patch,
    "aiohttp.client": aiohttp_transport.patch,
    "botocore.endpoint": botocore_transport.patch,
}


@functools.cache
def install() -> None:
    """Patches each library now, or when the program imports it."""
    for name, patch in CLIENTS.items():
        import_hooks.when_imported(name, functools.partial(_patch, patch))


def _patch(patch: Callable[[ModuleType], None], module: ModuleType) -> None:
    with suppress_internal_errors(f"requests through {module.__name__.partition('.')[0]}"):
        patch(module)
