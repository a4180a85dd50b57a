"""Real programs that leave a call without its result, by a fault or for a good reason."""

from pathlib import Path

import pytest

from calltape import replay
from tests.support import asks, call, calltape, calltape_json, completion, says

APP = """
import asyncio, decimal, json, os, sys
import openai
from calltape import tracer

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("get_price", "final_answer")]
class NeedsApproval(Exception): pass

def get_price(sku):
    return {"price": 5}

def final_answer(sku):
    return "Noted."

def answer(messages):
    for _ in range(4):
        choice = openai.OpenAI().chat.completions.create(model="m", messages=messages, tools=TOOLS).choices[0]
        if not choice.message.tool_calls:
            return choice.message.content
        messages.append(choice.message)
        for call in choice.message.tool_calls:
            output = globals()[call.function.name](**json.loads(call.function.arguments))
            content = json.dumps(output)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})

if __name__ == "__main__":
    history = []
    for question in sys.argv[1:]:
        try:
            print(answer([*history, {"role": "user", "content": question}]))
        except Exception:
            print("busy")
"""
SEND = "content = json.dumps(output)"
LINE = APP[: APP.index(SEND)].count("\n") + 1
DECIMAL = {'"price": 5': '"price": decimal.Decimal(5)'}
MARKED = {"def answer": "@tracer.loop\ndef answer"}
KEEPS_HISTORY = {'answer([*history, {"role": "user", "content": question}])': 'history.append({"role": "user", "content": question}) or answer(history)'}  # noqa: E501 # fmt: skip
RUN = "globals()[call.function.name](**json.loads(call.function.arguments))"
ASYNC = {
    "def answer": "async def answer",
    "def get_price": "async def get_price",
    RUN: f"(await asyncio.gather({RUN}))[0]",
    "print(answer(": "print((lambda messages: asyncio.run(answer(messages)))(",
}
CRASH, UNSENT = ("host_crash", "TypeError"), ("ignored_call", "result_not_sent")


def write(edits):
    source = APP
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    Path("app.py").write_text(source)


def run(model, edits, *questions, tool="get_price", finish="tool_calls", code=None):
    """Gives the findings of a run in which the model calls a tool when it is asked "Price?"."""

    def respond(request):
        if request["messages"][-1]["content"] != "Price?":
            return says("Fine.")
        answer = completion(asks(call(f"c{len(model.seen)}", tool, {"sku": "a"})))
        answer["json"]["choices"][0]["finish_reason"] = finish
        return answer

    model.respond = respond
    write(edits)
    calltape("run", "--fail-on", "any", "app.py", *(questions or ["Price?"]), code=code)
    return [found for one in calltape_json("list") for found in replay.load(one["id"]).findings]


def kinds(findings):
    assert all(found.side == "host" for found in findings)
    return {(found.symptom, found.cause) for found in findings}


def verdict():
    return replay.run(replay.load(calltape_json("list")[0]["id"]), confirmed=True).verdict


@pytest.mark.parametrize(
    ("edits", "questions", "wanted"),
    [
        ({}, ["Price?"], {CRASH}),
        ({}, ["Price?", "Hello?"], {CRASH}),
        (KEEPS_HISTORY, ["Hi.", "Price?", "Hello?"], {CRASH, UNSENT}),
        (ASYNC, ["Price?"], {CRASH}),
        ({'print("busy")': "raise KeyboardInterrupt"}, ["Price?"], {CRASH}),
    ],
    ids=["one turn", "a new conversation follows", "the history goes on", "async", "Ctrl-C follows"],
)
def test_a_crash_that_the_chat_catches_is_named_with_its_line(model, edits, questions, wanted):
    findings = run(model, DECIMAL | edits, *questions, code=None if "Interrupt" in str(edits) else 1)
    assert kinds(findings) == wanted
    [crash] = [found for found in findings if found.symptom == "host_crash"]
    assert "TypeError: Object of type Decimal is not JSON serializable" in crash.message
    assert f'"app.py", line {LINE}, in answer' in crash.message


def test_a_marked_loop_that_catches_its_own_crash_is_no_different(model):
    catches = {SEND: f"try: {SEND}\n            except TypeError: return 'busy'"}
    assert kinds(run(model, DECIMAL | MARKED | catches, code=1)) == {CRASH}


@pytest.mark.parametrize(
    ("edits", "finish", "wanted"),
    [
        (
            {"not choice.message.tool_calls": 'choice.finish_reason == "stop"'},
            "stop",
            ("ignored_call", "finish_reason"),
        ),
        ({SEND: "return output"}, "tool_calls", UNSENT),
        (DECIMAL, "tool_calls", CRASH),
    ],
)
def test_a_replay_of_an_unmarked_program_sees_the_same_fault(model, edits, finish, wanted):
    assert kinds(run(model, edits, finish=finish, code=1)) == {wanted}
    assert verdict() == "reproduced"


@pytest.mark.parametrize(("edits", "wanted"), [({}, UNSENT), (MARKED, ("loop", "history_not_growing"))])
def test_a_loop_that_sends_the_same_history_again_and_again(model, edits, wanted):
    assert kinds(run(model, edits | {"messages=messages": "messages=messages[:1]"}, code=1)) == {wanted}


FORCED = {"tools=TOOLS": 'tools=TOOLS, tool_choice={"type": "function", "function": {"name": "get_price"}}'}
SOUND = {
    "handled": (DECIMAL | {SEND: f"try: {SEND}\n            except TypeError: content = str(output)"}, {}),
    "handled, up to its cap": (DECIMAL | {SEND: f"try: {SEND}\n            except TypeError: content = 'Price?'"}, {}),
    "killed": ({SEND: "os.kill(os.getpid(), 9)"}, {}),
    "killed before it could run the call": ({RUN: "os.kill(os.getpid(), 9)"}, {"finish": "stop"}),
    "interrupted": ({SEND: "raise KeyboardInterrupt"}, {}),
    "a forked child exits": ({SEND: "os.wait() and os._exit(0) if os.fork() else sys.exit()"}, {}),
    "pauses before the run": ({f"output = {RUN}": "return 'Approve?'"}, {}),
    "pauses by an exception": ({SEND: "raise NeedsApproval"}, {}),
    "the tool asks for approval": ({SEND: "return output", '"price": 5': '"status": "pending_approval"'}, {}),
    "forced": (FORCED | {SEND: "return output"}, {"finish": "stop"}),
    "required": ({"tools=TOOLS": 'tools=TOOLS, tool_choice="required"', RUN: "sys.exit()"}, {"finish": "stop"}),
    "final answer": ({SEND: "return output"}, {"tool": "final_answer"}),
    "extraction": ({SEND: "return output", '{"price": 5}': '{"sku": sku}'}, {}),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_good_reason_to_send_no_result_is_no_finding(model, name):
    edits, options = SOUND[name]
    assert [found for found in run(model, edits, **options) if found.side != "model"] == []
    assert calltape_json("list")


def test_the_programs_own_trace_function_and_its_tools_are_left_alone(model):
    own = {"    history = []": "    history = []; sys.settrace(own := lambda *_: None)"}
    checks = {SEND: f"assert sys.gettrace() is own; {SEND}"}
    assert run(model, own | checks, code=0) == []
    untraced = {'return {"price": 5}': "assert not sys.gettrace(); return 5", RUN: f"[{RUN} for _ in 'ab']"}
    assert run(model, untraced | {'print("busy")': "sys.exit(9)"}, code=0) == []
