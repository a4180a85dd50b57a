import tomllib
from pathlib import Path

import pytest

from tests.replay.dialects import every_api
from tests.support import says, tool, user
from tests.tracer.symptoms.scenes import findings, steps

CASES = tomllib.loads(Path(__file__).with_name("prose.toml").read_text("utf-8"))
TEXT = {"type": "string"}
TOOLS = [
    tool("get_weather", "Get the current weather and the forecast for a city.", city=TEXT),
    tool("get_order", "Look up an order's status.", order_id=TEXT),
    tool("check_stock", "Units of a product in the warehouse.", sku=TEXT),
    tool("get_exchange_rate", "The latest rate between two currencies.", base=TEXT, quote=TEXT),
    tool("send_email", "Send an email.", to=TEXT, body=TEXT),
    tool("cancel_order", "Cancel an order.", order_id=TEXT),
    tool("book_table", "Reserve a table at a restaurant.", restaurant=TEXT, time=TEXT),
    tool("create_ticket", "Create a support ticket.", summary=TEXT),
    tool("set_reminder", "Set a reminder.", text=TEXT, time=TEXT),
]
ARGUMENTS = {each["function"]["name"]: dict.fromkeys(each["function"]["parameters"]["required"], "x") for each in TOOLS}


def symptoms(api, request, *rest):
    *used, answer = rest
    between = steps((used[0], ARGUMENTS[used[0]], used[1])) if used else []
    found = findings(api, user(request), *between, says(answer), tools=TOOLS)
    return [(finding.symptom, finding.confidence) for finding in found if finding.symptom != "tool_error"]


@every_api
@pytest.mark.parametrize("label", CASES)
def test_prose_is_judged_as_labelled(api, label):
    expected = [] if label == "sound" else [(label, "suspected")]
    assert [(case, found) for case in CASES[label] if (found := symptoms(api, *case)) != expected] == []
