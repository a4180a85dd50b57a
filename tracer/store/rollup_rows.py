"""What one diagnosed conversation adds to the counts. Pure.

A mark is keyed by tool, symptom and cause, where ANY leaves one open. So a conversation marks: itself; each tool that
it offers or calls; each symptom, and FAULTY, alone and by tool; and each problem, which has all three. A problem that
is about no tool has ANY there. Every mark counts the conversation once. Forks and muted findings leave no mark.
It counts as `involved` too, unless its tool was only offered. The `calls` of a symptom's mark are those that have it.

The `overall` marks count all its rounds. Where these share one model, they are that model's marks too. Otherwise each
model has marks of its own beside them, for its rounds alone.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Conversation, Finding, Round, ToolDefinition
from calltape.tracer.store.tables import ANY, FAULTY, storable_name

ProblemKey = tuple[str, str, str]  # symptom, tool, cause
_Counts = defaultdict[tuple[str, str, str], Counter[str]]  # by tool, symptom and cause


class Facets(NamedTuple):
    tool: str
    symptom: str
    cause: str
    version: str  # of the tool's definition
    model: str
    overall: bool


def problem_of(finding: Finding) -> ProblemKey:
    return storable_name(finding.symptom), storable_name(finding.tool), storable_name(finding.cause or "other")


def version_of(tool: ToolDefinition) -> str:
    """Names a definition by what the model sees of it, in whichever API's spelling."""
    seen = [tool.name, tool.description, tool.parameters, tool.strict]
    return hashlib.sha256(dumps(seen, sort_keys=True)).hexdigest()[:8]


def offered(steps: Sequence[Round]) -> dict[str, ToolDefinition]:
    """Gives the last definition of each tool, by its name."""
    tool_lists = {id(step.tools): step.tools for step in steps}
    return {storable_name(tool.name): tool for tools in tool_lists.values() for tool in tools if tool.name}


def steps_by_model(conversation: Conversation) -> dict[str, list[Round]]:
    """Groups by model. Rounds that name no model are under ANY."""
    found = defaultdict[str, list[Round]](list)
    for step in conversation.steps:
        found[storable_name(step.model)].append(step)
    return found


def marks_of(conversation: Conversation) -> dict[Facets, Counter[str]]:
    if conversation.scope.source == "fork":
        return {}
    by_model = steps_by_model(conversation)
    if len(by_model) < 2:
        return _marks(conversation.steps, conversation.findings, next(iter(by_model), ANY), overall=True)
    marks = _marks(conversation.steps, conversation.findings, ANY, overall=True)
    model_of = {step.number: model for model, steps in by_model.items() for step in steps}
    findings = defaultdict[str, list[Finding]](list)
    for finding in conversation.findings:
        findings[model_of.get(finding.round, ANY)].append(finding)
    for model in by_model.keys() - {ANY}:
        marks |= _marks(by_model[model], findings[model], model, overall=False)
    return marks


def _marks(steps: list[Round], findings: list[Finding], model: str, *, overall: bool) -> dict[Facets, Counter[str]]:
    versions = {name: version_of(tool) for name, tool in offered(steps).items() if tool.kind != "provider"}
    marks: _Counts = defaultdict(lambda: Counter(conversations=1))
    marks.update(((name, ANY, ANY), Counter(conversations=1)) for name in (ANY, *versions))
    _count_calls(steps, findings, marks)
    faulty_calls = defaultdict[tuple[str, str], set[object]](set)  # a call may have several findings
    for finding in findings:
        if not finding.muted:
            symptom, tool, cause = problem_of(finding)
            wider = {(name, kind, ANY) for name in (ANY, tool) for kind in (ANY, FAULTY, symptom)}
            for key in (*wider, (tool, symptom, cause)):
                marks[key]["findings"] += 1
                marks[key]["certain"] |= finding.confidence == "certain"
                marks[key]["roots"] |= finding.caused_by is None
            if finding.call_index is not None or finding.call_id:
                faulty_calls[tool, symptom].add((finding.round, finding.call_index, finding.call_id))
    for (tool, symptom), calls in faulty_calls.items():
        marks[tool, symptom, ANY]["calls"] = len(calls)
    for (tool, _, _), counts in marks.items():
        counts["involved"] = int(tool == ANY or bool(counts["calls"] or counts["findings"]))
    return {Facets(*key, versions.get(key[0], ANY), model, overall): counts for key, counts in marks.items()}


def _count_calls(steps: list[Round], findings: list[Finding], marks: _Counts) -> None:
    reported = {(f.round, f.call_index) for f in findings if f.symptom == "tool_error"}
    for step in steps:
        runs = {run.call_index: run for run in step.tool_runs}
        for index, call in enumerate(step.calls):
            run = runs.get(index)
            counts = Counter(calls=1, errors=int(bool(run and run.error) or (step.number, index) in reported))
            if run and run.started_at is not None and run.ended_at is not None:
                counts.update(timed_runs=1, run_microseconds=max(0, run.ended_at - run.started_at) // 1000)
            for name in {ANY, storable_name(call.name)}:
                marks[name, ANY, ANY].update(counts)
