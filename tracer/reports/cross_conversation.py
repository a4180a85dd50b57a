"""Problems that no single conversation shows: a tool that is never called, and a rate that jumped after a change."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Annotated

import msgspec

from calltape.tracer import config
from calltape.tracer.reports import tool_table
from calltape.tracer.reports.definition_periods import replaced
from calltape.tracer.reports.proportions import z_score
from calltape.tracer.reports.symptom_table import Problem
from calltape.tracer.reports.tool_table import Rate, ToolVersion
from calltape.tracer.store import cost_sums, mute_list, queries
from calltape.tracer.store.database import Store
from calltape.tracer.store.queries import Filter
from calltape.tracer.store.rollup_queries import Sum, sums
from calltape.tracer.store.tables import ANY, FAULTY, storable_name

# One-sided p of about 0.0005: a store makes hundreds of comparisons, and a false alarm costs more than a miss.
_LEAST_Z = 3.3
_FEWEST_AFFECTED = 5


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    never_called_after: Annotated[int, msgspec.Meta(ge=1)] = 30  # conversations that offer the tool
    jump_factor: Annotated[float, msgspec.Meta(gt=1)] = 2.0


def patterns(store: Store, where: Filter, limit: int | None = 10) -> list[Problem]:
    """Finds the problems that span conversations: jumps first, and the largest of each kind first."""
    settings, mutes = config.table("problems", Settings), mute_list.read(store, [])
    timed = replace(where, timed=True)  # the order in which logs were imported is no change over time
    jumps = [*_definition_jumps(store, timed, settings), *_model_jumps(store, timed, settings)]
    found = [
        problem
        for kind in (jumps, _never_called(store, where, settings))
        for problem in sorted(kind, key=lambda problem: (-problem.conversations, problem.tool))
        if where.symptom in (ANY, problem.symptom)
        and not mutes.covers_problem(problem.symptom, problem.tool, problem.cause)
    ][:limit]
    for problem in found:
        problem.examples = queries.ids(store, problem.where, limit=3)
    return found


def _never_called(store: Store, where: Filter, settings: Settings) -> Iterator[Problem]:
    tools = tool_table.tools(store, where)
    idle = [tool for tool in tools if tool.offered >= settings.never_called_after and not tool.use.calls]
    called_elsewhere = set(map(storable_name, cost_sums.ever_called(store) if idle else ()))
    for tool in idle:
        if tool.name not in called_elsewhere:
            yield _problem(
                replace(where, tool=tool.name, symptom=ANY, offers=True),
                "no_trigger",
                "never_called",
                tool.use,
                tool.offered,
                f"{tool.name} was offered in {tool.offered:,} conversations and never called.",
                "Its description does not say when to use it, or nobody needs it.",
                "Add when to use it, with an example request, or stop sending it.",
            )


def _definition_jumps(store: Store, where: Filter, settings: Settings) -> Iterator[Problem]:
    for tool in tool_table.tools(store, where):
        for old, new in pairwise(entry for entry in tool.versions if entry.version):
            if not replaced(old.use, new.use):
                continue
            for symptom, affected in new.symptoms.items():
                if change := _version_jump(old, new, symptom, settings):
                    yield _problem(
                        replace(where, tool=tool.name, symptom=symptom, version=new.version),
                        symptom,
                        "definition_changed",
                        affected,
                        new.conversation_rate(symptom).among,
                        f"{symptom} on {tool.name} went {change} when its definition changed to {new.version}.",
                        "The new definition is harder for the model to follow.",
                        f"Compare versions {old.version} and {new.version} on the dashboard's Tools page.",
                    )


def _version_jump(old: ToolVersion, new: ToolVersion, symptom: str, settings: Settings) -> str:
    """Chance is judged by conversations, since the calls within one are not independent."""
    rates = old.conversation_rate(symptom), new.conversation_rate(symptom)
    if not _is_beyond_chance(*rates):
        return ""
    before, after = old.rate(symptom), new.rate(symptom)
    before, after = (before, after) if before.unit == after.unit else rates
    return (rise := _rise(before, after, settings)) and f"{rise} of {after.unit}s"


def _model_jumps(store: Store, where: Filter, settings: Settings) -> Iterator[Problem]:
    by_model: defaultdict[str, defaultdict[str, Sum]] = defaultdict(lambda: defaultdict(Sum))
    for (model, symptom), n in sums(store, where, "symptoms", ["model", "symptom"]).items():
        by_model[model][symptom] = n
    for after, new in sorted(by_model.items()):
        predecessors = _predecessors(new[ANY], {model: counts[ANY] for model, counts in by_model.items()})
        for symptom in sorted(new.keys() - {ANY, FAULTY}) if predecessors else ():
            # Where a router and a main model were replaced together, only a rise over both is a jump.
            before = max(
                predecessors, key=lambda m: by_model[m][symptom].conversations / by_model[m][ANY].conversations
            )
            old = by_model[before]
            was, now = (Rate(n[symptom].conversations, n[ANY].conversations, "conversation") for n in (old, new))
            if _is_beyond_chance(was, now) and (change := _rise(was, now, settings)):
                yield _problem(
                    replace(where, model=after, symptom=symptom),
                    symptom,
                    "model_changed",
                    new[symptom],
                    new[ANY].conversations,
                    f"{symptom} went {change} when the model changed from {before} to {after}.",
                    "The new model reads the same prompt and definitions differently.",
                    f"To confirm it, fork an example with {before} as its model.",
                )


def _predecessors(new: Sum, models: dict[str, Sum]) -> list[str]:
    """Of the models that a new one replaced, gives those that were last in use."""
    ends = {model: old.last_at for model, old in models.items() if replaced(old, new)}
    return sorted(model for model, last_at in ends.items() if last_at == max(ends.values()))


def _is_beyond_chance(before: Rate, after: Rate) -> bool:
    z = z_score(before.affected, before.among, after.affected, after.among)
    return after.affected >= _FEWEST_AFFECTED and z >= _LEAST_Z


def _rise(before: Rate, after: Rate, settings: Settings) -> str:
    """Describes a rise in a rate, if it is large. Otherwise it gives nothing."""
    is_large = after.share >= settings.jump_factor * before.share
    return f"from {before.share:.1%} to {after.share:.1%}" if is_large else ""


def _problem(where: Filter, symptom: str, cause: str, n: Sum, of: int, message: str, why: str, remedy: str) -> Problem:
    affected = min(n.conversations, of)
    counts = (affected, 0, n.findings, affected / of, n.first_at, n.last_at)
    return Problem(symptom, where.tool, cause, *counts, message, why, remedy, [], where)
