"""Makes a call to a server's tool into that tool's run."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from calltape.tracer.capture.mcp import call_results
from calltape.tracer.capture.session import live_round, open_calls, tool_registry
from calltape.tracer.capture.session.live_conversation import LiveConversation, place
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.tool_invocation import ToolInvocation
from calltape.tracer.capture.tools.call_lifetime import follow
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Json
from calltape.tracer.serialize.arguments import Parameters


class ToolError(Exception):
    """The outcome of a run whose result has `isError` set. The program gets the result, and never this."""


class _Remote:
    def call(self, **arguments: Any) -> str:
        """Stands for a tool's function, which takes any arguments and gives text. Discovery leaves a method alone."""
        raise NotImplementedError


class _Listed:
    def __init__(self) -> None:
        self.output_schema: Json = None
        self.offered_as: set[str] = set()
        self.function: Callable[..., Any] = _Remote().call
        self.parameters = Parameters(self.function)


_listed: dict[str, _Listed] = {}  # by the name that its server gives it


def register(listing: Json) -> None:
    for tool in as_dicts(as_dict(listing).get("tools")):
        listed = _listed.setdefault(name := as_text(tool.get("name")), _Listed())
        listed.output_schema = tool.get("outputSchema")
        tool_registry.named.setdefault(name, listed)


def is_offered_as(name: str, offered: str) -> bool:
    """A client may put the server's name before a tool's, and replace characters that a model's API refuses."""
    name, offered = (re.sub(r"[\W_]", "_", each) for each in (name, offered))
    return offered == name or offered.endswith(f"_{name}")


def register_offered(conversation: LiveConversation) -> None:
    """Finds the listed tools that a request offers under another name."""
    for offered in conversation.declared.keys() - _listed.keys() - conversation.scope.functions.keys():
        if name := max((name for name in _listed if is_offered_as(name, offered)), key=len, default=None):
            _listed[name].offered_as.add(offered)
            tool_registry.named.setdefault(offered, _listed[name])
            conversation.describe({offered: _listed[name].parameters.described()})


def run_of(params: dict[str, Json], really: Callable[[], Awaitable[Json]], *, can_run: bool) -> Awaitable[Json] | None:
    """Gives what to await for the call's result, or None for a call that belongs to no conversation."""
    with suppress_internal_errors("a run of an MCP tool"):
        name, arguments = as_text(params.get("name")), as_dict(params.get("arguments"))
        listed = _listed.get(name) or _Listed()
        if place.get().tool not in (name, *listed.offered_as):
            run = ToolInvocation(_as_asked(name, listed, arguments), arguments, "coroutine", "wrapped")
            return _run(run, listed, really, can_run) if run.conversation else None
        if not can_run:
            raise RuntimeError("its server has not been started")
    return really()  # the run of a function that passes the call on is recorded already


def _as_asked(name: str, listed: _Listed, arguments: dict[str, Json]) -> str:
    names, own = [name, *sorted(listed.offered_as)], place.get().scope or live_round.own_conversation()
    exact = (each for each in names if open_calls.awaits(each, arguments))
    asked = (each.call.name for each in (own.calls if own else ()) if each.call.name in names)
    return (next(exact, None) or next(asked, name)) if listed.offered_as else name


async def _run(run: ToolInvocation, listed: _Listed, really: Callable[[], Awaitable[Json]], can_run: bool) -> Json:
    results = []

    async def call() -> Json:
        if not can_run:
            with suppress_internal_errors(f"a run of {run.part.name}"):
                raise RuntimeError("its server has not been started")
        results.append(result := await really())
        output = result
        with suppress_internal_errors("an MCP tool's result"):
            output, envelope = call_results.split(result)
            run.part.envelope = runtime.redactor.value(envelope)
        if as_dict(result).get("isError"):
            raise ToolError(as_text(output))
        return output

    run.part.via = "mcp"
    started = run.start(listed.function)
    try:
        output = await follow(run, call if started is listed.function else started, (), {})
    except ToolError as error:
        output = str(error)
    if run.recorded:
        return call_results.joined(output, run.recorded.envelope or call_results.envelope_for(listed.output_schema))
    return results[0]
