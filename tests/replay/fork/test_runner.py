import json
from dataclasses import replace

import pytest

from calltape.replay.fork.runner import Fork
from calltape.replay.live.client import Endpoint
from calltape.replay.live.request_edits import Changes
from calltape.tracer.errors import InputError
from calltape.tracer.files.chat_log import recording_of
from calltape.tracer.model import Exchange, Recording
from calltape.tracer.reports import symptom_table
from calltape.tracer.reports.diagnosis import open_diagnosed
from calltape.tracer.store import queries
from calltape.tracer.store.connect import open_store
from tests.replay.dialects import every_api, history, items, loaded, log, reply, request_of, stored
from tests.support import WEATHER, ModelServer, asks, call, result, says, user


def weather(call_id, city="北京", **more):
    return asks(call(call_id, "get_weather", {"city": city, **more}))


MAIL = asks(call("m1", "send_email", {"to": "li@example.com", "body": "晴"}))
FIRST_TURN = (user("北京天气?"), weather("c1"), result("c1", "晴"), says("北京晴。"))
SECOND_TURN = (user("上海呢?"), weather("c2", "上海"), result("c2", "雨"), says("上海有雨。"))


def run(recording, *arguments, on_round=None, **options):
    fork = Fork(stored(recording), *arguments, **options)
    with open_store() as store:
        return fork.run(store, Endpoint.given(fork.api), on_round)


def stored_ids():
    with open_store() as store:
        return queries.ids(store)


@every_api
def test_a_fork_keeps_the_past_and_answers_matching_calls_from_the_recording(model, api):
    parent = log(api, *FIRST_TURN, *SECOND_TURN)
    again = asks(call("live", "get_weather", '{ "city": "\\u4e0a\\u6d77" }'))
    model.queue = [reply(api, again), reply(api, says("下雨。"))]
    outcome = run(parent, 3, Changes(model="other", temperature=0))
    assert (outcome.stop, outcome.calls) == ("answered", 2)
    assert history(api, model.seen[1]) == items(api, *FIRST_TURN, user("上海呢?"), again, result("live", "雨"))
    assert [(request["model"], request["temperature"]) for request in model.seen] == [("other", 0)] * 2
    fork = loaded(outcome.id)
    assert (fork.scope.source, fork.scope.parent_id, fork.scope.fork_round) == ("fork", parent.id, 3)
    assert [(round_.model, round_.follows) for round_ in fork.rounds] == [
        ("scripted", None),
        ("scripted", 1),
        ("other", 2),
        ("other", 3),
    ]
    assert fork.findings == []
    assert loaded(parent.id).recording == parent


@every_api
@pytest.mark.parametrize("one_turn", [False, True])
def test_the_users_later_turns_follow_the_models_answer(model, api, one_turn):
    answers = [says("不知道。"), weather("x", "上海"), says("雨。")]
    model.queue = [reply(api, answer) for answer in answers]
    outcome = run(log(api, *FIRST_TURN, *SECOND_TURN), 1, one_turn=one_turn)
    rest = [] if one_turn else [answers[0], user("上海呢?"), answers[1], result("x", "雨")]
    assert history(api, model.seen[-1]) == items(api, user("北京天气?"), *rest)
    assert outcome.stop == "answered"


def test_another_history_in_the_conversation_is_no_turn_of_this_one(model):
    main, aside = log("chat", *FIRST_TURN), log("chat", user("Sum it up."), says("Done."))
    main.exchanges.insert(1, replace(aside.exchanges[0], id="a" * 16))
    model.queue = [says("晴。")]
    assert run(main, 1).stop == "answered"


def test_a_log_that_ends_on_the_user_forks_after_its_last_reply(model):
    model.queue = [says("雨。")]
    outcome = run(log("chat", *FIRST_TURN, user("上海呢?")), 3)
    assert model.seen[0]["messages"] == [*FIRST_TURN, user("上海呢?")]
    assert len(loaded(outcome.id).rounds) == 3


def test_a_repeated_call_gets_its_results_in_order_and_then_the_last_until_the_cap(model):
    polled = [weather("a"), result("a", "queued"), weather("b"), result("b", "done")]
    model.respond = lambda request: weather(f"c{len(model.seen)}")
    outcome = run(log("chat", user("查"), *polled, says("好")), 1, max_calls=4)
    assert (outcome.stop, len(model.seen)) == ("max_calls", 4)
    assert [m["content"] for m in model.seen[-1]["messages"] if m["role"] == "tool"] == ["queued", "done", "done"]


def test_a_recorded_result_keeps_its_picture_and_its_error_flag(model):
    request = request_of("anthropic", *FIRST_TURN)
    block = request["messages"][2]["content"][0]
    block |= {"content": [{"type": "image", "source": {"type": "base64", "data": "AAAA"}}], "is_error": True}
    model.queue = [reply("anthropic", weather("live")), reply("anthropic", says("看不了。"))]
    run(recording_of("log", request, "anthropic"), 1)
    assert model.seen[1]["messages"][2]["content"] == [{**block, "tool_use_id": "live"}]


@pytest.mark.parametrize("arguments", [{"city": "上海"}, {"city": "北京", "units": "metric"}, '{"city": "北京"'])
def test_an_unrecorded_call_stops_the_fork_and_is_no_fault_of_a_host(model, arguments):
    model.queue = [asks(call("x", "get_weather", arguments))]
    outcome = run(log("chat", *FIRST_TURN), 1)
    assert (outcome.stop, outcome.unanswered) == ("unrecorded_call", ("get_weather",))
    assert [found for found in loaded(outcome.id).findings if found.side == "host"] == []


def test_a_supplied_result_answers_only_what_was_not_recorded(model):
    model.queue = [asks(*weather("a")["tool_calls"], *weather("b", "广州")["tool_calls"]), says("好")]
    run(log("chat", *FIRST_TURN), 1, results={"get_weather": "台风"})
    assert model.seen[1]["messages"][2:] == [result("a", "晴"), result("b", "台风")]


def plain(to, body):
    return {"sent": body}


async def awaited(to, body):
    return {"sent": body}


def yielding(to, body):
    yield body


async def yielding_later(to, body):
    yield body


@pytest.mark.parametrize(
    ("function", "output"),
    [(plain, {"sent": "晴"}), (awaited, {"sent": "晴"}), (yielding, ["晴"]), (yielding_later, ["晴"])],
)
def test_an_allowed_function_runs_and_its_run_is_stored(model, function, output):
    model.queue = [MAIL, says("好")]
    outcome = run(log("chat", *FIRST_TURN), 1, allowed={"send_email": function})
    assert json.loads(model.seen[1]["messages"][-1]["content"]) == output
    (ran,) = loaded(outcome.id).rounds[0].tool_runs
    assert (ran.capture, ran.input, ran.output) == ("wrapped", {"to": "li@example.com", "body": "晴"}, output)


def test_an_allowed_functions_exception_goes_back_to_the_model(model):
    model.queue = [MAIL, says("失败了。")]
    outcome = run(log("chat", *FIRST_TURN), 1, allowed={"send_email": lambda to, body: 1 / 0})
    assert model.seen[1]["messages"][-1]["content"] == "ZeroDivisionError: division by zero"
    assert loaded(outcome.id).rounds[0].tool_runs[0].error.type == "ZeroDivisionError"


@pytest.mark.parametrize(
    ("answer", "max_calls", "stop"),
    [
        (asks(*MAIL["tool_calls"], *weather("x", "广州")["tool_calls"]), 5, "unrecorded_call"),
        (asks(call("m", "send_email", '{"to": "li"')), 5, "unrecorded_call"),
        (MAIL, 1, "max_calls"),
    ],
)
def test_no_real_tool_runs_for_a_round_that_cannot_be_completed(model, answer, max_calls, stop):
    ran, model.queue = [], [answer]
    allowed = {"send_email": lambda **arguments: ran.append(arguments)}
    assert run(log("chat", *FIRST_TURN), 1, allowed=allowed, max_calls=max_calls).stop == stop
    assert ran == []


def test_a_forced_choice_holds_for_the_first_live_round_only(model):
    model.queue = [weather("x"), says("晴")]
    run(log("chat", *FIRST_TURN), 1, Changes(tool_choice="required"))
    assert [request["tool_choice"] for request in model.seen] == ["required", "auto"]


def test_each_round_has_the_settings_that_the_host_had_there(model):
    parent = log("chat", *FIRST_TURN)
    parent.exchanges[0].request |= {"tool_choice": "required", "n": 3}
    model.queue = [weather("x"), says("晴")]
    run(parent, 1)
    assert [(request.get("tool_choice"), request.get("n")) for request in model.seen] == [
        ("required", None),
        (None, None),
    ]


def test_a_streamed_original_is_asked_as_a_stream(model):
    def stream(*deltas):
        events = [json.dumps({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas]
        return {"sse": "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])}

    pieces = [
        {"index": 0, **call("live", "get_weather", '{"city":')},
        {"index": 0, "function": {"arguments": '"北京"}'}},
    ]
    model.queue = [
        stream({"reasoning_content": "查"}, *({"tool_calls": [piece]} for piece in pieces)),
        stream({"content": "晴"}),
    ]
    outcome = run(log("chat", *FIRST_TURN, stream=True), 1)
    echo = {**asks(call("live", "get_weather", '{"city":"北京"}')), "reasoning_content": "查"}
    assert (model.seen[1]["stream"], model.seen[1]["messages"][1:]) == (True, [echo, result("live", "晴")])
    assert loaded(outcome.id).rounds[1].reply.message.text == "晴"


def held_by_the_server(holder, first=None):
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    outputs = [[thought, {**items("responses", weather("c1"))[0], "id": "fc_1"}], items("responses", says("北京晴。"))]
    outputs.append(items("responses", says("不客气。")))
    inputs = ["北京天气?", items("responses", result("c1", "晴")), "谢谢"]
    exchanges = []
    for index, (sent, output) in enumerate(zip(inputs, outputs, strict=True)):
        link = "conv_1" if holder == "conversation" else f"resp_{index - 1}" if index else first
        request = request_of("responses", tools=[WEATHER]) | {"input": sent} | ({holder: link} if link else {})
        body = json.dumps({"id": f"resp_{index}", "status": "completed", "output": output})
        exchanges.append(Exchange(f"{index + 1:016x}", "responses", request, status=200, body=body))
    return Recording("b" * 32, exchanges=exchanges)


@pytest.mark.parametrize("holder", ["previous_response_id", "conversation"])
def test_a_history_that_the_server_held_is_written_out(model, holder):
    model.queue = [reply("responses", says("晴天。")), reply("responses", says("好的。"))]
    outcome = run(held_by_the_server(holder), 2)
    assert model.seen[1]["input"] == items("responses", *FIRST_TURN[:3], says("晴天。"), user("谢谢"))
    assert not any(holder in request for request in model.seen)
    fork = loaded(outcome.id)
    assert ([round_.follows for round_ in fork.rounds], fork.findings) == ([None, 1, 2], [])


def test_a_history_from_before_the_recording_stays_with_its_server(model):
    parent = held_by_the_server("previous_response_id", first="resp_earlier")
    assert "starts before the recording" in Fork(stored(parent), 2).notes[0]
    model.queue = [reply("responses", says("晴天。")), reply("responses", says("好的。"))]
    outcome = run(parent, 2)
    assert [request["previous_response_id"] for request in model.seen] == ["resp_earlier"] * 2
    assert loaded(outcome.id).findings == []


def test_an_import_without_a_model_needs_one_named(model):
    parent = recording_of("bare", {"messages": list(FIRST_TURN)})
    with pytest.raises(InputError, match="Name the model"):
        run(parent, 1)
    model.queue = [says("晴")]
    run(parent, 1, Changes(model="qwen"))
    assert model.seen == [{"model": "qwen", "messages": [FIRST_TURN[0]]}]


def test_the_default_round_is_that_of_the_first_fault():
    wrong = (user("上海呢?"), weather("c2", "上海", units="摄氏"))
    assert [Fork(stored(log("chat", *FIRST_TURN, *more))).round for more in (wrong, ())] == [3, 1]


@pytest.mark.parametrize(("number", "max_calls"), [(0, 1), (3, 1), (1, 0)])
def test_a_round_that_is_not_there_or_a_cap_of_nothing_is_refused(number, max_calls):
    with pytest.raises(InputError):
        Fork(stored(log("chat", *FIRST_TURN)), number, max_calls=max_calls)


def test_a_request_that_was_cut_is_refused():
    parent = log("chat", *FIRST_TURN)
    parent.exchanges[0].cut = True
    with pytest.raises(InputError, match="too large"):
        Fork(stored(parent), 1)


def test_the_recorded_url_is_never_asked(model):
    with ModelServer() as recorded:
        parent = log("chat", *FIRST_TURN)
        parent.exchanges[0].url = f"{recorded.url}/v1/chat/completions"
        model.queue = [says("晴")]
        run(parent, 1)
    assert (len(model.seen), recorded.seen) == (1, [])


def test_a_wrong_key_stores_nothing_but_a_later_refusal_keeps_the_rounds(model):
    parent, refusal = log("chat", *FIRST_TURN), {"status": 401, "json": {"error": {"message": "Wrong key."}}}
    model.queue = [refusal, weather("x"), refusal]
    with pytest.raises(InputError, match="401: Wrong key"):
        run(parent, 1)
    assert stored_ids() == [parent.id]
    outcome = run(parent, 1)
    assert (outcome.stop, [round_.exchange.status for round_ in loaded(outcome.id).rounds]) == ("error", [200, 401])


def test_what_was_asked_is_stored_when_the_caller_breaks_off(model):
    model.queue = [weather("x")]
    with pytest.raises(ZeroDivisionError):
        run(log("chat", *FIRST_TURN), 1, on_round=lambda round_: 1 / 0)
    assert sorted(loaded(each).scope.source for each in stored_ids()) == ["fork", "import"]


def test_a_fork_is_redacted_before_it_is_stored(model):
    secret = "sk-proj-" + "a1B2c3D4" * 6
    model.queue = [MAIL, says(f"It is {secret}")]
    allowed = {"send_email": lambda to, body: f"key {secret}"}
    outcome = run(log("chat", *FIRST_TURN), 1, Changes(system=f"Use {secret}"), allowed=allowed)
    assert str(model.seen[1]).count(secret) == 2
    assert secret not in repr(loaded(outcome.id).recording)


def test_a_forks_findings_stay_out_of_the_symptom_table(model):
    model.queue = [weather("x", units="摄氏")]
    outcome = run(log("chat", *FIRST_TURN), 1)
    assert [found.symptom for found in loaded(outcome.id).findings] == ["bad_args"]
    with open_diagnosed() as store:
        assert not any(row.rate for row in symptom_table.symptom_table(store, queries.Filter()).rows)


@pytest.mark.parametrize(("answer", "prompt"), [(weather("x"), "Second agent."), (MAIL, "First agent.")])
def test_a_handoff_happens_only_after_the_call_that_led_to_it(model, answer, prompt):
    parent = log("chat", {"role": "system", "content": "First agent."}, *FIRST_TURN)
    parent.exchanges[1].request["messages"][0] = {"role": "system", "content": "Second agent."}
    model.queue = [answer, says("好")]
    run(parent, 1, results={"send_email": "sent"})
    assert [m["content"] for m in model.seen[1]["messages"] if m["role"] == "system"] == [prompt]


@pytest.mark.parametrize(("city", "last"), [("北京", user("这是云图。")), ("广州", result("x", "台风"))])
def test_what_the_host_sent_beside_a_result_goes_with_the_same_call_only(model, city, last):
    model.queue = [weather("x", city), says("好")]
    run(log("chat", *FIRST_TURN[:3], user("这是云图。"), says("晴")), 1, results={"get_weather": "台风"})
    assert model.seen[1]["messages"][-1] == last


def test_a_call_to_a_built_in_tool_of_the_host_is_no_answer(model):
    model.queue = [reply("responses", says(""), output=[{"type": "shell_call", "call_id": "s", "action": {}}])]
    outcome = run(log("responses", *FIRST_TURN), 1)
    assert (outcome.stop, outcome.unanswered) == ("unrecorded_call", ("shell",))
