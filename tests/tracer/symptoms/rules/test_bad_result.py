import pytest

from calltape.tracer.model import Finding
from tests.replay.dialects import every_api
from tests.support import asks, call, result, says, tool
from tests.tracer.symptoms.scenes import (
    OSLO,
    QUESTION,
    REFUSAL,
    diagnose,
    exchange,
    findings,
    kinds,
    ran,
    recorded,
    steps,
)

AT = "at 0x7f3a5c1e2f80"
ANSWER = says("I could not find out.")
TOO_LONG = {"status": 400, "json": {"error": {"message": "Over the maximum context length."}}}
HUGE = "hour 1: overcast, with some light rain. " * 4000


def of_result(text, name="get_weather", api="chat"):
    return findings(api, QUESTION, *steps((name, {}, text)), ANSWER, tools=[tool(name, "")])


def sending(content, answer=ANSWER, api="chat", runs=(), **request):
    history = [QUESTION, asks(OSLO), {"role": "tool", "tool_call_id": "a", "content": content}]
    rounds = exchange(api, [QUESTION], asks(OSLO), **request), exchange(api, history, answer, **request)
    return diagnose(recorded(*rounds, runs=runs))


@every_api
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"<coroutine object Agent.get_weather {AT}>", "not_awaited"),
        (f'{{"result": "<coroutine object get_weather {AT}>"}}', "not_awaited"),
        ("<Task pending name='Task-2' coro=<get_weather() running at app.py:4>>", "not_awaited"),
        (f"<Future {AT} state=running>", "not_awaited"),
        (f"<generator object main.<locals>.<genexpr> {AT}>", "not_iterated"),
        ("[object Promise]", "not_awaited"),
        (f"<map object {AT}>", "not_iterated"),
        (f"天气：<__main__.Report object {AT}>", "default_repr"),
        (f"[{', '.join([f'<shop.Order object {AT}>'] * 200)}]", "default_repr"),
        (
            f'{{"city": "Oslo", "source": "the national weather service", "report": "<app.Report object {AT}>"}}',
            "default_repr",
        ),
        ("<Response [200]>", "default_repr"),
        ("", "empty"),
        ("None", "empty"),
    ],
)
def test_what_tells_the_model_nothing_is_found(api, text, cause):
    assert kinds(of_result(text, api=api)) == [("bad_result", cause)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("get_weather", "[]"),
        ("get_weather", "0"),
        ("send_email", "None"),
        ("think", ""),
        ("read_file", ""),
        ("search_logs", f"app.log:12: got <app.User object {AT}>"),
        ("get_order", f'{{"id": 7, "status": "shipped", "total": 12.5, "_sa_instance_state": "<State object {AT}>"}}'),
        ("run_python", f"<map object {AT}>"),
        ("read_file", f"The first test printed <app.Report object {AT}> where it should have printed the report."),
        ("get_weather", f"Error: <urllib3.connection.HTTPConnection object {AT}> timed out"),
    ],
)
def test_look_alikes_are_left_alone(name, text):
    assert "bad_result" not in [each.symptom for each in of_result(text, name)]


def test_a_repr_keeps_the_key_of_the_failure_that_it_also_reads_as():
    [found] = of_result(f"<coroutine object get_weather {AT}>")
    assert (
        found.key
        == Finding("tool_error", "suspected", "host", 1, "", "error_result", tool="get_weather", call_index=0).key
    )


@every_api
@pytest.mark.parametrize("content", [{"degrees": 4}, [{"degrees": 4}], 4])
def test_content_that_is_no_text_explains_a_refusal_and_is_no_fault_without_one(api, content):
    bad, refusal = sending(content, REFUSAL, api)
    assert (bad.cause, refusal.caused_by) == ("not_text", bad.key)
    assert "json.dumps" in refusal.remedy
    assert sending(content, api=api) == []


def test_equal_results_under_one_id_are_each_found():
    messages = [QUESTION, asks(OSLO), result("a", "None"), asks(call("a", "get_weather", {"city": "Rome"}))]
    assert [each.round for each in findings("chat", *messages, result("a", "None"), ANSWER)] == [1, 2]


def test_a_picture_is_not_empty():
    assert sending([{"type": "tool_reference", "tool_name": "get_forecast"}], api="anthropic") == []


@pytest.mark.parametrize(
    ("output", "cause"), [({"degrees": 4}, "output_lost"), (None, "empty"), ({"hits": [], "total": 0}, "empty")]
)
def test_an_empty_result_is_set_beside_what_the_tool_returned(output, cause):
    assert kinds(sending("", runs=[ran(OSLO, output=output)])) == [("bad_result", cause)]


@every_api
@pytest.mark.parametrize("answer", [TOO_LONG, REFUSAL])
def test_the_result_that_fills_the_context_is_named_whatever_the_provider_says(api, answer):
    bad, refusal = sending(HUGE, answer, api)
    assert (bad.cause, refusal.cause, refusal.caused_by) == ("fills_context", "context_length", bad.key)
    assert "get_weather" in refusal.remedy


def test_a_long_result_is_no_fault_if_it_fits_or_is_not_the_reason():
    assert sending(HUGE) == []
    [refusal] = sending(HUGE[:20_000], TOO_LONG, max_tokens=32_000)
    assert "Lower max_tokens" in refusal.remedy


@pytest.mark.parametrize(("counted", "found"), [(4096, [("bad_result", "fills_context")]), (38_000, []), (260, [])])
def test_a_server_that_counts_far_too_little_has_trimmed_it(counted, found):
    answer = {"json": {"choices": [{"message": ANSWER, "finish_reason": "stop"}], "usage": {"prompt_tokens": counted}}}
    assert kinds(sending(HUGE, answer)) == found
