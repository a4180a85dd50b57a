"""What calltape cannot see or read is no fault, and what it can see still is."""

import json

import pytest

from calltape.tracer.model import Exchange
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.base import Answer
from calltape.tracer.providers.request_check import check_request
from calltape.tracer.reader.conversation import read
from tests.held import (
    CLAUDE_TOOL,
    GPT_TOOL,
    QUESTION,
    TEXT,
    after,
    answer,
    call,
    message,
    output,
    response,
    says,
    turn,
    use,
)
from tests.tracer.symptoms.scenes import diagnose, recorded

SUMMARY = {"type": "compaction", "encrypted_content": "gAAAA"}
BUILT_IN = {
    "shell": ({"action": {"commands": ["ls"]}}, [{"stdout": "a", "stderr": "", "outcome": {"type": "exit"}}]),
    "local_shell": ({"action": {"command": ["ls"]}}, "a"),
    "computer": ({"actions": [{"type": "screenshot"}]}, {"type": "computer_screenshot", "file_id": "f"}),
    "apply_patch": ({"operation": {"type": "delete_file", "path": "a"}}, None),
}


def asked(api, reply, history, **request):
    request[PROVIDERS[api].HISTORY] = history
    return Exchange("", api, request, status=200, body=json.dumps(reply["json"]))


def found(*exchanges):
    return [(each.symptom, each.confidence) for each in diagnose(recorded(*exchanges))]


def built_in(name, number=1, **more):
    return {"type": f"{name}_call", "id": f"i_{number}", "call_id": f"call_{number:020}", **BUILT_IN[name][0], **more}


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize(("sent", "symptoms"), [([1], []), ([2], ["id_mismatch"]), ([], ["ignored_call"])])
def test_a_built_in_tool_that_the_program_runs_needs_its_result(name, sent, symptoms):
    tools = [{"type": "computer_use_preview" if name == "computer" else name}]
    results = [output(number, BUILT_IN[name][1], f"{name}_call") | {"status": "completed"} for number in sent]
    first = asked("responses", response(1, built_in(name)), [QUESTION], tools=tools)
    second = asked("responses", response(2, says()), results, tools=tools, previous_response_id="resp_1")
    assert found(first, second) == [(symptom, "certain") for symptom in symptoms]


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_result_that_a_fork_writes_for_a_built_in_tool_answers_it(name):
    provider = PROVIDERS["responses"]
    said = provider.message(built_in(name))
    items = provider.result_items(said, [(said.calls[0], Answer("It failed.", is_error=True))])
    assert items[0]["type"] == f"{name}_call_output"
    assert check_request("responses", {"input": [QUESTION, said.raw, *items]}) == []


def test_a_hosted_shell_needs_no_result_and_may_be_sent_back():
    ran = [built_in("shell", environment={"type": "container_reference"}), output(1, [], "shell_call")]
    first = asked("responses", response(1, *ran, call(2)), [QUESTION], tools=[GPT_TOOL])
    second = asked("responses", response(2, says()), [QUESTION, *ran, call(2), output(2)], tools=[GPT_TOOL])
    assert found(first, second) == []


def test_the_same_action_on_a_screen_that_changes_is_no_loop():
    def look(number):
        screen = [output(number - 1, {"type": "computer_screenshot", "file_id": str(number)}, "computer_call")]
        held = {"previous_response_id": f"resp_{number - 1}"} if number > 1 else {}
        return asked(
            "responses", response(number, built_in("computer", number)), screen if held else [QUESTION], **held
        )

    assert found(*map(look, range(1, 7))) == []


@pytest.mark.parametrize(
    ("extra", "member", "confidence"),
    [
        ([], {}, "certain"),
        ([], {"new_flag": True}, "certain"),
        ([], {"session": {"resume": "s_1"}}, "suspected"),
        ([turn("user", {"type": "history_reference", "id": "h_1"})], {}, "suspected"),
    ],
)
@pytest.mark.parametrize(("last", "symptom"), [(turn("user", answer(9)), "id_mismatch"), (QUESTION, "ignored_call")])
def test_what_is_not_known_makes_a_pairing_finding_suspected(extra, member, confidence, last, symptom):
    first = asked("anthropic", message(1, use(1)), [*extra, QUESTION])
    second = asked("anthropic", message(2, TEXT), [*extra, QUESTION, turn("assistant", use(1)), last], **member)
    assert found(first, second) == [(symptom, confidence)]


@pytest.mark.parametrize(
    ("history", "member"),
    [
        ([output()], {"previous_response_id": "resp_0"}),
        ([output()], {"conversation": {"id": "conv_1"}}),
        ([output()], {"prompt": {"id": "pmpt_1"}}),
        ([SUMMARY, output()], {}),
        ([{"id": "fc_1"}, output()], {}),
    ],
)
def test_a_history_from_before_the_recording_may_hold_the_call(history, member):
    assert found(asked("responses", response(1, says()), history, tools=[GPT_TOOL], **member)) == []


@pytest.mark.parametrize(("name", "findings"), [("send_mail", []), ("getWeather", [("unknown_tool", "suspected")])])
def test_a_history_from_before_the_recording_may_hold_the_tool(name, findings):
    reply = response(1, call(name=name))
    assert found(asked("responses", reply, [QUESTION], tools=[GPT_TOOL], previous_response_id="resp_0")) == findings


@pytest.mark.parametrize(("sent", "findings"), [(1, []), (9, [("id_mismatch", "certain")])])
def test_a_summary_may_stand_for_the_call_that_is_answered(sent, findings):
    first = asked("responses", response(1, call()), [QUESTION])
    assert found(first, asked("responses", response(2, says()), [QUESTION, SUMMARY, output(sent)])) == findings


def test_a_summary_brings_its_tools_along():
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": CLAUDE_TOOL}}
    history = [turn("assistant", {"type": "compaction", "content": "So far.", "tool_changes": [added]}), QUESTION]
    assert found(asked("anthropic", message(1, use(1, given={})), history)) == [("bad_args", "certain")]


@pytest.mark.parametrize(
    "reply",
    [
        message(1, {"type": "compaction", "content": "So far."}, stop_reason="compaction"),
        message(1, stop_reason="server_timeout"),
        message(1, stop_reason="max_tokens", stop_details={"resumption": {"token": "t"}}),
    ],
)
def test_a_reply_that_ends_no_turn_owes_neither_a_call_nor_an_answer(reply):
    assert found(asked("anthropic", reply, [QUESTION], tools=[CLAUDE_TOOL], tool_choice={"type": "any"})) == []


def test_a_request_for_approval_is_no_missed_call():
    reply = response(1, {"type": "mcp_approval_request", "id": "mcpr_1", "name": "get_weather", "arguments": "{}"})
    assert found(asked("responses", reply, [QUESTION], tools=[GPT_TOOL], tool_choice="required")) == []


def test_a_thread_takes_a_system_message_and_a_forced_tool_but_not_its_tools_again():
    request = {"messages": [turn("system", TEXT), QUESTION], "tool_choice": {"type": "tool", "name": "get_weather"}}
    assert check_request("anthropic", request | {"thread": after(1)}) == []
    problems = check_request("anthropic", request | {"thread": after(1), "tools": [CLAUDE_TOOL]})
    assert [problem.kind for problem in problems] == ["held_member"]


def test_bedrock_withdraws_a_tool_and_offers_it_again():
    config = {"tools": [{"toolSpec": {"name": "get_weather"}}]}
    switches = [turn("system", {kind: {"tool": {"name": "get_weather"}}}) for kind in ("toolRemoval", "toolAddition")]
    rounds = [asked("bedrock", {"json": {}}, switches[:count], toolConfig=config) for count in range(3)]
    assert [len(each.tools) for each in read(recorded(*rounds)).rounds] == [1, 0, 1]


@pytest.mark.parametrize(("member", "count"), [({}, 1), ({"cachedContent": "cachedContents/1"}, 0)])
def test_a_gemini_cache_may_hold_the_call(member, count):
    reply = {"json": {"candidates": [{"content": {"parts": [{"text": "Cold."}]}, "finishReason": "STOP"}]}}
    history = [{"role": "user", "parts": [{"functionResponse": {"name": "get_weather", "response": {"c": 3}}}]}]
    assert len(found(asked("gemini", reply, history, **member))) == count
