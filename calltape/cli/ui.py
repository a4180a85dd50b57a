"""`calltape ui`."""

import os
import sys
import webbrowser
from contextlib import closing
from typing import Annotated
from urllib.parse import quote

import typer

from calltape.cli import console
from calltape.cli.options import Db

_PORT = "Default: 8501, or the next that is free. 0 takes any."
_HOST = "The address to listen on. Off loopback, a token is required."
_ALLOW_RUN = "Where a token is required, let visitors run replays and call a model."


def command(
    port: Annotated[int | None, typer.Option(min=0, max=65535, help=_PORT, show_default=False)] = None,
    host: Annotated[str, typer.Option(help=_HOST)] = "127.0.0.1",
    allow_run: Annotated[bool, typer.Option("--allow-run", help=_ALLOW_RUN)] = False,
    db: Db = None,
) -> None:
    """Open the dashboard: symptoms, conversations, replay, tools and cost."""
    from calltape.dashboard import access, listening
    from calltape.dashboard.workspace import Workspace

    token = access.token_for(host)
    with (
        listening.listen(host, range(8501, 8601) if port is None else [port]) as listener,
        closing(Workspace(db, may_run=allow_run or not token)) as workspace,
    ):
        from calltape.dashboard import server

        url = listening.url_of(host, listener)
        link = f"{url}/?token={quote(token, safe='')}" if token else url
        chosen = bool(os.environ.get(access.TOKEN_VARIABLE, "").strip())  # the user's own secret stays out of logs
        lines = [f"Dashboard: {url}/?token=${access.TOKEN_VARIABLE}" if chosen else f"Dashboard: {link}"]
        lines += [f"Store: {workspace.store.location}"]
        lines += [] if workspace.may_run else ["Replays and calls to a model are off. --allow-run turns them on."]

        def announce() -> None:
            console.out.print(console.plain("\n".join([*lines, "Ctrl-C stops it."])), soft_wrap=True)
            if _someone_is_watching():
                webbrowser.open(link)

        server.serve(workspace, listener, token, announce)


def _someone_is_watching() -> bool:
    """Without a display, `webbrowser` would take over the terminal with a text browser."""
    desktop = sys.platform in ("darwin", "win32") and "SSH_CONNECTION" not in os.environ
    return sys.stdout.isatty() and bool(desktop or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
