"""Reads the calls and results that smolagents writes into its history as text.

It repeats a reply as `Calling tools:` and a Python list, and sends the results as one `Observation:`, joined by line
breaks in the order of that list. Read as calls and results, they can be paired, diagnosed and judged like any others.
"""

import ast
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from calltape.tracer.jsontext import as_dicts, as_text
from calltape.tracer.model import Message, Round, ToolCall, ToolResult, ToolRun

_CALLS, _RESULTS = "Calling tools:\n", "Observation:\n"
_ALWAYS_OFFERED = "final_answer"
_LONGEST_LIST = 2**20


def reread(steps: Sequence[Round], runs: Sequence[ToolRun]) -> None:
    """Changes `messages` where they hold calls that were seen to run. Each message keeps its `raw`."""
    if not any(tool.name == _ALWAYS_OFFERED for step in steps[:1] for tool in step.tools):
        return
    outputs = {run.call_id: run.output for run in runs if run.call_id}
    calls = {call.id: call for step in steps for call in step.calls if call.id and call.id in outputs}
    known: dict[tuple[int, int], list[Message]] = {}
    for step in steps:
        messages = list(step.messages)
        for index, (said, seen) in enumerate(pairwise(step.messages)):
            if seen.role == "user" and seen.text.startswith(_RESULTS) and said.role == "assistant":
                if (key := (id(said.raw), id(seen.raw))) not in known:
                    known[key] = _read(said, seen, calls, outputs)
                messages[index : index + 2] = known[key]
        if known:
            step.messages = tuple(messages)


def _read(said: Message, seen: Message, calls: dict[str, ToolCall], outputs: dict[str, object]) -> list[Message]:
    words, _, listed = said.text.rpartition(_CALLS)
    ids = _ids_in(listed)
    if not ids or not all(name in calls for name in ids):
        return [said, seen]
    lines, results = seen.text.removeprefix(_RESULTS).split("\n"), []
    for name in ids:
        output = outputs[name]
        count = len(lines) if name == ids[-1] else output.strip().count("\n") + 1 if isinstance(output, str) else 1
        results.append(ToolResult(name, "\n".join(lines[:count])))
        lines = lines[count:]
    return [
        replace(said, text=words.strip(), calls=tuple(calls[name] for name in ids)),
        replace(seen, role="tool", text="", results=tuple(results)),
    ]


def _ids_in(listed: str) -> list[str]:
    try:
        return [as_text(call.get("id")) for call in as_dicts(ast.literal_eval(listed[:_LONGEST_LIST]))]
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return []
