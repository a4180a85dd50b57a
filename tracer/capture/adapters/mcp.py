"""Records what a program asks of its MCP servers through the `mcp` package, and serves it in a replay.

Two places are patched. A transport tells which server a connection is for, and in a replay is never opened. The
sending of a request is where an answer is recorded or served; above it the package runs as it always does.
"""

import functools
import importlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

from calltape.tracer.capture.mcp import server_log, server_names, server_tools
from calltape.tracer.capture.session.live_conversation import CallContext, place
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.tracebacks import hide_our_frames
from calltape.tracer.capture.tools import code_patch
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import Json

_TRANSPORTS = {"stdio": "stdio_client", "streamable_http": "streamable_http_client", "sse": "sse_client"}
_UNPARSED = SimpleNamespace(model_validate=lambda result: result)  # a result's type, for version 1
_connections: dict[int, "_Connection"] = {}  # the open ones, by the id of the stream that writes to the server
_handlers: list[code_patch.Handler] = []


def install(mcp: ModuleType) -> None:
    is_first_version = not hasattr(mcp, "Client")
    transports = [getattr(importlib.import_module(f"mcp.client.{each}"), name) for each, name in _TRANSPORTS.items()]
    (_patch_version_1 if is_first_version else _patch_version_2)()
    for transport in transports:
        gives_session_id = is_first_version and transport.__name__ == "streamable_http_client"
        _handlers.append(functools.partial(_connect, code_patch.copy_of(transport), gives_session_id))
        code_patch.divert(transport, _handlers[-1])  # the program may have imported it by name already


def _patch_version_1() -> None:
    session = importlib.import_module("mcp.shared.session").BaseSession
    send = session.send_request

    @functools.wraps(send)
    async def send_request(self: Any, request: Any, result_type: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            if not (connection := _connections.get(id(getattr(self, "_write_stream", None)))):
                return await send(self, request, result_type, *args, **kwargs)
            asked = request.model_dump(by_alias=True, mode="json", exclude_none=True)
            really = functools.partial(send, self, request, _UNPARSED, *args, **kwargs)
            return result_type.model_validate(await connection.ask(asked["method"], asked.get("params"), really))
        except BaseException as error:
            hide_our_frames(error)
            raise

    session.send_request = send_request


def _patch_version_2() -> None:
    dispatcher = importlib.import_module("mcp.shared.jsonrpc_dispatcher").JSONRPCDispatcher
    send = dispatcher.send_raw_request

    @functools.wraps(send)
    async def send_raw_request(self: Any, method: str, params: Any, *args: Any, **kwargs: Any) -> Any:
        connection = _connections.get(id(getattr(self, "_write_stream", None)))
        really = functools.partial(send, self, method, params, *args, **kwargs)
        try:
            return await (connection.ask(method, params, really) if connection else really())
        except BaseException as error:
            hide_our_frames(error)
            raise

    dispatcher.send_raw_request = send_raw_request


def _connect(transport: Any, gives_session_id: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    real = transport(*args, **kwargs)
    if runtime.outbox:
        with suppress_internal_errors("an MCP server"):
            name = server_names.name_of(args[0] if args else kwargs.get("server") or kwargs["url"])
            return _Connection(name, real, gives_session_id)
    return real


class _Connection:
    """Stands where the transport's own context manager would."""

    def __init__(self, server: str, transport: Any, gives_session_id: bool) -> None:
        self._server, self._transport, self._gives_session_id = server, transport, gives_session_id
        self._is_real, self._allowed_tool, self._stream = True, "", 0

    async def __aenter__(self) -> Any:
        for interceptor in runtime.interceptors:
            if stand_in := interceptor.stand_in_for_server(self._server):
                self._server, self._allowed_tool = stand_in
                self._is_real = bool(self._allowed_tool)
        if not self._is_real:
            server_log.served(self._server, server_log.CONNECT, {})
            self._transport = _no_server(self._server, self._gives_session_id)
        with self._as_allowed(), server_log.noting(self._server, server_log.CONNECT, {}):
            streams = await self._transport.__aenter__()
        with suppress_internal_errors("an MCP server"):
            self._stream = id(streams[1])
            _connections[self._stream] = self
        return streams

    async def __aexit__(self, *raised: Any) -> Any:
        _connections.pop(self._stream, None)
        with self._as_allowed():
            return await self._transport.__aexit__(*raised)

    @contextmanager
    def _as_allowed(self) -> Iterator[None]:
        """In a replay, a server that is started for an allowed tool may do what that tool may."""
        token = place.set(CallContext(place.get().conversation, self._allowed_tool)) if self._allowed_tool else None
        try:
            yield
        finally:
            if token:
                place.reset(token)

    async def ask(self, method: str, params: Mapping[str, Json] | None, really: Callable[[], Awaitable[Json]]) -> Json:
        asked = {name: value for name, value in (params or {}).items() if name != "_meta"}
        if method == server_log.CALL and (run := server_tools.run_of(asked, really, can_run=self._is_real)):
            return await run
        if not self._is_real or (runtime.replaying and method == server_log.CALL):
            result = server_log.served(self._server, method, asked)
        else:
            with self._as_allowed(), server_log.noting(self._server, method, asked) as outcome:
                result = outcome["result"] = await really()
        if method == server_log.LIST:
            with suppress_internal_errors("an MCP server's tools"):
                server_tools.register(result)
        return result


@asynccontextmanager
async def _no_server(server: str, gives_session_id: bool) -> AsyncIterator[tuple[Any, ...]]:
    """Gives streams that take notifications and never bring a message."""
    anyio = importlib.import_module("anyio")
    (to_client, reads), (writes, from_client) = (anyio.create_memory_object_stream(0) for _ in range(2))

    async def drain() -> None:
        async for sent in from_client:
            if hasattr(getattr(sent.message, "root", sent.message), "id"):
                with suppress_internal_errors(f"a request to {server}"):
                    raise RuntimeError("the session does not write to its transport's own stream")

    async with to_client, reads, writes, from_client, anyio.create_task_group() as tasks:
        tasks.start_soon(drain)
        try:
            yield (reads, writes, *[lambda: None] * gives_session_id)
        finally:
            tasks.cancel_scope.cancel()
