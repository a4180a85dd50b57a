import pytest

from tests.replay.dialects import every_api
from tests.support import asks, call, result, says, tool, user
from tests.tracer.symptoms.scenes import OSLO, QUESTION, diagnose, exchange, findings, kinds, recorded, steps

AFTER = [QUESTION, asks(OSLO), result("a", "4 °C")]


def ending(message, finish="stop", usage=None, **request):
    """The findings of a loop whose second reply is this one."""
    answer = {"json": {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}}
    return diagnose(recorded(exchange("chat", [QUESTION], asks(OSLO)), exchange("chat", AFTER, answer, **request)))


@every_api
@pytest.mark.parametrize("text", ["", " \n", "<think></think>"])
def test_an_empty_reply_after_a_result_is_certain(api, text):
    [found] = findings(api, *AFTER, says(text))
    assert (found.symptom, found.cause, found.confidence, found.round) == ("no_answer", "empty_reply", "certain", 2)


@pytest.mark.parametrize(
    ("message", "finish", "cause", "side"),
    [
        ({"content": None}, "stop", "empty_reply", "model"),
        ({"content": "", "reasoning_content": "气温是 4 度。"}, "stop", "only_reasoning", "provider"),
        ({"content": "<think>It is 4 degrees.</think>"}, "stop", "only_reasoning", "provider"),
        ({"content": "<think>Let me think about"}, "length", "token_limit", "model"),
        ({"content": ""}, "content_filter", "filtered", "provider"),
    ],
)
def test_the_cause_says_why_there_are_no_words(message, finish, cause, side):
    assert [(each.symptom, each.cause, each.side) for each in ending(message, finish)] == [("no_answer", cause, side)]


def test_a_spent_limit_is_named_even_if_the_server_says_stop():
    [found] = ending({"content": ""}, usage={"completion_tokens": 256}, max_completion_tokens=256)
    assert found.cause == "token_limit"
    assert "max_completion_tokens=256" in found.likely_cause


@pytest.mark.parametrize(
    ("message", "finish", "request_"),
    [
        ({"content": None, "audio": {"id": "audio_1"}}, "stop", {}),
        ({"content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}, "stop", {}),
        ({"content": None, "refusal": "I cannot help with that."}, "stop", {}),
        ({"content": "It is 4 degr"}, "length", {}),
        ({"content": ""}, "length", {"max_tokens": 1}),
    ],
)
def test_other_output_and_a_probe_are_left_alone(message, finish, request_):
    assert ending(message, finish, **request_) == []


@pytest.mark.parametrize(
    "body",
    [
        {"status": "queued", "output": [{"type": "reasoning"}]},
        {"status": "completed", "output": [{"type": "mcp_approval_request"}]},
    ],
)
def test_a_response_that_waits_is_left_alone(body):
    assert diagnose(recorded(exchange("responses", [user("Hello.")], {"json": body}))) == []


@pytest.mark.parametrize("added", [[], [user("Your reply was empty. Please continue.")], [user("请继续。")]])
def test_a_program_that_asks_again_has_no_fault(added):
    rounds = [([QUESTION], asks(OSLO)), (AFTER, says("")), ([*AFTER, *added], says("It is 4 °C."))]
    assert diagnose(recorded(*(exchange("chat", *each) for each in rounds))) == []


def test_it_is_suspected_if_the_user_speaks_next_or_text_came_with_the_call():
    spoke_next = findings("chat", *AFTER, says(""), user("Hello?"), says("It is 4 °C."))
    said_before = findings("chat", QUESTION, {**asks(OSLO), "content": "It is cold."}, AFTER[2], says(""))
    assert [(each.symptom, each.confidence) for each in spoke_next + said_before] == [("no_answer", "suspected")] * 2


@pytest.mark.parametrize(
    ("name", "found"), [("final_answer", []), ("send_message", []), ("speak", []), ("send_email", ["suspected"])]
)
def test_a_tool_may_have_given_the_answer(name, found):
    messages = [QUESTION, asks(call("a", name, {})), result("a", "ok"), says("")]
    assert [each.confidence for each in findings("chat", *messages, tools=[tool(name, "")])] == found


def test_it_follows_from_a_call_that_the_server_lost():
    missed, empty = findings("chat", QUESTION, says(""))
    assert (missed.symptom, empty.symptom, empty.caused_by) == ("no_trigger", "no_answer", missed.key)


@pytest.mark.parametrize(
    ("called", "reply", "is_found"),
    [
        ("get_plan", "It has two chapters. Next I'll draft the third.", True),
        ("get_plan", "That is the outline. I will now flesh it out:", True),
        ("get_plan", "Two chapters so far. I'll draft a third.", True),
        ("get_plan", "目前有两章。接下来我来补上第三章。", True),
        ("get_plan", "It has two chapters. Let me know if you want a third.", False),
        ("get_plan", "It has two chapters. Shall I add one? I'll start on it.", False),
        ("get_plan", "Let me sum up: it has two chapters.", False),
        ("get_plan", "Once you approve, I'll draft the third.", False),
        ("get_plan", "目前有两章。接下来您可以补上第三章。", False),
        ("get_plan", "北京今天晴，现在将近20度。", False),
        ("get_plan", "接下来将由仓库安排发货。", False),
        ("get_plan", "这首诗很美，让我想起了故乡。", False),
        ("get_plan", "It has two chapters. I will happily help with anything else.", False),
        ("get_plan", "The server wouldn't let me in, so the count is unknown.", False),
        ("get_plan", 'Your draft reads "Thanks, I will send it on Friday."', False),
        ("set_alarm", "Done. I'll wake you at seven.", False),
    ],
)
def test_an_announcement_in_mid_task(called, reply, is_found):
    offered = [tool("get_plan", "Get the plan."), tool("set_alarm", "Set an alarm.")]
    found = findings("chat", user("Carry on."), *steps((called, {}, "ok")), says(reply), tools=offered)
    assert [each for each in kinds(found) if each[0] == "no_answer"] == [("no_answer", "announced")] * is_found
