"""The rules on the project's own cases.   python -m benchmarks.written [--errors]

A file in cases/ lists its cases under the symptoms that they show, or under `sound`. A case names a kit of tools.toml,
and then gives its messages: "> tool" or "> tool {arguments}" is a call, "< text" is its result, and the others are the
user's and the model's in turn.
"""

import argparse
import json
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.accuracy import share, symptoms

FOLDER = Path(__file__).with_name("cases")
BATCHES = ("first", "second", "third", "fourth", "fifth", "sixth")
_KITS: dict[str, dict[str, list[str]]] = tomllib.loads((FOLDER / "tools.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Case:
    expected: frozenset[str]
    tools: list[dict[str, Any]]
    messages: list[dict[str, Any]]
    lines: list[str]


def cases(batch: str) -> Iterator[Case]:
    for label, listed in tomllib.loads((FOLDER / f"{batch}.toml").read_text("utf-8")).items():
        for kit, *lines in listed:
            tools = [_definition(name, *spec) for name, spec in _KITS[kit].items()]
            yield Case(frozenset(label.split()) - {"sound"}, tools, list(_messages(kit, lines)), lines)


def _definition(name: str, description: str, *parameters: str) -> dict[str, Any]:
    properties = {parameter.rstrip("?"): {"type": "string"} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": [p for p in parameters if p in properties]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def _messages(kit: str, lines: list[str]) -> Iterator[dict[str, Any]]:
    role = "user"
    for number, line in enumerate(lines):
        if line.startswith("> "):
            name, _, arguments = line[2:].partition(" ")
            usual = json.dumps({parameter: "x" for parameter in _KITS[kit][name][1:] if parameter[-1] != "?"})
            call = {"id": f"c{number}", "type": "function", "function": {"name": name, "arguments": arguments or usual}}
            yield {"role": "assistant", "content": None, "tool_calls": [call]}
        elif line.startswith("< "):
            yield {"role": "tool", "tool_call_id": f"c{number - 1}", "content": line[2:]}
        else:
            yield {"role": role, "content": line}
            role = "assistant" if role == "user" else "user"


def report(batch: str, errors: bool) -> None:
    judged = [(c, symptoms({"id": batch, "tools": c.tools, "messages": c.messages})) for c in cases(batch)]
    for symptom in sorted({name for case, _ in judged for name in case.expected}):
        print(batch, symptom, share([symptom in found for c, found in judged if symptom in c.expected]), sep=" | ")
    print(batch, "all faults", share([c.expected <= found for c, found in judged if c.expected]), sep=" | ")
    print(
        batch, "faults with another symptom", share([bool(f - c.expected) for c, f in judged if c.expected]), sep=" | "
    )
    print(batch, "false alarms", share([bool(found) for c, found in judged if not c.expected]), sep=" | ")
    for case, found in judged:
        if errors and found != case.expected:
            print(f"  expected {sorted(case.expected)}, found {sorted(found)}: {case.lines}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--errors", action="store_true", help="print each case that is judged wrongly")
    errors = parser.parse_args().errors
    for batch in BATCHES:
        report(batch, errors)


if __name__ == "__main__":
    main()
