import json

import pytest

from calltape.tracer.model import Action, Failure
from tests.replay.dialects import every_api
from tests.support import asks, call, result, says, user
from tests.tracer.symptoms.scenes import OSLO, QUESTION, diagnose, exchange, findings, kinds, ran, recorded


def returning(api, output):
    return findings(api, QUESTION, asks(OSLO), result("a", output))


@every_api
@pytest.mark.parametrize(
    ("output", "confidence"),
    [
        ({"error": "no such city"}, "certain"),
        ({"success": False, "message": "busy"}, "certain"),
        ("{'error': 'no such city'}", "certain"),
        ({"code": 500, "msg": "系统繁忙"}, "suspected"),
        ("Error: no such city", "suspected"),
        ("ValueError: no such city", "suspected"),
        ("Traceback (most recent call last):\n  ...", "suspected"),
        ("查询失败：城市不存在", "suspected"),
        ("錯誤：找不到城市", "suspected"),
    ],
)
def test_a_returned_failure_is_found(api, output, confidence):
    [found] = returning(api, output)
    assert (found.symptom, found.confidence, found.tool) == ("tool_error", confidence, "get_weather")


@pytest.mark.parametrize(
    "output",
    [
        {"degrees": 3, "error": None},
        {"errors": [], "data": 3},
        {"file": "a.py", "errors": ["line 3 is too long"]},
        {"payment": "P-1", "status": "failed"},
        [{"level": "error", "text": "disk full"}, {"level": "info", "text": "ok"}],
        "Error rates fell to 2%.",
        "The log says: Error: disk full",
        "错误率为 2%",
    ],
)
def test_data_about_errors_is_no_failure(output):
    assert returning("chat", output) == []


def test_anthropic_s_flag_is_proof():
    flagged = user([{"type": "tool_result", "tool_use_id": "a", "content": "No.", "is_error": True}])
    assert kinds(findings("anthropic", QUESTION, asks(OSLO), flagged)) == [("tool_error", "flagged")]


@every_api
def test_an_exception_is_proof_whatever_the_model_was_told(api):
    rounds = exchange(api, [QUESTION], asks(OSLO)), exchange(api, [QUESTION, asks(OSLO), result("a", "")], says("Hm."))
    [found] = diagnose(recorded(*rounds, runs=[ran(OSLO, error=Failure("OSError", "no route"))]))
    assert (found.message, found.confidence) == ("round 1: get_weather raised OSError: no route", "certain")


@pytest.mark.parametrize("kind", ["refused", "bad_json", "bad_args", "unknown_tool"])
def test_a_guard_s_refusal_is_no_failure(kind):
    history = [QUESTION, asks(OSLO), result("a", {"error": "not allowed"})]
    rounds = exchange("chat", [QUESTION], asks(OSLO)), exchange("chat", history, says("Sorry."))
    assert diagnose(recorded(*rounds, actions=[Action("x", kind, round_id="1", call_id="a")])) == []


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("请求超时", "Retry inside get_weather"),
        ("401 Unauthorized", "Check the credentials"),
        ("city not found", "where its values come from"),
        ("the station is closed", "state the condition"),
    ],
)
def test_the_remedy_fits_the_kind_of_failure(error, advice):
    [found] = returning("chat", {"error": error})
    assert advice in found.remedy


def blocks(text):
    return [{"type": "text", "text": text}]


def as_repr(text, flag):
    return f"meta=None content=[TextContent(type='text', text={text!r}, annotations=None)] isError={flag}"


# As MCP's two SDK versions, LangChain, Bedrock and JSON-RPC spell them.
ENVELOPES = {
    "json": lambda text, flag: json.dumps({"content": blocks(text), "isError": flag}),
    "dict": lambda text, flag: repr({"meta": None, "content": blocks(text), "is_error": flag}),
    "str": as_repr,
    "repr": lambda text, flag: f"CallToolResult(content=[Text(type='text', text={text!r}, x=<A: 1>)], is_error={flag})",
    "gateway": lambda text, flag: as_repr(json.dumps({"content": blocks(text), "isError": flag}, indent=2), False),
    "twice": lambda text, flag: json.dumps(as_repr(text, flag)),
    "rpc": lambda text, flag: json.dumps({"id": 1, "result": {"content": blocks(text), "isError": flag}}),
    "message": lambda text, flag: f"ToolMessage(content={text!r}, tool_call_id='a', status={'error' * flag!r})",
}


@pytest.mark.parametrize("wrapped", ENVELOPES.values(), ids=ENVELOPES)
@pytest.mark.parametrize(
    "text", ["It's shut (x=1).", "站点已撤销", "The flag reads\n isError=True", "long " * 30_000], ids=len
)
def test_an_envelope_is_judged_by_its_flag_and_not_by_its_words(wrapped, text):
    [found] = returning("chat", wrapped(text, True))
    assert (found.cause, found.confidence, found.evidence) == ("error_result", "certain", text[:400])
    assert returning("chat", wrapped(text, False)) == []


@pytest.mark.parametrize("wrapped", ENVELOPES.values(), ids=ENVELOPES)
def test_a_failure_inside_an_unflagged_envelope_is_read_as_it_would_be_outside(wrapped):
    [found] = returning("chat", wrapped('{"error": "no such city"}', False))
    assert found.message == "round 1: get_weather failed: no such city"


@pytest.mark.parametrize(
    "output",
    [
        "level=error status=failed job=3",
        "Row(id=1, status='failed')",
        "[Line(content='a', is_error=True), Line(content='b', is_error=False)]",
        "a=" + "(" * 3000,
        "Thing(a=__import__('os').abort())",
        as_repr("3 degrees", False)[:50],
    ],
    ids=["a log line", "a record", "records", "deep", "code", "cut short"],
)
def test_other_text_like_a_repr_is_no_failure(output):
    assert returning("chat", output) == []


TRACEBACK = '  File "/app/tools.py", line 12, in get_weather\n  File "/x/site-packages/a.py", line 3, in f\n'
RAISED = Failure("ValueError", "bad station", traceback=TRACEBACK)


def remedy_when_sent(sent, *errors):
    rounds = exchange("chat", [QUESTION], asks(OSLO)), exchange("chat", [QUESTION, asks(OSLO), sent], says("Hm."))
    return diagnose(recorded(*rounds, runs=[ran(OSLO, error=error) for error in errors]))[0].remedy


def test_the_remedy_leaves_out_what_the_program_already_does():
    fix = "Handle this case in get_weather, at line 12 of tools.py."
    assert remedy_when_sent(result("a", "bad station"), RAISED) == fix
    assert remedy_when_sent(result("a", "ok"), RAISED).startswith('Send the model this error in place of "ok"')
    crashed = recorded(exchange("chat", [QUESTION], asks(OSLO)), runs=[ran(OSLO, error=RAISED)], error=RAISED)
    assert diagnose(crashed)[0].remedy.startswith("Catch ValueError where your code runs get_weather")
    assert "tried 3 times" in remedy_when_sent(result("a", "timed out"), *[Failure("OSError", "timed out")] * 3)


def test_a_function_that_differs_from_its_definition_is_named():
    error = Failure("TypeError", "get_weather() got an unexpected keyword argument 'city'")
    assert "match its definition" in remedy_when_sent(result("a", error.message), error)


@pytest.mark.parametrize(("city", "is_guessed"), [("Oslo", False), ("Bergen", True)])
def test_only_a_value_that_the_model_was_not_given_is_called_a_guess(city, is_guessed):
    made = call("a", "get_weather", {"city": city})
    [found] = findings("chat", QUESTION, asks(made), result("a", {"error": f"{city} not found"}))
    assert ("guessed" in found.likely_cause, '"city"' in found.remedy) == (is_guessed, True)
