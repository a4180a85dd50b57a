"""The ready-made loop, through the real SDK."""

import asyncio
import inspect
import itertools
import threading
from datetime import date

import openai
import pytest

from calltape import tracer
from calltape.tracer.symptoms.engine import Rules
from tests.support import asks, call, completion, result, says, user
from tests.tracer.capture.hosts import ask, async_client, client, converse, only, runs, stored, streamed
from tests.tracer.guard.parts import actions, get_weather, host_faults, refusal_of, run_loop, weather_in


@pytest.fixture(params=["sync", "async"])
def loop(request, model):
    def run(*arguments, box=None, **settings):
        return run_loop(request.param, box or tracer.Toolbox(get_weather), *arguments, **settings)

    return run


def sent(model, key):
    return [request.get(key) for request in model.seen]


def test_a_question_becomes_one_recorded_conversation_with_no_finding(loop, model):
    both = asks(*(call(city, "get_weather", {"city": city}) for city in "AB"))
    model.queue = [both, says("都是晴天。")]
    answer = loop(options={"max_tokens": 80})
    assert (answer.text, answer.stopped) == ("都是晴天。", None)
    assert answer.messages == [user("天气？"), both, result("A", "A: 晴"), result("B", "B: 晴"), says("都是晴天。")]
    assert (sent(model, "temperature"), sent(model, "max_tokens")) == ([0.1, 0.1], [80, 80])
    assert sorted(runs(only())) == [("get_weather", city, {"city": city}, f"{city}: 晴") for city in "AB"]
    assert (only().finished, Rules().diagnose(only())) == (True, [])


def test_a_history_is_carried_on_and_not_changed(loop, model):
    model.queue = [says("你好。"), says("再见。")]
    history = [*loop().messages, user("再见")]
    assert loop(history).messages == [*history, says("再见。")]
    assert len(history) == 3


def test_within_a_scope_it_joins_that_conversation_and_counts_only_its_own_rounds(loop, model):
    model.queue = [says("a"), says("b"), says("c")]
    with tracer.conversation("support"):
        ask(client())
        assert [loop(max_rounds=1).text for _ in range(2)] == ["b", "c"]
    assert (only().scope.name, len(only().rounds)) == ("support", 3)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("required", ["required", None]),
        ("get_weather", [{"type": "function", "function": {"name": "get_weather"}}, None]),
        ("none", ["none", "none"]),
    ],
)
def test_a_forced_choice_holds_for_the_first_round_only(loop, model, choice, expected):
    model.queue = [*weather_in("A"), says("晴。")]
    loop(run={"tool_choice": choice})
    assert sent(model, "tool_choice") == expected


def test_a_choice_of_a_tool_that_is_not_offered_is_refused_before_any_request(loop, model):
    with pytest.raises(ValueError, match="tool_choice names get_wether"):
        loop(run={"tool_choice": "get_wether"})


def test_the_final_answer_has_its_own_temperature(loop, model):
    model.queue = [*weather_in("A"), says("draft"), says("final")]
    answer = loop(answer_temperature=0.8)
    assert (sent(model, "temperature"), sent(model, "tool_choice")) == ([0.1, 0.1, 0.8], [None, None, "none"])
    assert (answer.text, says("draft") in answer.messages, Rules().diagnose(only())) == ("final", False, [])


@pytest.mark.parametrize("second", [*weather_in("A"), says(""), {"status": 400, "json": {"error": {"message": "no"}}}])
def test_the_draft_stands_if_asking_again_gives_no_text(loop, model, second):
    model.queue = [says("draft"), second]
    assert loop(answer_temperature=0.8).messages == [user("天气？"), says("draft")]


def test_no_temperature_is_sent_to_a_model_that_takes_none(loop, model):
    model.queue = [says("a")]
    loop(temperature=None)
    assert "temperature" not in model.seen[0]


def test_text_is_streamed_as_it_comes(loop, model):
    model.queue, pieces = [streamed(weather_in("成都")[0]), streamed(says("成都今天是晴天。"))], []
    answer = loop(run={"on_text": pieces.append})
    assert (pieces, answer.text) == (["成都今天", "是晴天。"], "成都今天是晴天。")
    assert answer.messages[1:3] == [*weather_in("成都"), result("c0", "成都: 晴")]


def test_the_fallback_is_streamed_too(loop, model):
    model.queue, pieces = [streamed(weather_in("A")[0])], []
    loop(run={"on_text": pieces.append}, max_rounds=1, fallback="抱歉。", options={"stream_options": None})
    assert (pieces, "stream_options" in model.seen[0]) == (["抱歉。"], False)


def test_the_group_may_change_from_round_to_round(loop, model):
    box = tracer.Toolbox()
    box.tool(get_weather, group="weather")
    box.tool(lambda: "sent", name="send_email", group="mail")
    model.queue = [*weather_in("A"), says("好。")]
    loop(box=box, run={"group": lambda messages: "mail" if len(messages) > 1 else "weather"})
    assert [[one["function"]["name"] for one in tools] for tools in sent(model, "tools")] == [
        ["get_weather"],
        ["send_email"],
    ]


@pytest.mark.parametrize(
    ("cities", "settings", "limit"),
    [("ABCD", {"max_rounds": 3}, "max_rounds"), ("AAAA", {}, "loop"), ("AAAA", {"keep_rounds": 1}, "loop")],
)
def test_a_limit_ends_it_with_the_fallback_and_a_sound_history(loop, model, cities, settings, limit):
    model.queue = weather_in(*cities)
    answer = loop(fallback="抱歉。", **settings)
    assert (answer.text, answer.stopped, answer.messages[-1]) == ("抱歉。", limit, says("抱歉。"))
    assert (len(model.seen), refusal_of(answer.messages), host_faults()) == (3, None, [])
    assert (3, limit) in actions()


def test_the_deadline_ends_a_request_in_flight(loop, model):
    released = threading.Event()
    model.respond = lambda request: released.wait(60) and says("late")
    answer = loop(timeout=1, fallback=str)
    released.set()
    assert (answer.text, answer.stopped, host_faults()) == ("Stopped at the deadline of 1 s.", "timeout", [])


def test_the_deadline_cancels_an_async_tool_and_its_call_still_gets_a_result(loop, model):
    async def get_weather(city: str):
        await asyncio.sleep(60 * (city == "B"))
        return "晴"

    model.queue = [asks(*(call(city, "get_weather", {"city": city}) for city in "AB"))]
    answer = loop(box=tracer.Toolbox(get_weather), timeout=1)
    assert (answer.stopped, refusal_of(answer.messages), host_faults()) == ("timeout", None, [])
    assert answer.messages[2] == result("A", "晴")
    assert "It may or may not have run" in answer.messages[3]["content"]


def test_an_outer_guard_stops_it_too(model):
    model.queue = weather_in(*"ABC")
    answer = tracer.loop(max_rounds=2, fallback="outer")(lambda: run_loop("sync", tracer.Toolbox(get_weather)))
    assert (answer(), len(model.seen)) == ("outer", 2)


def test_compaction_is_recorded_and_raises_no_alarm(loop, model):
    model.queue = [*weather_in(*"ABCDE"), says("都是晴天。")]
    answer = loop(keep_rounds=2, shorten_results=1, summarize=lambda messages: "晴")
    assert list(map(len, sent(model, "messages"))) == [1, 3, 5, 5, 5, 5]
    assert (len(answer.messages), Rules().diagnose(only())) == (12, [])
    assert actions() == [(4, "compaction"), (5, "compaction"), (6, "compaction")]


def test_a_summariser_may_ask_the_model(loop, model):
    def summarize(messages):
        return ask(client(), user("Summarise.")).choices[0].message.content

    replies = [*weather_in(*"ABC"), says("好。")]
    model.respond = lambda request: replies.pop(0) if "tools" in request else says("晴")
    assert loop(keep_rounds=1, summarize=summarize, max_rounds=4).text == "好。"
    assert [Rules().diagnose(one) for one in stored()] == [[]]


def test_a_call_cut_off_before_its_arguments_is_not_run_without_any(loop, model):
    def delete_orders(older_than: int = 0):
        raise AssertionError("it ran")

    cut = completion(asks(call("c", "delete_orders", "")))
    cut["json"]["choices"][0]["finish_reason"] = "length"
    model.queue = [cut, says("好。")]
    loop(box=tracer.Toolbox(delete_orders))
    assert (actions(), host_faults()) == ([(1, "bad_json")], [])


@pytest.mark.parametrize("status", [200, 503])
def test_a_providers_failure_is_raised_as_the_sdks_error(loop, model, status):
    model.queue = [{"status": status, "json": {"error": {"message": "overloaded"}}}]
    with pytest.raises(openai.APIError, match="overloaded"):
        loop()
    assert host_faults() == []


def test_runs_at_the_same_time_keep_apart(model):
    def respond(request):
        last = request["messages"][-1]
        return says(last["content"]) if last["role"] == "tool" else weather_in(last["content"])[0]

    async def main():
        async with async_client() as llm:
            shared = tracer.ToolLoop(llm, "scripted", tracer.Toolbox(get_weather), max_rounds=2)
            return await asyncio.gather(*map(shared.arun, "ABC"))

    model.respond = respond
    assert [answer.text for answer in asyncio.run(main())] == ["A: 晴", "B: 晴", "C: 晴"]
    assert sorted((one.question, runs(one)[0][3]) for one in stored()) == [(city, f"{city}: 晴") for city in "ABC"]


def test_a_wrong_setting_or_client_is_named(model):
    box = tracer.Toolbox()
    with pytest.raises(TypeError, match="await arun"):
        tracer.ToolLoop(async_client(), "m", box).run("?")
    with pytest.raises(TypeError, match="not async"):
        asyncio.run(tracer.ToolLoop(client(), "m", box).arun("?"))
    with pytest.raises(ValueError, match="give keep_rounds too"):
        tracer.ToolLoop(client(), "m", box, summarize=str)
    with pytest.raises(ValueError, match="sets tools itself"):
        tracer.ToolLoop(client(), "m", box, options={"tools": []})
    with pytest.raises(TypeError, match=r"tracer\.Toolbox\(function"):
        tracer.ToolLoop(client(), "m", [get_weather])
    for messages in ({"role": "user", "content": "?"}, ["?"], []):
        with pytest.raises(TypeError, match="a list of messages"):
            tracer.ToolLoop(client(), "m", box).run(messages)


def test_the_public_surface_is_pinned():
    def names(function):
        return " ".join(name for name in inspect.signature(function).parameters if name != "self")

    box, ready = tracer.Toolbox, tracer.ToolLoop
    assert [name for name in vars(box) if name[0] != "_"] == ["tool", "definitions", "run", "arun"]
    assert list(map(names, (box, box.tool, box.definitions, box.run, box.arun))) == [
        "functions strict allow parallel",
        "function name description parameters group",
        "group",
        *["reply group"] * 2,
    ]
    assert names(ready) == (
        "client model toolbox temperature answer_temperature max_rounds timeout stop_on_loop fallback "
        "keep_rounds shorten_results summarize options api"
    )
    assert names(ready.run) == names(ready.arun) == "messages group tool_choice on_text"
    assert names(inspect.signature(ready.run).return_annotation) == "text messages stopped"


@pytest.mark.parametrize("settings", [{}, {"max_rounds": 2}])
def test_the_default_fallback_tells_the_customer_nothing_of_the_loop(loop, model, settings):
    model.queue = weather_in(*"AAAA")
    answer = loop(**settings)
    assert (answer.text, bool(answer.stopped)) == ("Sorry, I could not finish this request. Please try again.", True)


@pytest.mark.parametrize(
    "value",
    [{"degrees": 19}, [1, 2], None, 1.0, "晴", (1, "a"), {1}, date(2026, 1, 2), object(), KeyError("A")],
    ids=type,
)
def test_a_stopped_loop_is_a_finding_whatever_the_tool_gives(loop, model, value):
    def get_weather(city: str):
        if isinstance(value, Exception):
            raise value
        return value

    model.queue = weather_in(*"AAAA")
    assert loop(box=tracer.Toolbox(get_weather)).stopped == "loop"
    assert [found.round for found in Rules().diagnose(only()) if found.symptom == "loop"] == [3]


def test_a_stopped_loop_is_a_finding_where_only_a_part_of_the_tools_value_was_sent(model):
    serial = itertools.count()
    get_weather = tracer.tool(lambda city: {"sky": "晴", "serial": next(serial)}, name="get_weather")

    @tracer.loop(stop_on_loop=True, fallback="stopped")
    def answer():
        return converse({}, run=lambda name, arguments: get_weather(**arguments)["sky"])

    model.queue = weather_in(*"AAAA")
    assert (answer(), [found.symptom for found in Rules().diagnose(only())]) == ("stopped", ["loop"])


def test_a_loop_that_ends_at_max_rounds_is_a_finding_too(loop, model):
    box = tracer.Toolbox()
    box.tool(lambda city: {"degrees": 19}, name="get_weather")
    model.queue = weather_in(*"AAA")
    assert loop(box=box, max_rounds=3, stop_on_loop=False).stopped == "max_rounds"
    assert [found.symptom for found in Rules().diagnose(only())] == ["loop"]


def test_repeats_that_the_user_asked_for_are_not_stopped(loop, model):
    model.queue = [*weather_in(*"AAA"), says("晴。")]
    assert loop("Check the weather in A three times.").stopped is None
    assert Rules().diagnose(only()) == []


def refusing_a_temperature(model, status=400):
    refusal = {
        "status": status,
        "json": {"error": {"message": "Unsupported value: 'temperature' does not support 0.1."}},
    }
    model.respond = lambda request: refusal if "temperature" in request else model.queue.pop(0)


@pytest.mark.parametrize("status", [400, 200])
def test_the_default_temperature_gives_way_to_a_refusal(loop, model, status):
    refusing_a_temperature(model, status)
    model.queue = [*weather_in("A"), says("晴。")]
    assert loop(max_rounds=2).text == "晴。"
    assert (sent(model, "temperature"), actions()) == ([0.1, None, None], [(1, "dropped_temperature")])


def test_a_temperature_that_the_user_chose_is_never_dropped(loop, model):
    refusing_a_temperature(model)
    with pytest.raises(openai.BadRequestError):
        loop(temperature=0.1)
    assert len(model.seen) == 1


def test_models_that_are_known_to_refuse_get_no_default_temperature(model):
    refusing = ["gpt-5.5", "openai/o4-mini", "o3", "kimi-k2.5", "us.anthropic.claude-opus-4-7"]
    taking = ["gpt-4o", "gpt-oss-120b", "qwen3", "claude-3-5-haiku", "claude-sonnet-4-5"]
    model.respond = lambda request: says("Hi.")
    for name in refusing + taking:
        tracer.ToolLoop(client(), name, tracer.Toolbox()).run("Hi")
    tracer.ToolLoop(client(), "gpt-5.5", tracer.Toolbox(), temperature=0.1).run("Hi")
    assert sent(model, "temperature") == [None] * 5 + [0.1] * 6
