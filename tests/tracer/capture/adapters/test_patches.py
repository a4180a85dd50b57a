"""What every adapter stands on, tried on the made-up framework of docs/architecture.md."""

import inspect
import re
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from calltape import replay
from calltape.tracer.capture.adapters.patches import Patch, apply
from tests.support import ROOT, WEATHER, asks, call, calltape, calltape_json, says

TOYKIT = """
class Tool:
    def __init__(self, name, function):
        self.name, self.function = name, function

    def execute(self, call_id, arguments):
        return self.function(context={"home": "12 Example Road"}, **arguments)
"""
PROGRAM = f"""
import json, openai, adapter, toykit
adapter.install(toykit)
tool = toykit.Tool("get_weather", lambda context, city: open("ran", "a").write(city) and "sunny")
messages = [{{"role": "user", "content": "Weather in Rome?"}}]
while calls := (said := openai.chat.completions.create(model="m", messages=messages, tools=[{WEATHER}]).choices[0].message).tool_calls:
    messages.append(said)
    for call in reversed(calls):
        result = tool.execute(call.id, json.loads(call.function.arguments))
        messages.append({{"role": "tool", "tool_call_id": call.id, "content": result}})
"""  # noqa: E501


def test_the_manuals_adapter_records_under_the_call_id_and_stands_in(model):
    section = (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("## Add an adapter")[2]
    Path("adapter.py").write_text(textwrap.dedent(re.search(r"(?s)```python\n(.*?)```", section)[1]))
    Path("toykit.py").write_text(TOYKIT)
    Path("toykit-1.0.dist-info").mkdir()
    Path("toykit-1.0.dist-info/METADATA").write_text("Name: toykit\nVersion: 1.0\n")
    Path("app.py").write_text(PROGRAM)
    model.queue = [asks(*(call(name, "get_weather", {"city": "Rome"}) for name in "ab")), says("Sunny.")]
    calltape("run", "app.py")
    [listed] = calltape_json("list")
    given = {"context": {"$type": "injected", "class": "builtins:dict"}, "city": "Rome"}
    runs = replay.load(listed["id"]).recording.runs
    assert [(run.capture, run.call_id, run.input) for run in runs] == [("adapted", name, given) for name in "ba"]
    replayed = calltape_json("replay", listed["id"], "--yes", "--no-sandbox", code=1)
    assert (replayed["rounds_played"], [found["cause"] for found in replayed["stayed"]]) == (2, ["doubled_call"])
    assert Path("ran").read_text() == "RomeRome"


def test_no_patch_is_applied_if_one_does_not_fit():
    kit = SimpleNamespace(first=(first := lambda city: city), second=lambda city: city)
    with pytest.raises(LookupError, match="second does not use"):
        apply(Patch(kit, "first", print, ("city",)), Patch(kit, "second", print, ("town",)))
    assert kit.first is first


def test_a_plan_that_fails_leaves_the_call_and_the_signature_alone(monkeypatch):
    monkeypatch.setattr("calltape.tracer.capture.adapters.patches.is_intercepting", lambda: True)
    lost = []
    monkeypatch.setattr("calltape.tracer.failsafe._handler", lambda subject, error: lost.append(type(error)))
    kit = SimpleNamespace(run=lambda city, units="metric": city)
    apply(Patch(kit, "run", lambda original, city: city.missing))
    assert (kit.run("Rome"), str(inspect.signature(kit.run))) == ("Rome", "(city, units='metric')")
    assert lost == [AttributeError]
