"""Each tool's use and faults, by version of its definition. The cost does not grow with the store."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from calltape.tracer.model import Recording, ToolDefinition
from calltape.tracer.reader.conversation import read
from calltape.tracer.redaction.masking import project_redactor
from calltape.tracer.reports.retrieval import masked_recordings
from calltape.tracer.store import queries, rollup_rows
from calltape.tracer.store.database import Store
from calltape.tracer.store.queries import Filter
from calltape.tracer.store.rollup_queries import Sum, sums
from calltape.tracer.store.tables import ANY, FAULTY
from calltape.tracer.symptoms import catalogue

# A symptom with one of these traits is a fault of a single call, or of its result.
_OF_A_CALL: set[catalogue.Trait] = {"invalid_call", "quotes_id", "quotes_result"}


class Rate(NamedTuple):
    affected: int
    among: int
    unit: Literal["call", "conversation"]

    @property
    def share(self) -> float:
        return self.affected / self.among if self.among else 0.0


@dataclass
class ToolVersion:
    version: str  # empty where the tool was called without being offered
    use: Sum = field(default_factory=Sum)  # its `conversations` offer or call the tool
    faulty: int = 0
    symptoms: dict[str, Sum] = field(default_factory=dict)

    def rate(self, symptom: str) -> Rate:
        """Gives the symptom's rate among the chances that it had: the calls, for a fault of a call."""
        found = self.symptoms.get(symptom, Sum())
        is_of_calls = found.calls or not found.findings  # an invalid schema, for one, is found with no call
        if is_of_calls and _OF_A_CALL.intersection(catalogue.entry(symptom).traits):
            return Rate(found.calls, max(self.use.calls, found.calls), "call")  # a history may show earlier calls
        return self.conversation_rate(symptom)

    def conversation_rate(self, symptom: str) -> Rate:
        """A call can be missed wherever the tool is offered. Any other fault needs the tool to be involved."""
        traits = catalogue.entry(symptom).traits
        is_missed_call = "fixed_by_a_call" in traits and not _OF_A_CALL.intersection(traits)
        among = self.use.conversations if is_missed_call else self.use.involved
        return Rate(self.symptoms.get(symptom, Sum()).conversations, among, "conversation")


@dataclass
class ToolRow:
    name: str
    versions: list[ToolVersion]  # oldest first
    offered: int
    use: Sum
    faulty: int

    @property
    def latest(self) -> str:
        """The version that was offered last, which after a rollback is not the newest."""
        offered = (entry for entry in self.versions if entry.version)
        return max(offered, key=lambda entry: entry.use.last_at, default=ToolVersion("")).version

    @property
    def mean_seconds(self) -> float | None:
        return self.use.run_microseconds / self.use.timed_runs / 1e6 if self.use.timed_runs else None


def tools(store: Store, where: Filter) -> list[ToolRow]:
    """Gives a row for each tool: those with the most faulty conversations first, then the most called."""
    found: defaultdict[str, dict[str, ToolVersion]] = defaultdict(dict)
    for (name, version, symptom), n in sums(store, where, "tools", ["tool", "version", "symptom"]).items():
        entry = found[name].setdefault(version, ToolVersion(version))
        if symptom == ANY:
            entry.use = n
        elif symptom == FAULTY:
            entry.faulty = n.conversations
        else:
            entry.symptoms[symptom] = n
    rows = []
    for name, by_version in found.items():
        row = ToolRow(name, sorted(by_version.values(), key=lambda entry: entry.use.first_at), 0, Sum(), 0)
        for entry in row.versions:
            row.use.add(entry.use)
            row.offered += entry.use.conversations if entry.version else 0
            row.faulty += entry.faulty
        rows.append(row)
    return sorted(rows, key=lambda row: (-row.faulty, -row.use.calls, row.name))


def definition(store: Store, tool: str, version: str) -> ToolDefinition | None:
    """Reads a version of a tool's definition from the latest conversation that offered it."""
    latest = queries.ids(store, Filter(tool=tool, version=version), limit=1)
    for _, found in masked_recordings(store, latest, project_redactor()):
        if isinstance(found, Recording):
            return rollup_rows.offered(read(found).steps).get(tool)
    return None
