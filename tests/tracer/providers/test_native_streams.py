"""The rarer forms of Gemini's and DashScope's replies are read whole, and keep no piece of a secret."""

import json

import pytest

from calltape.tracer.model import Exchange, Recording
from calltape.tracer.providers import read_reply, sse
from calltape.tracer.redaction.masking import masked, project_redactor
from tests.frameworks.native_model import ANSWER, PIECES, SECRET
from tests.support import says, user
from tests.tracer.symptoms.scenes import OSLO, diagnose


def gemini(*parts, **candidate):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **candidate}]}


def qwen(text, reason="null"):
    return {"output": {"choices": [{"message": says(text), "finish_reason": reason}]}}


def going_on(path, **value):
    return gemini({"functionCall": {"partialArgs": [{"jsonPath": path, **value}], "willContinue": True}})


START, END = gemini({"functionCall": {"name": "note", "willContinue": True}}), gemini({"functionCall": {}})
TOKENS = {"chosenCandidates": [{"token": piece} for piece in PIECES]}
STARTS = ["".join(PIECES[:end]) for end in range(1, len(PIECES) + 1)]
FORMS = {
    "a list of events": ("gemini", json.dumps([gemini({"text": piece}) for piece in PIECES])),
    "log probabilities": ("gemini", json.dumps(gemini({"text": ANSWER}, logprobsResult=TOKENS))),
    "streamed arguments": ("gemini", sse.written([START, *(going_on("$.text", stringValue=p) for p in PIECES), END])),
    "cumulative": ("dashscope", sse.written([*map(qwen, STARTS[:-1]), qwen(ANSWER, "stop")])),
    "cumulative, with an empty end": ("dashscope", sse.written([*map(qwen, STARTS), qwen("", "stop")])),
}


def exchange_of(api, body):
    return Exchange("1", api, status=200, body=body, streamed=sse.is_stream(body))


@pytest.mark.parametrize("form", FORMS)
def test_a_reply_is_read_whole_and_masked(form):
    def said(exchange):
        message = read_reply(exchange).message
        return message.text or json.loads(message.calls[0].arguments)["text"]

    exchange = exchange_of(*FORMS[form])
    [kept] = masked(Recording("0" * 32, exchanges=[exchange]), project_redactor()).exchanges
    assert said(exchange) == ANSWER
    assert said(kept).startswith("天气晴。The key is [REDACTED")
    assert [piece for piece in PIECES if piece in SECRET[8:] and piece in kept.body] == []


def test_streamed_arguments_are_one_call_with_each_value_in_its_place():
    values = [going_on("$.stops[0].day", numberValue=3), going_on("$.stops[1].day", numberValue=4)]
    body = sse.written([START, *values, going_on("$['by car']", boolValue=True), END, START, END])
    calls = read_reply(exchange_of("gemini", body)).message.calls
    assert [json.loads(call.arguments) for call in calls] == [{"stops": [{"day": 3}, {"day": 4}], "by car": True}, {}]


def test_dashscope_takes_a_result_by_its_tool_s_name():
    asked, question = says("") | {"tool_calls": [OSLO]}, user("Hello.")
    rounds = [
        ([question], asked),
        ([question, asked, {"role": "tool", "name": "get_weather", "content": "4"}], says("4.")),
    ]
    exchanges = [
        Exchange(
            str(n),
            "dashscope",
            {"messages": sent},
            status=200,
            body=json.dumps({"output": {"choices": [{"message": said}]}}),
        )
        for n, (sent, said) in enumerate(rounds)
    ]
    assert diagnose(Recording("0" * 32, exchanges=exchanges)) == []
