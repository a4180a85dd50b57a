"""A set of functions that gives its own definitions and answers a model's calls, in Chat Completions form."""

import re
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar, overload

from calltape.tracer.capture.tools.wrapper import Tool
from calltape.tracer.guard.dispatch import Allow, Registered, answer
from calltape.tracer.guard.function_schema import Described, description_of, made_strict
from calltape.tracer.guard.reply import Call, as_json, resendable
from calltape.tracer.guard.sync_async import Awaiting, Blocking, Runner, finish
from calltape.tracer.lint.rules import schema_walk
from calltape.tracer.lint.rules.strict import obstacles
from calltape.tracer.model import Json
from calltape.tracer.signatures import signature, source_of
from calltape.tracer.symptoms.analysis.schema_check import schema_fault

Function = TypeVar("Function", bound=Callable[..., Any])
Groups = str | Iterable[str] | None

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Toolbox:
    """Functions as tools.

    `strict` asks the provider to hold the model to each schema. `allow(name, arguments)` is asked before each run, and
    permits it by returning True; a string refuses, and tells the model why. Of a reply's calls, plain functions run in
    order in the caller's thread, and async ones side by side. `parallel=True` runs all side by side, plain functions in
    threads, and `parallel=False` runs all in order.
    """

    def __init__(
        self,
        *functions: Callable[..., Any],
        strict: bool = False,
        allow: Allow | None = None,
        parallel: bool | None = None,
    ) -> None:
        self._strict, self._allow, self._parallel = strict, allow, parallel
        self._tools: dict[str, Registered] = {}
        for function in functions:
            self.tool(function)

    @overload
    def tool(
        self,
        function: Function,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: dict[str, Any] | None = None,
        group: Groups = None,
    ) -> Function: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: dict[str, Any] | None = None,
        group: Groups = None,
    ) -> Callable[[Function], Function]: ...
    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: dict[str, Any] | None = None,
        group: Groups = None,
    ) -> Any:
        """Registers a function and returns it unchanged. What is not given comes from its hints and docstring."""
        if function is None:
            return partial(self.tool, name=name, description=description, parameters=parameters, group=group)
        if not callable(function):
            raise TypeError(f"A tool must be a function, not {type(function).__name__}. To name one, pass name=.")
        name = name or getattr(source_of(function), "__name__", type(function).__name__)
        if not _LEGAL_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is no legal tool name. Pass name=, of up to 64 letters, digits, _ and -.")
        if name in self._tools:
            raise ValueError(f"The toolbox already has a tool called {name}.")
        described = Described(function, name) if parameters is None else None
        schema = described.schema if described else _checked(name, function, deepcopy(parameters))
        said = description_of(function) if description is None else description
        definition = {"type": "function", "function": self._specification(name, said, schema)}
        convert = described.converted if described else None
        self._tools[name] = Registered(Tool(name, function), definition, schema, convert, _names(group))
        return function

    def definitions(self, group: Groups = None) -> list[Any]:
        """Gives the value for a request's `tools`. With a group, that is its tools and those that are in no group."""
        return [deepcopy(entry.definition) for entry in self._offered(group).values()]

    def run(self, reply: Any, group: Groups = None) -> list[Any]:
        """Runs the calls of an assistant message. Returns what to append to the history: the reply, and each result."""
        return finish(self._run(reply, group, Blocking()))

    async def arun(self, reply: Any, group: Groups = None) -> list[Any]:
        """Does what `run` does. A plain function holds up the event loop while it runs, unless `parallel` is True."""
        return await self._run(reply, group, Awaiting())

    async def _run(self, reply: Any, group: Groups, runner: Runner) -> list[Any]:
        fields = as_json(reply)
        if not isinstance(fields, dict) or not fields.keys() & {"role", "content", "tool_calls"}:
            raise TypeError("Pass the model's message, which is response.choices[0].message.")
        message, calls = resendable(fields)
        await self._answer(calls, group, runner)
        return [message, *(call.message() for call in calls)]

    async def _answer(self, calls: list[Call], group: Groups, runner: Runner) -> None:
        await answer(calls, self._offered(group), self._allow, self._parallel, runner)

    def _offered(self, group: Groups) -> dict[str, Registered]:
        if group is None:
            return self._tools
        wanted, known = _names(group), {name for entry in self._tools.values() for name in entry.groups}
        if unknown := wanted - known:
            raise ValueError(f"No tool is in the group {min(unknown)!r}. The groups are {sorted(known)}.")
        return {name: entry for name, entry in self._tools.items() if not entry.groups or entry.groups & wanted}

    def _specification(self, name: str, description: str, schema: dict[str, Json]) -> dict[str, Json]:
        head = {"name": name, "description": description} if description else {"name": name}
        if not self._strict:
            return {**head, "parameters": schema}
        strict = made_strict(schema)
        if changes := obstacles(strict):
            raise ValueError(f"{name} cannot be strict, as with a free dict or an untyped parameter: {changes}.")
        return {**head, "parameters": strict, "strict": True}


def _names(group: Groups) -> frozenset[str]:
    return frozenset([group] if isinstance(group, str) else group or ())


def _checked(name: str, function: Callable[..., Any], schema: Json) -> dict[str, Json]:
    """Checks that a schema which the user wrote is valid, and that whatever it lets through fits the function."""
    if not isinstance(schema, dict) or schema.get("type") != "object":
        raise ValueError(f'The parameters of {name} must be a JSON Schema with "type": "object".')
    if fault := schema_fault(schema):
        raise ValueError(f"The parameters of {name} are no valid JSON Schema: {fault}")
    try:
        for given in (schema_walk.properties(schema), schema_walk.required(schema)):
            signature(function).bind(**dict.fromkeys(given))
    except TypeError as error:
        raise ValueError(f"The parameters of {name} do not fit its function: {error}.") from error
    return schema
