"""Each framework's tools are recorded at its call point, change nothing, keep its context private, and replay."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from calltape import replay
from tests.frameworks import scripted
from tests.support import calltape, calltape_json

pytestmark = pytest.mark.cold
PROGRAMS = Path(__file__).parent / "agents"
WEATHER = ("get_weather", "")
# For each conversation, oldest first, its runs with their roles. Then what is injected into get_weather.
EXPECTED = {
    "langchain": ([[("ask_forecaster", ""), WEATHER, WEATHER, ("Report", "result")], []], "runtime settings state"),
    "langgraph": ([[("transfer_to_forecaster", ""), ("get_weather", "pause"), WEATHER]], ""),
    "openai_agents": ([[("transfer_to_desk", "handoff"), ("ask_forecaster", "agent")], [WEATHER, WEATHER]], "ctx"),
    "pydantic_ai": ([[WEATHER, WEATHER, ("final_result", "result")]], "ctx"),
    "llama_index": ([[("handoff", "handoff"), WEATHER, WEATHER]], "ctx home"),
    "smolagents": (
        [[("forecaster", "agent"), ("final_answer", "result")], [WEATHER, WEATHER, ("final_answer", "result")]],
        "",
    ),
}


@pytest.fixture
def project(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", f"{model.url}/v1")
    model.respond = scripted.respond
    shutil.copytree(PROGRAMS, ".", dirs_exist_ok=True)


def conversations():
    return [replay.load(each["id"]) for each in reversed(calltape_json("list"))]


def requests_since(model, start):
    return re.sub(r"(call|item|resp)_\d+", "id", json.dumps(model.seen[start:]))


def edit(file, old, new):
    source = Path(file).read_text("utf-8")
    assert old in source
    Path(file).write_text(source.replace(old, new), "utf-8")


@pytest.mark.parametrize("framework", EXPECTED)
def test_a_program_is_recorded_unchanged_and_replays(framework, project, model):
    program, (runs, injected) = f"on_{framework}.py", EXPECTED[framework]
    alone = subprocess.run([sys.executable, program], capture_output=True, text=True, check=True)
    sent, count = requests_since(model, 0), len(model.seen)
    assert calltape("run", program).stdout == alone.stdout
    assert requests_since(model, count) == sent

    root, *children = stored = conversations()
    assert [[(run.name, run.role) for run in each.recording.runs] for each in stored] == runs
    assert [child.scope.parent_id for child in children] == [root.id] * len(children)
    assert [finding.message for each in stored for finding in each.findings] == []
    for round_ in (round_ for each in stored for round_ in each.rounds):
        assert {(run.capture, run.call_id) for run in round_.tool_runs} == {("adapted", c.id) for c in round_.calls}
    given = next(run.input for each in stored for run in each.recording.runs if run.name == "get_weather")
    assert {name: value["$type"] for name, value in given.items() if name != "city"} == dict.fromkeys(
        injected.split(), "injected"
    )
    assert "Example Road" not in calltape("export").stdout

    # Without a sandbox, a tool that ran would leave a line in the log.
    effects, count = Path("effects.log").read_text(), len(model.seen)
    written = calltape("test", root.id, "--yes", "--no-sandbox", "--out", "test_it.py").stdout
    assert "The verdict now is passed" in written
    assert len(list(Path().glob("*.tape.json"))) == 1 + sum(role == "agent" for _, role in runs[0])
    assert (Path("effects.log").read_text(), len(model.seen)) == (effects, count)


def test_a_sub_agent_is_replayed_by_its_own_id_and_a_crash_keeps_the_context_private(project):
    edit("world.py", "Paris and Rome", "Paris and Atlantis")
    edit("on_openai_agents.py", '"get_weather")', '"get_weather", failure_error_function=None)')
    edit("on_openai_agents.py", '"Ask the forecaster.")', '"Ask the forecaster.", failure_error_function=None)')
    calltape("run", "on_openai_agents.py", code=1)
    _, child = conversations()
    assert "tool_error" in [finding.symptom for finding in child.findings]
    assert "Example Road" not in calltape("export").stdout
    edit("on_openai_agents.py", ", failure_error_function=None", "")
    assert calltape_json("replay", child.id, "--yes")["verdict"] == "fixed"


def test_a_sub_agent_inside_a_function_needs_that_function_allowed(project):
    calltape("run", "on_langchain.py")
    _, child = conversations()
    result = calltape_json("replay", child.id, "--yes", code=None)
    assert result["verdict"] == "undecided"
    assert "--allow ask_forecaster" in result["reason"]
    assert calltape_json("replay", child.id, "--yes", "--allow", "ask_forecaster")["verdict"] == "passed"


def test_tools_that_were_made_before_init_are_recorded(project):
    edit("on_pydantic_ai.py", "print(agent.run", "from calltape import tracer\n\ntracer.init()\nprint(agent.run")
    subprocess.run([sys.executable, "on_pydantic_ai.py"], check=True)
    assert [run.capture for run in conversations()[0].recording.runs] == ["adapted"] * 3


def test_an_unknown_version_falls_back_to_discovery_and_its_tape_replays_with_the_adapter(project):
    Path("smolagents-9.0.dist-info").mkdir()
    Path("smolagents-9.0.dist-info/METADATA").write_text("Name: smolagents\nVersion: 9.0\n")
    edit("on_smolagents.py", "ToolCallingAgent([], managed_agents=[forecaster], **common).run", "forecaster.run")
    done = calltape("run", "on_smolagents.py")
    assert done.stderr.count("this version of smolagents is not known") == 1
    runs = [run for each in conversations() for run in each.recording.runs if run.name == "get_weather"]
    assert [run.capture for run in runs] == ["discovered"] * 2
    shutil.rmtree("smolagents-9.0.dist-info")
    assert calltape_json("replay", conversations()[0].id, "--yes")["verdict"] == "passed"
