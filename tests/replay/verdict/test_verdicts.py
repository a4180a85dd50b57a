"""A recording, today's code and the verdict: for real fixes, half fixes, and changes that only look like one."""

import pytest

from calltape import replay
from tests.replay.hosts import (
    ANSWER_ERRORS,
    CLIENT,
    DONE,
    FIRST_ONLY,
    FUNCTIONS,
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
    record_each,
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
FORCED = (ASK, 'reply = ask(history, tool_choice="required")')
ARGUMENTS = 'json.loads(call["function"]["arguments"])'
RAW_TEXT = (f"**{ARGUMENTS}", 'call["function"]["arguments"]')
DECIMAL = (BARE[0], '{"degrees": __import__("decimal").Decimal("4.50")}')
PROSE = ("json.dumps(result)", """f"It is {result['degrees']} degrees there at the moment.\"""")
FLIGHTS = (BARE[0], '[{"price": 120, "at": "2027-03-04 08:15"}, {"price": 480, "at": "2027-03-04 21:40"}]')
DERIVED = ("json.dumps(result)", 'json.dumps(result | {"warm": result["degrees"] > 20})')
NOTHING = (BARE[0], "[]")
DATED = (BARE[0], '{"day": __import__("datetime").date(2027, 3, 4), "for": __import__("datetime").timedelta(hours=3)}')
CUT_OFF = ("json.dumps(result)", "json.dumps([result] * 9)[:60]")
HALF_FAILS = [asks(weather("Oslo"), weather("Atlantis")), DONE]
REPEATS = [asks(weather("Oslo", f"call_{number}")) for number in range(8)]


def refusal(message):
    return {"status": 400, "json": {"error": {"message": message}}}


# By name: the edits with which the host was recorded, what the model said, and the symptoms of that.
SCENES = {
    "healthy": ([], ONE, []),
    "parallel": ([], TWO, []),
    "steps": ([], [asks(weather("Oslo")), asks(email()), DONE], []),
    "one id": ([], [asks(weather("Oslo", "call_0")), asks(weather("Porto", "call_0")), DONE], []),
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
    "no text": (
        [("json.dumps(result)", "result")],
        [ONE[0], refusal("content: expected a string")],
        ["bad_result", "api_error"],
    ),
    "no text, no credit": ([("json.dumps(result)", "result")], [ONE[0], refusal("Arrearage")], ["api_error"]),
    "bad name": ([], [asks(call("c", "get_weather", {"town": "Oslo"}))], ["bad_args", "tool_error", "host_crash"]),
    "bad enum": ([], [asks(weather("Oslo", units="celsius")), DONE], ["bad_args"]),
    "unknown": ([], [asks(call("c", "weather", {"city": "Oslo"}))], ["unknown_tool", "host_crash"]),
    "unknown, answered": (
        [catching('result = "no such tool"')],
        [asks(call("c", "get_wether", {"city": "Oslo"})), DONE],
        ["unknown_tool"],
    ),
    "raises": ([], [asks(weather("Atlantis"))], ["tool_error", "host_crash"]),
    "raises, answered": ([ANSWER_ERRORS], [asks(weather("Atlantis")), DONE], ["tool_error"]),
    "loop": ([], [*REPEATS[:6], DONE], ["loop"]),
    "loop to the cap": ([RAISES_AT_CAP], REPEATS, ["loop", "host_crash"]),
    "standstill": ([NO_HISTORY], REPEATS, ["loop"]),
    "forced": ([FORCED], REPEATS, ["loop"]),
    "unclosed json": ([], [asks(call("c", "get_weather", '{"city": "Oslo"'))], ["bad_json", "host_crash"]),
    "extra argument": ([], [asks(weather("Oslo", day="today"))], ["bad_args", "tool_error", "host_crash"]),
    "raw text": ([ANSWER_ERRORS, RAW_TEXT], ONE, ["tool_error"]),
    "no JSON for the result": ([DECIMAL], [asks(weather("Oslo"))], ["host_crash"]),
    "first only, in prose": ([FIRST_ONLY, PROSE], [TWO[0], REFUSAL], ["ignored_call", "api_error"]),
    "raises, hushed up": ([WRONG_ID, catching("result = None")], HALF_FAILS, ["id_mismatch", "tool_error"]),
    "enum in capitals": ([], [asks(weather("Oslo", units="Imperial")), DONE], ["bad_args"]),
    "nothing found": ([NOTHING], [asks(weather("Oslo")), DONE], []),
    "dated": ([DATED], [asks(weather("Oslo"))], ["host_crash"]),
    "first only, cut off": ([FIRST_ONLY, CUT_OFF], [TWO[0], REFUSAL], ["ignored_call", "api_error"]),
    "thoughts": ([], [says("<think>Hm.</think>It is **mild**.")], []),
    "wrong key": ([], [{"status": 401, "json": {"error": {"message": "No such key."}}}], ["api_error"]),
    "derived": ([DERIVED], [asks(weather("Oslo")), DONE], []),
    "flights": ([FLIGHTS], [asks(weather("Oslo")), DONE], []),
    "crash at the end": ([PARSES_ANSWER], ONE, ["host_crash"]),
    "outage": ([], [{"status": 503, "json": {"error": {"message": "Overloaded."}}}], ["api_error"]),
    "too long": ([], [ONE[0], refusal("context length")], ["api_error"]),
    "claim": ([], [says("Done, I have sent the email to kim@example.com.")], ["false_claim"]),
}


def question_of(scene):
    return f"Email kim@example.com for me ({scene})." if scene == "claim" else f"Hello ({scene})."


@pytest.fixture(scope="module")
def tapes(tmp_path_factory):
    found = record_each(tmp_path_factory.mktemp("tapes"), {question_of(name): SCENES[name][:2] for name in SCENES})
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


def arguments(expression):
    return ARGUMENTS, expression


def after_run(line):
    return SEND, f"{line}; {SEND}"


CLOSED = arguments('json.loads(call["function"]["arguments"] + "}")')
DECLARED = arguments(f'{{k: v for k, v in {ARGUMENTS}.items() if k != "day"}}')
CHOICE = {"type": "function", "function": {"name": "send_email"}}
RETURNS_A_DECIMAL = (
    ("import httpx2", "import httpx2\nfrom decimal import Decimal"),
    ('"queued": True', '"fee": Decimal(1)'),
)
UNKNOWN_TYPE = ('{"queued": True}', "client.queue(to)")
TOLD = {"role": "user", "content": "Your arguments were invalid JSON."}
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
        "an argument given twice": ("regressed", ("REGISTRY[name](**", "REGISTRY[name](history, **")),
        "a variable that is not set": ("undecided", ("import httpx2", "import httpx2; os.environ['SHOP_URL']")),
        "other arguments": ("undecided", (RUN, 'result = REGISTRY[name]("all@example.com", "会议改期")')),
        "an emptied result": ("undecided", content('"{}"')),
        "advice added to a result": ("undecided", content('json.dumps({**result, "note": "Now call it again."})')),
        "another model": ("undecided", OTHER_MODEL),
        "another prompt": ("undecided", ("Be brief.", "Be thorough.")),
        "another definition": ("undecided", ("Send an email.", "Send a letter.")),
        "another temperature": ("undecided", (ASK, "reply = ask(history, temperature=0)")),
        "another model and a wrong id": ("regressed", OTHER_MODEL, ('call["id"]', '"oops"')),
        "a result as name and value": ("passed", content('"; ".join(f"{k}={v}" for k, v in result.items())')),
        "a result that is flagged as an error": ("undecided", content('json.dumps({"ok": False, "data": result})')),
        "a loop that no longer returns the answer": ("undecided", ('return reply["content"]', 'return ""')),
        "a parameter that is gone": ("regressed", ("send_email(to, body)", "send_email(to)")),
    },
    "parallel": {
        "the calls in reverse": ("passed", (EACH, "for call in reversed(calls):")),
        "another city added to a result": ("undecided", content('json.dumps([result, {"city": "Rome"}])')),
        "the question before the prompt": ("undecided", (ASK, "reply = ask([history[1], history[0], *history[2:]])")),
        "the question twice": ("undecided", (ASK, "reply = ask(history + history[1:2] * _)")),
        "the calls twice": ("undecided", (ASK, "reply = ask(history + history[2:])")),
        "a result that is no text": ("regressed", content("result")),
        "a call without its type": ("regressed", (SEND, SEND + '; del call["type"]')),
        "the first call only": ("regressed", FIRST_ONLY),
        "the results swapped": ("regressed", ('call["id"]', 'calls[1 - calls.index(call)]["id"]')),
    },
    "one id": {
        "an earlier result overwritten": ("undecided", before_request('if _ == 2: history[3]["content"] = "Snow."')),
    },
    "steps": {
        "a history that is trimmed": ("undecided", (ASK, "reply = ask(history[:2] + history[2:][-2:])")),
    },
    "wrong id": {
        "fixed": ("fixed",),
        "wrong in another way": ("reproduced", ('call["id"]', 'calls[-1]["id"]')),
        "one id for both calls": ("regressed", (SEND, f'call["id"] = calls[0]["id"]; {SEND}')),
        "the second call dropped": ("reproduced", (EACH, "del calls[1:]\n        " + EACH)),
        "stopping before it": ("regressed", cap(1)),
        "fixed, with another prompt": ("undecided", ("Be brief.", "Be thorough.")),
        "fixed, with the results emptied": ("regressed", content('""')),
        "fixed, with a new crash": ("regressed", PARSES_ANSWER),
    },
    "wrong id, refused": {
        "fixed": ("fixed",),
        "the refusal swallowed": ("reproduced", WRONG_ID, swallowing("return None")),
        "the request sent again": ("reproduced", WRONG_ID, swallowing("continue")),
        "wrong in another way": ("reproduced", ('call["id"]', 'calls[-1]["id"]')),
        "the history thrown away": ("reproduced", NO_HISTORY),
    },
    "wrong id, twice": {
        "fixed": ("fixed",),
        "not fixed, with another prompt": ("undecided", WRONG_ID, ("Be brief.", "Be thorough.")),
        "fixed the first time only": ("reproduced", ('call["id"]', '(calls[0] if _ else call)["id"]')),
        "fixed, and stopping before the second": ("undecided", cap(2)),
    },
    "wrong id, then crash": {
        "the id fixed": ("reproduced",),
        "the crash fixed": ("reproduced", WRONG_ID, ANSWER_ERRORS),
        "both fixed": ("fixed", ANSWER_ERRORS),
    },
    "wrong id, bare results": {
        "fixed": ("fixed", BARE),
        "crossed": ("reproduced", BARE, ('call["id"]', 'calls[1 - calls.index(call)]["id"]')),
    },
    "orphan": {
        "the arguments lost": ("undecided", TIDY),
        "fixed": ("fixed",),
        "the result dropped too": ("reproduced", NO_REPLY, (SEND, "pass")),
    },
    "as user": {"fixed": ("fixed",)},
    "first only": {
        "fixed": ("fixed",),
        "the last only": ("regressed", (EACH, "for call in calls[-1:]:")),
        "run in a way that cannot bind": ("regressed", (RUN, f"{RUN} if call is calls[0] else get_weather(town=1)")),
        "the first twice": ("regressed", (EACH, "for call in calls[:1] * 2:")),
        "the rest cut from the reply": ("reproduced", (EACH, "del calls[1:]\n        " + EACH)),
        "the rest given the first's result": ("undecided", (RUN, f"if call is calls[0]: {RUN}")),
    },
    "reasoning dropped": {
        "fixed": ("fixed",),
        "made up": ("reproduced", (NO_REASONING[0], NO_REASONING[1].replace("None", '"..."'))),
    },
    "never run": {
        "fixed": ("fixed",),
        "run, and its result never sent": ("reproduced", (SEND, "return None")),
        "a slip just after the tool": ("regressed", after_run("reslut")),
        "a failure on the placeholder": ("undecided", after_run('result["sent"]')),
        "run with other arguments": ("undecided", arguments('{"to": "all@example.com", "body": "会议改期"}')),
        "run with its arguments swapped": ("undecided", (f"**{ARGUMENTS}", f"*reversed({ARGUMENTS}.values())")),
        "answered, and no model named": ("undecided", (SEND, f"{SEND}; return ask(history, model=None)")),
        "answered, and the tool forced": ("undecided", (SEND, f"{SEND}; return ask(history, tool_choice={CHOICE})")),
        "sent as JSON, from a tool that returns a Decimal": ("undecided", *RETURNS_A_DECIMAL),
        "a field of the result read": ("fixed", after_run('result["queued"]')),
        "sent as it is": ("regressed", content("result")),
        "sent as it is, from a tool of unknown type": ("undecided", content("result"), UNKNOWN_TYPE),
        "sent as JSON, from a tool of unknown type": ("fixed", UNKNOWN_TYPE),
        "run twice": ("undecided", (RUN, f"{RUN}; {RUN}")),
        "answered with no text": ("regressed", content('{"result": result}')),
        "answered with half of the result": ("undecided", content("json.dumps(result)[:6]")),
        "answered with an error": ("undecided", content('json.dumps({"error": result})')),
        "answered, and the question dropped": ("undecided", ("history.append(reply)", "history[1:] = [reply]")),
        "answered, and the question put again": ("undecided", (SEND, f"{SEND}; history += history[1:2]")),
        "answered, and the tools withdrawn": ("undecided", (ASK, "reply = ask(history, tools=None if _ else TOOLS)")),
        "answered in a second request without tools": ("fixed", (SEND, f"{SEND}; return ask(history, tools=None)")),
        "answered without a run": ("undecided", (RUN, 'result = {"queued": True}')),
        "asked again": ("reproduced", NEVER_RUNS, ('return reply["content"]', "continue")),
    },
    "first only, twice": {"fixed": ("fixed",)},
    "first only, in prose": {
        "fixed": ("fixed", PROSE),
        "the first result sent for both": (
            "undecided",
            after_run("result = globals().setdefault('one', result)"),
            PROSE,
        ),
    },
    "unclosed json": {
        "repaired": ("fixed", CLOSED),
        "repaired, with its quotes left in": ("undecided", arguments("""{"city": '"Oslo"'}""")),
        "repaired, in lower case": ("undecided", arguments('{"city": "oslo"}')),
        "a missing import sent as the error": ("undecided", ANSWER_ERRORS, arguments("ast.literal_eval(name)")),
        "a wrong attribute sent as the error": ("undecided", ANSWER_ERRORS, arguments("client.arguments")),
        "dropped, and the model told": ("fixed", catching(f"history[-1] = {TOLD}; break")),
        "answered with a code and a message": ("fixed", catching('result = {"code": 1, "msg": str(error)}')),
        "its text given to the tool": ("undecided", RAW_TEXT),
        "run with another city": ("undecided", arguments('{"city": "Rome"}')),
        "answered with the parser's words": ("fixed", catching("result = str(error)")),
        "answered with a slip of its own": ("undecided", catching("result = repr(error)"), arguments("jsno.loads('')")),
    },
    "extra argument": {
        "dropped": ("fixed", DECLARED),
        "dropped with the rest": ("undecided", arguments('{"city": "Rome"}')),
        "taken by the function": ("fixed", ('units="metric")', 'units="metric", **others)')),
    },
    "raw text": {"fixed": ("fixed", ANSWER_ERRORS)},
    "no JSON for the result": {
        "fixed": ("fixed", DECIMAL, content("json.dumps(result, default=str)")),
        "sent as a number": ("fixed", DECIMAL, content("json.dumps(result, default=float)")),
        "left out": ("undecided", DECIMAL, content("json.dumps(result, default=lambda _: None)")),
        "swallowed": ("reproduced", DECIMAL, (SEND, f"try: {SEND}\n            except TypeError: return 'Busy.'")),
        "fixed inside the tool": ("undecided",),
    },
    "raises, hushed up": {
        "the id fixed": ("reproduced", catching("result = None")),
        "both fixed": ("fixed", ANSWER_ERRORS),
    },
    "enum in capitals": {
        "lowered": ("fixed", arguments(f'{ARGUMENTS} | {{"units": "imperial"}}')),
        "replaced": ("undecided", arguments(f'{ARGUMENTS} | {{"units": "metric"}}')),
        "dropped": ("undecided", arguments('{"city": "Oslo"}')),
    },
    "nothing found": {"something made up": ("undecided", NOTHING, content('json.dumps(result or "Sunny")'))},
    "dated": {
        "as text": ("fixed", DATED, content("json.dumps(result, default=str)")),
        "as Python": ("fixed", DATED, content("str(result)")),
    },
    "first only, cut off": {"fixed": ("fixed", CUT_OFF)},
    "thoughts": {
        "left out": ("passed", ('reply["content"]', 'reply["content"].split("</think>")[-1].replace("*", "")')),
    },
    "wrong key": {
        "tried for ever": ("reproduced", swallowing("continue")),
        "told to the user": ("fixed", swallowing("return 'Check the key.'")),
    },
    "derived": {"the other way round": ("undecided", DERIVED, ("> 20", "< 20"))},
    "flights": {
        "as Python": ("passed", FLIGHTS, content("str(result)")),
        "in another order": ("undecided", FLIGHTS, after_run("result.reverse()")),
        "a row twice": ("undecided", FLIGHTS, after_run("result.append(result[0])")),
        "another time": ("undecided", FLIGHTS, after_run('result[1]["at"] = "2027-03-04 09:40"')),
    },
    "forced": {
        "fixed": ("fixed", (ASK, 'reply = ask(history, tool_choice="auto" if _ else "required")')),
        "a lower cap": ("undecided", FORCED, cap(2)),
    },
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
    "str arguments": {"fixed": ("fixed",)},
    "no text": {
        "fixed": ("fixed",),
        "emptied": ("undecided", content('""')),
        "still no text": ("reproduced", content("[result]")),
    },
    "no text, no credit": {"fixed": ("reproduced",), "fixed, and caught": ("fixed", swallowing("return None"))},
    "bad name": {
        "answered with the error": ("fixed", ANSWER_ERRORS),
        "taken by the function": ("undecided", ('(city, units="metric")', "(city=None, town=None)")),
    },
    "bad enum": {
        "refused": ("fixed", refusing('"celsius" in str(call)')),
        "given a value of its own": ("undecided", arguments(f'{ARGUMENTS} | {{"units": "metric"}}')),
        "skipped": ("undecided", (RUN, 'result = {"city": "Oslo", "degrees": 4}')),
    },
    "unknown": {
        "answered with the error": ("fixed", ANSWER_ERRORS),
        "made up": ("undecided", catching('result = "sunny"')),
        "run by the tool that was meant": ("fixed", ("REGISTRY[name]", 'REGISTRY["get_" + name]')),
        "swallowed": ("reproduced", catching("return")),
    },
    "unknown, answered": {"run by the tool that was meant": ("fixed", ("REGISTRY[name]", 'REGISTRY["get_weather"]'))},
    "raises": {
        "answered with the error": ("fixed", ANSWER_ERRORS),
        "answered as a success": ("reproduced", catching('result = "success"')),
        "answered as a success in escaped Chinese": ("reproduced", catching('result = "成功"')),
        "answered with a default": ("undecided", catching('result = {"degrees": 20}')),
        "answered with a default in prose": ("undecided", catching('result = "晴，25 度"')),
        "answered with a default without figures": ("undecided", catching('result = {"sky": "sunny"}')),
        "answered with a default that denies": ("undecided", catching('result = "No rain in the country, 450 m up"')),
        "answered with a default in Chinese": ("undecided", catching('result = "天气不错，无雨，没有异常"')),
        "answered with a default and no error": ("undecided", catching('result = {"sky": "clear", "error": None}')),
        "answered with the exception's name": ("fixed", catching("result = type(error).__name__")),
        "answered with an apology": ("fixed", catching('result = "The service is unavailable."')),
        "answered with a code": ("fixed", catching('result = {"code": 500}')),
        "swallowed": ("reproduced", catching("return None")),
        "answered with a default that holds a word": ("undecided", catching('result = "Sunny, no need to retry."')),
        "answered with the exception as a success": ("reproduced", catching('result = {"ok": True, "x": str(error)}')),
        "tried again, and then answered": (
            "fixed",
            catching(f"try: {RUN}\n                except LookupError as again: result = repr(again)"),
        ),
        "tried again for ever": (
            "undecided",
            catching(
                f"while True:\n                    try: {RUN}; break\n                    except LookupError: pass"
            ),
        ),
        "asked again without a word": ("reproduced", catching("history.pop(); break")),
        "run with a further argument": ("undecided", arguments(f'{ARGUMENTS} | {{"units": "imperial"}}')),
        "not run": ("undecided", (RUN, "result = 21")),
    },
    "raises, answered": {"hidden": ("undecided", catching('result = "fine"'))},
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
        "a higher cap": ("undecided", cap(50), RAISES_AT_CAP),
    },
    "standstill": {"fixed": ("fixed",), "a lower cap": ("reproduced", NO_HISTORY, cap(2))},
    "crash at the end": {"fixed": ("fixed",), "stopping before it": ("regressed", cap(1))},
    "outage": {
        "tried again": ("fixed", swallowing("continue")),
    },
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
    assert (result.verdict, "unchecked: The tape has no reply to request 3" in str(result)) == ("passed", True)


def test_a_result_lists_its_proofs_and_what_was_sent_for_the_faulty_call(play):
    shown = play("unclosed json", CLOSED).as_json()
    assert [(check["name"], check["state"]) for check in shown["checks"]] == [
        *((name, "held") for name in ("requests", "results", "changes", "cause", "sandbox")),
        *((name, "unchecked") for name in ("tools", "values", "reply")),
    ]
    (report,) = shown["calls"]
    assert (report["arguments"], report["input"], report["source"]) == (
        '{"city": "Oslo"',
        '{"city": "Oslo"}',
        "placeholder",
    )
    assert report["sent"] == report["outcome"]


def test_an_exception_is_named_with_its_line(play):
    result = play("never run", after_run("reslut"))
    line = WRAPPED[: WRAPPED.index(SEND)].count("\n") + 1
    assert result.error == f"NameError: name 'reslut' is not defined, at line {line} of app.py"
    assert result.error in result.reason


def test_a_changed_result_is_not_called_a_changed_prompt(play):
    assert "prompt" not in play("parallel", content('json.dumps(result | {"degrees": 0})')).reason


def test_an_allowed_tool_s_new_outcome_is_given(tapes, model):
    result = replayed(tapes["parallel"], WRAPPED, ("len(city)", "len(city) + 70"), allow="get_weather")
    assert (result.verdict, [report.source for report in result.calls]) == ("undecided", ["real", "real"])
    assert 'get_weather now returns {"city": "Oslo", "degrees": 74}' in result.reason


def test_the_recorded_outcome_of_a_tool_that_has_changed_proves_nothing(play):
    result = play("parallel", ("len(city)", "set(city)"))
    assert (result.verdict, "get_weather has changed since the recording" in result.reason) == ("undecided", True)
    assert play("parallel", ('really("weather")', 'really("weather")  # a comment')).verdict == "passed"


@pytest.mark.cold
def test_unchanged_code_is_not_blamed_for_what_a_stand_in_leaves_undone(tmp_path, model):
    keeps = ('really("email")', 'globals()["sent"] = [to]'), ('return reply["content"]', 'return globals()["sent"]')
    source = edited(WRAPPED, *keeps)
    recorded = record(tmp_path, source, {"one": ONE})["one"]
    result = replayed(recorded, source)
    assert (result.verdict, "your code has not changed" in result.reason) == ("undecided", True), result
    assert replayed(recorded, source, ("range(8)", "range(9)")).verdict == "regressed"


NEW_PROMPT = ("Be brief.", "Be kind."), ("Send an email.", "Mail someone."), OTHER_MODEL
IGNORING_THE_PROMPT = {
    "a new prompt": ("fixed", *NEW_PROMPT, (ASK, "reply = ask(history, temperature=0)")),
    "no prompt": ("fixed", ('{"role": "system", "content": "Be brief."}, ', "")),
    "a further tool": ("fixed", (ASK, 'reply = ask(history, tools=[*TOOLS, {**TOOLS[0], "function": {"name": "x"}}])')),
    "a new prompt and the old bug": ("reproduced", *NEW_PROMPT, WRONG_ID),
    "a tool withdrawn": ("undecided", (ASK, "reply = ask(history, tools=TOOLS[:1])")),
    "a parameter withdrawn": ("undecided", ("'body': {'type': 'string'}", "")),
    "another question": ("undecided", ('"content": question', '"content": question[:3]')),
}


@pytest.mark.parametrize("change", IGNORING_THE_PROMPT)
def test_the_code_can_be_judged_whatever_became_of_the_prompt(play, change):
    verdict, *edits = IGNORING_THE_PROMPT[change]
    result = play("wrong id, refused", *edits, ignore_prompt=True)
    assert result.verdict == verdict, result


def test_a_result_that_a_chat_dropped_is_sent_before_the_user_s_next_turn(tmp_path, model):
    chat = """
history = []
for line in sys.stdin:
    history.append({"role": "user", "content": line.strip()})
    try:
        while calls := (reply := ask(history)).get("tool_calls"):
            content = json.dumps(get_weather(**json.loads(calls[0]["function"]["arguments"])))
            history += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": content}]
        history.append(reply)
    except Exception:
        print("Busy.")
"""
    source = edited(CLIENT + FUNCTIONS + chat, DECIMAL)
    scenes = {"Oslo?": [asks(weather("Oslo")), DONE]}
    recorded = record(tmp_path, source, scenes, discover=True, arguments=[], typed="Oslo?\nHello?\n")["Oslo?"]
    verdicts = [
        replayed(recorded, source, *edits, entry="", command=["app.py"]).verdict
        for edits in ([], [('["arguments"])))', '["arguments"])), default=str)')])
    ]
    assert verdicts == ["reproduced", "fixed"]


@pytest.mark.cold
def test_more_retries_in_an_sdk_are_not_blamed(tmp_path, model):
    source = "import openai\nopenai.OpenAI(max_retries=0).chat.completions.create(model='m', messages=[{}])"
    source = source.format({"role": "user", "content": "Hi."})
    scenes = {"Hi.": [{"status": 429, "json": {"error": {"message": "Slow down."}}}]}
    recorded = record(tmp_path, source, scenes, discover=True, code=1)["Hi."]
    results = [replayed(recorded, source, ("=0", f"={n}"), entry="", command=["app.py"]) for n in (0, 5)]
    assert [result.verdict for result in results] == ["reproduced", "undecided"]
