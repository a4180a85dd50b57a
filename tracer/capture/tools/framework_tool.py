"""A tool that a framework runs, as its adapter reports it to the interceptors."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from calltape.tracer.capture.session import tool_registry
from calltape.tracer.capture.session.live_conversation import place
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.tool_invocation import Conversion, ToolInvocation
from calltape.tracer.capture.tools import code_patch
from calltape.tracer.capture.tools.call_lifetime import follow
from calltape.tracer.capture.tools.tool_hashes import hashes_of
from calltape.tracer.capture.tools.wrapper import kind_of
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import OWN_ROLES, Json, Role
from calltape.tracer.redaction.masking import masked_places
from calltape.tracer.serialize.arguments import Parameters
from calltape.tracer.serialize.values import Injected

Function = Callable[..., Any]


def any_arguments(**arguments: object) -> None:
    """Gives its signature to a tool that is reported with the model's arguments as they came."""


@dataclass
class FrameworkTool:
    name: str
    function: Function = any_arguments  # it gives the tool's signature, the hash of its code and its return type
    injected: frozenset[str] = frozenset()  # the parameters that the framework fills in, and the model never sees
    role: Role = ""
    pauses: tuple[type[BaseException], ...] = ()  # the exceptions by which a tool waits for a person
    skips_pauses: bool = False  # see `ToolInvocation`
    # From the injected values, it gives `as_kept` and `as_returned` of the `ToolInvocation`.
    conversions: Callable[[Mapping[str, Any]], tuple[Conversion, Conversion]] | None = None
    parameters: Parameters = field(init=False)

    def __post_init__(self) -> None:
        self.parameters = Parameters(self.function)

    def register(self, *, dispatched: bool) -> None:
        """Makes the tool known before it runs, since a replay serves a reply only if it knows each tool in it.

        `dispatched` says that the framework's own loop holds the tool. A call that is then answered without a run
        was turned down, as by a guardrail or a person, and did not run somewhere unseen.
        """
        tool_registry.adapt(self.name, self._signature() | ({"dispatched": True} if dispatched else {}))

    def _signature(self) -> dict[str, Json]:
        described = self.parameters.described()["parameters"]
        return {"parameters": [p | {"required": False} if p["name"] in self.injected else p for p in described]}

    def around(self, call: Function, call_id: str | None, passed: Callable[..., Any] | None = None) -> Function:
        """Gives a function like `call` that reports each of its calls as a run of this tool.

        `passed(*args, **kwargs)` names the tool's arguments, where those of `call` are not the function's own.
        """

        def handle(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            run = None
            if call_id or place.get().tool != self.name:
                with suppress_internal_errors("a tool run"):
                    given = passed(*args, **kwargs) if passed else self.parameters.passed(args, kwargs)
                    run = self._invocation(given, call, call_id)
            if not (run and (run.conversation or runtime.replaying)):
                return call(*args, **kwargs)
            chosen = run.start(self.function)
            return follow(run, call if chosen is self.function else chosen, args, kwargs)

        return code_patch.wrapper(call, handle)

    def run(self, call: Function, call_id: str | None, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """Gives a call that reports `call()` as a run of this tool with these arguments."""
        return functools.partial(self.around(call, call_id, lambda: arguments))

    def _invocation(self, passed: Mapping[str, Any], call: Function, call_id: str | None) -> ToolInvocation:
        given = {name: Injected(value) if name in self.injected else value for name, value in passed.items()}
        run = ToolInvocation(self.name, given, kind_of(call), "adapted", call_id)
        run.part.role, run.pauses, run.skips_pauses = self.role, self.pauses, self.skips_pauses
        if self.conversions:
            run.as_kept, run.as_returned = self.conversions({k: v for k, v in passed.items() if k in self.injected})
        if run.conversation and run.conversation.recorded:
            run.conversation.describe({self.name: tool_registry.adapted.get(self.name) or self._signature()})
            if self.role not in OWN_ROLES:
                hashes = hashes_of(self.function, runtime.sources)
                run.conversation.note_tool(run.part.name, masked_places(hashes, runtime.redactor))
        return run
