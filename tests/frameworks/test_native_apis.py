"""Each vendor's own API, through its own SDK, is recorded unchanged, diagnosed and replayed, plain and streamed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from calltape import replay
from tests.frameworks.native_model import INPUT_TOKENS, OUTPUT_TOKENS, SECRET, NativeModel
from tests.support import calltape, calltape_json

pytestmark = pytest.mark.cold
# By program, the API under which it is kept.
APIS = {
    "gemini": "gemini",
    "ollama": "ollama",
    "anthropic_bedrock": "anthropic_bedrock",
    "anthropic_vertex": "anthropic",
    "boto3": "bedrock",
    "boto3_invoke": "anthropic_bedrock",
    "dashscope": "dashscope",
    "gemini_async": "gemini",
    "rest": "ollama",
}
MODES = [
    *((program, mode) for program in APIS for mode in ("plain", "streamed")),
    *(("dashscope", mode) for mode in ("cumulative", "async", "multimodal")),
]
KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "DASHSCOPE_API_KEY", "VERTEX_PASS")
# By program: the file of its loop, and an edit that leaves the second call unanswered.
FIRST_ONLY = {
    "ollama": ("on_ollama.py", "for call in calls:", "for call in calls[:1]:"),
    "boto3": ("on_boto3.py", "for call in calls:", "for call in calls[:1]:"),
    "dashscope": ("on_dashscope.py", "for call in calls:", "for call in calls[:1]:"),
    "anthropic_bedrock": ("claude_loop.py", "for call in calls:", "for call in calls[:1]:"),
}


@pytest.fixture
def native(monkeypatch):
    shutil.copytree(Path(__file__).parent / "clients", ".", dirs_exist_ok=True)
    with NativeModel() as server:
        monkeypatch.setenv("MODEL_URL", server.url)
        for name in KEYS:
            monkeypatch.setenv(name, "none")
        yield server


def latest():
    [listed] = calltape_json("list")
    return replay.load(listed["id"])


def edit(file, old, new):
    source = Path(file).read_text("utf-8")
    assert old in source
    Path(file).write_text(source.replace(old, new), "utf-8")


@pytest.mark.parametrize(("program", "mode"), MODES)
def test_a_program_is_recorded_unchanged_and_replays(native, monkeypatch, program, mode):
    command = [f"on_{program}.py", mode]
    alone = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert calltape("run", *command).stdout == alone.stdout
    sent = [(path, body) for path, _, body in native.seen]
    assert sent == sent[: len(sent) // 2] * 2

    conversation = latest()
    first, second = conversation.rounds
    assert [finding.message for finding in conversation.findings] == []
    assert (first.exchange.api, first.model, first.exchange.streamed) == (APIS[program], "scripted", mode != "plain")
    assert (first.reply.usage.input_tokens, first.reply.usage.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS)
    assert [(run.capture, run.input) for run in first.tool_runs] == [("discovered", each) for each in native.cities]
    assert [result.text for result in first.results] == [run.output for run in first.tool_runs]
    assert second.reply.message.text.startswith("天气晴。The key is [REDACTED")
    assert SECRET[8:14] not in second.exchange.body

    for name in KEYS:
        monkeypatch.delenv(name)
    effects = Path("effects.log").read_text()
    result = calltape_json("replay", conversation.id, "--yes", "--no-sandbox", code=None)
    assert result["verdict"] == "passed", result["reason"]
    assert (Path("effects.log").read_text(), len(native.seen)) == (effects, len(sent))


@pytest.mark.parametrize("program", FIRST_ONLY)
def test_a_fault_is_named_reproduced_and_fixed(native, program):
    file, right, wrong = FIRST_ONLY[program]
    edit(file, right, wrong)
    calltape("run", f"on_{program}.py", "streamed")
    conversation = latest()
    assert [(each.symptom, each.call_index) for each in conversation.findings] == [("ignored_call", 1)]
    assert calltape_json("replay", conversation.id, "--yes", code=None)["verdict"] == "reproduced"
    edit(file, wrong, right)
    assert calltape_json("replay", conversation.id, "--yes", code=None)["verdict"] == "fixed"


def test_a_model_that_only_the_url_names_is_part_of_the_request(native):
    calltape("run", "on_gemini.py", "plain")
    edit("on_gemini.py", 'model="scripted"', 'model="another"')
    assert "the model changed" in calltape_json("replay", latest().id, "--yes", code=None)["reason"]


def test_gemini_s_arguments_are_checked_against_its_own_form_of_schema(native):
    native.cities = [{"town": "Paris"}]
    calltape("run", "on_gemini.py", "plain")
    assert [each.symptom for each in latest().findings] == ["bad_args", "tool_error"]


def test_a_lone_prompt_to_dashscope_is_recorded_so_that_the_loop_after_it_replays(native):
    first = 'dashscope.Generation.call(model="scripted", prompt="Say hello.")\nmessages = [{'
    edit("on_dashscope.py", "messages = [{", first)
    calltape("run", "on_dashscope.py", "plain")
    loop, lone = sorted(map(replay.load, (each["id"] for each in calltape_json("list"))), key=lambda c: -len(c.rounds))
    assert (lone.rounds[0].request["prompt"], lone.findings, len(loop.rounds)) == ("Say hello.", [], 2)
    result = calltape_json("replay", loop.id, "--yes", code=None)
    assert (result["verdict"], len(native.seen)) == ("passed", 3), result["reason"]


def test_stress_puts_in_only_the_faults_that_an_api_can_have(native):
    calltape("run", "on_ollama.py", "streamed")
    faults = [f"--fault={name}" for name in ("small_chunks", "finish_reason", "parallel_calls", "tool_raises")]
    outcomes = {
        each["fault"]: each["outcome"] for each in calltape_json("stress", latest().id, "--yes", *faults, code=1)
    }
    assert outcomes == {"parallel_calls": "survived", "tool_raises": "failed"}
