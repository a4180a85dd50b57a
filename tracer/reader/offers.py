"""Works out which tools each round offers: those of its request, as the history has added to them or withdrawn them."""

from collections.abc import Iterable
from dataclasses import dataclass

from calltape.tracer.model import Json, ToolDefinition
from calltape.tracer.providers.base import Provider


@dataclass(frozen=True, slots=True)
class ToolChanges:
    """What a history has done to the tools on offer."""

    added: tuple[Json, ...] = ()  # declarations
    withdrawn: frozenset[str] = frozenset()  # names

    def after(self, provider: Provider, items: Iterable[Json]) -> "ToolChanges":
        added: list[Json] = []
        switched: dict[str, bool] = {}
        for item in items:
            added += provider.declared_by(item)
            switched.update(provider.switched_by(item))
        if not (added or switched):
            return self
        withdrawn = frozenset(name for name in (*self.withdrawn, *switched) if not switched.get(name))
        return ToolChanges((*self.added, *added), withdrawn)


class Offers:
    """Reads offers, and gives the very same tuple for the same offer in a row."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._latest: tuple[list[Json], ToolChanges] = [], ToolChanges()
        self._tools: tuple[ToolDefinition, ...] = ()

    def tools(self, declarations: list[Json], changes: ToolChanges) -> tuple[ToolDefinition, ...]:
        if (declarations, changes) != self._latest:
            self._latest = declarations, changes
            added = {_identity(tool): tool for tool in self._read(changes.added)}
            kept = (tool for tool in self._read(declarations) if _identity(tool) not in added)
            self._tools = tuple(tool for tool in (*kept, *added.values()) if tool.name not in changes.withdrawn)
        return self._tools

    def _read(self, declarations: Iterable[Json]) -> list[ToolDefinition]:
        return [tool for raw in declarations for tool in self._provider.definitions(raw)]


def _identity(tool: ToolDefinition) -> tuple[str, str]:
    return tool.namespace, tool.name
