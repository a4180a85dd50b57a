"""Verdicts on a result that was of no use to the model, on doubled calls, and on a loop that gave no answer."""

import pytest

from calltape import replay
from calltape.tracer.errors import InputError
from tests.replay.hosts import (
    DONE,
    REFUSAL,
    RUN,
    UNEDITED,
    WRAPPED,
    edited,
    email,
    record,
    record_each,
    replayed,
    warm,
    weather,
)
from tests.support import asks, says

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("model")]

OSLO = asks(weather("Oslo"))
VALUE = '{"city": city, "degrees": len(city)}'
APPEND, EACH = "history.append(reply)", "for call in calls:"
PARSES = 'return json.loads(reply["content"])'
END = 'return reply["content"]'
TOO_LONG = {"status": 400, "json": {"error": {"message": "Over the maximum context length."}}}
SPENT = {"json": {"choices": [{"message": {"role": "assistant", "content": ""}, "finish_reason": "length"}]}}
ASYNC = ("def get_weather", "import asyncio\nasync def get_weather")
AWAITS = (RUN, f"result = asyncio.run({RUN[9:]})")
YIELDS = (f"return {VALUE}", 'yield city\n    yield "sunny"')
OBJECT = (VALUE, 'type("Report", (), {"degrees": 4})()')
HUGE = (VALUE, '[{"hour": hour, "sky": "overcast, with some light rain"} for hour in range(900)]')
ROLLS = (VALUE, "os.urandom(4).hex()")
TWICE = [weather("Oslo", "call_3"), weather("Oslo", "call_4")]
NO_RETURN = (f"return {VALUE}", VALUE)


def content(expression):
    return "json.dumps(result)", expression


def when_empty(line):
    return END, f'if not reply["content"]:\n                {line}\n            {END}'


def once(for_a_copy):
    line = f'key = str(call["function"]); result = {for_a_copy} if key in seen else seen.setdefault(key, {RUN[9:]})'
    return (EACH, f"seen = {{}}\n        {EACH}"), (RUN, line)


def nudging(*messages):
    return when_empty(f"history += {list(messages)!r}; continue")


AS_TEXT, AS_IT_IS = content("str(result)"), content("result")
GO_ON = {"role": "user", "content": "Well?"}
# By name: the edits with which the host was recorded, what the model said, and the causes of the findings.
SCENES = {
    "coroutine": ([ASYNC, AS_TEXT], [OSLO, DONE], ["not_awaited"]),
    "generator": ([YIELDS, AS_TEXT], [OSLO, DONE], ["not_iterated"]),
    "object": ([OBJECT, AS_TEXT], [OSLO, DONE], ["default_repr"]),
    "no text": ([AS_IT_IS], [OSLO, REFUSAL], ["not_text", "refused"]),
    "lost": ([content('""')], [OSLO, DONE], ["output_lost"]),
    "no return": ([NO_RETURN], [OSLO, DONE], ["empty"]),
    "huge": ([HUGE], [OSLO, TOO_LONG], ["fills_context", "context_length"]),
    "empty reply": ([], [OSLO, says("")], ["empty_reply"]),
    "doubled": (
        [],
        [asks(email("call_1"), weather("Oslo"), email("call_3"), weather("Oslo", "call_4")), DONE],
        ["doubled_call"],
    ),
    "nothing to say": ([NO_RETURN], [OSLO, says("")], ["empty", "empty_reply"]),
    "doubled, then rolled": ([ROLLS], [asks(email("call_1"), email("call_2")), asks(*TWICE), DONE], ["doubled_call"]),
    "spent": ([], [OSLO, SPENT], ["token_limit"]),
    "announced": ([], [OSLO, says("It is cold. Next I'll put that in a note.")], ["announced"]),
}
CASES = {
    "coroutine": {
        "unchanged": ("reproduced", ASYNC, AS_TEXT),
        "awaited": ("fixed", ASYNC, AWAITS),
        "made a plain function": ("fixed",),
        "hidden in JSON": ("reproduced", ASYNC, content('json.dumps({"data": result}, default=str)')),
        "replaced by a word": ("undecided", ASYNC, content('"ok"')),
        "awaited, and thrown away": ("undecided", ASYNC, AWAITS, content('"ok"')),
    },
    "generator": {
        "unchanged": ("reproduced", YIELDS, AS_TEXT),
        "collected": ("fixed", YIELDS, content("json.dumps(list(result))")),
        "replaced by a word": ("undecided", YIELDS, content('"ok"')),
    },
    "object": {
        "unchanged": ("reproduced", OBJECT, AS_TEXT),
        "sent as its class": ("undecided", OBJECT, content("type(result).__name__")),
        "read by a field that was not recorded": ("undecided", OBJECT, content("str(result.degrees)")),
    },
    "no text": {
        "unchanged": ("reproduced", AS_IT_IS),
        "dumped": ("fixed",),
        "put in a list": ("reproduced", content("[result]")),
    },
    "lost": {
        "unchanged": ("reproduced", content('""')),
        "sent": ("fixed",),
        "replaced by a word": ("undecided", content('"ok"')),
    },
    "no return": {
        "unchanged": ("reproduced", NO_RETURN),
        "fixed in a tool that does not run": ("undecided",),
        "made up": ("undecided", NO_RETURN, content('json.dumps(result or "It is sunny.")')),
    },
    "huge": {
        "unchanged": ("reproduced", HUGE),
        "as long, in another notation": ("undecided", HUGE, AS_TEXT),
        "made shorter in a tool that does not run": ("undecided",),
        "cut": ("undecided", HUGE, content("json.dumps(result)[:2000]")),
    },
    "empty reply": {
        "unchanged": ("reproduced",),
        "asked again": ("fixed", when_empty("continue")),
        "asked again after every reply": ("undecided", (END, "continue")),
        "asked again, and the answer parsed": (
            "undecided",
            (END, f'if not reply["content"]: continue\n            {PARSES}'),
        ),
        "nudged": ("fixed", nudging(GO_ON)),
        "nudged after an empty message": ("regressed", nudging({"role": "assistant", "content": None}, GO_ON)),
        "started over": ("reproduced", when_empty("del history[2:]; continue")),
        "asked something else": ("reproduced", when_empty(f"history[1:] = [{GO_ON!r}]; continue")),
    },
    "doubled": {
        "unchanged": ("reproduced",),
        "run once, and answered twice": ("fixed", *once("seen[key]")),
        "run once, and the copy told so": ("fixed", *once('"Skipped: a duplicate."')),
        "run once, and the copy made up": ("undecided", *once('"It is sunny."')),
        "the copies dropped": ("fixed", (APPEND, f"del calls[2:]; {APPEND}")),
        "the copies left unanswered": ("regressed", (EACH, "for call in calls[:2]:")),
        "all but the first dropped": ("reproduced", (APPEND, f"del calls[1:]; {APPEND}")),
    },
    "nothing to say": {"asked again": ("undecided", NO_RETURN, when_empty("continue"))},
    "doubled, then rolled": {"every equal call run once": ("undecided", ROLLS, *once("seen[key]"))},
    "spent": {
        "unchanged": ("reproduced",),
        "asked again with the same limit": ("undecided", when_empty("continue")),
    },
    "announced": {
        "unchanged": ("reproduced",),
        "nudged after every answer": ("undecided", (END, f"history += [reply, {GO_ON!r}]; continue")),
    },
}


@pytest.fixture(scope="module")
def tapes(tmp_path_factory):
    return record_each(tmp_path_factory.mktemp("tapes"), {name: scene[:2] for name, scene in SCENES.items()})


@pytest.fixture(scope="module")
def quickly():
    with warm() as run:
        yield run


@pytest.mark.parametrize("scene", SCENES)
def test_each_scene_has_its_findings(tapes, scene):
    assert [finding.cause for finding in tapes[scene].findings] == SCENES[scene][2]


@pytest.mark.parametrize(("scene", "change"), [(scene, change) for scene in CASES for change in CASES[scene]])
def test_verdict(tapes, quickly, scene, change):
    verdict, *edits = CASES[scene][change]
    result = quickly(tapes[scene], WRAPPED, *edits)
    assert result.verdict == verdict, str(result)


@pytest.mark.parametrize("scene", ["object", "no return"])
def test_a_fix_in_the_tool_is_proved_by_letting_it_run(tapes, quickly, scene):
    assert "allow=" in quickly(tapes[scene], WRAPPED, *SCENES[scene][0]).reason
    assert quickly(tapes[scene], WRAPPED, allow=["get_weather"]).verdict == "fixed"


@pytest.mark.parametrize("scene", ["huge", "spent", "announced"])
def test_no_test_is_written_where_only_a_model_could_show_the_fix(tapes, scene):
    with pytest.raises(InputError, match="could never pass"):
        replay.as_test(tapes[scene], "app:answer")


def test_a_coroutine_in_an_unedited_program_is_reproduced_and_fixed(tmp_path):
    source = edited(UNEDITED, ASYNC, AS_TEXT)
    tape = record(tmp_path, source, {"Oslo?": [OSLO, DONE]}, discover=True)["Oslo?"]
    assert [finding.cause for finding in tape.findings] == ["not_awaited"]
    verdicts = [replayed(tape, source, *fix, entry=None, command=["app.py", "Oslo?"]) for fix in ([], [AWAITS])]
    assert [each.verdict for each in verdicts] == ["reproduced", "fixed"], [str(each) for each in verdicts]
