"""Serves the pages and the OTLP route on one port. It contacts no other host."""

import contextlib
import socket
import threading
from collections.abc import AsyncIterator, Callable

import streamlit as st
import uvicorn

from calltape.dashboard import app
from calltape.dashboard.server import auth, otlp_route, streamlit_settings
from calltape.dashboard.ui.workspace import Workspace


def serve(
    workspace: Workspace, listener: socket.socket, token: str, on_ready: Callable[[], None], *, local: bool
) -> None:
    """Serves until Ctrl-C. `auth` says whom a local server asks for the token."""
    streamlit_settings.load()

    def script() -> None:
        app.draw(workspace)

    @contextlib.asynccontextmanager
    async def lifespan(_: st.App) -> AsyncIterator[None]:
        workspace.start()
        threading.Thread(target=on_ready, daemon=True).start()  # a browser's command may not return
        yield

    site = st.App(
        script,
        lifespan=lifespan,
        routes=otlp_route.routes(workspace.store.location.target),
        middleware=auth.middleware(token, local=local),
        on_script_error=app.apologise,
    )
    settings = uvicorn.Config(
        site, log_level="warning", server_header=False, proxy_headers=not local, timeout_graceful_shutdown=2
    )
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(settings).run([listener])
