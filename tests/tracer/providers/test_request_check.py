"""The checker names what a strict server would refuse, and nothing else."""

import json
import time

import pytest

from calltape.tracer.model import Exchange, Recording
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.request_check import check_request
from calltape.tracer.reader.conversation import read
from calltape.tracer.symptoms.engine import Rules
from tests.support import WEATHER, asks, call, result, says, user

ASKED = asks(call("c1", "get_weather", {"city": "Oslo"}))
SUN = result("c1", "Sun.")
USE = {"type": "tool_use", "id": "c1", "name": "get_weather", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "Sun."}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
TEXT = {"type": "text", "text": "Go on."}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "get_weather", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "Sun."}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


def blocks(role, *content):
    return {"role": role, "content": list(content)}


def with_arguments(text):
    return asks({"id": "c1", "type": "function", "function": {"name": "get_weather", "arguments": text}})


def problems(api, *history, after=(), **members):
    """Checks a question and this history. `after` holds the items of the reply that came before."""
    provider = PROVIDERS[api]
    replies = [provider.reply(provider.body_of(list(after)) | {"id": "r1"})] if after else []
    return check_request(api, {provider.HISTORY: [user("Weather?"), *history], **members}, replies)


@pytest.mark.parametrize(
    ("api", "history", "kinds"),
    [
        ("chat", [ASKED, SUN, says("Sun."), user("And now?"), ASKED, SUN], []),
        ("chat", [ASKED], ["unanswered"]),
        ("chat", [SUN], ["orphan_result"]),
        ("chat", [ASKED, result("c2", "Sun.")], ["wrong_id"]),
        ("chat", [ASKED, SUN, SUN], ["repeated_result"]),
        ("chat", [ASKED, user("Well?"), SUN], ["message_between"]),
        ("chat", [ASKED, SUN | {"content": {"sky": "clear"}}], ["content_type"]),
        ("chat", [ASKED, SUN | {"content": [{"sky": "clear"}]}], ["content_type"]),
        ("chat", [ASKED, SUN | {"content": None}], ["content_type"]),
        ("chat", [{"role": "bot", "content": "Hi."}], ["role"]),
        ("chat", [{"role": "assistant", "content": None}], ["empty_message"]),
        ("chat", [says("Hi.") | {"tool_calls": []}], ["empty_calls"]),
        ("chat", [with_arguments({"city": "Oslo"}), SUN], ["field_type"]),
        ("chat", [with_arguments("{'city': 'Oslo'}"), SUN], ["arguments"]),
        ("chat", [asks(call("c1", "get weather", {})), SUN], ["tool_name"]),
        ("anthropic", [blocks("assistant", USE), blocks("user", RESULT, TEXT)], []),
        ("anthropic", [blocks("assistant", USE), blocks("user", TEXT, RESULT)], ["text_before_result"]),
        ("anthropic", [blocks("assistant", USE), blocks("user", RESULT | {"content": {}})], ["content_type"]),
        ("anthropic", [blocks("assistant", USE | {"input": "{}"}), blocks("user", RESULT)], ["field_type"]),
        ("anthropic", [blocks("assistant"), user("Well?")], ["empty_message"]),
        ("responses", [REASONING, CALL, user("Well?"), OUTPUT], []),
        ("responses", [CALL, OUTPUT | {"output": {"sky": "clear"}}], ["content_type"]),
        ("responses", [REASONING, user("Well?")], ["reasoning_alone"]),
        ("responses", [CALL], ["unanswered"]),
    ],
)
def test_a_history_has_these_problems(api, history, kinds):
    assert [problem.kind for problem in problems(api, *history)] == kinds


@pytest.mark.parametrize(
    ("api", "members", "kinds"),
    [
        ("chat", {"tools": [WEATHER, WEATHER]}, ["repeated_tool"]),
        ("chat", {"tools": [WEATHER["function"]]}, ["tool_shape"]),
        ("chat", {"tool_choice": {"type": "function", "function": {"name": "other"}}}, ["tool_choice"]),
        ("chat", {"tool_choice": "auto", "tools": None}, ["tool_choice"]),
        ("anthropic", {"messages": [blocks("assistant", USE), blocks("user", RESULT | {"name": "x"})]}, ["field_type"]),
        ("chat", {"messages": []}, ["empty_history"]),
        ("anthropic", {"tools": [{"name": "a.b", "input_schema": {}}]}, ["tool_name"]),
        ("responses", {"input": "Weather?"}, []),
    ],
)
def test_a_request_has_these_problems(api, members, kinds):
    assert [problem.kind for problem in problems(api, **members)] == kinds


@pytest.mark.parametrize(
    ("api", "reply", "bare", "answer"),
    [
        ("chat", [ASKED | {"reasoning_content": "Hm."}], ASKED, SUN),
        ("anthropic", [blocks("assistant", THINKING, USE)], blocks("assistant", USE), blocks("user", RESULT)),
        ("responses", [REASONING, CALL], CALL, OUTPUT),
    ],
)
def test_reasoning_must_go_back_with_its_calls(api, reply, bare, answer):
    assert not problems(api, *reply, answer, after=reply)
    assert [problem.kind for problem in problems(api, bare, answer, after=reply)] == ["reasoning_dropped"]


def test_calls_that_the_server_holds_need_their_results():
    assert not problems("responses", OUTPUT, after=[CALL], previous_response_id="r1")
    assert not problems("responses", OUTPUT, previous_response_id="unseen")
    [problem] = problems("responses", after=[CALL], previous_response_id="r1")
    assert (problem.kind, problem.where, problem.message_index) == ("unanswered", "previous_response_id", None)


def test_broken_arguments_are_echoed_only_if_the_model_wrote_them():
    broken = with_arguments('{"city": "Os')
    assert [problem.echoed for problem in problems("chat", broken, SUN, after=[broken])] == [True]
    assert [problem.echoed for problem in problems("chat", broken, SUN, after=[ASKED])] == [False]


@pytest.mark.parametrize("api", PROVIDERS)
@pytest.mark.parametrize("value", [None, 1, "x", [], {}, [[]], [{}], {"type": []}, [{"type": {}, "id": []}]])
def test_any_value_in_any_place_is_read(api, value):
    fields = ("role", "type", "id", "content", "tool_calls", "output", "call_id", "name", "function")
    items = [value, *(item | {name: value} for item in (ASKED, SUN, CALL, OUTPUT, REASONING) for name in fields)]
    assert problems(api, *items, after=[ASKED], tools=value, tool_choice=value, thinking=value)


def test_the_time_is_linear():
    calls = [call(f"c{n}", "get_weather", {}) for n in range(20_000)]
    results = [result(f"c{n}", "Sun.") for n in range(20_000)]
    started = time.process_time()
    assert len(problems("chat", asks(*calls), *results[:10_000], says("Hm."), *results[10_000:])) == 10_000
    assert time.process_time() - started < 4


def test_a_refusal_that_nothing_else_explains_quotes_the_problem():
    request = {"messages": [user("Weather?"), ASKED, SUN | {"content": {"sky": "clear"}}]}
    refused = Exchange("1", request=request, status=400, body=json.dumps({"error": {"message": "Bad request."}}))
    [finding] = Rules().diagnose(read(Recording("a" * 32, exchanges=[refused])))
    assert (finding.symptom, finding.cause, finding.message_index) == ("api_error", "refused", None)
    assert "Message 3: content is an object, and must be text" in finding.likely_cause
