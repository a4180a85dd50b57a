"""Gets hold of the program's web app: from an entry, or in place of the server that the program starts."""

import asyncio
import inspect
from types import ModuleType
from typing import Any

from calltape.replay.child.web import asgi, wsgi
from calltape.replay.child.web.client import Client
from calltape.tracer.capture.http.import_hooks import when_imported
from calltape.tracer.signatures import signature

_PARAMETERS = (["receive", "send"], ["start_response"])  # after the first


def serve(entry: Any, client: Client) -> bool:
    """Sends the requests to an app, or to the one that a factory makes. Tells whether the entry has been run."""
    is_factory = inspect.isfunction(entry) and _takes(entry, 0) and not _is_deferred(entry)
    if not _is_app(app := entry() if is_factory else entry):
        return is_factory
    if _takes(app, 3):
        asyncio.run(asgi.serve(app, client))
    else:
        wsgi.serve(app, client)
    return True


def _is_app(value: Any) -> bool:
    if inspect.isfunction(value):
        return list(signature(value).parameters)[1:] in _PARAMETERS
    return callable(value) and not _takes(value, 1) and (_takes(value, 2) or _takes(value, 3))


def _is_deferred(function: Any) -> bool:
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    return any(is_kind(inspect.unwrap(function)) for is_kind in kinds)


def _takes(function: Any, count: int) -> bool:
    try:
        signature(function).bind(*[None] * count)
    except (TypeError, ValueError):
        return False
    return True


def stand_in_for_servers(client: Client) -> None:
    """Makes uvicorn and Flask's own server send the client's requests and return, where they would listen."""

    async def serve_asgi(server: Any, sockets: object = None) -> None:
        if not server.config.loaded:
            server.config.load()
        server.started = True
        await asgi.serve(server.config.loaded_app, client)

    def serve_wsgi(hostname: object, port: object, application: Any, *args: object, **kwargs: object) -> None:
        wsgi.serve(application, client)

    def patch_uvicorn(module: ModuleType) -> None:
        module.Server.serve = serve_asgi

    when_imported("uvicorn.server", patch_uvicorn)
    when_imported("werkzeug.serving", lambda module: setattr(module, "run_simple", serve_wsgi))
