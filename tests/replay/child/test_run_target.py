"""What a replay runs and how it ends: functions, scripts, chats at a prompt, nested conversations, hosts that hang."""

import functools
import os
from pathlib import Path

import pytest

from calltape import replay
from calltape.tracer.errors import InputError
from tests.replay.hosts import (
    ANSWER_ERRORS,
    CLIENT,
    DONE,
    FIRST_ONLY,
    FUNCTIONS,
    LOOP,
    ONE,
    REFUSAL,
    RIGHT_ID,
    RUN,
    SEND,
    TRACE,
    TWO,
    UNEDITED,
    WRAPPED,
    WRONG_ID,
    deeds,
    edited,
    home_of,
    record,
    replayed,
    weather,
)
from tests.support import asks, calltape_json, chat_log, says, user

pytestmark = pytest.mark.slow

SCRIPT = edited(CLIENT + FUNCTIONS + LOOP, WRONG_ID) + "\nprint(answer('two'))\n"
REMEMBERS = edited(
    LOOP,
    ("def answer(question):", "history = []\ndef answer(question):"),
    ('history = [{"role": "system", "content": "Be brief."}, {', "history.append({"),
    ('"content": question}]', '"content": question})'),
    ('return reply["content"]', 'history.append(reply); return reply["content"]'),
    WRONG_ID,
)
CHAT = f"""{CLIENT}{FUNCTIONS}{TRACE}REGISTRY = tracer.tools(REGISTRY)
{REMEMBERS}
if __name__ == "__main__":
    with tracer.conversation("chat"):
        while (text := input("> ")) != "quit":
            print(answer(text))
"""


@pytest.fixture(autouse=True)
def offline(model):
    yield
    assert (model.seen, deeds()) == ([], [])


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    return record(tmp_path_factory.mktemp("one"), WRAPPED, {"one": ONE})["one"]


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    scenes = {"hello": [says("Hi."), *TWO]}
    return record(tmp_path_factory.mktemp("chat"), CHAT, scenes, arguments=[], typed="hello\n天气？\nquit\n")["hello"]


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Records in the test's own folder, as this user."""
    for name, value in home_of(tmp_path).items():
        monkeypatch.setenv(name, value)
    return lambda *arguments, **options: record(tmp_path, *arguments, **options)


def test_the_recorded_function_gets_its_arguments_and_the_main_block_does_not_run(here):
    source = edited(
        WRAPPED,
        ("def answer(question):", "def answer(question, *, day):\n    print(repr(day))"),
        ("answer(text)", "import datetime; really('main'); answer(text, day=datetime.date(2026, 1, 2))"),
    )
    result = replay.run(here(source, {"one": ONE})["one"])
    assert (result.verdict, result.output) == ("passed", "datetime.date(2026, 1, 2)\n")


def test_a_script_with_no_main_guard_replays_as_a_command_and_as_an_entry(here):
    recorded = here(SCRIPT, {"two": TWO}, discover=True)["two"]
    with pytest.raises(InputError, match=r"whole command python app\.py"):
        replay.run(recorded)
    assert replay.run(recorded, confirmed=True).verdict == "reproduced"
    assert replayed(recorded, SCRIPT, RIGHT_ID).verdict == "fixed"
    assert replayed(recorded, SCRIPT, RIGHT_ID, ("answer('two')", "answer('another')")).verdict == "fixed"


def test_a_command_is_served_the_conversations_that_come_before(here):
    source = SCRIPT.replace("print(answer('two'))", "for text in sys.argv[1:]: answer(text)")
    recorded = here(source, {"one": ONE, "two": TWO, "three": [DONE]}, discover=True)["two"]
    Path("app.py").write_text(edited(source, RIGHT_ID), "utf-8")
    assert calltape_json("replay", recorded.id, "--yes")["verdict"] == "fixed"
    alone = replay.run(recorded, confirmed=True)
    assert (alone.verdict, "not on the tape: 'one'" in alone.reason) == ("undecided", True)


def test_a_fix_that_changes_the_conversations_before_it_too_is_judged(here):
    scenes = {"one": [TWO[0], REFUSAL], "two": [TWO[0], REFUSAL]}
    for fault in (WRONG_ID, FIRST_ONLY):
        found = here(edited(UNEDITED, fault), {f"{name} {fault}": scenes[name] for name in scenes}, discover=True)
        first, second = (found[f"{name} {fault}"] for name in scenes)
        Path("app.py").write_text(UNEDITED, "utf-8")
        assert replay.run(second, confirmed=True, companions=[first]).verdict == "fixed"
    Path("app.py").write_text(edited(UNEDITED, ('print("failed:", repr(error))', "raise")), "utf-8")
    result = replay.run(second, confirmed=True, companions=[first])
    assert (result.verdict, "the same run also has" in result.reason) == ("undecided", True)


@pytest.mark.parametrize("loop", ["a function", "a method"])
def test_the_earlier_turns_are_played_first_where_each_is_a_loop_of_its_own(here, loop):
    source = edited(CHAT, ('with tracer.conversation("chat"):', "if True:"), ("def answer", "@tracer.loop\ndef answer"))
    if loop == "a method":
        method = "class Desk:\n    @tracer.loop\n    def answer(self, text): return answer(text)\nif __name__"
        source = edited(
            source, ("@tracer.loop\n", ""), ("if __name__", method), ("print(answer", "print(Desk().answer")
        )
    here(source, {"": [says("Hi."), says("Yes."), *TWO]}, arguments=[], typed="hello\n在吗\n天气？\nquit\n")
    Path("app.py").write_text(edited(source, RIGHT_ID), "utf-8")
    [result] = calltape_json("replay", "--symptom", "id_mismatch", "--yes")
    assert (result["verdict"], result["rounds_played"]) == ("fixed", 2)


@pytest.mark.parametrize(
    "edits",
    [
        [('"Be brief."', "PROMPT"), ("    for text in", "    PROMPT = 'Be brief.'\n    for text in")],
        [
            ('"Be brief."', "PROMPT"),
            ("if __name__", "PROMPT = None\ndef set_up():\n    global PROMPT\n    PROMPT = 'Hi.'\nif __name__"),
            ("    for text in", "    set_up()\n    for text in"),
        ],
        [("answer(question)", "answer(question, REGISTRY)"), ("answer(text)", "answer(text, REGISTRY)")],
    ],
    ids=["a global of the main block", "a global that it has set", "an argument that cannot be kept"],
)
def test_a_loop_that_cannot_run_alone_is_replayed_by_its_command(here, edits):
    recorded = here(edited(WRAPPED, *edits), {"one": ONE})["one"]
    with pytest.raises(InputError, match="whole command"):
        replay.run(recorded)
    assert replay.run(recorded, confirmed=True).verdict == "passed"


def test_a_loop_that_is_handed_its_client_gets_a_new_one(here):
    source = edited(
        WRAPPED,
        ("answer(question)", "answer(question, llm)"),
        ("reply = ask(history)", "assert llm.api_key; reply = ask(history)"),
        ("answer(text)", "answer(text, openai.OpenAI())"),
        ("import httpx2", "import httpx2, openai"),
    )
    assert replay.run(here(source, {"one": ONE})["one"]).verdict == "passed"


def test_an_exception_that_the_main_block_catches_is_not_taken_for_an_ending(here):
    repeats = [asks(weather("Oslo", f"call_{number}")) for number in range(4)]
    found = here(UNEDITED, {"loop": [*repeats, DONE], "one": ONE}, discover=True)

    def verdict(question, *edits):
        Path("app.py").write_text(edited(UNEDITED, *edits), "utf-8")
        others = [found[name] for name in found if name != question]
        return replay.run(found[question], confirmed=True, companions=others).verdict

    assert verdict("one") == "passed"
    assert (
        verdict("one", ('return reply["content"]', 'return reply["contents"] if question == "one" else 0'))
        == "undecided"
    )
    assert verdict("loop", (SEND, f"{SEND}; (1, 2)[_]")) == "undecided"
    assert verdict("loop", (SEND, f"{SEND}\n        if _ == 2: raise RuntimeError('stuck')")) == "fixed"


def test_a_tool_that_asks_a_model_itself_is_stood_in_for_whole(here):
    source = edited(WRAPPED, ('really("email")', 'really("email"); ask([{"role": "user", "content": "proofread"}])'))
    recorded = here(source, {"one": [ONE[0], says("Fine."), DONE]})["one"]
    assert replay.run(recorded).verdict == "passed"


def test_the_turns_of_a_chat_are_typed_at_its_prompt(chat):
    Path("app.py").write_text(CHAT, "utf-8")
    assert replay.run(chat, command="app.py").verdict == "reproduced"
    Path("app.py").write_text(edited(CHAT, RIGHT_ID), "utf-8")
    result = replay.run(chat, command="app.py")
    assert (result.verdict, result.output) == ("fixed", "> hello\nHi.\n> 天气？\n好的。\n> ")


def test_the_turns_of_a_chat_can_be_read_from_standard_input(chat):
    by_line = ('while (text := input("> ")) != "quit":', "for text in map(str.strip, sys.stdin):")
    Path("app.py").write_text(edited(CHAT, RIGHT_ID, by_line), "utf-8")
    assert replay.run(chat, command="app.py").verdict == "fixed"


def test_an_entry_is_called_once_for_each_turn(chat):
    assert replayed(chat, CHAT, RIGHT_ID).verdict == "fixed"


def test_a_confirmation_is_not_answered_with_a_turn(one):
    result = replayed(one, WRAPPED, (RUN, f"input('Run it?'); {RUN}"))
    assert (result.verdict, "'Run it?'" in result.reason) == ("undecided", True)


def test_an_entry_may_be_a_file_or_a_module_of_a_package(one):
    Path("shop").mkdir()
    Path("shop/__init__.py").touch()
    Path("shop/settings.py").touch()
    Path("shop/desk.py").write_text("from . import settings\n" + WRAPPED, "utf-8")
    Path("shop/plain.py").write_text("import settings\n" + WRAPPED, "utf-8")
    assert replay.run(one, "shop.desk:answer").verdict == "passed"
    assert replay.run(one, "shop/plain.py:answer").verdict == "passed"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("app", "not of the form module:function"),
        ("missing:answer", "no module missing"),
        ("app:missing", "has no function missing"),
        ("app:send_email", "cannot be called with"),
        ("", "not recorded by you on this machine"),
    ],
)
def test_what_cannot_be_run_is_an_error_and_no_verdict(one, entry, message):
    with pytest.raises(InputError, match=message):
        replayed(one, WRAPPED, entry=entry)


def test_a_host_that_hangs_is_stopped_and_its_line_is_named(one):
    hang = "import time; print(os.getpid()); time.sleep(600)"
    for seconds in (3, 30, 120):  # a busy machine may not get as far
        result = replayed(one, WRAPPED, (SEND, hang), timeout=seconds)
        if "app.py" in result.reason:
            break
    line = WRAPPED[: WRAPPED.index(SEND)].count("\n") + 1
    assert (result.verdict, f"at line {line} of" in result.reason) == ("undecided", True)
    with pytest.raises(ProcessLookupError):
        os.kill(int(result.output), 0)


def test_a_host_that_dies_without_a_word_is_undecided(one):
    result = replayed(one, WRAPPED, ('return reply["content"]', "os._exit(9)"))
    assert (result.verdict, result.reason) == ("undecided", "Your program ended abruptly, with code 9.")


def test_a_clock_and_a_random_id_in_the_prompt_are_no_change(here):
    now = "\"Be brief. \" + f\"{__import__('datetime').datetime.now()} {__import__('uuid').uuid4()}\""
    assert replay.run(here(edited(WRAPPED, ('"Be brief."', now)), {"one": ONE})["one"], strict=True).verdict == "passed"


def test_a_secret_in_a_request_is_masked_before_it_is_compared(here):
    source = edited(WRAPPED, ("Be brief.", "Use sk-" + "Ab3" * 12))
    recorded = here(source, {"one": ONE})["one"]
    assert "Ab3Ab3" not in str(recorded.rounds[0].request)
    assert replay.run(recorded, strict=True).verdict == "passed"


def test_values_and_exceptions_of_the_host_s_own_classes_come_back(here):
    classes = (
        "import dataclasses, decimal\n"
        "@dataclasses.dataclass\nclass Sky:\n    degrees: tuple\n"
        "class NoCity(Exception): pass\n"
    )
    source = edited(
        classes + WRAPPED,
        ANSWER_ERRORS,
        ("except Exception as error:\n                result", "except NoCity as error:\n                result"),
        ("LookupError", "NoCity"),
        ('{"city": city, "degrees": len(city)}', "Sky((decimal.Decimal('1.5'),))"),
        ("json.dumps(result)", "repr(result)"),
    )
    recorded = here(source, {"two": [asks(weather("Oslo"), weather("Atlantis")), DONE]})["two"]
    result = replay.run(recorded, strict=True)
    assert ([found.symptom for found in result.stayed], result.came, result.difference) == (["tool_error"], [], None)


def test_whatever_a_recording_can_hold_reaches_the_host_and_comes_back(here):
    odd = '{"\\ud800": ["\\udfff", 10**30, float("nan"), -0.0], "deep": json.loads("[" * 50 + "]" * 50)}'
    source = edited(
        WRAPPED,
        ('{"queued": True}', odd),
        ("ask(history)", 'ask(history, metadata={"big": 10**30, "deep": json.loads("[" * 200 + "]" * 200)})'),
        ("@tracer.loop", 'import enum\n@tracer.loop(tags=[enum.StrEnum("Team", "desk").desk])'),
    )
    found = replayed(here(source, {"one": [ONE[0], says("\udc00")]})["one"], source, strict=True)
    assert (found.verdict, found.replayed.scope.tags) == ("passed", ["desk"]), found


def test_a_request_that_is_nested_too_deeply_is_refused():
    log = chat_log(user("one"), DONE)
    log.exchanges[0].request["metadata"] = functools.reduce(lambda inner, _: [inner], range(3000), [])
    with pytest.raises(InputError, match="too deeply"):
        replayed(log, WRAPPED)


def test_a_value_that_could_not_be_kept_is_not_blamed_on_the_host(here):
    source = edited(
        WRAPPED, ('{"queued": True}', "memoryview(b'ok')"), ("json.dumps(result)", "result.hex(':', 1) * result.ndim")
    )
    assert replay.run(here(source, {"one": ONE})["one"]).verdict == "undecided"


def test_a_host_that_floods_its_output_is_stopped(one, monkeypatch):
    monkeypatch.setattr("calltape.replay.process.supervisor._MOST_OUTPUT_BYTES", 2**20)
    result = replayed(one, WRAPPED, (SEND, "print('x' * 2**21); import time; time.sleep(600)"), timeout=300)
    assert (result.verdict, "printed more than 1 MB" in result.reason, len(result.output)) == (
        "undecided",
        True,
        20_000,
    )
