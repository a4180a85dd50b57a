"""Recall and false alarms of the rules on labelled conversations.   python -m benchmarks.accuracy DATA_FOLDER

docs/accuracy.md says what the folder holds. Each set is also halved by task, so that no request stands in both halves.
A change that helps only the half whose errors prompted it has been fitted to examples.
"""

import argparse
import copy
import gzip
import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from calltape.tracer.files.chat_log import recording_of
from calltape.tracer.model import Finding
from calltape.tracer.reader.conversation import read
from calltape.tracer.reports.proportions import wilson_interval
from calltape.tracer.symptoms.engine import Rules

Row = dict[str, Any]

# file: the label, the symptom
SETS = {
    "bad_args_bfcl": ("bad_arguments", "bad_args"),
    "bad_json_bfcl": ("bad_json", "bad_json"),
    "loop_mirage_swebench": ("loop", "loop"),
    "loop_model_labelled": ("loop", "loop"),
    "false_claim_model_labelled": ("false_claim", "false_claim"),
    "no_trigger_bfcl_en": ("no_trigger", "no_trigger"),
    "no_trigger_bfcl_zh": ("no_trigger", "no_trigger"),
}
_RULES = Rules()
_INVENTED = ("invented_value", "invented_date")


def rows_of(path: Path) -> list[Row]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def findings(row: Row) -> list[Finding]:
    return _RULES.diagnose(read(recording_of(row["id"], {"tools": row["tools"], "messages": row["messages"]})))


def symptoms(row: Row) -> set[str]:
    return {finding.symptom for finding in findings(row)}


def in_first_half(row: Row) -> bool:
    """By the task's name, without the model, the language, the trial or the place where the log was cut."""
    name = re.sub(r"#\d+$|(?<=\d)/\d+(?:#\d+)?$|/(?:en|zh)(?=/)", "", row["id"].replace(row["model"], ""))
    return hashlib.sha256(row["labels"].get("case_id", name).encode()).digest()[0] % 2 == 0


def share(flags: list[bool]) -> str:
    """With Wilson's 95% interval."""
    if not (n := len(flags)):
        return "-"
    low, high = wilson_interval(sum(flags), n)
    return f"{sum(flags)}/{n} = {sum(flags) / n:.1%} ({low:.1%} to {high:.1%})"


def report(title: str, rows: list[Row], flagged: Callable[[Row], bool]) -> None:
    if rows:
        marks = [(in_first_half(row), flagged(row)) for row in rows]
        halves = (share([flag for half, flag in marks if half == first]) for first in (True, False))
        print(title, *halves, share([flag for _, flag in marks]), sep=" | ", flush=True)


def mispaired(row: Row) -> Iterator[Row]:
    """The conversation with its first result mis-addressed, unaddressed, orphaned and displaced."""
    first = next((n for n, message in enumerate(row["messages"][:-1]) if message["role"] == "tool"), None)
    if first is None:
        return
    wrong, missing, orphaned, displaced = copies = [copy.deepcopy(row["messages"]) for _ in range(4)]
    wrong[first]["tool_call_id"] += "x"
    del missing[first]["tool_call_id"]
    del orphaned[first - 1]
    displaced.insert(first, {"role": "user", "content": "Any news?"})
    yield from ({**row, "messages": messages} for messages in copies)


def labelled(path: Path, label: str, symptom: str) -> None:
    rows = rows_of(path)
    for title, expected in (("recall", True), ("false alarms", False)):
        chosen = [row for row in rows if row["expected"][label] is expected]
        report(f"{path.name.partition('.')[0]}: {title}", chosen, lambda row: symptom in symptoms(row))


def whole_runs(rows: list[Row]) -> None:
    rewarded = [row for row in rows if "reward" in row["labels"]]
    report("id_mismatch: false alarms", rewarded, lambda row: "id_mismatch" in symptoms(row))
    broken = [copied for row in rewarded for copied in mispaired(row)]
    report("id_mismatch: injected", broken, lambda row: "id_mismatch" in symptoms(row))
    for label, source in (("reward", "tau-bench"), ("utility", "AgentDojo"), ("valid", "BFCL multi-turn")):
        solved = [row for row in rows if row["labels"].get(label) == 1]
        report(f"{source}: solved, with a finding", solved, lambda row: bool(symptoms(row) - {"tool_error"}))
    solved = [row for row in rows if 1 in map(row["labels"].get, ("reward", "utility", "valid"))]
    report(
        "solved, with an invented value or date", solved, lambda row: any(f.cause in _INVENTED for f in findings(row))
    )
    affected = Counter(symptom for row in rows for symptom in symptoms(row))
    print(f"\nOf {len(rows)} conversations:", ", ".join(f"{name} {n}" for name, n in affected.most_common()))


def long_runs(path: Path) -> None:
    """Reports the third that is set aside apart from the rest. A row expects the symptoms that are plain in it."""
    rows = rows_of(path)
    for title, is_aside in (("tuned on", False), ("set aside", True)):
        chosen = (row for row in rows if (int(hashlib.sha256(row["id"].encode()).hexdigest(), 16) % 3 == 0) == is_aside)
        judged = [(row["expected"], symptoms(row)) for row in chosen]
        start = f"{path.name.partition('.')[0]}, {title}"
        for name in sorted({name for expected, _ in judged for name, shown in expected.items() if shown}):
            print(f"{start}: {name}", share([name in found for expected, found in judged if expected.get(name)]))
        solved = [(expected, found) for expected, found in judged if False in expected.values()]
        alarms = [any(expected.get(name) is False for name in found) for expected, found in solved]
        print(f"{start}: solved, with a doubtful finding", share(alarms))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds labelled/, conversations/ and trajectories/")
    data = parser.parse_args().data
    present = {name: path for name in SETS if (path := data / "labelled" / f"{name}.jsonl.gz").is_file()}
    runs = sorted(data.glob("conversations/*.jsonl.gz"))
    if not present and not runs:
        parser.error(f"{data} has no labelled/ or conversations/ with .jsonl.gz files")
    print("set | first half | second half | whole")
    for name, path in present.items():
        labelled(path, *SETS[name])
    if runs:
        whole_runs([row for path in runs for row in rows_of(path)])
    for path in sorted(data.glob("trajectories/*.jsonl.gz")):
        long_runs(path)


if __name__ == "__main__":
    main()
