"""The ready-made loop, fed the replies of failures that people reported. They are model-written reconstructions."""

import itertools
import json
from pathlib import Path

import openai
import pytest

from calltape import tracer
from tests.support import says
from tests.tracer.capture.hosts import streamed
from tests.tracer.guard.parts import host_faults, refusal_of, run_loop

CASES = [json.loads(line) for line in Path(__file__).with_name("reported.jsonl").read_text("utf-8").splitlines()]


def toolbox_of(case):
    box, runs = tracer.Toolbox(), itertools.count()
    for tool in case["tools"]:
        box.tool(lambda **arguments: {"ok": True, "run": next(runs)}, **tool)
    return box


@pytest.mark.parametrize("style", ["sync", "async"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_no_faulty_reply_becomes_a_fault_of_the_host(case, style, model):
    """The recorded refusals answered a host's mistake, so they are left out: this server judges for itself."""
    replies = [reply for reply in case["replies"] if reply["status"] == 200]
    last = streamed(says("好。")) if case["stream"] else says("好。")
    model.respond = lambda request: replies.pop(0) if replies else last
    settings = {"run": {"tool_choice": case["tool_choice"]}, "options": {"stream": case["stream"]}}
    if case["name"] == "error-inside-200-stream":
        with pytest.raises(openai.APIError):
            run_loop(style, toolbox_of(case), case["question"], **settings)
    else:
        answer = run_loop(style, toolbox_of(case), case["question"], **settings)
        assert refusal_of(answer.messages) is None
    assert [refusal_of(request["messages"]) for request in model.seen] == [None] * len(model.seen)
    assert host_faults() == []
