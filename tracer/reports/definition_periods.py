"""The periods in which each version of a tool's definition was in use. A version that came back has several.

They are found from the sums by day. Single conversations are read only for days on which versions overlap.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from calltape.tracer.reports import tool_table
from calltape.tracer.reports.tool_table import ToolRow, ToolVersion
from calltape.tracer.store import rollup_queries
from calltape.tracer.store.database import Store
from calltape.tracer.store.queries import Filter
from calltape.tracer.store.rollup_queries import Sum
from calltape.tracer.store.tables import ANY, DAY

_MOST_READ = 2000  # conversations, after which no older day is read
_FEW_RETURNS = 5
_CHANCE = 0.001
_UNITS = (DAY, 60 * 10**9, 10**9, 10**6, 10**3)  # a filter's time is exact to the microsecond


class _Run(NamedTuple):
    """Some conversations that offer one version."""

    first_at: int
    last_at: int
    version: str
    conversations: int


@dataclass(frozen=True)
class Period:
    version: str
    first_at: int
    last_at: int
    since: int | None  # parts it from the same version's period before, if there is one
    until: int | None  # and from the one after


def periods(store: Store, where: Filter) -> list[Period]:
    """Gives the periods of the filter's tool. The one that was in use last comes first."""
    runs = sorted(_runs(store, where))
    by_version = defaultdict[str, list[_Run]](list)
    for run in runs:
        by_version[run.version].append(run)
    timeline = _Timeline(runs)
    found = (period for own in by_version.values() for period in _periods_of(own, timeline))
    return sorted(found, key=lambda period: (-period.last_at, period.version))


def figures_of(store: Store, where: Filter, row: ToolRow, period: Period) -> ToolVersion:
    """Gives the use and the faults within the period. `row` is the tool's under the same filter."""
    rows = [row]
    if period.since or period.until:
        rows = tool_table.tools(
            store, replace(where, since=period.since or where.since, until=period.until or where.until)
        )
    entries = (entry for each in rows for entry in each.versions if entry.version == period.version)
    return next(entries, ToolVersion(period.version))


def replaced(old: Sum | Period, new: Sum | Period) -> bool:
    """Whether the old one stopped in the first half of the new one's life. Two that run side by side are no change."""
    return old.first_at < new.first_at and 2 * (old.last_at - new.first_at) <= new.last_at - new.first_at


def _runs(store: Store, where: Filter) -> Iterator[_Run]:
    by_day = defaultdict[int, list[_Run]](list)
    for (day, version, symptom), n in rollup_queries.sums(store, where, "tools", ["day", "version", "symptom"]).items():
        if version and symptom == ANY:
            by_day[day].append(_Run(n.first_at, n.last_at, version, n.conversations))
    read = 0
    for day in sorted(by_day, reverse=True):
        runs = sorted(by_day[day])
        if read < _MOST_READ and any(later.first_at < earlier.last_at for earlier, later in pairwise(runs)):
            read += sum(run.conversations for run in runs)
            whole_day = replace(where, since=runs[0].first_at, until=max(run.last_at for run in runs) + 1)
            runs = list(_single_runs(store, whole_day))
        yield from runs


def _single_runs(store: Store, where: Filter) -> Iterator[_Run]:
    for version, offers in groupby(rollup_queries.offers(store, where), key=lambda offer: offer[1]):
        times = [at for at, _ in offers]
        yield _Run(times[0], times[-1], version, len(times))


class _Timeline:
    def __init__(self, runs: Sequence[_Run]) -> None:
        by_end = sorted(runs, key=lambda run: run.last_at)
        self._starts, self._ends = [run.first_at for run in runs], [run.last_at for run in by_end]
        self._started = [0, *accumulate(run.conversations for run in runs)]
        self._ended = [0, *accumulate(run.conversations for run in by_end)]

    def between(self, start: int, end: int) -> int:
        """How many conversations are sure to lie between two times."""
        return max(0, self._ended[bisect_left(self._ends, end)] - self._started[bisect_right(self._starts, start)])


def _periods_of(own: Sequence[_Run], timeline: _Timeline) -> Iterator[Period]:
    """A version that gave way a few times was replaced each time.

    One that gave way often ran side by side with another, and then only a gap too long for chance ends a period.
    """
    gaps = [timeline.between(earlier.last_at, later.first_at) for earlier, later in pairwise(own)]
    returns = sum(map(bool, gaps))
    others_share = sum(gaps) / (sum(gaps) + sum(run.conversations for run in own))
    first_at, since = own[0].first_at, None
    for (earlier, later), gap in zip(pairwise(own), gaps, strict=True):
        was_replaced = gap and (returns <= _FEW_RETURNS or returns * others_share ** (gap - 1) < _CHANCE)
        if was_replaced and (cut := _round_time_between(earlier.last_at, later.first_at)):
            yield Period(earlier.version, first_at, earlier.last_at, since, cut)
            first_at, since = later.first_at, cut
    yield Period(own[0].version, first_at, own[-1].last_at, since, None)


def _round_time_between(after: int, up_to: int) -> int | None:
    """The roundest, as whole days are summed quickest."""
    return next((time for unit in _UNITS if (time := up_to // unit * unit) > after), None)
