"""Sends a client's requests to an ASGI app, between the start and the end of its lifespan."""

import asyncio
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import unquote

from calltape.replay.child.web.client import Client, Outcome
from calltape.tracer.capture.inbound import asgi
from calltape.tracer.model import WebRequest

_VERSION = {"version": "3.0", "spec_version": "2.3"}
_BACKGROUND_SECONDS = 2.0


async def serve(app: Any, client: Client) -> None:
    async with _lifespan(app) as state:
        for request, outcome in client.requests():
            before = asyncio.all_tasks()
            await asyncio.create_task(_send(app, request, outcome, state))
            if started := asyncio.all_tasks() - before:
                await asyncio.wait(started, timeout=_BACKGROUND_SECONDS * (5 if client.is_waiting else 1))


@asynccontextmanager
async def _lifespan(app: Any) -> AsyncIterator[dict[str, Any]]:
    """Starts the app as a server does. One that raises without an answer has no lifespan, as Django has not."""
    state: dict[str, Any] = {}
    events, answers = asyncio.Queue[Any](), asyncio.Queue[Any]()
    task = asyncio.ensure_future(app({"type": "lifespan", "asgi": _VERSION, "state": state}, events.get, answers.put))
    task.add_done_callback(
        lambda _: answers.put_nowait({"type": "over", "error": task.cancelled() or task.exception()})
    )
    events.put_nowait({"type": "lifespan.startup"})
    if (answer := await answers.get())["type"] == "lifespan.startup.failed":
        await asyncio.wait([task], timeout=_BACKGROUND_SECONDS)
        raise (task.done() and task.exception()) or RuntimeError(answer.get("message", "The app did not start."))
    if answer["type"] == "over":
        with suppress(Exception):
            task.result()
    yield state
    if not task.done():
        events.put_nowait({"type": "lifespan.shutdown"})
        await answers.get()


async def _send(app: Any, request: WebRequest, outcome: Outcome, state: dict[str, Any]) -> None:
    body, answered = request.body.encode("utf-8", "replace"), asyncio.Event()
    path, _, query = request.url.partition("?")
    headers = request.headers | {"content-length": str(len(body))}
    scope = {
        "type": "http",
        "asgi": _VERSION,
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "path": unquote(path),
        "raw_path": path.encode(),
        "root_path": request.root,
        "query_string": query.encode("latin-1", "replace"),
        "headers": [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()],
        "client": ("127.0.0.1", 50000),
        "server": ("127.0.0.1", 80),
        "state": state.copy(),
    }
    unread = [{"type": "http.request", "body": body, "more_body": False}]

    async def receive() -> dict[str, Any]:
        if unread:
            return unread.pop()
        await answered.wait()
        return {"type": "http.disconnect"}

    async def send(message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            outcome.status, outcome.response.headers = message["status"], asgi.decoded(message.get("headers", ()))
        elif message["type"] == "http.response.body":
            outcome.response.add(bytes(message.get("body", b"")))
            if not message.get("more_body"):
                answered.set()

    try:
        await asgi.answer(app, app, scope, receive, send)
    except Exception as error:
        outcome.error = error
        traceback.print_exc()
