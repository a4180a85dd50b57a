"""Intercepts the functions behind offered tools in a program that has named none.

Finding a function proves nothing: another may share its name. Only a run that really passes through counts as
`discovered`; any other is inferred later, from its result message.
"""

import weakref
from collections.abc import Collection
from types import FunctionType
from typing import Any

from calltape.tracer.capture.session import tool_registry
from calltape.tracer.capture.session.live_conversation import current, place
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.tools import code_patch, function_search
from calltape.tracer.capture.tools.function_search import Found
from calltape.tracer.capture.tools.indirect import IndirectTools
from calltape.tracer.capture.tools.wrapper import HeldTool, Tool, left_behind
from calltape.tracer.model import Json

_DIVERSION = "__calltape_diversion__"
_in_heap: "dict[str, weakref.WeakSet[FunctionType]]" = {}
indirect = IndirectTools(lambda name, function: _divert(name, function, None))


class _Diversion:
    """Takes the calls of one function. It may serve several tools, as a method of their common class does."""

    def __init__(self, function: FunctionType) -> None:
        self._function, self.original = function, code_patch.copy_of(function)
        self.tools: dict[str, Tool] = {}
        self.owners: dict[int, str] = {}  # by the id of a tool object or class, its name
        self.shared: set[str] = set()  # the names that it serves for any object
        function_search.originals.add(self.original)
        vars(function)[_DIVERSION] = self
        code_patch.divert(function, self)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        original, function = self.original, self._function  # the program may have given it other defaults since
        original.__defaults__, original.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        owned = self.owners.get(id(args[0])) or self.owners.get(id(type(args[0]))) if args else None
        names = [owned] if owned else sorted(self.shared)
        if not names or place.get().tool in names:
            return self.original(*args, **kwargs)
        return self.tools[names[0] if len(names) == 1 else _meant(names, args, kwargs)](args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return left_behind(self.original.__name__)


def _meant(names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Picks which of several tools a function is running: the one that it is told, else one whose call is open."""
    from calltape.tracer.capture.session.live_round import own_conversation

    told = (value for value in (*args, *kwargs.values()) if type(value) is str and value in names)
    own = current() or own_conversation()
    asked = (c.call.name for c in (own.calls if own else ()) if not c.taken and c.call.name in names)
    return next(told, None) or next(asked, names[0])


def intercept(names: Collection[str]) -> dict[str, Json]:
    """Intercepts the functions of these tools, and returns the signatures of those that it reached everywhere.

    Call it while the program's request is under way, since the search starts from the program's frames.
    """
    seen: dict[int, object] = {}
    found = list(function_search.from_frames(names, seen))
    named = {name: tool.function for name in names if (tool := tool_registry.named.get(name))}
    found += [Found(name, function) for name, function in named.items() if type(function) is FunctionType]
    if missing := {name for name in {*names} - {one.name for one in found} if not tool_registry.is_known(name)}:
        found += _elsewhere(missing, seen.values())
    signatures = {name: tool.parameters.described() for name in names if (tool := tool_registry.named.get(name))}
    with runtime.lock:
        for one in found:
            if one.function and (tool := _divert(one.name, one.function, one.owner)):
                signatures.setdefault(one.name, tool.parameters.described())
    out_of_reach = {one.name for one in found if not one.function}
    reached = {name: signature for name, signature in signatures.items() if name not in out_of_reach}
    return reached | tool_registry.adapted_among(names)


def _elsewhere(names: set[str], seen: Collection[object]) -> list[Found]:
    """Looks among all of the user's functions, once for each name, and then watches for the tools that have none."""
    new = names - _in_heap.keys()
    functions = {*function_search.own_functions(seen), *(function_search.in_heap() if new else ())}
    with runtime.lock:
        found = [Found(function.__name__, function) for function in functions if function.__name__ in names]
        found += [Found(name, function) for name in names for function in _in_heap.get(name, ())]
        found += [one for one in indirect.imported if one.name in names]
        if missing := names - {one.name for one in found}:
            indirect.names.read_tables(seen, missing)
            found += indirect.computed(missing, functions)
        if missing := names - {one.name for one in found}:
            indirect.watch(missing, functions)
        for name in new:
            _in_heap[name] = weakref.WeakSet(one.function for one in found if one.name == name and one.function)
    return found


def _divert(name: str, function: FunctionType, owner: object) -> Tool | None:
    if function in function_search.originals:
        return None
    held, diversion = vars(function).get(tool_registry.WRAPS), code_patch.handler_of(function)
    if isinstance(held, HeldTool) and (held.tool is diversion or function.__globals__ is vars(code_patch)):
        # Its name here may differ from the one it was given.
        return held.tool if held.tool.name == name else _rename(held.tool, name)
    if not isinstance(diversion, _Diversion):
        diversion = _Diversion(function)
    if name not in diversion.tools:
        diversion.tools[name] = Tool(name, diversion.original, "discovered")
    if owner is None:
        diversion.shared.add(name)
    else:
        diversion.owners[id(owner)] = name
    return diversion.tools[name]


def _rename(tool: Tool, name: str) -> Tool:
    tool.name, tool_registry.named[name] = name, tool
    return tool
