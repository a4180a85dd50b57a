"""The interface through which guards, the recorder and a replay take part in a model call or a tool run.

A transport reports to a `ModelCall`, and a tool wrapper to a `ToolInvocation`. Those pass each step on to the
interceptors: guards, then the recorder, then a replay's player. What comes back passes them in the reverse order.
"""

import socket
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from calltape.tracer.model import Exchange, HttpCall, Json

if TYPE_CHECKING:
    from calltape.tracer.capture.session.model_call import ModelCall
    from calltape.tracer.capture.session.tool_invocation import ToolInvocation


@dataclass(slots=True)
class Response:
    """The head of an HTTP response, whatever library carries it."""

    status: int
    headers: MutableMapping[str, str]  # the library's own, so the SDK sees a change; names are in any case
    body: bytes | None = None  # where the library has read it whole already; no chunks follow then
    decode: Callable[[list[bytes]], bytes] = b"".join  # joins the body's chunks, and decompresses them
    open_socket: Callable[[], socket.socket | None] = lambda: None  # the one that carries only this unfinished body


class Interceptor:
    """Each method does nothing unless it is overridden. To stop the program, one raises a BaseException."""

    def before_call(self, call: "ModelCall") -> None:
        """Called before each attempt at a model request."""

    def answer(self, call: "ModelCall") -> Exchange | None:
        """Gives the reply or the error that the program gets in place of the model's. None lets the request go out."""
        return None

    def on_response(self, call: "ModelCall", response: Response) -> None:
        """Called once the response's headers are in."""

    def on_chunk(self, call: "ModelCall", chunk: bytes) -> None:
        """Called for each piece of the response's body, before the program gets it."""

    def after_call(self, call: "ModelCall", error: BaseException | None, *, exhausted: bool) -> None:
        """Called when the attempt is over, perhaps more than once. `exhausted` says that the whole body was read."""

    def answer_other(self, asked: HttpCall) -> HttpCall | None:
        """In a replay, gives the outcome of a request that is not for a model. The request is not masked."""
        return None

    def other_request(self, method: str, url: str) -> None:
        """Called before such a request really goes out, as a tool's own does. The URL may hold credentials."""

    def stand_in_for_server(self, server: str) -> tuple[str, str] | None:
        """Gives an MCP server's name on the tape, and an allowed tool for which it must start. None lets it start."""
        return None

    def answer_for_server(self, asked: dict[str, Json]) -> dict[str, Json] | None:
        """Gives the item of `Scope.mcp` that answers a request to a server which is stood in for."""
        return None

    def before_tool(self, run: "ToolInvocation") -> None:
        """Called before a tool's function starts."""

    def stand_in(self, run: "ToolInvocation") -> Callable[..., Any] | None:
        """Gives a function to call in place of the tool's. None lets the real one run."""
        return None

    def after_tool(self, run: "ToolInvocation", result: object, error: BaseException | None) -> None:
        """Called when the function has returned or raised. For a coroutine or a generator, that is at its end."""
