"""Reports across conversations: the symptom table and problems. Their cost does not grow with the store."""

from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from calltape.tracer.model import Finding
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
