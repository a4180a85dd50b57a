"""`calltape serve`: the OTLP receiver without the dashboard."""

import contextlib
import os
from typing import Annotated

import typer

from calltape import full_package
from calltape.cli import console
from calltape.cli.options import Db
from calltape.tracer.errors import CalltapeError


def command(
    host: Annotated[str, typer.Option(help="Address to listen on. Any but localhost requires a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on, or 0 for any free one.")] = 4318,
    db: Db = None,
) -> None:
    """Receive OpenTelemetry spans over OTLP/HTTP, at /v1/traces."""
    if advice := full_package.lacking("calltape serve"):
        raise CalltapeError(advice)
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import PlainTextResponse

    from calltape.dashboard.server import auth, otlp_route, sockets
    from calltape.tracer.store.connect import open_store
    from calltape.tracer.transfer.ingest import Intake

    token = auth.token_for(host)
    with sockets.listen(host, [port]) as listener:
        with open_store(db, create=True) as store:
            Intake(store)  # a wrong store or setting is told now, and not to the first exporter
        url, loopback = sockets.url_of(host, listener), sockets.loopback_url_of(listener)
        nearby = f" (on this machine, {loopback}{otlp_route.PATH})" if loopback else ""
        console.say(f"Receiving spans at {url}{otlp_route.PATH}{nearby}, into {store.location}")
        if token:
            shown = f"${auth.TOKEN_VARIABLE}" if os.environ.get(auth.TOKEN_VARIABLE, "").strip() else token
            console.say(f'Exporters need OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20{shown}"')
        astray = PlainTextResponse(f"{otlp_route.WHERE_TO_SEND}\n", 404)
        app = Starlette(
            routes=otlp_route.routes(db), middleware=auth.middleware(token), exception_handlers={404: lambda *_: astray}
        )
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", server_header=False)).run([listener])
