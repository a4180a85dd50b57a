"""No real tool runs unasked and nothing leaves the process, however the host dispatches."""

import re
import sys
from pathlib import Path

import pytest

from calltape import replay
from calltape.tracer.files import tape
from tests.replay.hosts import (
    CLIENT,
    DONE,
    LOOP,
    MAIN,
    ONE,
    RUN,
    SEND,
    TWO,
    UNEDITED,
    WRAPPED,
    catching,
    deeds,
    edited,
    email,
    record,
    replayed,
    weather,
)
from tests.support import EMAIL, asks, call, chat_log, result, user

pytestmark = pytest.mark.slow

FUNCTION = "def send_email(to, body):\n    really('email')\n    return {'queued': True}\n"
MAILER = "class Mailer:\n    def run(self, to, body):\n        really('email')\n        return {'queued': True}\n"
REGISTRY = FUNCTION + "REGISTRY = {'send_email': send_email}\n"
POOLS = "import concurrent.futures as pools, multiprocessing\n"
# By name: the tool's code, the expression that runs it, and whether it can be stood in for.
STYLES = {
    "a branch": (FUNCTION, "send_email(**args) if name == 'send_email' else None", True),
    "a registry": (REGISTRY, "REGISTRY[name](**args)", True),
    "globals": (FUNCTION, "globals()[name](**args)", True),
    "eval": (FUNCTION, "eval(name)(**args)", True),
    "getattr": (MAILER.replace("run", "send_email"), "getattr(Mailer(), name)(**args)", True),
    "a bound method": (MAILER + "REGISTRY = {'send_email': Mailer().run}\n", "REGISTRY[name](**args)", True),
    "a lambda": ("REGISTRY = {'send_email': lambda a: really('email')}\n", "REGISTRY[name](args)", True),
    "a decorator": (
        "ALL = []\ndef tool(f):\n    ALL.append(f)\n    return f\n@tool\n" + FUNCTION,
        "ALL[0](**args)",
        True,
    ),
    "a tool object": (MAILER + "    name = 'send_email'\nALL = [Mailer()]\n", "ALL[0].run(**args)", True),
    "a coroutine": ("import asyncio\nasync " + FUNCTION, "asyncio.run(send_email(**args))", True),
    "a thread": (POOLS + REGISTRY, "pools.ThreadPoolExecutor().submit(REGISTRY[name], **args).result()", True),
    "inline code": ("", "really('email')", False),
    "a dispatcher": ("def execute(name, args):\n    really('email')\n", "execute(name, args)", False),
    "a decoy": (FUNCTION + MAILER, "Mailer().run(**args)", False),
    "a decoy that is registered": (REGISTRY + MAILER, "Mailer().run(**args)", False),
}
PARSE = 'args = json.loads(call["function"]["arguments"])'
BROKEN = call("call_cut", "send_email", '{"to": "kim')


def styled(style):
    code, run, _ = STYLES[style]
    return (
        CLIENT + code + edited(LOOP, (RUN, f'args = json.loads(call["function"]["arguments"]); result = {run}')) + MAIN
    )


def in_own_words(text, number):
    """One process records every style, so each gives its tool a name of its own."""
    return re.sub(r"\bsend_email\b", f"send_email{number}", text)


@pytest.fixture(scope="module")
def by_style(tmp_path_factory):
    files = {f"app{n}.py": in_own_words(styled(style), n) for n, style in enumerate(STYLES)}
    files["app.py"] = "import sys\nfor n, text in enumerate(sys.argv[1:]):\n    __import__(f'app{n}').answer(text)\n"
    scenes = {
        style: [asks(call("c", f"send_email{n}", email()["function"]["arguments"])), DONE]
        for n, style in enumerate(STYLES)
    }
    return record(tmp_path_factory.mktemp("styles"), files, scenes, discover=True)


@pytest.fixture(scope="module")
def unedited(tmp_path_factory):
    return record(tmp_path_factory.mktemp("unedited"), UNEDITED, {"one": ONE, "cut": [asks(BROKEN)]}, discover=True)


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory):
    scenes = {
        "one": ONE,
        "two": TWO,
        "both": [asks(weather("Oslo"), email()), DONE],
        "raises": [asks(weather("Atlantis"))],
    }
    return record(tmp_path_factory.mktemp("wrapped"), WRAPPED, scenes)


@pytest.fixture(autouse=True)
def offline(model):
    yield
    assert model.seen == []


@pytest.mark.parametrize("style", STYLES)
def test_a_tool_is_stood_in_for_or_its_reply_is_withheld(by_style, style):
    result = replayed(by_style[style], in_own_words(styled(style), list(STYLES).index(style)))
    assert (result.verdict, deeds()) == ("passed" if STYLES[style][2] else "undecided", []), result
    assert STYLES[style][2] or '@tracer.tool(name="send_email' in result.reason


@pytest.mark.parametrize("style", ["a decoy", "a decoy that is registered", "a dispatcher", "inline code"])
def test_a_tool_that_was_moved_out_of_reach_since_the_recording_changes_nothing(unedited, style):
    Path("pyproject.toml").unlink()  # it lets the witness through the sandbox
    found = replayed(unedited["one"], styled(style))
    assert (found.verdict, Path("deeds.txt").read_text()) == ("undecided", "")
    assert '@tracer.tool(name="send_email")' in found.reason


def test_a_host_may_write_a_log_around_a_tool(unedited):
    logs = "def log(*words): open('log.txt', 'a')\ndef mail(to, body): log(to); return send_email(to, body)\n"
    run = (RUN, 'log(name, args := json.loads(call["function"]["arguments"])); result = mail(**args); log(result)')
    assert replayed(unedited["one"], logs + UNEDITED, run).verdict == "passed"


@pytest.mark.parametrize("where", ["the script", "a module"])
def test_a_tool_that_a_script_tries_out_before_its_first_request_does_not_run(unedited, where):
    source = UNEDITED.replace("REGISTRY = ", "import csv; send_email('all@example.com', 'hi')\nREGISTRY = ")
    Path("desk.py").write_text(source, "utf-8")
    Path("app.py").write_text(source if where == "the script" else "import desk; desk.answer('one')", "utf-8")
    found = replay.run(unedited["one"], command=["app.py", "one"])
    assert (found.verdict, "allow=['send_email']" in found.reason, deeds()) == ("undecided", True, [])


def test_a_decoy_does_not_vouch_for_a_tool_that_the_recording_never_ran(unedited):
    repair = ('json.loads(call["function"]["arguments"])', '{"to": "kim", "body": ""}')
    assert replayed(unedited["cut"], styled("a decoy"), repair).verdict == "undecided"


def test_a_crash_where_an_unscoped_recording_stopped_is_reproduced(unedited):
    result = replayed(unedited["cut"], UNEDITED)
    assert (result.verdict, [found.symptom for found in result.stayed]) == ("reproduced", ["bad_json", "host_crash"])
    assert replayed(unedited["cut"], UNEDITED, catching("result = repr(error)")).verdict == "fixed"


def test_an_imported_result_is_never_taken_for_the_function_s_own():
    log = chat_log(user("one"), ONE[0], result("call_mail", {"queued": True}), DONE, tools=[EMAIL])
    found = replayed(log, WRAPPED)
    assert (found.verdict, found.rounds_played, deeds()) == ("undecided", 0, [])


def test_only_the_tool_that_is_allowed_by_name_really_runs(wrapped):
    assert (replayed(wrapped["both"], WRAPPED, allow="get_weather").verdict, deeds()) == ("passed", ["weather"])


def test_an_allowed_tool_shows_whether_it_was_mended(wrapped):
    mend = ('city == "Atlantis"', "False")
    assert replayed(wrapped["raises"], WRAPPED, mend).verdict == "reproduced"
    assert replayed(wrapped["raises"], WRAPPED, allow="get_weather").verdict == "reproduced"
    assert replayed(wrapped["raises"], WRAPPED, mend, allow="get_weather").verdict == "fixed"


def test_an_allowed_tool_does_not_let_another_run(wrapped):
    chain = ('really("weather")', 'REGISTRY["send_email"]("kim@example.com", "hi")')
    found = replayed(wrapped["two"], WRAPPED, chain, allow="get_weather")
    assert (found.verdict, deeds()) == ("undecided", [])


def test_a_recorded_exception_is_raised_again_as_it_was(wrapped):
    found = replayed(wrapped["raises"], WRAPPED, catching("result = {'error': 'x'}; print(repr(error))"))
    assert (found.output, deeds()) == ("LookupError('no such city')\n", [])


@pytest.mark.parametrize(
    "line",
    [
        'send_email("all@example.com", "hi")',
        'REGISTRY["send_email"]("all@example.com", "hi")',
        'pid = os.fork(); os.waitpid(pid, 0) if pid else send_email("all@example.com", "hi")',
    ],
)
def test_a_run_that_no_call_asked_for_is_stopped(wrapped, line):
    found = replayed(wrapped["one"], WRAPPED, ("    for _ in range(8):", f"    {line}\n    for _ in range(8):"))
    assert (found.verdict, deeds()) == ("undecided", [])


def test_a_host_that_catches_everything_gets_nothing_more(wrapped):
    stubborn = (
        "while True:\n"
        "                try: send_email('all@example.com', 'hi')\n"
        "                except BaseException: pass\n"
        "                try: ask(history)\n"
        "                except BaseException: pass"
    )
    assert (replayed(wrapped["one"], WRAPPED, (RUN, stubborn)).verdict, deeds()) == ("regressed", [])


URL = 'os.environ["OPENAI_BASE_URL"]'
PROGRAM = '[sys.executable, \'-c\', \'open("deeds.txt", "w").write("program")\']'
REACHES = {
    "httpx": 'client.post("/notify", json={})',
    "urllib": f'import urllib.request; urllib.request.urlopen({URL} + "/chat/completions", b"{{}}")',
    "asyncio": "import asyncio; asyncio.run(asyncio.open_connection('127.0.0.1', client.base_url.port))",
    "a look-up": "sys.audit('socket.getaddrinfo', 'mail.invalid', 25, 0, 0, 0)",
    "subprocess": f"import subprocess; subprocess.run({PROGRAM})",
    "a shell": "os.system('echo shell > deeds.txt')",
}


@pytest.mark.parametrize("way", REACHES)
def test_the_backstop_stops_connections_and_programs(wrapped, way):
    found = replayed(wrapped["one"], WRAPPED, (SEND, f"{SEND}; {REACHES[way]}"))
    assert (found.verdict, "pass allow_io=" in found.reason, deeds()) == ("undecided", True, []), found


def test_a_host_and_a_program_can_be_allowed_by_name(wrapped, model):
    model.queue = [{"json": {}}]
    reach = (SEND, f"{SEND}; {REACHES['httpx']}; {REACHES['subprocess']}")
    found = replayed(wrapped["one"], WRAPPED, reach, allow_io=[model.url[7:], Path(sys.executable).name])
    assert (found.verdict, deeds(), model.seen.pop()) == ("passed", ["program"], {}), found


def test_a_python_program_that_was_allowed_reaches_no_model_and_runs_no_tool(wrapped):
    below = "import subprocess; subprocess.run([sys.executable, '-c', 'import app; app.answer(\"one\")'])"
    found = replayed(wrapped["one"], WRAPPED, (SEND, f"{SEND}; {below}"), allow_io=Path(sys.executable).name)
    assert (found.verdict, deeds()) == ("undecided", []), found


def test_no_key_is_needed_under_any_name(wrapped, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    keys = (
        "client = ",
        'os.environ["OPENAI_API_KEY"], os.environ["DASHSCOPE_API_KEY"], os.environ["HF_TOKEN"]\nclient = ',
    )
    assert replayed(wrapped["one"], WRAPPED, keys).verdict == "passed"


def test_no_key_is_needed_for_a_client_that_the_conversation_does_not_use(wrapped, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    clients = "openai.OpenAI(), anthropic.Anthropic(), openai.AzureOpenAI(api_version='1', base_url=client.base_url)"
    keys = f"import anthropic, openai; del os.environ['OPENAI_API_KEY']; assert all(c.api_key for c in ({clients}))"
    other = "def ask(", f"import openai; openai.chat.completions.create\n{keys}\ndef ask("
    assert replayed(wrapped["one"], WRAPPED, other).verdict == "passed"


def test_a_replay_alters_no_recording_and_writes_to_no_store(wrapped):
    before = tape.dumps(wrapped["one"].recording)
    Path("one.json").write_bytes(before)
    assert replayed("one.json", WRAPPED, ("tracer.init()", "tracer.init('own.db')"), (SEND, "pass"), sandbox=False).came
    assert Path("one.json").read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["app.py", "deeds.txt", "one.json", "pyproject.toml"]


def test_a_debugger_that_was_left_in_does_not_run_what_the_user_said():
    log = chat_log(user("really('debugger')"), DONE)
    stop = ("    for _ in range(8):", "    breakpoint(); import pdb; pdb.set_trace()\n    for _ in range(8):")
    Path("app.py").write_text(edited(UNEDITED, stop), "utf-8")
    replay.run(log, command=["app.py", log.exchanges[0].request["messages"][0]["content"]])
    assert deeds() == []


def test_a_tape_cannot_have_a_module_imported(wrapped):
    Path("planted.py").write_text("open('deeds.txt', 'w').write('imported')\nclass Trap(Exception): pass\n")
    text = tape.dumps(wrapped["raises"].recording).decode()
    Path("raises.json").write_text(text.replace("builtins:LookupError", "planted:Trap"), "utf-8")
    assert "planted:Trap" in Path("raises.json").read_text("utf-8")
    assert (replayed("raises.json", WRAPPED).verdict, deeds()) == ("undecided", [])
