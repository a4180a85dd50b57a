"""A recording, today's code and the verdict: for real mends, half mends, and changes that only look like one."""

import pytest

from calltape import replay
from tests.replay.hosts import (
    ANSWER_ERRORS,
    DONE,
    FIRST_ONLY,
    ONE,
    REFUSAL,
    RUN,
    SEND,
    TWO,
    WRAPPED,
    WRONG_ID,
    catching,
    deeds,
    edited,
    email,
    record,
    replayed,
    warm,
    weather,
)
from tests.support import asks, call, says

pytestmark = pytest.mark.slow

BROKEN = call("call_cut", "get_weather", '{"city": "Os')
EACH, ASK, END = "for call in calls:", "reply = ask(history)", 'return "I give up."'
NEVER_RUNS = ('if not (calls := reply.get("tool_calls")):', "if reply:")
NO_REASONING = ("history.append(reply)", 'history.append({**reply, "reasoning_content": None})')
NO_REPLY = ("history.append(reply)", "pass")
AS_USER = (SEND, 'history.append({"role": "user", "content": "Tool result: " + json.dumps(result)})')
RAISES_AT_CAP = (END, 'raise RuntimeError("too many rounds")')
PARSES_ANSWER = ('return reply["content"]', 'return json.loads(reply["content"])')
NO_HISTORY = (ASK, "reply = ask(history[:2])")
STR_ARGUMENTS = (RUN, RUN + '; call["function"]["arguments"] = str(json.loads(call["function"]["arguments"]))')
BARE = ('{"city": city, "degrees": len(city)}', "str(len(city))")
REPEATS = [asks(weather("Oslo", f"call_{number}")) for number in range(8)]


def refusal(message):
    return {"status": 400, "json": {"error": {"message": message}}}


# By name: the edits with which the host was recorded, what the model said, and the symptoms of that.
SCENES = {
    "healthy": ([], ONE, []),
    "parallel": ([], TWO, []),
    "steps": ([], [asks(weather("Oslo")), asks(email()), DONE], []),
    "wrong id": ([WRONG_ID], TWO, ["id_mismatch"]),
    "wrong id, refused": ([WRONG_ID], [TWO[0], REFUSAL], ["id_mismatch", "api_error"]),
    "wrong id, twice": ([WRONG_ID], [TWO[0], asks(weather("Lima"), weather("Cork")), DONE], ["id_mismatch"] * 2),
    "wrong id, then crash": ([WRONG_ID], [TWO[0], asks(BROKEN)], ["id_mismatch", "bad_json", "host_crash"]),
    "wrong id, bare results": ([WRONG_ID, BARE], TWO, ["id_mismatch"]),
    "orphan": ([NO_REPLY], [ONE[0], REFUSAL], ["id_mismatch", "api_error"]),
    "as user": ([AS_USER], [ONE[0], REFUSAL], ["id_mismatch", "api_error"]),
    "reasoning dropped": ([NO_REASONING], [{**ONE[0], "reasoning_content": "先发邮件。"}, REFUSAL], ["api_error"]),
    "never run": ([NEVER_RUNS], ONE[:1], ["ignored_call"]),
    "first only": ([FIRST_ONLY], [TWO[0], REFUSAL], ["ignored_call", "api_error"]),
    "first only, twice": ([FIRST_ONLY], [TWO[0], asks(weather("Lima"), email()), DONE], ["ignored_call"] * 2),
    "cut json": ([], [asks(BROKEN)], ["bad_json", "host_crash"]),
    "cut json, answered": ([ANSWER_ERRORS], [asks(BROKEN), DONE], ["bad_json", "tool_error"]),
    "cut json, refused": ([ANSWER_ERRORS], [asks(BROKEN), REFUSAL], ["bad_json", "api_error", "tool_error"]),
    "str arguments": ([STR_ARGUMENTS], [ONE[0], REFUSAL], ["bad_json", "api_error"]),
    "no text": ([("json.dumps(result)", "result")], [ONE[0], refusal("content: expected a string")], ["api_error"]),
    "no text, no credit": ([("json.dumps(result)", "result")], [ONE[0], refusal("Arrearage")], ["api_error"]),
    "bad name": ([], [asks(call("c", "get_weather", {"town": "Oslo"}))], ["bad_args", "tool_error", "host_crash"]),
    "bad enum": ([], [asks(weather("Oslo", units="celsius")), DONE], ["bad_args"]),
    "unknown": ([], [asks(call("c", "weather", {"city": "Oslo"}))], ["unknown_tool", "host_crash"]),
    "unknown, answered": (
        [catching('result = "no such tool"')],
        [asks(call("c", "wether", {})), DONE],
        ["unknown_tool"],
    ),
    "raises": ([], [asks(weather("Atlantis"))], ["tool_error", "host_crash"]),
    "raises, answered": ([ANSWER_ERRORS], [asks(weather("Atlantis")), DONE], ["tool_error"]),
    "loop": ([], [*REPEATS[:6], DONE], ["loop"]),
    "loop to the cap": ([RAISES_AT_CAP], REPEATS, ["loop", "host_crash"]),
    "standstill": ([NO_HISTORY], REPEATS, ["loop"]),
    "crash at the end": ([PARSES_ANSWER], ONE, ["host_crash"]),
    "outage": ([], [{"status": 503, "json": {"error": {"message": "Overloaded."}}}], ["api_error"]),
    "too long": ([], [ONE[0], refusal("context length")], ["api_error"]),
    "claim": ([], [says("Done, I have sent the email to kim@example.com.")], ["false_claim"]),
}


def question_of(scene):
    return f"Email kim@example.com for me ({scene})." if scene == "claim" else f"Hello ({scene})."


@pytest.fixture(scope="module")
def tapes(tmp_path_factory):
    """One process records them all, each with a module of its own."""
    files = {f"app{n}.py": edited(WRAPPED, *edits) for n, (edits, _, _) in enumerate(SCENES.values())}
    files["app.py"] = (
        "import runpy, sys\n"
        "for n, text in enumerate(sys.argv[1:]):\n"
        "    sys.argv[1:] = [text]\n"
        "    runpy.run_path(f'app{n}.py', run_name='__main__')\n"
    )
    found = record(tmp_path_factory.mktemp("tapes"), files, {question_of(name): s[1] for name, s in SCENES.items()})
    return {name: found[question_of(name)] for name in SCENES}


@pytest.fixture(scope="module")
def quickly():
    with warm() as run:
        yield run


@pytest.fixture
def play(tapes, quickly, model):
    """Replays a scene against the sound host with these edits."""
    yield lambda scene, *edits, **options: quickly(tapes[scene], WRAPPED, *edits, **options)
    assert (model.seen, deeds()) == ([], [])


def cap(rounds):
    return "range(8)", f"range({rounds})"


def before_request(line):
    return ASK, f"{line}\n        {ASK}"


def swallowing(handler):
    return ASK, f"try:\n            {ASK}\n        except Exception:\n            {handler}"


def content(expression):
    return "json.dumps(result)", expression


def refusing(condition):
    return RUN, f'result = {{"error": "units must be metric or imperial"}} if {condition} else {RUN[9:]}'


TIDY = (SEND, SEND + '; call["function"]["arguments"] = "{}"')
OTHER_MODEL = ('"model": "scripted"', '"model": "other"')
CASES = {
    "healthy": {
        "a result in another format": ("passed", content("str(result)")),
        "a result in an envelope": ("passed", content('json.dumps({"ok": True, "data": result})')),
        "a member that the model never sees": ("passed", (ASK, 'reply = ask(history, user="kim")')),
        "a default that is spelled out": ("passed", (ASK, 'reply = ask(history, tool_choice="auto")')),
        "a forced call": ("undecided", (ASK, 'reply = ask(history, tool_choice="required")')),
        "a loop that the answer does not end": ("undecided", ('return reply["content"]', "continue")),
        "a wrong id": ("regressed", ('call["id"]', '"oops"')),
        "no request": ("regressed", cap(0)),
        "no last request": ("regressed", cap(1)),
        "an exit half way": ("regressed", (SEND, "sys.exit()")),
        "no result": ("regressed", (SEND, "pass")),
        "a crash after the answer": ("regressed", PARSES_ANSWER),
        "a crash on import": ("regressed", ("import httpx2", "import no_such_module")),
        "a failing exit after the answer": ("undecided", ('return reply["content"]', "sys.exit(1)")),
        "an exit in place of the answer": ("undecided", ('return reply["content"]', "sys.exit()")),
        "a tool that is skipped": ("undecided", (RUN, 'result = {"queued": True}')),
        "a tool that is run twice": ("undecided", (RUN, f"{RUN}; {RUN}")),
        "other arguments": ("undecided", (RUN, 'result = REGISTRY[name]("all@example.com", "会议改期")')),
        "an emptied result": ("undecided", content('"{}"')),
        "advice added to a result": ("undecided", content('json.dumps({**result, "note": "Now call it again."})')),
        "another model": ("undecided", OTHER_MODEL),
        "another prompt": ("undecided", ("Be brief.", "Be thorough.")),
        "another definition": ("undecided", ("Send an email.", "Send a letter.")),
        "another temperature": ("undecided", (ASK, "reply = ask(history, temperature=0)")),
        "another model and a wrong id": ("regressed", OTHER_MODEL, ('call["id"]', '"oops"')),
        "a parameter that is gone": ("regressed", ("send_email(to, body)", "send_email(to)")),
    },
    "parallel": {
        "the calls in reverse": ("passed", (EACH, "for call in reversed(calls):")),
        "another city added to a result": ("undecided", content('json.dumps([result, {"city": "Rome"}])')),
        "the question before the prompt": ("undecided", (ASK, "reply = ask([history[1], history[0], *history[2:]])")),
        "the question twice": ("undecided", (ASK, "reply = ask(history + history[1:2] * _)")),
        "the calls twice": ("undecided", (ASK, "reply = ask(history + history[2:])")),
        "a result that is no text": ("undecided", content("result")),
        "a call without its type": ("undecided", (SEND, SEND + '; del call["type"]')),
        "the first call only": ("regressed", FIRST_ONLY),
        "the results swapped": ("regressed", ('call["id"]', 'calls[1 - calls.index(call)]["id"]')),
    },
    "steps": {
        "a history that is trimmed": ("undecided", (ASK, "reply = ask(history[:2] + history[2:][-2:])")),
    },
    "wrong id": {
        "mended": ("fixed",),
        "wrong in another way": ("reproduced", ('call["id"]', 'calls[-1]["id"]')),
        "one id for both calls": ("undecided", (SEND, f'call["id"] = calls[0]["id"]; {SEND}')),
        "the second call dropped": ("undecided", (EACH, "del calls[1:]\n        " + EACH)),
        "stopping before it": ("regressed", cap(1)),
        "mended, with another prompt": ("undecided", ("Be brief.", "Be thorough.")),
        "mended, with the results emptied": ("undecided", content('""')),
        "mended, with a new crash": ("regressed", PARSES_ANSWER),
    },
    "wrong id, refused": {
        "mended": ("fixed",),
        "the refusal swallowed": ("reproduced", WRONG_ID, swallowing("return None")),
        "the request sent again": ("reproduced", WRONG_ID, swallowing("continue")),
        "wrong in another way": ("undecided", ('call["id"]', 'calls[-1]["id"]')),
        "the history thrown away": ("undecided", NO_HISTORY),
    },
    "wrong id, twice": {
        "mended": ("fixed",),
        "mended the first time only": ("reproduced", ('call["id"]', '(calls[0] if _ else call)["id"]')),
        "mended, and stopping before the second": ("undecided", cap(2)),
    },
    "wrong id, then crash": {
        "the id mended": ("reproduced",),
        "the crash mended": ("reproduced", WRONG_ID, ANSWER_ERRORS),
        "both mended": ("fixed", ANSWER_ERRORS),
    },
    "wrong id, bare results": {
        "mended": ("fixed", BARE),
        "crossed": ("undecided", BARE, ('call["id"]', 'calls[1 - calls.index(call)]["id"]')),
    },
    "orphan": {"mended": ("fixed",), "the result dropped too": ("undecided", NO_REPLY, (SEND, "pass"))},
    "as user": {"mended": ("fixed",)},
    "first only": {
        "mended": ("fixed",),
        "the last only": ("undecided", (EACH, "for call in calls[-1:]:")),
        "run in a way that cannot bind": ("undecided", (RUN, f"{RUN} if call is calls[0] else get_weather(town=1)")),
        "the first twice": ("undecided", (EACH, "for call in calls[:1] * 2:")),
        "the rest cut from the reply": ("undecided", (EACH, "del calls[1:]\n        " + EACH)),
        "the rest given the first's result": ("undecided", (RUN, f"if call is calls[0]: {RUN}")),
    },
    "reasoning dropped": {
        "mended": ("fixed",),
        "made up": ("undecided", (NO_REASONING[0], NO_REASONING[1].replace("None", '"..."'))),
    },
    "never run": {
        "mended": ("fixed",),
        "answered without a run": ("undecided", (RUN, 'result = {"queued": True}')),
        "asked again": ("undecided", NEVER_RUNS, ('return reply["content"]', "continue")),
    },
    "first only, twice": {"mended": ("fixed",)},
    "cut json": {
        "answered with the error": ("fixed", ANSWER_ERRORS),
        "answered in prose": ("fixed", catching('result = "参数不是合法的 JSON，请重试"')),
        "answered with a made-up result": ("undecided", catching('result = "sunny"')),
        "answered with nothing": ("reproduced", catching("result = None")),
        "answered as a success": ("reproduced", catching('result = {"status": "ok"}')),
        "answered under a wrong id": ("regressed", ANSWER_ERRORS, ('call["id"]', '"oops"')),
        "asked again": ("fixed", catching("history.pop(); break")),
        "swallowed": ("reproduced", catching("return None")),
        "skipped": ("regressed", catching("continue")),
        "an exit": ("reproduced", catching("sys.exit(1)")),
        "another exception": ("regressed", catching("raise RuntimeError('bad') from error")),
        "guessed at": ("undecided", catching('result = REGISTRY[name]("Oslo")')),
    },
    "cut json, answered": {"no longer answered": ("regressed",)},
    "cut json, refused": {"sent back as an empty object": ("fixed", ANSWER_ERRORS, TIDY)},
    "str arguments": {"mended": ("fixed",)},
    "no text": {
        "mended": ("fixed",),
        "emptied": ("undecided", content('""')),
        "still no text": ("undecided", content("[result]")),
    },
    "no text, no credit": {"mended": ("undecided",)},
    "bad name": {
        "answered with the error": ("fixed", ANSWER_ERRORS),
        "taken by the function": ("undecided", ('(city, units="metric")', "(city=None, town=None)")),
    },
    "bad enum": {
        "refused": ("fixed", refusing('"celsius" in str(call)')),
        "skipped": ("reproduced", (RUN, 'result = {"city": "Oslo", "degrees": 4}')),
    },
    "unknown": {
        "answered with the error": ("fixed", ANSWER_ERRORS),
        "made up": ("undecided", catching('result = "sunny"')),
        "swallowed": ("reproduced", catching("return")),
    },
    "raises": {
        "answered with the error": ("fixed", ANSWER_ERRORS),
        "answered as a success": ("reproduced", catching('result = "success"')),
        "answered as a success in escaped Chinese": ("reproduced", catching('result = "成功"')),
        "answered with a default": ("reproduced", catching('result = {"degrees": 20}')),
        "answered with a default in prose": ("reproduced", catching('result = "晴，25 度"')),
        "answered with a default without figures": ("undecided", catching('result = {"sky": "sunny"}')),
        "answered with a default that denies": ("undecided", catching('result = "No rain in the country, 450 m up"')),
        "answered with a default in Chinese": ("undecided", catching('result = "天气不错，无雨，没有异常"')),
        "answered with a default and no error": ("undecided", catching('result = {"sky": "clear", "error": None}')),
        "answered with the exception's name": ("fixed", catching("result = type(error).__name__")),
        "answered with an apology": ("fixed", catching('result = "The service is unavailable."')),
        "answered with a code": ("fixed", catching('result = {"code": 500}')),
        "swallowed": ("reproduced", catching("return None")),
        "not run": ("undecided", (RUN, "result = 21")),
    },
    "raises, answered": {"hidden": ("reproduced", catching('result = "fine"'))},
    "loop": {
        "cut short": ("fixed", cap(3)),
        "cut short by an exception": ("fixed", cap(3), RAISES_AT_CAP),
        "cut short by an exit": ("fixed", cap(3), (END, 'sys.exit("too many rounds")')),
        "cut short by a guard": ("fixed", ("@tracer.loop", "@tracer.loop(stop_on_loop=True)")),
        "cut before a repeat": ("regressed", cap(1)),
        "a cap that is never reached": ("reproduced", cap(7)),
        "a slip": ("regressed", before_request("(1, 2, 3)[_]")),
        "a slip that names a limit": ("regressed", before_request("_ > 2 and max_rounds")),
        "a slip in a built-in": ("regressed", before_request("_ > 2 and max([])")),
        "cut short, with a wrong id": ("regressed", cap(3), ('call["id"]', '"oops"')),
    },
    "loop to the cap": {
        "cut short": ("fixed", cap(3)),
        "a higher cap": ("reproduced", cap(50), RAISES_AT_CAP),
    },
    "standstill": {"mended": ("fixed",)},
    "crash at the end": {"mended": ("fixed",), "stopping before it": ("regressed", cap(1))},
    "outage": {"tried again": ("fixed", swallowing("continue"))},
    "too long": {"shortened": ("undecided", content('"{}"')), "swallowed": ("reproduced", swallowing("return"))},
    "claim": {"another model": ("undecided", OTHER_MODEL)},
}


def test_the_scenes_show_what_they_are_meant_to(tapes):
    shown = {name: sorted(found.symptom for found in tape.findings) for name, tape in tapes.items()}
    assert shown == {name: sorted(scene[2]) for name, scene in SCENES.items()}


@pytest.mark.parametrize("scene", SCENES)
def test_the_same_code_makes_the_same_requests_and_has_the_same_faults(tapes, play, scene):
    result = play(scene, *SCENES[scene][0], strict=True)
    assert result.verdict == ("reproduced" if SCENES[scene][2] else "passed"), result
    assert (result.stayed, result.came, result.difference) == (tapes[scene].findings, [], None)


@pytest.mark.parametrize(("scene", "change"), [(scene, change) for scene in CASES for change in CASES[scene]])
def test_a_change_gets_its_verdict(play, scene, change):
    verdict, *edits = CASES[scene][change]
    result = play(scene, *edits)
    assert result.verdict == verdict, result


@pytest.mark.parametrize("scene", SCENES)
def test_a_test_is_written_wherever_it_could_pass(tapes, scene):
    if SCENES[scene][2] and not any(verdict == "fixed" for verdict, *_ in CASES.get(scene, {}).values()):
        with pytest.raises(replay.CalltapeError, match="could never pass"):
            replay.as_test(tapes[scene], "app:answer")
    else:
        assert replay.as_test(tapes[scene], "app:answer").verdict == ("fixed" if SCENES[scene][2] else "passed")


def test_a_result_names_what_went_and_the_first_difference(play):
    result = play("wrong id, refused")
    assert [found.symptom for found in result.gone] == ["id_mismatch", "api_error"]
    assert result.as_json()["difference"] == {
        "round": 2,
        "path": "messages[4].tool_call_id",
        "diff": ['- "call_Oslo"', '+ "call_Porto"'],
    }
    assert (result.rounds_played, result.rounds_recorded, bool(result)) == (1, 2, True)


def test_strict_fails_on_a_difference_that_is_not_ignored(play):
    tagged = (ASK, 'reply = ask(history, metadata={"run": "7"})')
    assert play("healthy", tagged, strict=True).verdict == "regressed"
    assert play("healthy", tagged, strict=True, ignore="metadata").verdict == "passed"


def test_a_pattern_can_cover_a_changed_text(play):
    assert play("healthy", ("Be brief.", "Be quick."), ignore_text=r"Be \w+").verdict == "passed"


def test_a_muted_finding_is_no_fault(tapes, model):
    assert replayed(tapes["claim"], WRAPPED, muted=tapes["claim"].findings[0].key).verdict == "passed"


def test_running_past_the_end_is_no_error_and_is_said(play):
    result = play("healthy", ('return reply["content"]', 'return ask([*history, reply, history[1]])["content"]'))
    assert (result.verdict, "more requests than the tape holds" in result.reason) == ("passed", True)
