"""A fork or an experiment sends what the provider accepts, and adds nothing to a thread of the user's."""

import json
from dataclasses import replace

import anthropic
import pytest

from calltape import tracer
from calltape.replay.experiment import planner
from calltape.replay.fork.runner import Fork
from calltape.replay.live import bound_thinking
from calltape.replay.live.request_edits import Changes
from calltape.tracer.capture import lifecycle
from calltape.tracer.errors import InputError
from calltape.tracer.files import chat_log_export, tape
from calltape.tracer.files.chat_log import recording_of
from calltape.tracer.model import Exchange, Recording, ToolDefinition
from calltape.tracer.reports.diagnosis import open_diagnosed
from tests.replay.dialects import items, loaded, log, reply, request_of, stored
from tests.replay.fork.test_runner import FIRST_TURN, SECOND_TURN, run, weather
from tests.replay.live.test_client import heard
from tests.support import calltape, result, says, user
from tests.tracer.capture import hosts

BUDGET = {"type": "enabled", "budget_tokens": 1024}
REWORDED = Changes(descriptions={"get_weather": "天气"})


def test_the_beta_flags_and_no_other_header_are_kept_and_sent_again(model):
    tracer.init()
    seen, model.queue = heard(model), [reply("anthropic", says("好"))] * 2
    request = {"model": "m", "max_tokens": 9, "messages": [user("hi")]}
    anthropic.Anthropic().beta.messages.create(
        **request, betas=["one-1", "two-2"], extra_headers={"X-Team": "sky-team"}
    )
    parent = hosts.only()
    lifecycle.stop()
    written = tape.dumps(parent.recording)
    assert b"sky-team" not in written
    outcome = run(tape.loads(written))
    assert [(sent["anthropic-beta"], sent["X-Team"]) for _, sent in seen] == [
        ("one-1,two-2", "sky-team"),
        ("one-1,two-2", None),
    ]
    assert loaded(outcome.id).rounds[0].exchange.betas == ["one-1", "two-2"]


def thought(message, signature):
    [item] = items("anthropic", message)
    return item | {"content": [{"type": "thinking", "thinking": "Hm.", "signature": signature}, *item["content"]]}


def thinking_log(thinking, question="北京天气?", asked=None):
    said = [
        user(question),
        thought(weather("c1"), "first"),
        *items("anthropic", result("c1", "晴"), asked or says("晴。")),
    ]
    said += [] if asked else [user("上海呢?"), thought(says("雨。"), "second")]
    managed = {"edits": [{"type": "clear_thinking_20251015"}]}
    request = request_of("anthropic", max_tokens=2000, thinking=thinking, context_management=managed)
    return recording_of(question, request | {"messages": said}, "anthropic")


def signatures(request):
    blocks = (block for item in request["messages"] if isinstance(item["content"], list) for block in item["content"])
    return [block["signature"] for block in blocks if "signature" in block]


def answer(item):
    return {"json": {"type": "message", "stop_reason": "end_turn", **item}}


@pytest.mark.parametrize(
    ("changes", "question", "kept"),
    [
        (Changes(), "北京天气?", ["first"]),
        (Changes("other", temperature=1), "北京天气?", ["first"]),
        (Changes(system="新"), "北京天气?", []),
        (REWORDED, "北京天气?", []),
        (Changes(), "The key is [REDACTED:kqzhbmtd].", []),
    ],
)
def test_recorded_thinking_goes_when_what_it_followed_changes_and_live_thinking_stays(model, changes, question, kept):
    model.queue = [answer(thought(says("晴天。"), "live")), reply("anthropic", says("雨。"))]
    parent = thinking_log({"type": "adaptive"}, question)
    assert any("thinking is left out" in note for note in Fork(stored(parent), 2, changes).notes) == (not kept)
    outcome = run(parent, 2, changes)
    assert [signatures(request) for request in model.seen] == [kept, [*kept, "live"]]
    assert [request["thinking"] for request in model.seen] == [{"type": "adaptive"}] * 2
    assert [round_.follows for round_ in loaded(outcome.id).rounds] == [None, 1, 2]
    assert loaded(outcome.id).findings == []


def test_thinking_with_a_budget_is_off_for_the_turn_that_lost_its_block(model):
    model.queue = [reply("anthropic", each) for each in (weather("c9"), says("晴天。"), says("雨。"))]
    run(thinking_log(BUDGET), 2, REWORDED)
    assert [("thinking" in each, "context_management" in each) for each in model.seen] == [(False, False)] * 2 + [
        (True, True)
    ]


def test_an_experiment_drops_the_thinking_on_both_sides():
    stored(thinking_log(BUDGET, asked=weather("c2", 7)))
    with open_diagnosed() as store:
        plan = planner.plan(store, "bad_args", REWORDED)
    [case] = plan.cases
    assert (signatures(case.old), case.old | {"tools": None}) == ([], case.new | {"tools": None})
    assert any("Thinking is off" in note for note in plan.notes)


def test_bedrock_loses_only_signed_reasoning():
    def request(*reasoning, **own):
        use = {"toolUse": {"toolUseId": "1", "name": "now", "input": {}}}
        said = {"role": "assistant", "content": [*({"reasoningContent": each} for each in reasoning), use]}
        answered = {"role": "user", "content": [{"toolResult": {"toolUseId": "1", "content": []}}]}
        return {"messages": [said, answered], "additionalModelRequestFields": {"top_k": 1, **own}}

    signed, unsigned = {"reasoningText": {"text": "a", "signature": "s"}}, {"reasoningText": {"text": "b"}}
    before = request(signed, {"redactedContent": "x"}, unsigned, thinking=BUDGET)
    assert bound_thinking.dropped("bedrock", before) == request(unsigned)


@pytest.mark.parametrize(
    ("api", "members"),
    [
        ("anthropic", {"container": "cntr_real"}),
        ("anthropic", {"container": {"id": "cntr_real", "skills": [{"skill_id": "xlsx"}]}}),
        ("responses", {"tools": [{"type": "code_interpreter", "container": "cntr_real"}]}),
        (
            "responses",
            {"tools": [{"type": "shell", "environment": {"type": "container_reference", "container_id": "cntr_real"}}]},
        ),
    ],
)
def test_the_user_s_own_container_is_never_named(model, api, members):
    model.queue = [reply(api, says("好"))]
    run(recording_of("code", request_of(api, user("Sum it up."), says("42")) | members, api))
    sent = json.dumps(model.seen)
    assert ("cntr_real" in sent, "xlsx" in sent) == (False, "xlsx" in json.dumps(members))


def threaded(first=None):
    """Each round of a thread sends only its new message, and only the first sends the prompt and the tools."""
    said, exchanges = [*FIRST_TURN, *SECOND_TURN], []
    for n in range(4):
        earlier = f"msg_{n - 1}" if n else first
        request = {"model": "scripted", "max_tokens": 9, "messages": items("anthropic", said[2 * n])}
        request |= {"thread": {"type": "continue", "previous_message_id": earlier} if earlier else {"type": "create"}}
        request |= {} if earlier else {"system": "Be brief.", "tools": request_of("anthropic")["tools"]}
        body = json.dumps(reply("anthropic", said[2 * n + 1], id=f"msg_{n}")["json"])
        exchanges.append(Exchange(f"{n + 1:016x}", "anthropic", request, status=200, body=body))
    return Recording("e" * 32, exchanges=exchanges)


@pytest.mark.parametrize("number", [1, 3])
def test_a_thread_is_written_out_with_its_prompt_and_tools(model, number):
    said = [*FIRST_TURN, *SECOND_TURN]
    model.queue = [reply("anthropic", each) for each in said[2 * number - 1 :: 2]]
    assert run(threaded(), number).stop == "answered"
    ends = range(2 * number - 1, 8, 2)
    assert model.seen == [request_of("anthropic", *said[:end], max_tokens=9, system="Be brief.") for end in ends]


def test_a_thread_s_chat_log_has_its_prompt_and_tools():
    [written] = chat_log_export.logs_of(stored(threaded()))
    assert (written["system"], written["tools"]) == ("Be brief.", request_of("anthropic")["tools"])


def test_a_thread_that_began_before_the_recording_is_refused():
    with pytest.raises(InputError, match="never adds to a real thread"):
        Fork(stored(threaded("msg_earlier")), 2)


def test_results_whose_calls_only_the_server_s_conversation_holds_are_refused():
    request = request_of("responses", result("c1", "晴"), conversation={"id": "conv_1"})
    with pytest.raises(InputError, match="only the server's conversation holds"):
        Fork(stored(Recording("f" * 32, exchanges=[Exchange("1" * 16, "responses", request)])))


def from_spans(tools, *messages, **settings):
    recording = recording_of(
        "spans", {"model": "gpt-5", "messages": list(messages or FIRST_TURN), "tools": tools, **settings}
    )
    return replace(recording, scope=replace(recording.scope, source="otlp"))


@pytest.mark.parametrize("tools", [[], [{"type": "function", "function": {"name": "get_weather"}}]])
def test_spans_without_the_definitions_need_them_given(model, tools):
    parent = stored(from_spans(tools, max_tokens=9))
    assert "--tools FILE" in " ".join(calltape("fork", parent.id, "--yes", code=2).stderr.split())
    model.queue = [weather("c9"), says("晴")]
    run(parent.recording, 1, Changes(tools=[ToolDefinition("get_weather", "天气")]))
    sent = [(len(each["tools"]), each.get("max_tokens"), each["max_completion_tokens"]) for each in model.seen]
    assert sent == [(1, None, 9)] * 2


def test_spans_that_name_the_reply_before_are_written_out_with_one_prompt(model):
    prompt, said, exchanges = {"role": "system", "content": "Be brief."}, [*FIRST_TURN, *SECOND_TURN], []
    for n in range(4):
        request = request_of("chat", prompt, said[2 * n]) | ({"previous_response_id": f"resp_{n - 1}"} if n else {})
        body = json.dumps(reply("chat", said[2 * n + 1])["json"] | {"id": f"resp_{n}"})
        exchanges.append(Exchange(f"{n + 1:016x}", request=request, status=200, body=body))
    model.queue = said[3::2]
    run(Recording("a" * 32, exchanges=exchanges), 2)
    assert model.seen == [request_of("chat", prompt, *said[:end]) for end in (3, 5, 7)]


def test_spans_of_a_plain_chat_fork_with_a_note():
    assert "no tool is offered" in Fork(stored(from_spans([], user("hi"), says("Hello.")))).notes[0]


def test_the_command_leaves_a_setting_out_of_every_round_and_refuses_a_typo(model):
    parent = stored(log("chat", *FIRST_TURN, temperature=0.2, seed=1))
    refusal = " ".join(calltape("fork", parent.id, "--unset", "temprature", "--yes", code=2).stderr.split())
    assert "no setting temprature that can be left out. There are: seed, temperature." in refusal
    model.queue = [weather("c9"), says("晴")]
    calltape("fork", parent.id, "--unset", "temperature", "--yes")
    assert [("temperature" in request, request["seed"]) for request in model.seen] == [(False, 1)] * 2


@pytest.mark.parametrize(("option", "old_keeps_it"), [("--new-model", True), ("--model", False)])
def test_an_experiment_leaves_a_setting_out_for_the_other_model(model, option, old_keeps_it):
    stored(log("chat", user("北京天气?"), weather("c1", 7), temperature=0.2))
    model.queue = [weather("c9")] * 2
    change = ("--system", "新", option, "other", "--unset", "temperature")
    calltape("try", "--symptom", "bad_args", *change, "--repeats", "1", "--yes")
    assert ["temperature" in request for request in model.seen] == [old_keeps_it, False]
