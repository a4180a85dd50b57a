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
_ERROR, _RETRY = "Error:\n", "Now let's retry"
_ALWAYS_OFFERED = "final_answer"
_LONGEST_LIST = 2**20


def reread(steps: Sequence[Round], runs: Sequence[ToolRun]) -> None:
    """Changes `messages` where they hold calls that were seen to run. Each message keeps its `raw`."""
    if not _is_smolagents(steps):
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


def pair_errors(steps: Sequence[Round], runs: Sequence[ToolRun]) -> None:
    """Gives a failed step's calls their result. Its calls are not repeated, and its error joins the last message."""
    if not _is_smolagents(steps):
        return
    worked = {run.call_id for run in runs if not run.error}
    for asked, step in pairwise(steps):
        before, now = (each.messages[-1] if each.messages else Message("") for each in (asked, step))
        _, found, error = now.text.rpartition(_ERROR)
        if found and _RETRY in error and now != before and not any(asked.results):
            failed = (ToolResult(call.id, found + error, is_error=True) for call in asked.calls)
            asked.results = [None if result.call_id in worked else result for result in failed]


def _is_smolagents(steps: Sequence[Round]) -> bool:
    return any(tool.name == _ALWAYS_OFFERED for step in steps[:1] for tool in step.tools)


def _read(said: Message, seen: Message, calls: dict[str, ToolCall], outputs: dict[str, object]) -> list[Message]:
    words, _, listed = said.text.rpartition(_CALLS)
    ids = _ids_in(listed)
    if not ids or not all(name in calls for name in ids):
        return [said, seen]
    observed, _, later = seen.text.removeprefix(_RESULTS).partition(f"\n{_ERROR}")
    if _RETRY not in later:  # otherwise a later step has failed, and its error is no part of these results
        observed, later = seen.text.removeprefix(_RESULTS), ""
    lines, results = observed.split("\n"), []
    for name in ids:
        output = outputs[name]
        count = len(lines) if name == ids[-1] else output.strip().count("\n") + 1 if isinstance(output, str) else 1
        results.append(ToolResult(name, "\n".join(lines[:count])))
        lines = lines[count:]
    return [
        replace(said, text=words.strip(), calls=tuple(calls[name] for name in ids)),
        replace(seen, role="tool", text=later and _ERROR + later, results=tuple(results)),
    ]


def _ids_in(listed: str) -> list[str]:
    try:
        return [as_text(call.get("id")) for call in as_dicts(ast.literal_eval(listed[:_LONGEST_LIST]))]
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return []
