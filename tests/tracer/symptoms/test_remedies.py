"""A remedy names the thing to change, blames the right party, and says nothing that the recording contradicts."""

import json
from dataclasses import replace

import pytest

from calltape.tracer.model import Failure, Finding
from tests.replay.dialects import every_api
from tests.support import WEATHER, asks, call, result, says, tool, user
from tests.tracer.symptoms.scenes import OSLO, QUESTION, REFUSAL, ROME, diagnose, exchange, findings, recorded, stream

FAILS = {"status": 500, "json": {"error": {"message": "Something went wrong."}}}
LOCAL, HOSTED = "http://localhost:11434/v1/chat/completions", "https://api.example.com/v1/chat/completions"
AFTER = [QUESTION, asks(OSLO), result("a", "4 °C")]


def advice(found):
    return f"{found.likely_cause} {found.remedy}"


def refused(message, status=400):
    return {"status": status, "json": {"error": {"message": message}}}


def counted(message, tokens):
    return {"json": {"choices": [{"message": message, "finish_reason": "stop"}], "usage": {"prompt_tokens": tokens}}}


def piece(index=0, call_id=None, name=None, arguments=None):
    part = {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}
    return {"choices": [{"delta": {"tool_calls": [part]}}]}


def streamed(*pieces):
    return stream(*pieces, {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]})


def key_as(found, cause):
    return replace(found, cause=cause, general_cause="").key


@every_api
def test_an_illegal_tool_name_is_named_whatever_the_provider_says(api):
    [found] = diagnose(recorded(exchange(api, [QUESTION], REFUSAL, tools=[tool("查天气", "查询天气。")])))
    assert "查天气" in found.likely_cause
    assert "Rename the tool" in found.remedy


@pytest.mark.parametrize(
    ("answer", "request_", "words"),
    [
        (refused("Unsupported value: 'temperature'."), {"temperature": 0.2, "seed": 1}, "Leave temperature out"),
        (refused("Invalid schema for function 'get_weather'."), {}, "the schema of get_weather"),
        (refused("scripted does not support tools"), {}, "one that takes tools"),
        (refused("tools param requires --jinja flag", 500), {}, "Start the server with --jinja."),
        (refused("parameter.enable_thinking must be set to false"), {}, "Set enable_thinking"),
        (refused("Not found.", 404), {}, "check the base URL"),
        (REFUSAL, {"seed": 1, "parallel_tool_calls": True}, "leave out seed and parallel_tool_calls"),
    ],
)
def test_a_valid_first_request_is_explained_by_what_it_sets(answer, request_, words):
    [found] = diagnose(recorded(exchange("chat", [QUESTION], answer, **request_)))
    assert words in found.remedy


@pytest.mark.parametrize(
    ("history", "request_", "words"),
    [
        ([*AFTER, says(""), user("Well?")], {}, "Leave message 4 out"),
        (AFTER, {"tool_choice": "none"}, "Send tool_choice as in round 1"),
        ([QUESTION, {**asks(OSLO), "annotations": []}, AFTER[2]], {}, "Leave annotations out"),
        ([*AFTER, user([{"type": "image_url", "image_url": {"url": "data:,"}}])], {}, "in place of an image"),
    ],
)
def test_a_valid_later_request_is_explained_by_what_is_new(history, request_, words):
    [found] = diagnose(
        recorded(exchange("chat", [QUESTION], asks(OSLO)), exchange("chat", history, REFUSAL, **request_))
    )
    assert words in found.remedy


def test_what_the_server_has_taken_before_is_not_blamed():
    thinks = {"reasoning_content": "先查天气。"}
    later = [*AFTER, asks(ROME), result("b", "19 °C")]
    rounds = [([QUESTION], asks(OSLO) | thinks), (AFTER, asks(ROME) | thinks), (later, REFUSAL)]
    [found] = diagnose(recorded(*(exchange("chat", *each) for each in rounds)))
    assert (found.cause, found.key) == ("refused", key_as(found, "reasoning_dropped"))
    assert "reasoning" not in advice(found)


def growing(url, *later, tokens=3900):
    first = counted(asks(OSLO) | {"reasoning_content": "Look it up."}, tokens)
    history = [QUESTION, asks(OSLO), result("a", "overcast and cold, " * 200)]
    rounds = [exchange("chat", [QUESTION], first), *(exchange("chat", history, each) for each in (FAILS, *later))]
    return diagnose(recorded(*(replace(each, url=url) for each in rounds)))[0]


def test_a_local_server_that_fails_past_its_context_needs_a_larger_one():
    found = growing(LOCAL)
    assert (found.cause, found.side, found.key) == ("context_length", "host", key_as(found, "server_error"))
    assert "OLLAMA_CONTEXT_LENGTH" in found.remedy
    assert "Retry" not in found.remedy


def test_any_other_server_error_is_the_provider_s():
    found = [growing(HOSTED), growing(LOCAL, tokens=300), growing(LOCAL, says("It is cold."))]
    assert [(each.cause, each.side) for each in found] == [("server_error", "provider")] * 3
    assert ["Retry" in each.remedy for each in found] == [True, True, False]


def test_a_retry_that_the_sdk_has_made_is_not_advised():
    [found] = diagnose(recorded(replace(exchange("chat", [QUESTION], FAILS), attempts=3)))
    assert found.remedy.startswith("The SDK's 3 tries were not enough.")


def test_a_fault_in_a_trimmed_request_asks_for_a_larger_context():
    history = [{"role": "system", "content": "Follow the shop's rules. " * 3000}, QUESTION]
    trimmed, whole = (
        diagnose(recorded(exchange("chat", history, counted(says("I don't have live weather data."), tokens))))[0]
        for tokens in (4096, 17_000)
    )
    assert trimmed.key == whole.key
    assert ["larger context" in each.remedy for each in (trimmed, whole)] == [True, False]


@pytest.mark.parametrize(
    ("arguments", "general"),
    [
        ('{"city": "Oslo"', "cut_off"),
        ('"city": "Oslo"}', "malformed"),
        ('{"city": "Oslo"}}', "extra_text"),
        ('{}{"city": "Oslo"}', "concatenated"),
        ('{"city": "Oslo"}{"city": "Oslo"}', "concatenated"),
    ],
)
def test_json_that_a_stream_parser_broke_is_the_provider_s(arguments, general):
    answer = streamed(piece(0, "a", "get_weather", arguments))
    [found] = diagnose(recorded(exchange("chat", [QUESTION], answer, max_tokens=4096)))
    assert (found.cause, found.side, found.key) == ("stream_parser", "provider", key_as(found, general))
    assert "strict" not in advice(found)
    assert "max_tokens" not in advice(found)


def test_a_streamed_call_with_no_arguments_at_all_is_first_asked_without_streaming():
    [found] = diagnose(recorded(exchange("chat", [QUESTION], streamed(piece(0, "a", "get_weather", "")))))
    assert (found.cause, found.remedy[:21]) == ("missing_required", "Ask without streaming")


def test_json_that_is_cut_inside_a_value_or_was_not_streamed_is_not():
    cut = exchange("chat", [QUESTION], streamed(piece(0, "a", "get_weather", '{"city": "Os')), max_tokens=20)
    plain = exchange("chat", [QUESTION], asks(call("a", "get_weather", '{"city": "Oslo"')))
    found = [diagnose(recorded(each))[0] for each in (cut, plain)]
    assert [(each.cause, each.side) for each in found] == [("cut_off", "model")] * 2
    assert "Raise max_tokens" in found[0].remedy


def test_neither_strict_mode_nor_an_error_result_is_advised_where_the_program_has_it():
    strict = {**WEATHER, "function": {**WEATHER["function"], "strict": True}}
    broken = asks(call("a", "get_weather", "{city: Oslo}"))
    [lacking] = findings("chat", QUESTION, broken)
    having = findings("chat", QUESTION, broken, result("a", "Error: bad JSON"), says("Sorry."), tools=[strict])[0]
    for words in ("Turn on strict mode", "Answer arguments"):
        assert (words in lacking.remedy, words in having.remedy) == (True, False)


@pytest.mark.parametrize(
    ("indexes", "words"), [((0, 1), "own index, 0 and 1"), ((0, 0), "the same index"), ((None, None), "no index")]
)
def test_merged_calls_are_explained_by_the_indexes_that_the_stream_held(indexes, words):
    raw = [each["function"]["arguments"] for each in (OSLO, ROME)]
    answer = streamed(*map(piece, indexes, "ab", ["get_weather"] * 2, raw))
    history = [QUESTION, asks(call("a", "get_weather", "".join(raw))), result("a", "4 °C")]
    found = diagnose(recorded(exchange("chat", [QUESTION], answer), exchange("chat", history, REFUSAL)))
    assert words in next(each for each in found if each.cause == "merged_by_host").likely_cause


@pytest.mark.parametrize(("second", "words"), [("get_weather", "repeats the name"), (None, "has the name once")])
def test_a_doubled_name_is_explained_by_the_names_that_the_stream_held(second, words):
    answer = streamed(piece(0, "a", "get_weather", '{"city": '), piece(0, None, second, '"Oslo"}'))
    history = [QUESTION, asks(call("a", "get_weather" * 2, {"city": "Oslo"})), result("a", "4 °C")]
    [found] = diagnose(recorded(exchange("chat", [QUESTION], answer), exchange("chat", history, says("Cold."))))
    assert words in found.likely_cause


@pytest.mark.parametrize(("issued", "words"), [("call_7", 'did hold the id "call_7"'), (None, "gave the call no id")])
def test_an_empty_id_is_explained_by_the_id_that_the_stream_held(issued, words):
    answer = streamed(piece(0, issued), piece(0, None, "get_weather", '{"city": "Oslo"}'))
    history = [QUESTION, asks(call("", "get_weather", {"city": "Oslo"})), result("", "4 °C")]
    found = diagnose(recorded(exchange("chat", [QUESTION], answer), exchange("chat", history, REFUSAL)))
    assert words in found[0].likely_cause


def test_a_wrong_id_is_told_for_what_it_is():
    [found] = findings("chat", QUESTION, asks(OSLO), result("get_weather", "4 °C"), says("Cold."))
    assert "the tool's name" in found.likely_cause


@pytest.mark.parametrize(
    ("name", "arguments", "cause", "side", "words"),
    [
        (
            "multi_tool_use.parallel",
            {"tool_uses": [{"recipient_name": "functions.get_weather"}]},
            "parallel_wrapper",
            "model",
            "unpack tool_uses",
        ),
        (
            "batch",
            {"calls": [{"name": "get_weather"}, {"name": "send_email"}]},
            "parallel_wrapper",
            "model",
            "unpack calls",
        ),
        ("get_weather<|channel|>commentary", {}, "garbled_by_server", "provider", "tool parser"),
        ("look_outside", {}, "not_offered", "model", "The prompt names look_outside"),
        ("getWeather", {}, "not_offered", "model", "take getWeather for get_weather"),
    ],
)
def test_a_tool_that_was_not_offered(name, arguments, cause, side, words):
    prompt = {"role": "system", "content": "Use look_outside."}
    [found] = findings("chat", prompt, QUESTION, asks(call("a", name, json.dumps(arguments))))
    assert (found.cause, found.side, found.key) == (cause, side, key_as(found, "not_offered"))
    assert words in advice(found)


def test_a_crash_names_its_line_and_advises_catching_only_beside_a_call():
    error = Failure("KeyError", "'units'", traceback='  File "app.py", line 9, in answer\n')
    beside, after = (
        diagnose(recorded(exchange("chat", [user("Hello.")], each), error=error))[0]
        for each in (asks(OSLO), says("Which Oslo do you mean?"))
    )
    assert after.remedy == 'Fix the code at "app.py", line 9, in answer.'
    assert beside.remedy.startswith(after.remedy + " Catch")


def test_the_key_of_a_finding_is_what_the_first_release_gave():
    assert Finding("api_error", "certain", "provider", 2, "", "server_error").key == "1d4a522b9b59"
