"""The calls and results that smolagents writes as text are read as calls and results."""

import json

from calltape.tracer.model import Exchange, Failure, Recording, ToolRun
from calltape.tracer.reader.conversation import read
from tests.support import WEATHER, asks, call, completion, says, tool, user

TOOLS = WEATHER, tool("final_answer")
TASK = user("New task:\nHow is the weather?")
CALLS = asks(call("b", "get_weather", {"city": "Rome"}), call("a", "get_weather", {"city": "Paris"}))
ERROR = "Error:\nError executing tool 'get_weather': KeyError\nNow let's retry: take care not to repeat errors!"


def first_results(history, runs, tools=TOOLS):
    exchanges = [
        Exchange(str(n), request={"messages": messages, "tools": list(tools)}, status=200, body=json.dumps(reply))
        for n, (messages, reply) in enumerate([([TASK], completion(CALLS)["json"]), (history, {})])
    ]
    first, _ = read(Recording("0", exchanges=exchanges, runs=runs)).rounds
    return [each and (each.text, each.is_error) for each in first.results]


def ran(call_id, **outcome):
    return ToolRun(call_id, "get_weather", "adapted", call_id, **outcome)


def test_one_observation_is_split_among_the_calls_in_the_order_of_the_list():
    history = [TASK, says("Calling tools:\n[{'id': 'a'}, {'id': 'b'}]"), user("Observation:\nsun\nand wind\nrain")]
    runs = [ran("a", output="sun\nand wind"), ran("b", output="rain")]
    assert first_results(history, runs) == [("rain", False), ("sun\nand wind", False)]
    assert first_results(history, runs, tools=[WEATHER]) == [None, None]


def test_an_error_that_joins_the_last_message_answers_the_call_that_failed():
    runs = [ran("a", output="sun"), ran("b", error=Failure("KeyError"))]
    assert first_results([user(f"{TASK['content']}\n{ERROR}")], runs) == [(ERROR, True), None]


def test_a_list_that_is_no_list_of_known_calls_stays_text():
    for listed in ("[{'id': 'z'}]", "[" * 5000, "__import__('os')", "{[1]: 2}"):
        history = [TASK, says(f"Calling tools:\n{listed}"), user("Observation:\nsun")]
        assert first_results(history, [ran("a", output="sun")]) == [None, None]
