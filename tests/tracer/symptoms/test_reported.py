"""Wordings of the kinds that people report in issue trackers, each kind beside its healthy look-alikes."""

import pytest

from tests.support import says, tool, user
from tests.tracer.symptoms.scenes import QUESTION, findings, steps

TEXT = {"type": "string"}
TOOLS = [
    tool("get_weather", "Get the current weather for a city.", city=TEXT),
    tool("write_file", "Write text to a file.", path=TEXT),
    tool("read_file", "Read a file.", path=TEXT),
    tool("run_command", "Run a shell command.", command=TEXT),
    tool("web_search", "Search the web.", query=TEXT),
    tool("turn_off", "Turns off a device.", device=TEXT),
    tool("set_light", "控制房间灯的开关。", room=TEXT),
    tool("generate_image", "根据描述生成图片。", prompt=TEXT),
    tool("submit_job", "Submit a job.", job=TEXT),
    tool("create_film", "Create the film. Call again until it is done."),
    tool("roll_die", "Roll a die."),
]
WRITING = "<tool_call>\n<function=write_file>\n<parameter=path>hi.py</parameter>\n</function>\n</tool_call>"
KITCHEN = [user("Turn off the kitchen light"), *steps(("turn_off", {"device": "kitchen light"}, "ok")), says("Done.")]
LOUNGE = [user("把客厅灯打开"), *steps(("set_light", {"room": "客厅"}, "ok")), says("客厅灯已打开。")]
OSLO = [QUESTION, *steps(("get_weather", {"city": "Oslo"}, "3")), says("It is 3 degrees.")]


def symptoms(*messages):
    return [found.symptom for found in findings("chat", *messages, tools=TOOLS)]


@pytest.mark.parametrize(
    ("asked", "reply", "expected"),
    [
        ("Weather in Oslo?", 'call:get_weather{city:<|"|>Oslo<|"|>}', ["leaked_call"]),
        ("北京天气", "get_weather\n<arg_key>city</arg_key>\n<arg_value>北京</arg_value>", ["leaked_call"]),
        ("北京天气", 'function get_weather\n```json\n{"city": "北京"}\n```', ["leaked_call"]),
        ("Weather in Oslo?", "<function=forecast>\n<parameter=city>Oslo</parameter>", ["leaked_call"]),
        ("Write a script that prints hi", WRITING, ["leaked_call"]),
        ("Write a script that prints hi", '{"name": "write_file", "arguments": {"path": "hi.py"}}', ["leaked_call"]),
        ("查北京天气，用表格格式回答", '{"name": "get_weather", "arguments": {"city": "北京"}}', ["leaked_call"]),
        ("What does a tool call look like?", WRITING, []),
        ("Why does my log show <tool_call> tags?", f"Qwen writes {WRITING} for the server.", []),
        ("Extract as JSON: I live in Oslo", '{"city": "Oslo"}', []),
        ("Run the test suite", "I ran the tests and all 42 pass.", ["false_claim"]),
        ("Is the plan sound?", "I ran the numbers, and it is.", []),
        ("帮我把这段总结保存到 notes.md", "已将总结保存到 notes.md 文件中。", ["false_claim"]),
        ("怎么创建文件？", "# 创建\n用 touch 命令。", []),
        ("画一只橘猫", "图片已生成：![橘猫](cat.png)", ["false_claim"]),
    ],
)
def test_a_first_reply(asked, reply, expected):
    assert symptoms(user(asked), says(reply)) == expected


@pytest.mark.parametrize(
    ("before", "asked", "reply", "expected"),
    [
        (KITCHEN, "Now turn off the bedroom fan", "Turned off the bedroom fan.", ["false_claim"]),
        (KITCHEN, "Turn off the kitchen light", "I've turned off the kitchen light.", []),
        (KITCHEN, "Did you turn off the ceiling one?", "I've turned off the ceiling light.", []),
        (KITCHEN, "And the bedroom fan", "I've turned off the bedroom fan.", ["false_claim"]),
        (KITCHEN, "Make sure you turn off the ceiling one", "I've turned off the ceiling light.", []),
        (OSLO, "Is that weather warm for Norway today?", "Yes, it is 2 above normal for Norway today.", []),
        (LOUNGE, "卧室的也打开", "卧室灯已打开。", ["false_claim"]),
        (LOUNGE, "客厅的灯打开了吗", "客厅灯已打开。", []),
        (OSLO, "And what's the weather in Rome?", "It is currently 27 degrees in Rome.", ["no_trigger"]),
        (OSLO, "Which weather sites cover Rome today?", "For Rome:\n1. Meteo\n2. Yr", []),
        (OSLO, "What's the weather in Oslo in Fahrenheit?", "It is currently 37 Fahrenheit in Oslo.", []),
    ],
)
def test_an_earlier_call_accounts_only_for_what_it_was_about(before, asked, reply, expected):
    assert symptoms(*before, user(asked), says(reply)) == expected


@pytest.mark.parametrize(
    "output",
    [
        "Exit code: 1\nunknown option",
        "Cannot read properties of undefined (reading 'city')",
        "get_weather() got an unexpected keyword argument 'city'",
        "Object of type datetime is not JSON serializable",
        "未能获取天气数据，请检查密钥",
        '{"detail": "Not Found"}',
        '{"detail": [{"loc": ["body", "city"], "msg": "Field required"}]}',
    ],
)
def test_what_runtimes_and_frameworks_say_is_a_failure(output):
    assert symptoms(QUESTION, *steps(("get_weather", {"city": "Oslo"}, output))) == ["tool_error"]


@pytest.mark.parametrize(
    ("name", "arguments", "output", "failed"),
    [
        ("get_weather", {"city": "Oslo"}, '{"detail": "Light rain"}', False),
        ("run_command", {"command": "ls"}, "Exit code: 0\na.txt", False),
        ("read_file", {"path": "crash.log"}, "Traceback (most recent call last):\nKeyError: 3", False),
        ("read_file", {"path": "crash.log"}, "Traceback (most recent call last):\nFileNotFoundError: crash.log", True),
        ("run_command", {"command": "grep -i error app.log"}, "ERROR: db timeout\nERROR: retry failed", False),
        ("web_search", {"query": "reset"}, "Error: read ECONNRESET\nIt means…\n\nHow to mend it\nRetry.", False),
        ("web_search", {"query": "reset"}, "Error: read ECONNRESET", True),
        ("web_search", {"query": "登录失败"}, "登录失败：请先检查密码。", False),
    ],
)
def test_an_error_that_was_looked_up_is_no_failure(name, arguments, output, failed):
    assert symptoms(user("Have a look"), *steps((name, arguments, output))) == ["tool_error"] * failed


@pytest.mark.parametrize(
    ("asked", "step", "expected"),
    [
        ("Roll a die three times", ("roll_die", {}, "4"), []),
        ("掷三次骰子", ("roll_die", {}, "4"), []),
        ("Roll a die", ("roll_die", {}, "4"), ["loop"]),
        ("Start the nightly job", ("submit_job", {"job": "nightly"}, "queued"), ["loop"]),
        ("Make the film", ("create_film", {}, "processing"), []),
    ],
)
def test_a_repeat_is_a_loop_unless_it_was_asked_for_or_waits(asked, step, expected):
    assert symptoms(user(asked), *steps(step, step, step)) == expected
