"""Reports across conversations: the symptom table, problems and tools. Their cost does not grow with the store."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from calltape.tracer.model import Finding, Recording, ToolDefinition
from calltape.tracer.reader.conversation import read
from calltape.tracer.redaction.masking import project_redactor
from calltape.tracer.reports.retrieval import masked_recordings
from calltape.tracer.store import mute_list, queries, rollup_rows
from calltape.tracer.store.database import Store
from calltape.tracer.store.queries import Filter
from calltape.tracer.store.rollup_queries import Sum, sums
from calltape.tracer.store.tables import ANY, FAULTY
from calltape.tracer.symptoms import catalogue

_EXAMPLES = 3


@dataclass
class SymptomRow:
    symptom: str
    conversations: int
    certain: int  # conversations where a finding is certain
    suspected: int  # the others
    findings: int
    rate: float  # of the conversations that the filter leaves
    first_seen: int
    last_seen: int
    likely_cause: str
    check: str


@dataclass
class SymptomTable:
    conversations: int
    faulty: int
    rows: list[SymptomRow]


@dataclass
class Day:
    day: date  # in UTC
    conversations: int = 0
    faulty: int = 0
    symptoms: dict[str, int] = field(default_factory=dict)  # conversations affected


@dataclass
class Problem:
    """The findings that share a symptom, a tool and a cause; or something that shows only across conversations."""

    symptom: str
    tool: str
    cause: str
    conversations: int
    certain: int
    findings: int
    rate: float  # of the conversations that the filter leaves; without a tool in it, of those that offer this one
    first_seen: int
    last_seen: int
    message: str  # of the latest example
    likely_cause: str
    remedy: str
    examples: list[str]  # conversation ids, newest first
    where: Filter  # selects its conversations

    @property
    def among(self) -> int:
        """The conversations that `rate` is a share of."""
        return round(self.conversations / self.rate) if self.rate else self.conversations


@dataclass
class ToolVersion:
    version: str  # empty where the tool was called without being offered
    use: Sum = field(default_factory=Sum)  # its `conversations` offer or call the tool
    faulty: int = 0
    symptoms: dict[str, int] = field(default_factory=dict)  # conversations affected
    certain: set[str] = field(default_factory=set)  # the symptoms of which a finding is certain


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


def symptom_table(store: Store, where: Filter) -> SymptomTable:
    """Gives a row for each symptom that was seen: commonest first, and a cause before its effects."""
    found = {key[0]: amount for key, amount in sums(store, where, "symptoms", ["symptom"]).items()}
    total, faulty = found.pop(ANY, Sum()).conversations, found.pop(FAULTY, Sum()).conversations
    rows = [
        SymptomRow(
            symptom,
            n.conversations,
            n.certain,
            n.conversations - n.certain,
            n.findings,
            n.conversations / max(total, n.conversations),
            n.first_at,
            n.last_at,
            catalogue.entry(symptom).likely_cause,
            catalogue.entry(symptom).check,
        )
        for symptom, n in found.items()
    ]
    rows.sort(key=lambda row: (-row.conversations, -row.certain, -found[row.symptom].roots, row.symptom))
    return SymptomTable(total, faulty, rows)


def days(store: Store, where: Filter) -> list[Day]:
    """Gives the days that have a conversation, oldest first."""
    found: dict[int, Day] = {}
    for (number, symptom), n in sorted(sums(store, where, "symptoms", ["day", "symptom"]).items()):
        day = found.setdefault(number, Day(date(1970, 1, 1) + timedelta(days=int(number))))
        if symptom == ANY:
            day.conversations = n.conversations
        elif symptom == FAULTY:
            day.faulty = n.conversations
        else:
            day.symptoms[symptom] = n.conversations
    return list(found.values())


def problems(store: Store, where: Filter, limit: int | None = 10) -> list[Problem]:
    """Groups of findings, commonest root causes first; of one symptom if the filter names it. See also `patterns`."""
    mutes = mute_list.read(store, [])
    groups = [
        (key, n)
        for key, n in sums(store, where, "problems", ["symptom", "tool", "cause"]).items()
        if where.symptom in (ANY, key[0]) and not mutes.covers_problem(*key)
    ]
    groups.sort(key=lambda group: (-group[1].roots, -group[1].conversations, -group[1].certain, group[0]))
    totals = {ANY: sums(store, where, "symptoms", ["symptom"]).get((ANY,), Sum())}
    by_tool = {} if where.tool else sums(store, where, "tools", ["tool", "symptom"])
    totals.update((tool, n) for (tool, kind), n in by_tool.items() if not kind)
    found = []
    for (symptom, tool, cause), n in groups[:limit]:
        selecting = replace(where, symptom=symptom, tool=tool, cause=cause)
        examples = queries.ids(store, selecting, limit=_EXAMPLES)
        latest = _latest_finding(store, examples[:1], (symptom, tool, cause))
        texts = (latest.message, latest.likely_cause, latest.remedy) if latest else ("", "", "")
        rate = n.conversations / max(totals.get(ANY if where.tool else tool, n).conversations, n.conversations)
        counts = (n.conversations, n.certain, n.findings, rate, n.first_at, n.last_at)
        found.append(Problem(symptom, tool, cause, *counts, *texts, examples, selecting))
    return found


def _latest_finding(store: Store, ids: list[str], problem: rollup_rows.ProblemKey) -> Finding | None:
    findings = (finding for summary in queries.summaries(store, ids) for finding in summary.findings)
    return next((finding for finding in findings if rollup_rows.problem_of(finding) == problem), None)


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
            entry.symptoms[symptom] = n.conversations
            entry.certain.update([symptom] if n.certain else [])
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
