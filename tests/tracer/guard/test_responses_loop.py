"""The ready-made loop over the Responses API, through the real SDK."""

import json

import openai
import pytest

from calltape import tracer
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.symptoms.engine import Rules
from tests.support import user
from tests.tracer.capture.hosts import client, only, runs
from tests.tracer.guard.parts import actions, get_weather, run_loop

RESPONSES = PROVIDERS["responses"]


def thought(n, **more):
    return {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": f"sealed{n}", **more}


def called(n, city, **more):
    head = {"type": "function_call", "id": f"fc_{n}", "call_id": f"c{n}", "name": "get_weather"}
    return {**head, "arguments": json.dumps({"city": city}), **more}


def output(n, text):
    return {"type": "function_call_output", "call_id": f"c{n}", "output": text}


def said(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": f"msg_{text}", "role": "assistant", "status": "completed", "content": content}


@pytest.fixture(params=["sync", "async", "sync streamed", "async streamed"])
def loop(request, model):
    def respond(asked):
        body = {"id": f"resp_{len(model.seen)}", "model": "scripted", **RESPONSES.body_of(model.queue.pop(0))}
        return {"sse": RESPONSES.stream_of(body, 3)} if asked.get("stream") else {"json": body}

    def run(*arguments, run=(), **settings):
        style, *streamed = request.param.split()
        pieces = []
        more = dict(run, on_text=pieces.append if streamed else None)
        answer = run_loop(style, tracer.Toolbox(get_weather), *arguments, run=more, api="responses", **settings)
        assert "".join(pieces) == (answer.text if streamed else "")
        return answer

    model.respond = respond
    return run


def test_reasoning_goes_back_with_its_calls_and_the_recording_has_no_finding(loop, model):
    first, last = [thought(1), called(1, "A"), called(2, "B")], [thought(2), said("都是晴天。")]
    model.queue = [first, last]
    answer = loop(run={"tool_choice": "get_weather"})
    history = [user("天气？"), *first, output(1, "A: 晴"), output(2, "B: 晴")]
    assert (answer.text, answer.messages, model.seen[1]["input"]) == ("都是晴天。", [*history, *last], history)
    assert [asked.get("tool_choice") for asked in model.seen] == [{"type": "function", "name": "get_weather"}, None]
    assert [(tool["name"], tool["strict"]) for tool in model.seen[0]["tools"]] == [("get_weather", False)]
    assert "stream_options" not in model.seen[0]
    assert ([run[1] for run in runs(only())], Rules().diagnose(only())) == (["c1", "c2"], [])


def test_compaction_drops_whole_rounds(loop, model):
    rounds = [[thought(n), called(n, str(n) * 99)] for n in range(3)]
    model.queue = [*rounds, [said("晴。")]]
    question = {"role": "user", "content": [{"type": "input_text", "text": "天气？"}]}
    loop([question], keep_rounds=2, shorten_results=5, summarize=lambda dropped: f"{len(dropped)} items")
    asked, *rest = model.seen[-1]["input"]
    assert [(part["type"], part["text"][-7:]) for part in asked["content"]] == [
        ("input_text", "3 items"),
        ("input_text", "天气？"),
    ]
    short = output(1, "11111… [97 more characters left out]")
    assert rest == [*rounds[1], short, *rounds[2], output(2, "2" * 99 + ": 晴")]
    assert (4, "compaction") in actions()


@pytest.mark.parametrize(("settings", "limit"), [({}, "loop"), ({"max_rounds": 2}, "max_rounds")])
def test_limits_stop_it(loop, model, settings, limit):
    model.queue = [[thought(n), called(n, "A")] for n in range(8)]
    answer = loop(**settings)
    assert (answer.stopped, answer.messages[-2]["type"]) == (limit, "function_call_output")


def test_what_the_server_would_refuse_is_mended(loop, model):
    model.queue = [[called(1, "A", arguments="{city"), called(2, "B", call_id="c1")], [thought(1)]]
    answer = loop()
    _, broken, second, error, result = model.seen[1]["input"]
    assert (broken["arguments"], list(json.loads(error["output"]))) == ("{}", ["error"])
    assert (result["output"], result["call_id"]) == ("B: 晴", second["call_id"])
    assert second["call_id"] != "c1"
    assert answer.messages[-1] == {"role": "assistant", "content": ""}


@pytest.mark.parametrize(("store", "kept"), [(True, 4), (False, 3)])
def test_reasoning_that_is_only_an_id_goes_back_if_the_server_stores_it(loop, model, store, kept):
    model.queue = [[thought(1, encrypted_content=None), called(1, "A")], [said("晴。")]]
    loop(options={"store": store})
    assert len(model.seen[1]["input"]) == kept


def test_the_final_answer_has_its_own_temperature(loop, model):
    model.queue = [[thought(1), said("draft")], [said("final")]]
    assert loop(answer_temperature=0.8).messages == [user("天气？"), said("final")]


def test_a_failed_response_is_raised(loop, model):
    body = {"object": "response", "status": "failed", "output": [], "error": {"code": "server_error", "message": "Oh."}}
    model.respond = lambda asked: {"sse": RESPONSES.stream_of(body, 3)} if asked.get("stream") else {"json": body}
    with pytest.raises(openai.APIError, match="Oh"):
        loop()


@pytest.mark.parametrize("settings", [{"api": "response"}, {"api": "responses", "options": {"conversation": "c"}}])
def test_settings_that_cannot_work_are_refused(model, settings):
    with pytest.raises(ValueError, match=r"api must|cannot have conversation"):
        tracer.ToolLoop(client(), "m", tracer.Toolbox(), **settings)
