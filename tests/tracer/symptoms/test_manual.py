"""Each example in docs/symptoms.md ends on the finding that a diagnosis really gives."""

import pytest

from calltape.tracer.model import Failure
from calltape.tracer.symptoms.catalogue import SYMPTOMS
from tests.support import ROOT, asks, call, result, says, user
from tests.tracer.symptoms.scenes import diagnose, exchange, findings, recorded, steps

OSLO, ROME = call("call_9f3", "get_weather", {"city": "Oslo"}), call("call_2c8", "get_weather", {"city": "Rome"})
ANSWER = says("Sorry, I could not find out.")
# What follows the user's message in each example.
MESSAGES = {
    "no_trigger": [says("I don't have access to live weather data.")],
    "bad_args": [asks(call("a", "get_weather", {"town": "Oslo"}))],
    "id_mismatch": [asks(OSLO), result("call_0", "4 °C"), ANSWER],
    "loop": [*steps(*[("get_weather", {"city": "Oslo"}, "no data")] * 3), ANSWER],
    "bad_json": [asks(call("a", "get_weather", "{'city': 'Oslo'}"))],
    "false_claim": [says("I have sent the email.")],
    "unknown_tool": [asks(call("a", "getWeather", {"city": "Oslo"}))],
    "ignored_call": [asks(OSLO, ROME), result("call_9f3", "4 °C"), ANSWER],
    "leaked_call": [says('<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>')],
    "bad_result": [asks(OSLO), result("call_9f3", "<coroutine object get_weather at 0x7f3a5c1e2f80>"), ANSWER],
    "no_answer": [asks(OSLO), result("call_9f3", "4 °C"), says("")],
    "tool_error": [*steps(("get_weather", {"city": "Oslo"}, {"error": "service unavailable"})), ANSWER],
}


def findings_of(symptom, question):
    if symptom == "api_error":
        refusal = {"status": 429, "json": {"error": {"message": "Rate limit reached."}}}
        return diagnose(recorded(exchange("chat", [question], refusal)))
    if symptom == "host_crash":
        return diagnose(recorded(exchange("chat", [question], asks(OSLO)), error=Failure("KeyError", "'units'")))
    return findings("chat", question, *MESSAGES[symptom])


@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_the_example_gives_its_finding(symptom):
    section = (ROOT / "docs" / "symptoms.md").read_text("utf-8").split(f"\n## {symptom}\n")[1].split("\n## ")[0]
    example = section.split("```text\n")[1].split("```")[0]
    question, _, message = (line.partition(":")[2].strip() for line in example.splitlines())
    assert [(each.symptom, each.message) for each in findings_of(symptom, user(question))] == [(symptom, message)]
