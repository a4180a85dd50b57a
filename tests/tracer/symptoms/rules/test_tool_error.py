import pytest

from calltape.tracer.model import Action, Failure
from tests.replay.dialects import every_api
from tests.support import asks, result, says, user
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
        ("401 Unauthorized", "supply the credentials"),
        ("city not found", "where its values come from"),
        ("the station is closed", "state the condition"),
    ],
)
def test_the_remedy_fits_the_kind_of_failure(error, advice):
    [found] = returning("chat", {"error": error})
    assert advice in found.remedy
