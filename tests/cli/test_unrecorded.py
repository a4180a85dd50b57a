"""When `calltape run` records nothing, it says which model libraries the program imported, and why none was seen."""

import pytest

from calltape.cli.unrecorded import reasons
from tests.support import calltape, says
from tests.tracer.capture.hosts import script


@pytest.mark.parametrize(
    ("signs", "expected"),
    [
        ([], []),
        ([["import", "grpc"], None, ["import"]], []),
        ([["import", "openai"]] * 2, ["imported openai, but sent no model request"]),
        ([["import", "openai"], ["import", "websockets"]], ["imported openai, but", "a library for WebSocket"]),
        ([["import", "vertexai"], ["import", "grpc"]], ["imported vertexai. It calls its models over gRPC"]),
        ([["import", "cohere"], ["post", "/v2/chat"]], ["imported cohere.", "posted to /v2/chat, but the path"]),
        ([["post", "/v2/chat"], ["urllib", "/v2/chat"]], ["posted to /v2/chat, but the path"]),
        ([["urllib", f"/{n}"] for n in range(5)], ["posted to /0, /1, /2 and 2 more through urllib"]),
    ],
)
def test_each_cause_is_told_once(signs, expected):
    told = list(reasons(signs))
    assert len(told) == len(expected)
    assert all(part in line for part, line in zip(expected, told, strict=True)), told


PROGRAM = """
import importlib.util, os, urllib.request
import requests, transformers

assert importlib.util.find_spec("vllm")  # to look for a library is not to import it
url = os.environ["OPENAI_BASE_URL"]
urllib.request.urlopen(url + "/chat/completions?key=private", b'{"messages": []}').read()
requests.post(url + "/answer?key=private", json={"messages": []})
os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_a_run_that_records_nothing_says_why_even_if_it_is_killed(model):
    model.queue = [says("晴。"), says("晴。")]
    script("", "transformers.py")
    script("", "vllm.py")
    first, library, unseen, unknown = calltape("run", script(PROGRAM), code=-9).stderr.splitlines()
    assert first == "calltape: no model call was recorded."
    assert library.startswith("The program imported transformers. A model that runs inside the program")
    assert unseen.startswith("It posted to /v1/chat/completions through urllib")
    assert unknown.startswith("It posted to /v1/answer, but")


@pytest.mark.slow
def test_a_call_that_sampling_leaves_out_is_not_said_to_be_missing(model, monkeypatch):
    model.queue = [says("晴。")]
    monkeypatch.setenv("CALLTAPE_SAMPLE", "0")
    host = script("import openai; openai.OpenAI().chat.completions.create(model='m', messages=[])")
    _, reason = calltape("run", host).stderr.splitlines()
    assert "`sample` left its conversations out" in reason
