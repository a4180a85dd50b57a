"""Verdicts beside the truth. Each edit of a right loop is run for real, which shows whether it is still right.

A seeded sample runs by default. Set CALLTAPE_ALL_MUTANTS=1 to judge them all.
"""

import contextlib
import io
import json
import os
import random
import re
from pathlib import Path

import pytest

from calltape import replay
from tests.replay.hosts import record
from tests.replay.verdict.mutants import LOOPS, mutants_of, planted
from tests.support import ModelServer, asks, call, completion, says

pytestmark = pytest.mark.slow

SAMPLE = 1000 if os.environ.get("CALLTAPE_ALL_MUTANTS") else 4  # right ones and wrong ones, for each loop and tape
ANSWER = "Mild."
OSLO, ROME, LIMA = ({"city": city} for city in ("Oslo", "Rome", "Lima"))
# By name: the faults with which the loop is recorded, and the arguments of the model's calls.
TAPES = {
    "healthy": ([], [OSLO, ROME, LIMA]),
    "dropped calls": (["dropped"], [OSLO, ROME, LIMA]),
    "one id for all": (["same_id"], [OSLO, ROME, LIMA]),
    "broken JSON": (["uncaught"], [OSLO, '{"city": "Rome"', LIMA]),
    "tool raises": (["uncaught"], [OSLO, {"city": "Paris"}, LIMA]),
    "undeclared argument": (["uncaught", "unfiltered"], [{**OSLO, "day": "today"}, ROME]),
}


def is_acceptable(messages):
    """Whether a strict server takes this history. It shares no code with calltape's own check."""
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting or not isinstance(message["content"], str):
                return False
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return False
        else:
            waiting = [each["id"] for each in message.get("tool_calls") or []]
    return bool(messages) and not waiting


def model_that_calls(arguments):
    def respond(request):
        if not is_acceptable(messages := request["messages"]):
            return {"status": 400, "json": {"error": {"message": "Each call needs one tool message, with text."}}}
        calls = [call(f"call_{number}", "get_weather", given) for number, given in enumerate(arguments)]
        said = says(ANSWER) if any(message["role"] == "tool" for message in messages) else asks(*calls)
        return as_stream(said) if request.get("stream") else completion(said)

    return respond


def as_stream(said):
    deltas = [{"role": "assistant", "content": said["content"]}]
    for index, each in enumerate(said.get("tool_calls", [])):
        text = each["function"]["arguments"]
        deltas.append(
            {"tool_calls": [{**each, "index": index, "function": {**each["function"], "arguments": text[:5]}}]}
        )
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": text[5:]}}]})
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    events = ({"id": "r", "object": "chat.completion.chunk", "choices": [{"index": 0, **each}]} for each in choices)
    return {"sse": "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"}


def real_run(source, server):
    """Gives what the program tells the model of each call, and whether it prints the answer. None if it fails."""
    server.seen.clear()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            exec(source, {"__name__": "__main__"})
        except Exception:
            return None, False
    if len(server.seen) != 2 or [len(request["messages"]) for request in server.seen[:1]] != [1]:
        return None, False
    _, *later = server.seen[1]["messages"]
    echoed = {each["id"]: each["function"]["arguments"] for message in later for each in message.get("tool_calls", [])}
    sent = {message["tool_call_id"]: message["content"].lower() for message in later[1:]}
    told = {call_id: "error" if "error" in text else re.findall(r"-?\d+", text) for call_id, text in sent.items()}
    return (echoed, told), ANSWER in printed.getvalue()


@pytest.mark.parametrize("tape", TAPES)
@pytest.mark.parametrize("loop", ["streamed", "awaited", "class_based"])
def test_no_wrong_edit_is_accepted_and_no_right_one_is_blamed(loop, tape, tmp_path, monkeypatch):
    source, (faults, arguments) = (LOOPS / f"{loop}.py").read_text("utf-8"), TAPES[tape]
    respond = model_that_calls(arguments)
    found = record(tmp_path, planted(source, faults), {}, discover=True, respond=respond, code=int(bool(faults)))
    (recorded,) = found.values()
    assert bool(recorded.findings) == bool(faults)

    edits = list(mutants_of(source).items())
    random.Random(f"{loop} {tape}").shuffle(edits)
    right, wrong = {"no edit": source}, {}
    with ModelServer() as server:
        server.respond = respond
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        (echoed, told), _ = real_run(source, server)
        # An error in answer to an undeclared argument is as good as dropping it.
        as_good = [told, told | {"call_0": "error"}] if tape == "undeclared argument" else [told]
        for name, mutant in edits:
            if min(len(right), len(wrong)) >= SAMPLE:
                break
            behaviour, prints_answer = real_run(mutant, server)
            is_right = behaviour in [(echoed, each) for each in as_good]
            group = right if is_right else wrong
            if len(group) < SAMPLE and (prints_answer or not is_right):  # no tape of an unmarked loop has its answer
                group[name] = mutant

    def verdict(mutant):
        Path("app.py").write_text(mutant, "utf-8")
        return replay.run(recorded, command=["app.py"])

    accepted = {name: result for name, mutant in wrong.items() if (result := verdict(mutant))}
    refused = {name: result for name, mutant in right.items() if not (result := verdict(mutant))}
    print(f"{len(accepted)} of {len(wrong)} wrong are accepted, and {len(right) - len(refused)} of {len(right)} right")
    assert (len(right) > 1, len(wrong) > 1) == (True, True)
    assert (accepted, refused) == ({}, {})
