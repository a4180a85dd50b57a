"""Data tells of a failure by its structure, and plain text by its words."""

import pytest

from calltape.replay.verdict.failure_reports import claims_success, reports_failure
from calltape.tracer.model import ToolResult

QUOTES = ["KeyError", "'Paris'"]


@pytest.mark.parametrize(
    "text",
    [
        '{"error": "x"}',
        "{'ok': False, 'why': 'x'}",
        '{"isError": true, "content": []}',
        '{"status": "failed"}',
        '{"code": 503, "msg": "x"}',
        '{"result": {"error": "x"}}',
        '{"message": "KeyError: \'Paris\'"}',
        '[{"error": "x"}]',
        "'Paris'",
        "\"KeyError('Paris')\"",
        "Sorry, the weather lookup failed.",
        "工具调用出错了",
        '"\\u53c2\\u6570\\u65e0\\u6548"',
    ],
)
def test_a_failure_is_told(text):
    assert reports_failure(ToolResult("c", text), QUOTES)


@pytest.mark.parametrize(
    "text",
    [
        '{"sky": "clear", "retry": false}',
        '{"sky": "clear", "error": null}',
        '{"sky": "clear", "error": "none"}',
        '{"forecast": "a failure of the rains"}',
        '{"success": true, "error": "KeyError"}',
        '{"city": "\'Paris\'", "degrees": 20}',
        '{"code": 200, "data": {}}',
        "Sunny, no need to retry.",
        "Done with no errors.",
        "天气不错，没有异常",
        "21",
        "",
    ],
)
def test_a_failure_is_not_told(text):
    assert not reports_failure(ToolResult("c", text), QUOTES)


def test_a_flag_of_the_api_tells_of_a_failure_whatever_the_text():
    assert reports_failure(ToolResult("c", "ok", is_error=True))


def test_only_nothing_and_a_plain_success_claim_one():
    texts = ["", "null", "{}", '"OK"', "成功", '{"status": "ok"}', '{"ok": true, "x": 1}', "sunny", '{"degrees": 20}']
    assert [claims_success(ToolResult("c", text)) for text in texts] == [True] * 7 + [False] * 2
