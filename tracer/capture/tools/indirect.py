"""Reaches the tools that have no function under their name: by a computed name, a later import or a dispatcher.

A run that was seen in one of the last two ways says so in `via`, as "import:PATH:FUNCTION" or
"dispatcher:PATH:FUNCTION". A replay stands in there, and nowhere else that merely looks like it.
"""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, ModuleType

from calltape.tracer.capture.session import live_round
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.tools import computed_names, dispatchers, function_search, late_imports
from calltape.tracer.capture.tools.wrapper import Tool
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import ToolRun
from calltape.tracer.user_code import user_frames

_IMPORT = "import"
_ENTRIES = ("run", "execute", "main", "call", "invoke", "handle", "handler")  # of a module that is named for its tool


@dataclass
class IndirectTools:
    divert: Callable[[str, FunctionType], Tool | None]
    reached: set[str] = field(default_factory=set)  # in a replay, the tools whose dispatcher is stood in for
    imported: list[function_search.Found] = field(default_factory=list)  # the functions that came late
    names: computed_names.ComputedNames = field(default_factory=computed_names.ComputedNames)
    _missing: set[str] = field(default_factory=set)
    _recorded: dict[str, str] = field(default_factory=dict)  # by tool, its `via` on the tape; empty for its function
    _only_raised: set[str] = field(default_factory=set)
    _root: Path = Path()

    def expect(self, runs: Iterable[ToolRun]) -> None:
        """Tells a replay where its tapes' runs were seen. One that worked says more than one that raised."""
        self._root = Path.cwd()
        for run in sorted(runs, key=lambda run: not run.error):
            self._recorded[run.name] = run.via
            (self._only_raised.add if run.error else self._only_raised.discard)(run.name)

    def computed(self, names: Collection[str], functions: Collection[FunctionType]) -> list[function_search.Found]:
        for frame in user_frames():
            self.names.read_code(frame.f_code, frame.f_globals)
        for function in functions:
            self.names.read_code(function.__code__, function.__globals__)
        return self.names.find(names, functions)

    def watch(self, names: Collection[str], functions: Iterable[FunctionType]) -> None:
        """Watches for these tools in the functions that may dispatch them, and in each module that is yet to come."""
        self._missing.update(names)
        late_imports.watch(self._on_import)
        for function in functions:
            is_recorded = function_search.via_of(dispatchers.KIND, function) in self._recorded.values()
            if (is_recorded or dispatchers.may_dispatch(function, names)) and (dispatcher := dispatchers.of(function)):
                dispatcher.watched.update(names)
                if runtime.replaying:
                    stood_in = {name for name in names if self._stands_in_at(dispatcher, name)}
                    dispatcher.proven |= stood_in
                    dispatcher.suspect |= self._only_raised.intersection(names) - stood_in
                    self.reached |= stood_in

    def _stands_in_at(self, dispatcher: dispatchers.Dispatcher, name: str) -> bool:
        """A tool that never ran is taken to go where the others went, or else through code that names it."""
        if name in self._recorded:
            return self._recorded[name] == dispatcher.via
        if known := [via for via in self._recorded.values() if via.startswith(dispatchers.KIND)]:
            return dispatcher.via in known
        return not self._is_to_be_imported(name) and name in dispatchers.texts_in(dispatcher.original)

    def will_reach(self, name: str) -> bool:
        return name in self.reached or self._is_to_be_imported(name)

    def _is_to_be_imported(self, name: str) -> bool:
        """Whether a file that the recording imported late, and that is not loaded yet, still defines the function."""
        own = self._recorded.get(name)
        for via in self._recorded.values() if own is None else [own]:
            kind, _, rest = via.partition(":")
            path, _, function = rest.rpartition(":")
            wanted = function.rpartition(".")[2] if own or kind == dispatchers.KIND else name
            if path.endswith(".py") and path not in runtime.sources.current(runtime.redactor):
                with suppress(OSError, ValueError):
                    if re.search(rf"\bdef {re.escape(wanted)}\(", (self._root / path).read_text("utf-8")):
                        return True
        return False

    def _on_import(self, module: ModuleType) -> None:
        if not runtime.outbox:
            return
        with suppress_internal_errors("a tool's function"), runtime.lock:
            functions = list(late_imports.functions_of(module))
            found = [function_search.Found(f.__name__, f) for f in functions if f.__name__ in self._missing]
            found += self.computed(self._missing - {one.name for one in found}, functions)
            found += _entry_of(module, functions, self._missing - {one.name for one in found})
            for one in found:
                if one.function and (tool := self.divert(one.name, one.function)):
                    tool.via = function_search.via_of(_IMPORT, one.function)
                    if conversation := live_round.own_conversation():
                        conversation.describe({one.name: tool.parameters.described()})
            self.imported.extend(one for one in found if one.function)
            self.watch(self._missing - {one.name for one in found}, functions)


def _entry_of(module: ModuleType, functions: list[FunctionType], names: set[str]) -> list[function_search.Found]:
    """Finds the function that runs a module which is named for its tool."""
    entries = [function for entry in _ENTRIES for function in functions if function.__name__ == entry]
    own = computed_names.bare(module.__name__.rpartition(".")[2])
    return [function_search.Found(name, entries[0]) for name in names if entries and computed_names.bare(name) == own]
