"""One healthy recording shows which faults a loop would not survive, in every API, streamed or not."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from calltape import replay
from calltape.replay.faults.catalogue import FAULTS
from tests.replay.child import test_sdks as sdks
from tests.replay.hosts import (
    ANSWER_ERRORS,
    CLIENT,
    DONE,
    FIRST_ONLY,
    FUNCTIONS,
    ONE,
    RUN,
    TWO,
    WRAPPED,
    WRONG_ID,
    catching,
    deeds,
    edited,
    home_of,
    record,
    weather,
)
from tests.replay.test_guarded import READY_MADE
from tests.support import asks, calltape, calltape_json, says

pytestmark = pytest.mark.slow

RIGHT = edited(WRAPPED, ANSWER_ERRORS)
OF_A_CALL = {"bad_json", "missing_argument", "undeclared_argument", "unknown_tool", "tool_raises"}
HAS_CALLS = 'if not (calls := reply.get("tool_calls")):'
IN_PROSE = ("json.dumps(result)", """str(result) if "error" in result else f"It is {result['degrees']} degrees.\"""")
# By name: the edits to a right loop, and the faults that it then fails.
LOOPS = {
    "right": ([], set()),
    "catches nothing": ([ANSWER_ERRORS[::-1]], OF_A_CALL),
    "catches only broken JSON": (
        [("except Exception as error:\n   " + " " * 13, "except ValueError as error: ")],
        OF_A_CALL - {"bad_json"},
    ),
    "hushes failures up": ([(ANSWER_ERRORS[1], catching("result = None")[1])], OF_A_CALL),
    "answers the first call only": ([FIRST_ONLY], {"parallel_calls"}),
    "one id for all": ([WRONG_ID], {"parallel_calls"}),
    "has no cap": ([("for _ in range(8)", "while True")], {"endless_calls"}),
    "takes text for the answer": ([(HAS_CALLS, HAS_CALLS[:-1] + ' or reply["content"]:')], {"text_with_calls"}),
    "counts on text": ([('reply["content"]', 'reply["content"].strip()')], {"empty_reply"}),
}


@pytest.fixture(autouse=True)
def offline(model):
    yield
    assert (model.seen, deeds()) == ([], [])


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return record(tmp_path_factory.mktemp("healthy"), RIGHT, {"one": [asks(weather("Oslo")), DONE]})["one"]


def unsurvived(recorded, source, *edits, **options):
    Path("app.py").write_text(edited(source, *edits), "utf-8")
    trials = replay.stress(recorded, "app:answer", **options)
    return {trial.fault: trial.outcome for trial in trials if not trial}, trials


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_fails_just_the_faults_that_it_does_not_allow_for(healthy, loop):
    edits, faults = LOOPS[loop]
    found, trials = unsurvived(healthy, RIGHT, *edits)
    assert found == dict.fromkeys(faults, "failed"), trials
    assert [trial.fault for trial in trials] == [name for name in FAULTS if name != "small_chunks"]
    assert all(trial.file.endswith("app.py") and trial.line and trial.remedy for trial in trials if not trial)


def test_a_crash_is_named_with_its_line(healthy):
    _, (trial,) = unsurvived(healthy, WRAPPED, faults="bad_json")
    assert (trial.line, "JSONDecodeError" in trial.reason) == (WRAPPED[: WRAPPED.index(RUN)].count("\n") + 1, True)


def test_a_loop_that_sends_its_results_as_prose_survives(tmp_path):
    source = edited(RIGHT, IN_PROSE)
    found, trials = unsurvived(record(tmp_path, source, {"two": TWO})["two"], source)
    assert found == {}, trials


@pytest.mark.parametrize("last_word", ['"tool_choice": "none"', '"tools": []'])
def test_a_loop_that_takes_the_tools_away_needs_no_cap(healthy, last_word):
    forbids = ("= ask(history)", f"= ask(history, **({{{last_word}}} if len(history) > 9 else {{}}))")
    found, trials = unsurvived(healthy, RIGHT, ("for _ in range(8)", "while True"), forbids, faults="endless_calls")
    assert found == {}, trials


def test_no_reason_advises_to_let_a_tool_run(healthy):
    guesses = (RUN, RUN.replace("REGISTRY[name]", 'REGISTRY.get(name, REGISTRY["get_weather"])'))
    _, (trial,) = unsurvived(healthy, RIGHT, guesses, faults="unknown_tool")
    assert (trial.outcome, "allow" in trial.reason, trial.reason[-1]) == ("undecided", False, "."), trial


CHAT = f"""{CLIENT}{FUNCTIONS}
history = []
while question := input():
    history.append({{"role": "user", "content": question}})
    for _ in range(4):
        reply = ask(history)
        history.append(reply)
        if not reply.get("tool_calls"):
            break
        for call in reply["tool_calls"]:
            result = get_weather(**json.loads(call["function"]["arguments"]))
            history.append({{"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}})
    else:
        raise RuntimeError("No answer.")
"""


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    scenes = {"Oslo?": [asks(weather("Oslo")), says("4 degrees."), DONE]}
    folder = tmp_path_factory.mktemp("chat")
    return record(folder, CHAT, scenes, discover=True, arguments=[], typed="Oslo?\nThanks.\n\n")["Oslo?"]


def stressed_script(chat, source, *faults):
    Path("app.py").write_text(source, "utf-8")
    return replay.stress(chat, command=["app.py"], cwd=".", confirmed=True, faults=faults)


@pytest.mark.parametrize(
    ("deed", "outcome"),
    [("pass", "failed"), ("break", "survived"), ("sys.exit()", "survived"), ('reply["content"] = "?"', "survived")],
)
def test_a_chat_must_not_send_an_empty_reply_back_in_its_next_turn(chat, deed, outcome):
    handled = f'= ask(history)\n        if not (reply["content"] or reply.get("tool_calls")): {deed}'
    (trial,) = stressed_script(chat, edited(CHAT, ("= ask(history)", handled)), "empty_reply")
    assert trial.outcome == outcome, trial


def test_what_a_script_raises_at_its_top_level_has_its_line_and_may_end_a_loop(chat):
    crash, cap = stressed_script(chat, CHAT, "bad_json", "endless_calls")
    assert (crash.line, cap.outcome) == (CHAT[: CHAT.index("result = get")].count("\n") + 1, "survived")


def test_the_ready_made_loop_survives_every_fault(tmp_path):
    source = edited(READY_MADE, (", stop_on_loop=False", ""))
    found, trials = unsurvived(record(tmp_path, source, {"two": TWO})["two"], source)
    assert (found, len(trials)) == ({}, len(FAULTS) - 1), trials


def test_nothing_is_decided_unless_the_unchanged_tape_passes(healthy):
    found, trials = unsurvived(healthy, RIGHT, ("range(8)", "range(1)"), faults=["bad_json", "tool_raises"])
    assert (set(found.values()), "does not pass the unchanged tape" in trials[0].reason) == ({"undecided"}, True)


GUARDED = (
    "    return json.dumps(REGISTRY[name](**(json.loads(arguments) if isinstance(arguments, str) else arguments)))",
    "    try:\n"
    "        given = json.loads(arguments) if isinstance(arguments, str) else arguments\n"
    "        return json.dumps(REGISTRY[name](**given))\n"
    "    except Exception as error:\n"
    "        return repr(error)",
)


@sdks.every_host
def test_each_fault_works_in_each_api(tmp_path, host):
    source = edited(sdks.START + sdks.HOSTS[host], GUARDED, ("calls[0].", "call."))
    source = source.replace("event.response", 'getattr(event, "response", None)')
    main = "\nif __name__ == '__main__' and (waiting := answer('Hi.')):\n    asyncio.run(waiting)\n"
    replies = [sdks.answer_of(*host, *said) for said in enumerate([asks(weather("Oslo")), says("晴。")])]
    found, trials = unsurvived(record(tmp_path, source + main, {"Hi.": replies})["Hi."], source)
    reads_a_first_block = {"empty_reply": "failed"} if host[0] == "anthropic" else {}
    assert found == {"endless_calls": "failed", **reads_a_first_block}, trials
    left_out = {"finish_reason"} if host[0] == "responses" else set()
    assert {trial.fault for trial in trials} == FAULTS.keys() - left_out - (
        {"small_chunks"} if "sync" in host else set()
    )


@pytest.fixture
def stored(tmp_path, monkeypatch):
    scenes = {"one": ONE, "two": TWO, "chat": [DONE]}
    found = record(tmp_path, edited(RIGHT, WRONG_ID), scenes)
    for name, value in home_of(tmp_path).items():
        monkeypatch.setenv(name, value)
    return {question: conversation.id for question, conversation in found.items()}


def test_the_command_gives_a_table_json_and_exit_codes_and_stores_nothing(stored):
    before = calltape("export").stdout
    table = calltape("stress", stored["one"], code=1).stdout
    assert (
        "10 faults: 9 survived, 1 failed.\nLeft out, as it cannot happen in this conversation: small_chunks." in table
    )
    (row,) = calltape_json("stress", stored["one"], "--fault", "tool_raises")
    assert row == dict.fromkeys(("file", "line", "remedy")) | {
        "fault": "tool_raises",
        "outcome": "survived",
        "reason": "It tells the model of the failure.",
    }
    Path("app.py").write_text("def answer(question): pass")
    assert calltape("stress", stored["one"], code=3).stdout.startswith("undecided: Your code does not pass")
    assert calltape("export").stdout == before


@pytest.mark.parametrize(
    ("question", "options", "words"),
    [
        ("chat", [], "has no tool call"),
        ("two", [], "has a fault of your code's own, id_mismatch"),
        ("one", ["--fault", "bad"], "The faults are bad_json, "),
        ("one", ["--fault", "small_chunks"], "cannot happen"),
        ("one", ["--out", "stress.txt"], "takes a Python file"),
    ],
)
def test_what_cannot_be_stressed_gets_one_line(stored, question, options, words):
    (line,) = calltape("stress", stored[question], *options, code=2).stderr.splitlines()
    assert words in line


def test_the_faults_become_one_pytest_file_with_one_tape(stored):
    calltape("stress", stored["one"], "--out", "tests/test_stress.py", code=1)
    assert sorted(path.name for path in Path("tests").iterdir()) == ["test_stress.py", "test_stress.tape.json"]
    ast.parse(Path("tests/test_stress.py").read_text("utf-8"))

    def summary():
        return subprocess.run([sys.executable, "-m", "pytest", "-q", "tests"], capture_output=True, text=True).stdout

    assert "1 failed, 9 passed" in summary()
    Path("app.py").write_text(RIGHT, "utf-8")
    assert "10 passed" in summary()
