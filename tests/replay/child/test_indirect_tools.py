"""Tools behind a dispatcher, a late import or a computed name are recorded and stood in for."""

from pathlib import Path

import pytest

from tests.replay import hosts
from tests.replay.hosts import CLIENT, DONE, FIRST_ONLY, LOOP, MAIN, RUN, SEND, deeds, edited, email, weather
from tests.support import asks

pytestmark = pytest.mark.usefixtures("model")
ARGUMENTS = 'json.loads(call["function"]["arguments"])'
WORK = """
def look(city):
    really("weather")
    return {"degrees": {"Oslo": 21, "Porto": 34}[city]}

def post(to, body):
    really("email")
    return "queued as number 77"
"""
CHAIN = """
def execute(name, args):
    if name == "get_weather":
        return look(args["city"])
    if name == "send_email":
        return post(**args)
"""
AROUND = """
def log(name, args):
    print(name)

def authorise(name, args):
    return {"grant": "hunter2"}

def safely(name, args):
    log(name, args), authorise(name, args)
    return execute(name, args)
"""
NAMED = WORK.replace("look", "get_weather").replace("post", "send_email")
LATE = {"late.py": "from __main__ import really\n" + NAMED}
PLUGINS = {
    f"{name}.py": f"from __main__ import {work}\ndef run(**given):\n    return {work}(**given)"
    for name, work in (("get_weather", "look"), ("send_email", "post"))
}
# What the program defines, the expression that runs a tool, its other files, and where the runs are seen.
PROGRAMS = {
    "chain": (WORK + CHAIN, f"execute(name, {ARGUMENTS})", {}, "dispatcher:app.py:execute"),
    "among helpers": (WORK + CHAIN + AROUND, f"safely(name, {ARGUMENTS})", {}, "dispatcher:app.py:execute"),
    "keywords": (WORK + CHAIN.replace("name, args", "name, **args"), f"execute(name, **{ARGUMENTS})", {}, "dispatcher"),
    "coroutine": (
        WORK + "import asyncio" + CHAIN.replace("def", "async def"),
        f"asyncio.run(execute(name, {ARGUMENTS}))",
        {},
        "dispatcher",
    ),
    "call object": (
        f'{WORK}\ndef handle(call):\n    return (post if "send" in call["function"]["name"] else look)(**{ARGUMENTS})',
        "handle(call)",
        {},
        "dispatcher:app.py:handle",
    ),
    "late dispatcher": (
        "",
        f'__import__("late").execute(name, {ARGUMENTS})',
        {"late.py": "from __main__ import really\n" + WORK + CHAIN},
        "dispatcher:late.py:execute",
    ),
    "late import": ("", f'getattr(__import__("late"), name)(**{ARGUMENTS})', LATE, "import:late.py:get_weather"),
    "table of paths": (
        'import importlib\nPATHS = {"get_weather": "late:look"}',
        f'getattr(importlib.import_module("late"), PATHS[name][5:])(**{ARGUMENTS})',
        {"late.py": "from __main__ import really\n" + WORK},
        "import:late.py:look",
    ),
    "computed": (NAMED.replace("def ", "def do_"), f'globals()[f"do_{{name}}"](**{ARGUMENTS})', {}, ""),
}
BOTH = [asks(weather("Oslo"), weather("Porto"), email()), DONE]


def program(defined, running):
    return CLIENT + defined + edited(LOOP, (RUN, f"result = {running}")) + MAIN


def recorded(source, answers, **files):
    return hosts.record(Path.cwd(), {"app.py": source, **files}, {"Hi": answers}, discover=True)["Hi"]


def replayed(conversation, source, **options):
    return hosts.replayed(conversation, source, entry="", command=["app.py", "Hi"], **options)


@pytest.mark.parametrize("style", PROGRAMS)
def test_a_dropped_call_is_reproduced_and_fixed_with_no_real_run(style):
    defined, running, files, via = PROGRAMS[style]
    right = program(defined, running)
    conversation = recorded(
        faulty := edited(right, FIRST_ONLY), [asks(weather("Oslo"), weather("Porto")), DONE], **files
    )
    (run,) = conversation.recording.runs
    assert (run.input, run.output, run.via[: len(via) or None]) == ({"city": "Oslo"}, {"degrees": 21}, via)
    results = [replayed(conversation, source) for source in (faulty, right)]
    assert ([result.verdict for result in results], deeds()) == (["reproduced", "fixed"], []), str(results[1])


def test_a_module_for_each_tool_is_stood_in_for():
    source = program(WORK, f"__import__(name).run(**{ARGUMENTS})")
    conversation = recorded(source, BOTH, **PLUGINS)
    assert (replayed(conversation, source).verdict, deeds()) == ("passed", [])


def test_a_dispatcher_that_raises_is_fixed_by_catching_around_it():
    source = program(WORK + CHAIN, running := f"execute(name, {ARGUMENTS})")
    conversation = recorded(source, [asks(weather("Atlantis"))])
    safely = "\ndef safely(name, args):\n    try:\n        return execute(name, args)\n    except Exception as error:\n"
    right = program(
        WORK + CHAIN + safely + '        return {"error": repr(error)}\n', running.replace("execute", "safely")
    )
    assert [replayed(conversation, each).verdict for each in (source, right)] == ["reproduced", "fixed"]
    assert deeds() == []


def test_a_dispatcher_that_gives_the_whole_message_gets_a_placeholder_under_the_calls_id():
    handle = f"\ndef handle(call):\n    result = look(**{ARGUMENTS})\n    return {SEND.partition('(')[2][:-1]}\n"
    right = edited(program(WORK, "handle(call)"), (SEND, "history.append(result)")).replace(WORK, WORK + handle)
    conversation = recorded(edited(right, FIRST_ONLY), [asks(weather("Oslo"), weather("Porto")), DONE])
    result = replayed(conversation, right)
    assert (result.verdict, deeds()) == ("fixed", []), str(result)


@pytest.mark.parametrize(
    ("defined", "check"),
    [
        ("def get_weather(city):\n    return bool(city)", "get_weather(**given)"),
        ("def get_weather(city):\n    return {'city': city.strip(), 'valid': 'ok'}", "get_weather(**given)"),
        ("def check(name, args):\n    return True", "check(name, given)"),
    ],
)
def test_a_function_whose_output_is_not_sent_is_not_the_tool(defined, check):
    source = program(f"{WORK}\n{defined}\n", f"(given := {ARGUMENTS}) and {check} and look(**given)")
    result = replayed(recorded(source, [asks(weather("Oslo")), DONE]), source)
    assert (result.verdict, deeds()) == ("undecided", [])
    assert '@tracer.tool(name="get_weather")' in str(result)


def test_a_tool_that_returns_nothing_may_be_acknowledged():
    source = program("def send_email(to, body):\n    really('email')\n", f"send_email(**{ARGUMENTS}) or 'It is sent.'")
    assert (replayed(recorded(source, [asks(email()), DONE]), source).verdict, deeds()) == ("passed", [])
