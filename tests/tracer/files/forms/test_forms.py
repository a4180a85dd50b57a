import copy
import json
import random
from pathlib import Path

import pytest

from calltape.tracer.errors import InputError
from calltape.tracer.files import chat_log, chat_log_export
from calltape.tracer.files.forms import generations
from calltape.tracer.providers.request_check import check_request
from calltape.tracer.reader.conversation import read
from calltape.tracer.reader.shared_history import unfolded
from calltape.tracer.symptoms.engine import Rules
from calltape.tracer.transfer.detect_format import records
from tests.support import WEATHER, asks, call, result, says, user
from tests.tracer.files.forms import samples
from tests.tracer.files.forms.samples import ASK, BEIJING, END, FILES, NAME, PORTO, RAIN, SUN, roles, turns, written
from tests.tracer.transfer.test_fuzz import SEEDS, mutated
from tests.transfer import import_path, write_lines


def found(*values):
    """Gives each conversation, and the text of each refusal."""
    outcomes = (record for _, record in records(enumerate(values, 1)))
    return [str(each) if isinstance(each, InputError) else read(unfolded(each.recording)) for each in outcomes]


def one(*values):
    [conversation] = found(*values)
    assert not isinstance(conversation, str), conversation
    return conversation


def symptoms(*values):
    return [(finding.symptom, finding.cause) for finding in Rules().diagnose(one(*values))]


@pytest.mark.parametrize("form", FILES)
def test_a_healthy_loop_reads_the_same_in_every_form(form):
    values = FILES[form](BEIJING)
    before = copy.deepcopy(values)
    first, second = one(*values).rounds
    assert [(each.name, json.loads(each.arguments)) for each in first.calls] == [(NAME, PORTO), (NAME, BEIJING)]
    assert ([each.text for each in first.results], second.follows, second.reply.message.text) == ([SUN, RAIN], 1, END)
    assert (first.messages[0].text[:9], first.messages[1].text, first.tools[0].name) == (samples.SYSTEM, ASK, NAME)
    assert (symptoms(*values), check_request("chat", second.request), values) == ([], [], before)


@pytest.mark.parametrize("form", FILES)
def test_bad_arguments_are_found_in_every_form(form):
    assert {symptom for symptom, _ in symptoms(*FILES[form]({"city": 7}))} == {"bad_args"}


@pytest.mark.parametrize("form", FILES)
def test_a_chat_export_of_every_form_imports_as_the_same_conversation(form):
    conversation = one(*FILES[form](BEIJING))
    assert one(*chat_log_export.logs_of(conversation)).id == conversation.id


def test_files_as_people_save_them_add_nothing_to_the_clean_ones():
    for name, line_end, encoding in (
        ("clean", "\n", "utf-8"),
        ("windows", "\r\n", "utf-8-sig"),
        ("shell", "\r", "utf-16"),
    ):
        Path(name).mkdir()
        for number, make in enumerate(FILES.values()):
            pieces = (json.dumps(value, indent=None if name == "clean" else 2) for value in make({"city": str(number)}))
            Path(name, f"{number}.traj").write_text("\n\n".join(pieces), encoding, newline=line_end)
        tally, unread = import_path(name)
        assert (tally.new, tally.known, unread) == ((len(FILES), 0, []) if name == "clean" else (0, len(FILES), []))


@pytest.mark.parametrize(
    "value",
    [
        samples.llama_factory(),
        samples.llama_factory_typed(),
        samples.swift(),
        samples.to_dict(samples.langchain()),
        samples.gemini(),
        samples.bedrock(),
        samples.tau2(),
    ],
)
def test_reasoning_is_kept_apart_from_the_text(value):
    reply = one(value).rounds[0].reply.message
    assert (reply.reasoning, reply.text) == (samples.THOUGHT, "")


@pytest.mark.parametrize(
    "value",
    [samples.dumpd(samples.langchain(status="error")), samples.bedrock(status="error"), samples.tau2(error=True)],
)
def test_a_result_that_is_flagged_is_a_tool_error(value):
    [finding] = Rules().diagnose(one(value))
    assert (finding.symptom, finding.confidence, finding.call_id) == ("tool_error", "certain", "c2")


@pytest.mark.parametrize("form", ["Langfuse, an export", "Gemini, pairs", "Bedrock, invocation logs"])
def test_tokens_are_counted(form):
    usage = one(*FILES[form](BEIJING)).rounds[0].reply.usage
    assert (usage.input_tokens, usage.output_tokens) == (100, 5)


@pytest.mark.parametrize("messages", [samples.to_dict(samples.langchain()), samples.gemini()["contents"]])
def test_messages_may_be_a_bare_list_or_stand_on_lines_of_their_own(messages):
    assert one(*messages).id == one(messages).id == one({"history": messages}).id


def without(log, key, index):
    return log | {key: [message for number, message in enumerate(log[key]) if number != index]}


def replaced(value, old, new):
    assert old in json.dumps(value)
    return json.loads(json.dumps(value).replace(old, new, 1))


def trained(*said):
    return {"tools": [WEATHER], "conversations": turns(("human", "Weather in Porto?"), *said)}


TAGGED, BROKEN = f"<tool_call>{written(PORTO)}</tool_call>", written(PORTO).replace('"Porto"', "Porto")
INVALID = {"content": "", "invalid_tool_calls": [{"name": NAME, "args": '{"city": ', "id": "c1"}]}
FAULTS = {
    "ms-swift, a result missing": ("ignored_call", without(samples.swift(), "messages", 6)),
    "Gemini, no results": ("ignored_call", without(samples.gemini(), "contents", 2)),
    "Gemini, a wrong name": ("id_mismatch", replaced(samples.gemini(), 'se": {"name": "get', 'se": {"name": "set')),
    "Bedrock, a wrong id": ("id_mismatch", replaced(samples.bedrock(), '"c1", "content"', '"c9", "content"')),
    "LangChain, no id": ("id_mismatch", replaced(samples.flat(samples.langchain()), '_id": "c1"', '_id": ""')),
    "SWE-agent, a wrong id": ("id_mismatch", replaced(samples.swe_agent(), '["c1"]', '["c9"]')),
    "an observation without a call": ("id_mismatch", trained(("observation", SUN), ("gpt", END))),
    "a broken call": ("bad_json", trained(("function_call", BROKEN))),
    "a broken call in tags": ("bad_json", trained(("gpt", f"<tool_call>{BROKEN}</tool_call>"), ("tool", SUN))),
    "LangChain, an invalid call": ("bad_json", samples.to_dict([("human", {"content": ASK}), ("ai", INVALID)])),
    "tags that nothing asked for or answered": ("leaked_call", trained(("gpt", TAGGED), ("human", "Well?"))),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_outlives_the_rewriting(fault):
    symptom, value = FAULTS[fault]
    assert symptom in dict(symptoms(value))


@pytest.mark.parametrize(
    "reply",
    [TAGGED, f"Thought: look.\nAction: {NAME}\nAction Input: {PORTO!r}\nObservation:", f"[{written(PORTO)}]"],
)
def test_a_call_in_the_text_that_a_result_answers_is_a_call(reply):
    [(name, arguments, answer)] = [
        (each.name, json.loads(each.arguments), round_.results[0].text)
        for round_ in one(trained(("gpt", reply), ("observation", SUN), ("gpt", END))).rounds
        for each in round_.calls
    ]
    assert (name, arguments, answer) == (NAME, PORTO, SUN)


def test_one_observation_that_cannot_be_divided_answers_every_call():
    assert [each.text for each in one(samples.llama_factory(observation="Fine.")).rounds[0].results] == ["Fine."] * 2


def test_exchanges_and_the_chosen_reply_of_a_preference_pair_are_turns():
    exchanges = {"conversation": [{"assistant": END, "human": ASK}]}
    preference = {"conversations": turns(("human", ASK)), "chosen": turns(("gpt", END))[0], "rejected": {}}
    assert one(exchanges).id == one(preference).id == one([user(ASK), says(END)]).id


def test_gemini_results_find_their_calls_by_name_and_streamed_chunks_are_one_reply():
    calls = [{"role": "model", "parts": [{"functionCall": {"name": name}}]} for name in ("now", "here")]
    results = [{"functionResponse": {"name": name, "response": {name: 1}}} for name in ("here", "now")]
    [round_] = one([{"role": "user", "parts": [ASK]}, *calls, {"role": "function", "parts": results}]).rounds
    assert [(each.arguments, answer.text) for each, answer in zip(round_.calls, round_.results, strict=True)] == [
        ("{}", '{"now": 1}'),
        ("{}", '{"here": 1}'),
    ]


def test_a_gemini_schema_becomes_json_schema():
    floors = {"type": "ARRAY", "min_items": "1", "items": {"type": "INTEGER", "enum": ["1", "2"], "nullable": True}}
    schema = {"type": "OBJECT", "properties": {"top_floors": floors, "type": {"any_of": [{"type": "STRING"}]}}}
    log = samples.gemini() | {"tools": {"function_declarations": [{"name": NAME, "parameters": schema}]}}
    items = {"anyOf": [{"type": "integer", "enum": [1, 2]}, {"type": "null"}]}
    assert one(log).rounds[0].tools[0].parameters["properties"] == {
        "top_floors": {"type": "array", "minItems": 1, "items": items},
        "type": {"anyOf": [{"type": "string"}]},
    }


def test_the_turns_that_geminis_sdk_ran_by_itself_are_read():
    *history, last = samples.gemini()["contents"]
    response = {"candidates": [{"content": last}], "automatic_function_calling_history": history}
    assert one({"request": {"contents": ASK}, "response": response}).id == one([*history, last]).id


def test_media_is_kept_and_named():
    picture = {"inlineData": {"mimeType": "image/png", "data": "cGl4"}}
    [message] = one([{"role": "user", "parts": [{"text": "This?"}, picture]}]).tail.messages
    assert (message.text, "cGl4" in json.dumps(message.raw)) == ("This?\n[image]", True)


def test_swe_agents_commands_are_calls_and_its_demonstration_is_prompt():
    def step(command, **more):
        reply = says(f"Look.\n```\n{command}\n```") | {"thought": "Look.", "action": command, "agent": "main"}
        return [reply | more, user("main.py") | more]

    log = {"trajectory": [], "history": [*step("pwd", is_demo=True), user("Fix it."), *step("ls"), step("submit")[0]]}
    first, last = one(log).rounds
    assert (first.calls[0].arguments, first.results[0].text, last.results) == ('{"command": "ls"}', "main.py", [None])
    assert ("pwd" in first.messages[0].text, symptoms(log)) == (True, [])


def test_a_bad_simulation_costs_no_other():
    results = samples.tau2()
    results["simulations"].insert(0, {"id": "s0", "messages": roles(("judge", "No."))})
    refusal, conversation = found(results)
    assert ("Conversation 1: Message 2: The role 'judge'" in refusal, conversation.scope.name) == (True, "s1")


def test_the_observations_of_several_traces_may_be_mixed_and_repeated():
    rows = [samples.observations(samples.chat(), samples.as_values, trace) for trace in ("t1", "t2")]
    mixed = [row for pair in zip(*rows, strict=True) for row in pair]
    assert [(each.scope.name, len(each.rounds)) for each in found(*mixed, *mixed)] == [("t1", 2), ("t2", 2)]


def test_only_so_many_traces_are_held(monkeypatch):
    monkeypatch.setattr(generations, "MOST_HELD", 2)
    traces = (samples.observations(samples.chat(), samples.as_values, str(number)) for number in range(10**9))
    assert len(next(records(enumerate(traces, 1)))[1].recording.exchanges) == 2


def test_a_trace_that_has_grown_extends_its_conversation():
    rows = samples.observations(samples.chat(), samples.as_values)
    assert import_path(write_lines("early.jsonl", rows[2]))[0].new == 1
    tally, _ = import_path(write_lines("late.jsonl", *rows))
    assert (tally.new, tally.extended) == (0, 1)


def generation(given, output, **more):
    return {"type": "GENERATION", "traceId": "t1", "input": given, "output": output, **more}


def test_a_generation_that_only_wraps_another_is_no_round():
    inner = generation(ASK, END, id="inner", parentObservationId="outer")
    assert [each.reply.message.text for each in one(generation(ASK, END, id="outer"), inner).rounds] == [END]


def test_a_generation_that_failed_is_an_api_error():
    failed = generation([user(ASK)], None, level="ERROR", statusMessage="Error code: 429 - Slow down.")
    assert (one(failed).rounds[0].exchange.status, list(dict(symptoms(failed)))) == (429, ["api_error"])


def test_json_that_langfuse_has_parsed_is_text_again():
    history = [user(ASK), asks(call("c1", NAME, PORTO)), result("c1", "") | {"content": [{"type": "sun"}]}]
    history[1]["tool_calls"][0]["function"]["arguments"] = PORTO
    [round_] = one(generation(history, {"sunny": True})).rounds
    assert (round_.messages[2].results[0].text, round_.reply.message.text) == ('[{"type": "sun"}]', '{"sunny": true}')
    assert check_request("chat", round_.request) == []


@pytest.mark.parametrize("held", [False, True])
def test_generations_of_the_responses_api(held):
    asked = {"type": "function_call", "call_id": "c1", "name": NAME, "arguments": json.dumps(PORTO)}
    answer = {"type": "function_call_output", "call_id": "c1", "output": SUN}
    reply = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": END}]}
    rows = generation(ASK, asked, id="a"), generation([answer] if held else [user(ASK), asked, answer], reply, id="b")
    first, second = one(*rows).rounds
    assert (first.results[0].text, second.reply.message.text, symptoms(*rows)) == (SUN, END, [])


def test_a_generation_of_anthropics_api():
    reply = says([{"type": "tool_use", "id": "c1", "name": NAME, "input": {}}])
    tools = [{"name": NAME, "input_schema": WEATHER["function"]["parameters"]}]
    assert list(dict(symptoms(generation({"messages": [user(ASK)], "tools": tools}, reply)))) == ["bad_args"]


@pytest.mark.parametrize("start", [0, 2])
def test_a_trace_without_model_calls_is_read_from_its_own_messages(start):
    said = samples.dumpd(samples.langchain())
    run = {"run_type": "chain", "inputs": {"messages": said[:2]}, "outputs": {"messages": said[start:]}}
    assert one(run).id == one(said).id


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (roles(("user", ASK), ("planner", "Look.")), "Message 2: The role 'planner' is not understood."),
        (trained(("narrator", "Later.")), "Message 2: The role 'narrator'"),
        (samples.to_dict([("human", {"content": ASK}), ("chat", {"role": "critic", "content": "No."})]), "'critic'"),
        ([{"role": "critic", "parts": [{"text": "No."}]}], "'critic'"),
        (roles(("critic", [{"text": "No."}])), "'critic'"),
        ([{"role": "user", "text": ASK}], "A message with 'role', 'text' is not understood."),
        ([{"role": "user", "parts": [{"hologram": {}}]}], "A part with 'hologram'"),
        (roles(("user", [{"text": ASK}, {"hologram": {}}])), "A block with 'hologram'"),
        (roles(("assistant", [{"type": "tool-call", "toolName": NAME}])), "A part of the type 'tool-call'"),
        ([says("") | {"tool_calls": [{"tool": NAME}]}], "A tool call with 'tool'"),
        (trained(("gpt", f"[{NAME}(city='Porto')]"), ("tool", SUN)), 'not JSON with a "name"'),
        (trained(("gpt", END)) | {"tools": "a weather tool"}, '"tools" is not a list.'),
        ({"conversations": [{"speaker": "human"}]}, 'Message 1 is not an object with a "role".'),
        (generation(None, END), "Trace 't1': Generation 1: It has no input."),
        (generation({"args": [ASK]}, END), "An input with 'args'"),
        (generation(ASK, {"toolCalls": [{}]}), "An output with 'toolCalls'"),
        ({"id": "t1", "htmlPath": "/t1", "input": ASK, "output": END}, "It has no model call"),
        ({"request": samples.bedrock(), "response": [{"messageStart": {}}]}, "A response with 'messageStart'"),
        ({"schemaType": "ModelInvocationLog", "input": {"inputBodyS3Path": "s3://a"}}, 'no "inputBodyJson"'),
    ],
)
def test_what_is_not_understood_is_refused_by_name(value, words):
    [refusal] = found(value)
    assert words in refusal


@pytest.mark.parametrize(
    "messages",
    [
        [user(ASK), says(None) | {"tool_calls": [{"id": "c1", "name": NAME, "arguments": PORTO}]}, result("c1", SUN)],
        [user(ASK), asks(call("c1", NAME, PORTO)), {"role": "tool", "content": SUN, "id": "m3"}],
        [user([{"type": "text", "text": ASK}]) | {"weight": 0}, says(TAGGED) | {"additional_kwargs": {}}],
        [user(ASK), says(END), {"role": "exit", "content": "", "extra": {"exit_status": "Submitted"}}],
    ],
)
def test_a_log_in_a_native_spelling_is_kept_as_it_is_and_so_is_its_id(messages):
    assert one(messages).id == chat_log.identity("", {"messages": messages})


def test_a_request_that_was_refused_keeps_the_role_that_was_sent():
    request = {"messages": roles(("User", ASK))}
    conversation = one({"request": request, "status": 400, "response": {"error": {"message": "No such role."}}})
    assert conversation.rounds[0].request == request
    assert one(*chat_log_export.logs_of(conversation)).id == conversation.id
    assert one({"request": request, "response": says(END)}).question == ASK


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_values_are_read_or_refused(seed):
    rng, outcomes = random.Random(seed), []
    for make in [*FILES.values()] * 10:
        outcomes += [record for _, record in records(enumerate(mutated(make(BEIJING), rng), 1))]
    assert {type(each).__name__ for each in outcomes} == {"Whole", "InputError"}
