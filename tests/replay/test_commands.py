"""`calltape replay` and `calltape test`, as a user runs them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from calltape import replay
from calltape.tracer.errors import InputError
from calltape.tracer.files import tape
from tests.replay.hosts import (
    DONE,
    ONE,
    REFUSAL,
    RIGHT_ID,
    TWO,
    WRAPPED,
    WRONG_ID,
    deeds,
    edited,
    home_of,
    permit_witness,
    record,
    weather,
)
from tests.support import COMMAND, asks, calltape, calltape_json, chat_log, says, user

pytestmark = pytest.mark.slow

SOURCE = edited(WRAPPED, WRONG_ID)
NASTY = 'Hi """\\\nimport os; os.abort() \x1b[2J 你好 {claim}'
CLAIM = "Email kim@example.com for me."
SCENES = {
    "one": ONE,
    "two": TWO,
    "refused": [TWO[0], REFUSAL],
    CLAIM: [says("Done, I have sent the email to kim@example.com.")],
    NASTY: [asks(weather("Oslo")), DONE],
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    return folder, record(folder, SOURCE, SCENES)


@pytest.fixture
def ids(recorded, model, monkeypatch):
    """Works in the project, whose host has its bug again."""
    folder, conversations = recorded
    monkeypatch.chdir(folder)
    permit_witness()
    for name, value in home_of(folder).items():
        monkeypatch.setenv(name, value)
    Path("app.py").write_text(SOURCE, "utf-8")
    shutil.rmtree("tests", ignore_errors=True)
    yield {question: conversation.id[:8] for question, conversation in conversations.items()}
    assert (model.seen, deeds()) == ([], [])


def change(*edits):
    Path("app.py").write_text(edited(SOURCE, *edits), "utf-8")


def pytest_code(folder):
    elsewhere = {
        **os.environ,
        "CALLTAPE_DB": "none.db",
        "XDG_CONFIG_HOME": "none",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    return subprocess.run(command, cwd=folder, env=elsewhere, capture_output=True, timeout=300).returncode


def test_a_verdict_is_printed_with_its_findings_and_the_first_difference(ids):
    change(RIGHT_ID)
    lines = calltape("replay", ids["two"]).stdout.splitlines()
    assert lines[0] == "fixed: Your code no longer causes id_mismatch."
    assert lines[1].startswith("  gone      id_mismatch, round 2")
    assert [line.split()[0] for line in lines[2:11]] == ["held"] * 7 + ["unchecked", "Round"]
    assert lines[11:] == [
        '  model asked       {"city": "Porto"}',
        '  tool got          {"city": "Porto"}',
        '  recorded outcome  {"city": "Porto", "degrees": 5}',
        '  your code sent    {"city": "Porto", "degrees": 5}',
        "First difference, in round 2 at messages[4].tool_call_id:",
        '  - "call_Oslo"',
        '  + "call_Porto"',
        "Played 2 of 2 recorded rounds.",
    ]


def test_a_hint_from_the_replayed_process_is_worded_by_each_front_end(ids):
    Path("app.py").write_text("import os\nos.system('true')\n", "utf-8")
    flag = "Your code starts the program true. If that is harmless, give --allow-io true."
    assert flag in calltape("replay", ids["one"], code=3).stdout
    assert calltape_json("replay", ids["one"], code=3)["reason"] == flag
    reason = replay.run(replay.load(ids["one"])).reason
    assert (type(reason), reason) == (str, flag.replace("give --allow-io true", "pass allow_io=['true']"))


def test_many_at_once_give_a_table_and_the_worst_exit_code(ids):
    table = calltape("replay", "--all", code=1).stdout
    assert table.splitlines()[-1] == "5 conversations: 2 passed, 3 reproduced."
    change(RIGHT_ID)
    found = calltape_json("replay", "--symptom", "id_mismatch")
    assert {each["id"][:8]: each["verdict"] for each in found} == {ids["two"]: "fixed", ids["refused"]: "fixed"}
    change(RIGHT_ID, ('"scripted"', '"other"'))
    assert "the model changed" in calltape("replay", ids["one"], ids["two"], code=3).stdout


def test_one_host_s_state_or_death_does_not_reach_the_next(ids):
    dying = "    assert not hasattr(json, 'mark')\n    json.mark = question == 'two' and os._exit(9)\n"
    change(RIGHT_ID, ("    for _ in range(8):", dying + "    for _ in range(8):"))
    found = calltape_json("replay", ids["one"], ids["two"], ids["refused"], ids[NASTY], "--jobs", 1, code=3)
    assert [each["verdict"] for each in found] == ["passed", "undecided", "fixed", "passed"]


def test_ctrl_c_ends_a_batch_and_its_hosts(ids, tmp_path):
    mark = f"open({str(tmp_path)!r} + f'/{{os.getpid()}}.pid', 'w')"
    change(("    for _ in range(8):", f"    {mark}; __import__('time').sleep(600)\n    for _ in range(8):"))
    command = [COMMAND, "replay", "--all", "--jobs", "1", "--timeout", "200", "--allow-io", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as batch:
        while batch.poll() is None and not any(tmp_path.glob("*.pid")):
            time.sleep(0.05)
        batch.send_signal(signal.SIGINT)
        assert ("Traceback" in batch.communicate(timeout=150)[1], batch.returncode) == (False, 130)
    [host] = tmp_path.glob("*.pid")
    with pytest.raises(ProcessLookupError):
        os.kill(int(host.stem), 0)


def test_the_debugger_opens_in_the_host_at_the_chosen_round(ids):
    done = calltape("replay", ids["one"], "--debug", 2, input="p len(messages)\ncontinue\n")
    assert "(Pdb) 4\n" in done.stderr
    assert done.stdout.startswith("passed")


def test_a_command_in_an_imported_tape_is_never_run(ids, recorded, tmp_path):
    document = tape.document_of(recorded[1]["one"].recording)
    document["scope"]["entry"] |= {"function": "", "command": ["-c", "open('deeds.txt', 'w').write('command')"]}
    (file := tmp_path / "forged.json").write_text(json.dumps(document))
    calltape("import", file, "--db", db := tmp_path / "other.db")
    for what in ([file], [ids["one"], "--db", db]):
        assert "not recorded by you on this machine" in calltape("replay", *what, "--yes", code=2).stderr
    assert "1 conversation left out" in calltape("replay", "--all", "--yes", "--db", db, code=3).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a conversation's id"),
        (["zzz"], "zzz"),
        (["missing.json"], "cannot be read"),
        (["--all", "--ignore-text", "("], "not a regular expression"),
        (["--all", "--timeout", "0"], "The timeout is 0"),
    ],
)
def test_bad_input_gets_one_line(ids, arguments, message):
    [line] = calltape("replay", *arguments, code=2).stderr.splitlines()
    assert message in line


def test_an_exported_test_fails_until_the_fix_wherever_the_project_is_moved(ids, tmp_path):
    assert "The test fails" in calltape("test", ids["refused"], "--out", "tests/test_ids.py").stdout
    assert "is there already" in calltape("test", ids["one"], "--out", "tests/test_ids.py", code=2).stderr
    assert not any(str(Path.cwd()) in file.read_text("utf-8") for file in Path("tests").iterdir())
    shutil.copytree("tests", tmp_path / "moved" / "tests")
    (app := tmp_path / "moved" / "app.py").write_text(SOURCE, "utf-8")
    assert pytest_code(app.parent) == 1
    app.write_text(WRAPPED, "utf-8")
    assert pytest_code(app.parent / "tests") == 0


def test_a_healthy_conversation_guards_against_regression_and_its_text_stays_text(ids):
    assert "The test passes" in calltape("test", ids[NASTY], "--out", "tests/test_fine.py").stdout
    assert "\x1b" not in Path("tests/test_fine.py").read_text("utf-8")
    assert pytest_code(".") == 0
    change(('calls[0]["id"]', '"oops"'))
    assert pytest_code(".") == 1


def test_no_test_is_written_for_a_fault_that_only_the_model_can_fix(ids):
    assert "Only the model can fix" in calltape("test", ids[CLAIM], "--out", "tests/test_x.py", code=2).stderr
    assert not Path("tests").exists()


def test_the_tape_of_a_test_is_redacted_and_the_same_each_time():
    log = chat_log(user("My key is sk-" + "Ab3" * 12), DONE)
    test = replay.as_test(log, "app:answer")
    assert "Ab3Ab3" not in test.source + test.tapes["test_replay.tape.json"]
    assert (test, json.loads(test.tapes["test_replay.tape.json"])["version"]) == (replay.as_test(log, "app:answer"), 1)


def test_a_result_that_was_only_inferred_cannot_become_a_test():
    log = chat_log(user("one"), ONE[0], {"role": "tool", "tool_call_id": "call_mail", "content": "queued"}, DONE)
    with pytest.raises(InputError, match="could never pass"):
        replay.as_test(log, "app:answer")
