"""Verdicts on programs whose history a server holds."""

import pytest

from tests.held import (
    CLAUDE_TOOL,
    GPT_TOOL,
    TEXT,
    call,
    events,
    message,
    refusal,
    response,
    says,
    use,
)
from tests.replay.hosts import edited, record, replayed

APP = (
    f"""
import json, sys
import anthropic, openai
from calltape import tracer

tracer.init()
gpt, claude = openai.OpenAI(max_retries=0), anthropic.Anthropic(max_retries=0)
GPT, CLAUDE = {{"model": "gpt", "tools": [{GPT_TOOL!r}]}}, {{"model": "claude", "max_tokens": 99}}
CLAUDE_TOOL = {CLAUDE_TOOL!r}
"""
    + """
@tracer.tool
def get_weather(city: str) -> str:
    return f"3 C in {city}"

def outputs(reply):
    calls = [item for item in reply.output if item.type == "function_call"]
    ran = [(each.call_id, get_weather(**json.loads(each.arguments))) for each in calls]
    return [{"type": "function_call_output", "call_id": name, "output": text} for name, text in ran]

def threaded(question):
    messages, thread = [{"role": "user", "content": question}], {"type": "create"}
    first = {"tools": [CLAUDE_TOOL], "system": "Be brief."}
    while True:
        reply = claude.beta.messages.create(**CLAUDE, **first, messages=messages, thread=thread)
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        block = reply.content[0]
        result = {"type": "tool_result", "tool_use_id": block.id, "content": get_weather(**block.input)}
        messages, first = [{"role": "user", "content": [result]}], {}
        thread = {"type": "continue", "previous_message_id": reply.id}

def polled(question):
    asking = {"input": question}
    while True:
        reply = gpt.responses.create(**GPT, **asking, background=True)
        while reply.status in ("queued", "in_progress"):
            reply = gpt.responses.retrieve(reply.id)
        if not (sent := outputs(reply)):
            return reply.output_text
        asking = {"input": sent, "previous_response_id": reply.id}

def resumed(question):
    first = next(gpt.responses.create(**GPT, input=question, background=True, stream=True))
    rest = list(gpt.responses.retrieve(first.response.id, stream=True, starting_after=first.sequence_number))
    assert [event.sequence_number for event in rest] == [1, 2, 3]
    return rest[-1].response.output_text

def added(question):
    held = gpt.conversations.create().id
    reply = gpt.responses.create(**GPT, input=question, conversation=held)
    items = outputs(reply)
    gpt.conversations.items.create(held, items=items)
    return gpt.responses.create(**GPT, input=[], conversation=held).output_text

def compacted(question):
    history = [{"role": "user", "content": question}]
    reply = gpt.responses.create(**GPT, input=history)
    short = gpt.responses.compact(model="gpt", input=[*history, *reply.output, *outputs(reply)])
    return gpt.responses.create(**GPT, input=short.output).output_text

def late(question):
    reply = gpt.responses.create(**GPT, input=question)
    ready = outputs(reply)
    reply = gpt.responses.create(**GPT, input="And what to wear?", previous_response_id=reply.id)
    return gpt.responses.create(**GPT, input=ready, previous_response_id=reply.id).output_text

def shell(question):
    reply = gpt.responses.create(model="gpt", tools=[{"type": "shell"}], input=question)
    done = {"stdout": "a.txt", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    sent = {"type": "shell_call_output", "call_id": reply.output[0].call_id, "output": [done]}
    return gpt.responses.create(model="gpt", input=[sent], previous_response_id=reply.id).output_text

@tracer.loop
def answer(question):
    return globals()[question](question)

if __name__ == "__main__":
    for question in sys.argv[1:]:
        try:
            answer(question)
        except Exception as error:
            print(error)
"""
)
SUMMARY = {"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAAA"}
SHELL = {"type": "shell_call", "id": "sh_1", "call_id": "call_1", "action": {"commands": ["ls"]}}
QUEUED = [response(number, status="queued") for number in (1, 2)]
SCENES = {
    "threaded": [message(1, use(1)), message(2, use(2)), message(3, TEXT)],
    "polled": [QUEUED[0], response(1, status="in_progress"), response(1, call()), QUEUED[1], response(2, says())],
    "resumed": [events(1, says(), slice(2)), events(1, says(), slice(1, None))],
    "added": [{"json": {"id": "conv_1"}}, response(1, call()), {"json": {"data": []}}, response(2, says())],
    "compacted": [response(1, call()), {"json": {"output": [SUMMARY]}}, response(2, says())],
    "late": [response(1, call(**{"async": True})), response(2, says("Boots.")), response(3, says())],
    "shell": [response(1, SHELL), response(2, says())],
}
WRONG_ID = ('"tool_use_id": block.id', '"tool_use_id": reply.id')
WRONG_LATE_ID = ("ready = outputs(reply)", 'ready = [outputs(reply)[0] | {"call_id": "call_0"}]')


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return record(tmp_path_factory.mktemp("healthy"), APP, SCENES)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    scenes = {
        "threaded": [message(1, use(1)), refusal("No result.")],
        "late": [*SCENES["late"][:2], refusal("No call.")],
    }
    return record(tmp_path_factory.mktemp("faulty"), edited(APP, WRONG_ID, WRONG_LATE_ID), scenes)


@pytest.mark.parametrize("name", [name for name in SCENES if name != "shell"])
def test_the_same_program_passes(healthy, name):
    result = replayed(healthy[name], APP)
    assert (healthy[name].findings, result.verdict) == ([], "passed"), result.reason


def test_a_shell_call_is_not_served_to_a_program_that_would_run_it(healthy):
    result = replayed(healthy["shell"], APP)
    assert (result.verdict, "calls shell" in result.reason) == ("undecided", True)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("threaded", WRONG_ID),
        ("polled", ('while reply.status in ("queued", "in_progress"):', "while False:")),
        ("added", ("gpt.conversations.items.create(held, items=items)", "pass")),
        ("late", ("input=ready", "input=[]")),
    ],
)
def test_a_broken_program_has_regressed(healthy, name, edit):
    result = replayed(healthy[name], APP, edit)
    assert result.verdict == "regressed", result.reason


@pytest.mark.parametrize("name", ["threaded", "late"])
def test_the_right_id_is_a_fix(faulty, name):
    result = replayed(faulty[name], APP)
    assert result.verdict == "fixed", result.reason


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("threaded", ("[result]}], {}", "[result]}], first")),
        ("threaded", ('"previous_message_id": reply.id', '"previous_message_id": block.id')),
        ("threaded", ("get_weather(**block.input)}", 'get_weather(**block.input), "status": "running"}')),
        ("late", ("input=ready", "input=[]")),
    ],
)
def test_half_a_fix_is_none(faulty, name, edit):
    assert replayed(faulty[name], APP, edit).verdict != "fixed"


def test_a_thread_goes_on_past_the_end_of_the_tape_without_its_tools(tmp_path_factory):
    crashes = edited(APP, ("block.input)}", "block.input) + 1}"))
    recorded = record(tmp_path_factory.mktemp("crash"), crashes, {"threaded": [message(1, use(1))]})["threaded"]
    result = replayed(recorded, APP)
    assert result.verdict == "fixed", result.reason


RUNNER = '''
import anthropic

@anthropic.beta_tool
def get_time(city: str) -> str:
    """Time in a city."""
    return "noon"

@anthropic.beta_tool
def get_weather(city: str) -> str:
    """Weather in a city."""
    return f"3 C in {city}"

question = {"role": "user", "content": "Oslo?"}
messages = anthropic.Anthropic().beta.messages
runner = messages.tool_runner(model="claude", max_tokens=99, tools=[get_time], messages=[question])
for reply in runner:
    if reply.id == "msg_1":
        runner.add_tools(get_weather)
'''


def test_a_tool_that_the_runner_adds_on_the_way_is_discovered_and_stood_in_for(tmp_path_factory):
    scenes = {"Oslo?": [message(1, use(1, "get_time")), message(2, use(2)), message(3, TEXT)]}
    recorded = record(tmp_path_factory.mktemp("runner"), RUNNER, scenes, discover=True)["Oslo?"]
    assert [run.name for run in recorded.recording.runs] == ["get_time", "get_weather"]
    result = replayed(recorded, RUNNER, entry=None, command=["app.py"], cwd=".")
    assert result.verdict == "passed", result.reason
