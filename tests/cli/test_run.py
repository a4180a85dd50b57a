"""`calltape run` records a program that was not edited, and otherwise runs it as python would."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import COMMAND, asks, call, calltape, calltape_json, says
from tests.tracer.capture.hosts import ONE_CALL, only, runs, script, stored

pytestmark = pytest.mark.slow

LOOP = """
import json, openai

def get_weather(city):
    return {"sky": "晴"}

def answer():
    messages = [{"role": "user", "content": "天气？"}]
    tools = [{"type": "function", "function": {"name": "get_weather"}}]
    create = openai.OpenAI().chat.completions.create
    while (said := create(model="m", messages=messages, tools=tools).choices[0].message).tool_calls:
        for call in said.tool_calls:
            output = globals()[call.function.name](**json.loads(call.function.arguments))
            messages += [said, {"role": "tool", "tool_call_id": call.id, "content": json.dumps(output)}]
    return said.content

if __name__ == "__main__":
    print(answer())
"""
WAITS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, wanted := {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print(number.name, flush=True)
sys.exit(7)
"""


@pytest.mark.parametrize("program", [["app.py"], ["-m", "app"]])
def test_a_run_is_recorded_with_its_tools_and_summed_up_on_standard_error(model, program):
    model.queue = list(ONE_CALL)
    script(LOOP)
    done = calltape("run", *program)
    summary = f"calltape: recorded 1 conversation, 2 rounds, in {os.environ['CALLTAPE_DB']}\nNo findings.\n"
    assert (done.stdout, done.stderr) == ("晴。\n", summary)
    conversation = only()
    assert runs(conversation) == [("get_weather", "call_1", {"city": "成都"}, {"sky": "晴"})]
    assert (conversation.recording.runs[0].capture, conversation.scope.entry.command) == ("discovered", program)


@pytest.mark.cold
def test_the_program_leaves_its_journal_to_the_command(model):
    model.queue = list(ONE_CALL)
    done = calltape("run", script(LOOP), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert (done.stderr.count(" sqlalchemy.engine\n"), len(only().rounds)) == (1, 2)


def test_arguments_streams_and_the_exit_code_pass_through():
    script("import sys; print(__name__, sys.argv, input(), sys.path[0]); print('own', file=sys.stderr); sys.exit(5)")
    done = calltape("run", "app.py", "--db", "-m", "--help", "--", "成 都", input="typed\n", code=5)
    assert done.stdout == f"__main__ ['app.py', '--db', '-m', '--help', '--', '成 都'] typed {Path.cwd()}\n"
    assert done.stderr == "own\ncalltape: no model call was recorded.\n"
    assert list(Path().iterdir()) == [Path("app.py")]


def test_a_program_that_dies_of_a_signal_is_summed_up_and_the_signal_is_ours_too(model):
    model.queue = list(ONE_CALL)
    host = script(LOOP + "    import signal; signal.raise_signal(signal.SIGKILL)")
    assert "1 conversation, 2 rounds" in calltape("run", host, code=-signal.SIGKILL).stderr


def test_each_signal_arrives_once_whether_it_was_sent_or_typed():
    ours, theirs = pty.openpty()
    command = [COMMAND, "run", script(WAITS)]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, preexec_fn=lambda: os.open(os.ttyname(theirs), os.O_RDWR), **options) as run:
        try:
            assert run.stdout.readline() == "ready\n"
            os.write(ours, b"\x03")
            assert run.stdout.readline() == "SIGINT\n"
            for number in (signal.SIGHUP, signal.SIGINT):
                run.send_signal(number)
                assert run.stdout.readline() == f"{number.name}\n"
        finally:
            run.terminate()
        assert (run.stdout.read(), run.wait(60)) == ("", 7)
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize(("before", "seen"), [([], "SIG_DFL\n"), (["nohup"], "SIG_IGN\n")])
def test_a_hangup_is_ignored_only_under_nohup(before, seen):
    host = script("import signal; print(signal.getsignal(signal.SIGHUP).name)")
    done = subprocess.run([*before, COMMAND, "run", host], capture_output=True, text=True, check=True, timeout=120)
    assert done.stdout == seen


def test_child_processes_are_recorded_from_any_folder_and_an_own_sitecustomize_still_runs(model, monkeypatch):
    model.queue = list(ONE_CALL)
    Path("site").mkdir()
    script("import sys; sys.mark = 'mine'", "site/sitecustomize.py")
    script(LOOP, "site/worker.py")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    host = script("import subprocess, sys; subprocess.run([sys.executable, 'worker.py'], cwd='site'); print(sys.mark)")
    done = calltape("run", "--db", "relative.db", host)
    assert (done.stdout, "1 conversation, 2 rounds" in done.stderr) == ("晴。\nmine\n", True)
    assert len(stored("relative.db")[0].recording.runs) == 1


def test_a_programs_own_modules_are_not_hidden_by_those_that_calltape_loads():
    names = ["secrets", "tracer", "config", "calendar", "statistics", "email", "queue", "csv"]
    for name in names:
        script("MINE = True", f"{name}.py")
    host = script(f"print([name for name in {names} if not hasattr(__import__(name), 'MINE')])")
    assert calltape("run", host).stdout == "[]\n"


def test_fail_on_judges_this_run_alone(model):
    faulty = [asks(call("a", "get_weather", {"city": "成都"}))] * 4 + [says("晴。")]
    model.queue = [*faulty, *faulty, *ONE_CALL]
    done = calltape("run", "--fail-on", "bad_json,loop", script(LOOP), code=1)
    assert ("1 with findings" in done.stderr, "this run shows loop" in done.stderr) == (True, True)
    calltape("run", "--fail-on", "bad_json", "app.py")
    calltape("run", "--fail-on", "any", "app.py")


def test_a_gate_with_nothing_to_judge_does_not_pass(monkeypatch):
    monkeypatch.setenv("CALLTAPE_RECORD", "0")
    assert "CALLTAPE_RECORD" in calltape("run", "--fail-on", "any", script("pass"), code=3).stderr


def test_a_crash_keeps_its_traceback_and_code_and_is_a_finding(model):
    model.queue = [asks(call("a", "get_weather", '{"city": "成'))]
    done = calltape("run", script(LOOP), code=1)
    assert "json.decoder.JSONDecodeError" in done.stderr
    assert {finding["symptom"] for finding in calltape_json("list")[0]["findings"]} == {"bad_json", "host_crash"}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["missing.py"], "There is no file missing.py."),
        (["shop.main"], "calltape run -m shop.main"),
        (["--", "./start.sh"], "There is no file ./start.sh."),
        (["--fail-on", "lop", "app.py"], "lop"),
        (["--db", "app.py", "app.py"], "app.py"),
    ],
)
def test_bad_usage_is_refused_before_the_program_runs(arguments, complaint):
    script("print('ran')")
    done = calltape("run", *arguments, code=2)
    assert (done.stdout, done.stderr.count("\n"), complaint in done.stderr) == ("", 1, True)
