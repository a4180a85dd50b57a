"""`calltape ui`."""

import os
import sys
import webbrowser
from contextlib import closing
from typing import Annotated
from urllib.parse import quote

import typer

from calltape import full_package
from calltape.cli import console
from calltape.cli.options import Db
from calltape.tracer.errors import CalltapeError

_PORT = "Port for the dashboard, or 0 for any free one. Default: 8501, or the next that is free."
_HOST = "Address to listen on. On any but localhost, every visitor needs the token."
_ALLOW_RUN = "Let visitors run replays and call a model when the dashboard is shared by --host or CALLTAPE_TOKEN."


def command(
    port: Annotated[int | None, typer.Option(min=0, max=65535, help=_PORT)] = None,
    host: Annotated[str, typer.Option(help=_HOST)] = "127.0.0.1",
    allow_run: Annotated[bool, typer.Option("--allow-run", help=_ALLOW_RUN)] = False,
    db: Db = None,
) -> None:
    """Open the dashboard: symptoms, conversations, replay, tools and cost."""
    if advice := full_package.lacking("calltape ui"):
        raise CalltapeError(advice)
    from calltape.dashboard.server import auth, browser, socket_owner, sockets
    from calltape.dashboard.ui.workspace import Workspace

    shared_token = auth.token_for(host)
    token, local = shared_token or auth.new_token(), not shared_token
    with (
        sockets.listen(host, range(8501, 8601) if port is None else [port]) as listener,
        closing(Workspace(db, may_run=allow_run or local)) as workspace,
    ):
        from calltape.dashboard.server import main

        url, loopback = sockets.url_of(host, listener), sockets.loopback_url_of(listener)
        entry = f"/?token={quote(token, safe='')}"
        knows_owner = local and socket_owner.can_tell(listener)
        chosen = bool(os.environ.get(auth.TOKEN_VARIABLE, "").strip())  # the user's own secret stays out of logs
        shown_entry = f"/?token=${auth.TOKEN_VARIABLE}" if chosen else entry
        shown = url + shown_entry
        lines = [f"Dashboard: {url}", f"If it asks for the token: {shown}"] if knows_owner else [f"Dashboard: {shown}"]
        lines += [f"On this machine: {loopback}{shown_entry}"] if loopback else []
        lines += [f"Store: {workspace.store.location}"]
        lines += [] if workspace.may_run else ["Replays and calls to a model are off. --allow-run turns them on."]

        def announce() -> None:
            console.say("\n".join([*lines, "Ctrl-C stops it."]))
            if not _someone_is_watching():
                return
            if knows_owner:
                webbrowser.open(url)
            else:
                browser.open_privately((loopback or url) + entry)

        main.serve(workspace, listener, token, announce, local=local)


def _someone_is_watching() -> bool:
    """Whether a browser can be shown. Without a display, `webbrowser` would start a text browser in the terminal."""
    desktop = sys.platform in ("darwin", "win32") and "SSH_CONNECTION" not in os.environ
    return sys.stdout.isatty() and bool(desktop or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
