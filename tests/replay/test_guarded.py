"""Hosts that use calltape's own guards and ready-made loop."""

import pytest

from tests.replay.hosts import DONE, ONE, TWO, WRAPPED, deeds, edited, record, replayed, weather
from tests.support import asks

READY_MADE = """
import sys
from openai import OpenAI
from calltape import tracer

tracer.init()
toolbox = tracer.Toolbox()

@toolbox.tool
def get_weather(city: str) -> dict:
    '''Current weather in a city.'''
    print("weather", file=open("deeds.txt", "a"))
    return {"city": city}

def answer(question):
    return tracer.ToolLoop(OpenAI(), "scripted", toolbox, stop_on_loop=False).run(question).text

if __name__ == "__main__":
    for text in sys.argv[1:]:
        answer(text)
"""


@pytest.fixture(autouse=True)
def offline(model):
    yield
    assert (model.seen, deeds()) == ([], [])


def test_the_ready_made_loop_replays_and_its_guard_mends_a_loop(tmp_path):
    repeats = [asks(weather("Oslo", f"call_{number}")) for number in range(6)]
    found = record(tmp_path, READY_MADE, {"two": TWO, "loop": [*repeats, DONE]})
    assert replayed(found["two"], READY_MADE, strict=True).verdict == "passed"
    assert replayed(found["loop"], READY_MADE, ("stop_on_loop=False", "stop_on_loop=True")).verdict == "fixed"


def test_a_deadline_passes_where_it_did_though_no_time_does(tmp_path):
    limit = "timeout=5, fallback=lambda stop: print(stop.limit)"
    source = edited(
        WRAPPED, ("@tracer.loop", f"@tracer.loop({limit})"), ('really("email")', "__import__('time').sleep(5)")
    )
    recorded = record(tmp_path, source, {"one": ONE[:1]})["one"]
    result = replayed(recorded, source, ("timeout=5", "timeout=500"))
    assert (result.output, result.came, result.rounds_played) == ("timeout\n", [], 1), result
    assert result.verdict == ("reproduced" if recorded.findings else "passed")
