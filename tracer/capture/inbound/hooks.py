"""Patches the places where a request enters a web app. Nothing more is loaded until the program imports one."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from calltape.tracer.capture.http.import_hooks import when_imported
from calltape.tracer.failsafe import suppress_internal_errors

Function = Callable[..., Any]


def _asgi(call: Function) -> Function:
    from calltape.tracer.capture.inbound import asgi

    async def entering(app: object, scope: Any, receive: Any, send: Any) -> Any:
        return await asgi.answer(app, functools.partial(call, app), scope, receive, send)

    return entering


def _uvicorn(call: Function) -> Function:
    """Its middleware for proxies stands around any app, whatever the framework."""
    from calltape.tracer.capture.inbound import asgi

    async def entering(outer: Any, scope: Any, receive: Any, send: Any) -> Any:
        return await asgi.answer(outer.app, functools.partial(call, outer), scope, receive, send, from_server=True)

    return entering


def _wsgi(call: Function) -> Function:
    from calltape.tracer.capture.inbound import wsgi

    def entering(app: object, environ: Any, start_response: Any) -> Any:
        return wsgi.answer(app, functools.partial(call, app), environ, start_response)

    return entering


def _crash_handler(handle: Function) -> Function:
    """These frameworks turn an exception into a response, so it never leaves the app."""
    from calltape.tracer.capture.inbound import incoming

    def handling(*args: Any, **kwargs: Any) -> Any:
        incoming.note_crash(sys.exception())
        return handle(*args, **kwargs)

    return handling


# By module, the functions to wrap.
HOOKS: dict[str, dict[str, Callable[[Function], Function]]] = {
    "uvicorn.middleware.proxy_headers": {"ProxyHeadersMiddleware.__call__": _uvicorn},
    "starlette.applications": {"Starlette.__call__": _asgi},
    "flask.app": {"Flask.__call__": _wsgi, "Flask.handle_exception": _crash_handler},
    "django.core.handlers.asgi": {"ASGIHandler.__call__": _asgi},
    "django.core.handlers.wsgi": {"WSGIHandler.__call__": _wsgi},
    "django.core.handlers.exception": {"handle_uncaught_exception": _crash_handler},
}


@functools.cache
def install() -> None:
    for name in HOOKS:
        when_imported(name, _patch)


def _patch(module: ModuleType) -> None:
    with suppress_internal_errors(f"web requests through {module.__name__}"):
        for path, wrap in HOOKS[module.__name__].items():
            *above, name = path.split(".")
            owner = functools.reduce(getattr, above, module)
            function = getattr(owner, name)
            setattr(owner, name, functools.wraps(function)(wrap(function)))
