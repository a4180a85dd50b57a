"""What real servers and hosts do to a Chat Completions loop: the faults, and the oddities that are none."""

import pytest

from calltape.tracer.model import Action
from tests.replay.dialects import reply
from tests.support import asks, call, completion, result, says, tool, user
from tests.tracer.symptoms.scenes import OSLO, QUESTION, REFUSAL, ROME, diagnose, exchange, recorded, stream

DONE, ARGUMENTS = says("It is 3 degrees."), OSLO["function"]["arguments"]
NOW = tool("get_time", "The time.")


def first(answer, **request):
    return [exchange("chat", [QUESTION], answer, **request)]


def then(answer, *added, final=DONE, **request):
    return [*first(answer, **request), exchange("chat", [QUESTION, *added], final, **request)]


def served(made, output="3", **request):
    return then(asks(made), asks(made), result(made["id"], output), **request)


def finishing(message, reason):
    answer = completion(message)
    answer["json"]["choices"][0]["finish_reason"] = reason
    return answer


def two_choices(one, other):
    answer = completion(one)
    answer["json"]["choices"].append({**completion(other)["json"]["choices"][0], "index": 1})
    return answer


def chunks(*deltas, finish="tool_calls"):
    calls = ({"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0, **delta}]}}]} for delta in deltas)
    return stream(*calls, *[{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}] * bool(finish))


def part(arguments, **more):
    return {**more, "function": {"arguments": arguments, **({"name": "get_weather"} if more else {})}}


LEGACY = {"role": "assistant", "content": None, "function_call": OSLO["function"]}
THOUGHT = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'
DOUBLED = call("a", "get_weatherget_weather", ARGUMENTS)
SCATTERED = chunks(part(ARGUMENTS[:5], id="a"), {"index": 1, **part(ARGUMENTS[5:])})
NAMELESS = {"index": 1, "function": {"name": "", "arguments": ""}}
CAPITALS = tool("get_weather", "The weather.", city={"type": "STRING"})
JSON_MODE, AT_THE_LIMIT = {"type": "json_object"}, {"stop_reason": "max_tokens"}
SCENES = {
    "a result as a user message": (
        then(asks(OSLO), asks(OSLO), user('Tool result: {"degrees": 3}'), final=REFUSAL),
        {"id_mismatch", "api_error"},
    ),
    "the reply not appended": (then(asks(OSLO), result("a", "3"), final=REFUSAL), {"id_mismatch", "api_error"}),
    "the reply appended without its calls": (
        then(asks(OSLO), says(""), result("a", "3"), final=REFUSAL),
        {"id_mismatch", "api_error"},
    ),
    "the result before the reply": (
        then(asks(OSLO), result("a", "3"), asks(OSLO), final=REFUSAL),
        {"id_mismatch", "api_error"},
    ),
    "the reply appended once for each call": (
        then(asks(OSLO, ROME), asks(OSLO, ROME), result("a", "3"), asks(OSLO, ROME), result("b", "9"), final=REFUSAL),
        {"id_mismatch", "api_error"},
    ),
    "the reply appended twice": (
        then(asks(OSLO), asks(OSLO), asks(OSLO), result("a", "3"), final=REFUSAL),
        {"id_mismatch", "api_error"},
    ),
    "two results in one message": (
        then(asks(OSLO, ROME), asks(OSLO, ROME), result("a,b", "3 and 9"), final=REFUSAL),
        {"id_mismatch", "ignored_call", "api_error"},
    ),
    "the tool's name as the id": (then(asks(OSLO), asks(OSLO), result("get_weather", "3")), {"id_mismatch"}),
    "a name that the host doubled": (
        then(
            chunks(part("", id="a"), part(ARGUMENTS, id="a")),
            asks(DOUBLED),
            result("a", "Error: unknown tool get_weatherget_weather"),
        ),
        {"unknown_tool", "tool_error"},
    ),
    "a name with the template's tokens": (
        first(asks(call("a", "get_weather<|channel|>commentary", ARGUMENTS))),
        {"unknown_tool"},
    ),
    "a name with a prefix": (first(asks(call("a", "functions.get_weather", ARGUMENTS))), {"unknown_tool"}),
    "an empty name": (first(asks(call("a", "", ARGUMENTS))), {"unknown_tool"}),
    "an empty object before the arguments": (first(chunks(part("{}", id="a"), part(ARGUMENTS))), {"bad_json"}),
    "a raw line break in a string": (first(asks(call("a", "get_weather", '{"city": "Os\nlo"}'))), {"bad_json"}),
    "full-width punctuation": (first(asks(call("a", "get_weather", '{"city"：“北京”}'))), {"bad_json"}),
    "no arguments where one is required": (first(asks(call("a", "get_weather", ""))), {"bad_args"}),
    "arguments wrapped once more": (
        first(asks(call("a", "get_weather", {"properties": {"city": "Oslo"}}))),
        {"bad_args"},
    ),
    "a limit reached before the arguments": (
        first(finishing(asks(call("a", "get_time", "")), "length"), tools=[NOW]),
        {"bad_json"},
    ),
    "a call in the reasoning": (first({**says(""), "reasoning_content": THOUGHT}), {"leaked_call", "no_answer"}),
    "a finish reason without its call": (first(finishing(says(""), "tool_calls")), {"no_trigger", "no_answer"}),
    "a call that the server could not parse": (first(finishing(says(""), "MALFORMED_FUNCTION_CALL")), {"api_error"}),
    "an error as the body of status 200": (first({"json": {"error": {"message": "Upstream failed"}}}), {"api_error"}),
    "a code as the body of status 200": (first({"json": {"code": 1302, "msg": "并发过高"}}), {"api_error"}),
    "a stream that just ends": (first(chunks(part('{"ci', id="a"), finish=None)), {"bad_json", "api_error"}),
    "a leak after the tools were taken away": (
        [*first(asks(OSLO)), exchange("chat", [QUESTION, asks(OSLO), result("a", "3")], says(THOUGHT), tools=[])],
        {"leaked_call"},
    ),
    "two calls glued by the server, of which the host keeps one": (
        then(chunks(part('{"city": "Rome"}', id="a"), part(ARGUMENTS)), asks(OSLO), result("a", "3")),
        {"bad_json"},
    ),
    "a result that the model wrote itself": (first(says("<tool_response>\n3\n</tool_response>")), {"false_claim"}),
    "a name that the host overwrote": (
        then(chunks(part(ARGUMENTS, id="a")), asks(call("a", "", ARGUMENTS)), result("a", "3"), final=REFUSAL),
        {"unknown_tool", "api_error"},
    ),
    "no ids, at a server that minds": (served({**OSLO, "id": ""}, final=REFUSAL), {"id_mismatch", "api_error"}),
    "no ids, at a server that does not mind": (served({**OSLO, "id": ""}), set()),
    "a second call left in the text": (first({**asks(ROME), "content": THOUGHT}), {"leaked_call"}),
    "a parsed call also left in the text": (first({**asks(OSLO), "content": THOUGHT}), set()),
    "markup where no tools were passed": (first(says(THOUGHT), tools=[]), {"leaked_call"}),
    "markup that the prompt asks for": (
        [exchange("chat", [user(f"Answer like this: {THOUGHT}"), QUESTION], says(THOUGHT), tools=[])],
        set(),
    ),
    "arguments without a name": (first(says(ARGUMENTS)), {"leaked_call"}),
    "JSON that the request asks for": (
        [exchange("chat", [user("Al lives in Oslo.")], says(ARGUMENTS), response_format=JSON_MODE)],
        set(),
    ),
    "a call as JSON in the reasoning": (
        first({**says(""), "reasoning_content": THOUGHT[11:-12]}),
        {"leaked_call", "no_answer"},
    ),
    "pieces under new indexes, which the host joins": (then(SCATTERED, asks(OSLO), result("a", "3")), set()),
    "pieces under new indexes, which the host loses": (
        then(SCATTERED, asks(call("a", "get_weather", ARGUMENTS[:5])), result("a", "3")),
        {"bad_json", "unknown_tool"},
    ),
    "an empty last call, which the host drops": (
        then(chunks(part(ARGUMENTS, id="a"), NAMELESS), asks(OSLO), result("a", "3")),
        set(),
    ),
    "a whole call in a stream with no end": (
        then(chunks(part(ARGUMENTS, id="a"), finish=None), asks(OSLO), result("a", "3")),
        set(),
    ),
    "text and calls as two choices": (first(two_choices(says("Let me check the weather."), asks(OSLO))), set()),
    "types in capitals, which the server takes": (served(OSLO, tools=[CAPITALS]), set()),
    "types in capitals, which the server refuses": (first(REFUSAL, tools=[CAPITALS]), {"bad_args", "api_error"}),
    "an empty input cut off by Anthropic's limit": (
        [exchange("anthropic", [QUESTION], reply("anthropic", asks(call("a", "get_weather", {})), **AT_THE_LIMIT))],
        {"bad_json"},
    ),
    "legacy functions": (then(LEGACY, LEGACY, {"role": "function", "name": "get_weather", "content": "3"}), set()),
    "a result in parts": (
        then(asks(OSLO), asks(OSLO), {**result("a", ""), "content": [{"type": "text", "text": "3"}]}),
        set(),
    ),
    "ids that the host replaces throughout": (then(asks(OSLO), asks({**OSLO, "id": "z"}), result("z", "3")), set()),
    "parallel calls sent back one by one": (
        then(asks(OSLO, ROME), asks(OSLO), result("a", "3"), asks(ROME), result("b", "9")),
        set(),
    ),
    "text and calls sent back apart": (
        then({**asks(OSLO), "content": "Let me check."}, says("Let me check."), asks(OSLO), result("a", "3")),
        set(),
    ),
    "a last chunk that repeats the whole call": (
        then(
            chunks(part(ARGUMENTS[:5], id="a"), part(ARGUMENTS[5:]), part(ARGUMENTS, id="a")),
            asks(OSLO),
            result("a", "3"),
        ),
        set(),
    ),
    "chunks that each hold all so far": (
        then(chunks(part(ARGUMENTS[:5], id="a"), part(ARGUMENTS[:9]), part(ARGUMENTS)), asks(OSLO), result("a", "3")),
        set(),
    ),
    "null for an optional that allows it": (
        served(call("a", "get_time", {"zone": None}), tools=[tool("get_time", zone={"type": ["string", "null"]})]),
        set(),
    ),
    "a whole number with a point": (
        served(call("a", "get_time", '{"days": 3.0}'), tools=[tool("get_time", days={"type": "integer"})]),
        set(),
    ),
    "a call that the user declined": (served(OSLO, "The user declined to run this tool."), set()),
    "tool_choice none": (first(says("I can't check the weather now."), tool_choice="none"), set()),
}


@pytest.mark.parametrize("name", SCENES)
def test_a_quirk_is_named_or_left_alone(name):
    rounds, expected = SCENES[name]
    found = diagnose(recorded(*rounds))
    assert {finding.symptom for finding in found} == expected, [finding.message for finding in found]


def test_a_stream_that_a_deadline_cut_is_nobody_s_fault():
    cut = first(chunks(part('{"ci', id="a"), finish=None))
    assert diagnose(recorded(*cut, actions=[Action("guard", "timeout", round_id="1")])) == []
