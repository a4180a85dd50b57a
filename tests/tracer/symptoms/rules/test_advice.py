"""A remedy advises nothing that the recording shows to be in place."""

import pytest

from calltape.tracer.model import Failure
from tests.support import EMAIL, WEATHER, asks, call, result, says, tool, user
from tests.tracer.symptoms.scenes import QUESTION, diagnose, exchange, findings, ran, recorded


def broken(definition, value):
    [found] = findings("chat", QUESTION, asks(call("a", "count", {"days": value})), tools=[definition])
    return found


@pytest.mark.parametrize("value", ["many", "3"])
def test_strict_mode_is_advised_only_where_it_is_off(value):
    definition = tool("count", days={"type": "integer"})
    assert "turn on strict mode" in broken(definition, value).remedy
    definition["function"]["strict"] = True
    assert "strict" not in broken(definition, value).remedy


def test_a_limit_is_to_be_described_only_where_it_is_not():
    days = {"type": "integer", "maximum": 7}
    assert broken(tool("count", days=days), 9).remedy == 'Say in the description of "days" that it must be at most 7.'
    assert broken(tool("count", days=days | {"description": "From 1 to 7."}), 9).remedy.startswith(
        "Check the arguments"
    )


@pytest.mark.parametrize("tools", [[WEATHER], [WEATHER, EMAIL]])
def test_fewer_tools_are_advised_only_where_there_are_several(tools):
    forced = {"type": "function", "function": {"name": "get_weather"}}
    [found] = findings("chat", QUESTION, says("Hello."), tools=tools, tool_choice=forced)
    assert ("offer only get_weather" in found.remedy) == (len(tools) > 1)


@pytest.mark.parametrize(("sent", "blamed"), [("ok", "Your code"), ("Error: no route", "The model")])
def test_a_claim_is_the_model_s_fault_only_if_it_heard_of_the_failure(sent, blamed):
    order, made = user("Email Ann that I am late."), call("a", "send_email", {"to": "Ann", "body": "Late."})
    claim = exchange("chat", [order, asks(made), result("a", sent)], says("I have sent the email."))
    runs = [ran(made, error=Failure("OSError", "no route"))]
    found = diagnose(recorded(exchange("chat", [order], asks(made)), claim, runs=runs))[-1]
    assert (found.symptom, found.likely_cause.startswith(blamed)) == ("false_claim", True)
