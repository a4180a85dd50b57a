"""What one diagnosed conversation adds to the counts. Pure.

A mark is keyed by tool, symptom and cause, where ANY leaves one open. So a conversation marks: itself; each tool that
it offers or calls; each symptom, and FAULTY, alone and by tool; and each problem, which has all three. A problem that
is about no tool has ANY there. Every mark counts the conversation once. Forks and muted findings leave no mark.
"""

import hashlib
from collections import Counter, defaultdict

from calltape.tracer.formats.jsontext import dumps
from calltape.tracer.model import Conversation, Finding, ToolDefinition
from calltape.tracer.store.tables import ANY, FAULTY, storable_name

Facets = tuple[str, str, str, str]  # tool, symptom, cause, the version of the tool's definition
ProblemKey = tuple[str, str, str]  # symptom, tool, cause


def problem_of(finding: Finding) -> ProblemKey:
    return storable_name(finding.symptom), storable_name(finding.tool), storable_name(finding.cause or "other")


def version_of(tool: ToolDefinition) -> str:
    """Names a definition by what the model sees of it, in whichever API's spelling."""
    seen = [tool.name, tool.description, tool.parameters, tool.strict]
    return hashlib.sha256(dumps(seen, sort_keys=True)).hexdigest()[:8]


def offered(conversation: Conversation) -> dict[str, ToolDefinition]:
    """By name, the last definition of each tool."""
    tool_lists = {id(step.tools): step.tools for step in conversation.steps}
    return {storable_name(tool.name): tool for tools in tool_lists.values() for tool in tools if tool.name}


def marks_of(conversation: Conversation) -> dict[Facets, Counter[str]]:
    if conversation.scope.source == "fork":
        return {}
    versions = {name: version_of(tool) for name, tool in offered(conversation).items() if tool.kind != "provider"}
    marks: defaultdict[tuple[str, str, str], Counter[str]] = defaultdict(lambda: Counter(conversations=1))
    marks.update(((name, ANY, ANY), Counter(conversations=1)) for name in (ANY, *versions))
    _count_calls(conversation, marks)
    for finding in conversation.findings:
        if not finding.muted:
            symptom, tool, cause = problem_of(finding)
            wider = {(name, kind, ANY) for name in (ANY, tool) for kind in (ANY, FAULTY, symptom)}
            for key in (*wider, (tool, symptom, cause)):
                marks[key]["findings"] += 1
                marks[key]["certain"] |= finding.confidence == "certain"
                marks[key]["roots"] |= finding.caused_by is None
    return {(*key, versions.get(key[0], ANY)): counts for key, counts in marks.items()}


def _count_calls(conversation: Conversation, marks: defaultdict[tuple[str, str, str], Counter[str]]) -> None:
    reported = {(f.round, f.call_index) for f in conversation.findings if f.symptom == "tool_error"}
    for this in conversation.rounds:
        runs = {run.call_index: run for run in this.tool_runs}
        for index, call in enumerate(this.calls):
            run = runs.get(index)
            counts = Counter(calls=1, errors=int(bool(run and run.error) or (this.number, index) in reported))
            if run and run.started_at is not None and run.ended_at is not None:
                counts.update(timed_runs=1, run_microseconds=max(0, run.ended_at - run.started_at) // 1000)
            for name in {ANY, storable_name(call.name)}:
                marks[name, ANY, ANY].update(counts)
