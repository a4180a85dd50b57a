from datetime import UTC, datetime

import pytest

from tests.replay.dialects import every_api
from tests.support import asks, call, result, says, tool, user
from tests.tracer.symptoms.scenes import diagnose, exchange, findings, kinds, recorded

TEXT = {"type": "string"}


def calling(*before, api="chat", name="get_record", **arguments):
    history = [user(each) if isinstance(each, str) else each for each in before]
    tools = [tool(name, **dict.fromkeys(arguments, TEXT)), tool("find_user")]
    return findings(api, *history, asks(call("z", name, arguments)), tools=tools)


@every_api
@pytest.mark.parametrize(
    ("request_", "arguments", "cause"),
    [
        ("Where is my parcel?", {"tracking_number": "1Z999AA10123456784"}, "invented_value"),
        ("Show order 48213.", {"orderId": "48231"}, "invented_value"),
        ("查一下李娜的会员积分", {"phone": "13800138000"}, "invented_value"),
        ("What did Sam write?", {"sender": "sam@example.com"}, "invented_value"),
        ("What is on tomorrow?", {"day": "2023-10-06"}, "invented_date"),
        ("今天是2026年3月2日，查下周一的安排", {"start": "2023-03-09T09:00:00"}, "invented_date"),
    ],
)
def test_a_value_from_nowhere_is_suspected(api, request_, arguments, cause):
    [found] = calling(request_, api=api, **arguments)
    [(path, value)] = arguments.items()
    assert (found.cause, found.confidence, found.path, found.evidence) == (cause, "suspected", path, value)


@pytest.mark.parametrize(
    ("request_", "arguments"),
    [
        ("Show order 48213.", {"order_id": "#W48213"}),
        ("Show order 48213.", {"order_id": "ORD-00048213"}),
        ("I am on (415) 555-0132.", {"phone": "+14155550132"}),
        ("It is four eight two one three.", {"order_id": "48213"}),
        ("手机号是幺三九 １２３４ 五六七八", {"phone": "13912345678"}),
        ("Write to SAM at example dot com.", {"to": "sam@example.com"}),
        ("Show order [REDACTED:abcdefgh].", {"order_id": "48213"}),
        ("茅台股价多少", {"code": "600519"}),
        ("Weather in Beijing?", {"city_id": "101010100"}),
        ("Show the first one.", {"item_id": "1"}),
        ("It is 30 December 2025. What is on next week?", {"day": "2026-01-05"}),
        ("Headlines on the day of the moon landing?", {"day": "1969-07-20"}),
        ("Everything up to today.", {"since": "1970-01-01"}),
    ],
)
def test_a_value_that_was_given_or_can_be_known_is_left_alone(request_, arguments):
    assert calling(request_, **arguments) == []


def test_a_result_supports_later_calls_only():
    look_up = asks(call("a", "find_user", {})), result("a", {"orders": [48213]})
    assert calling("Show my order.", *look_up, order_id="48213") == []
    echoed = asks(call("a", "get_record", {"order_id": "48213"})), result("a", {"error": "48213 not found"})
    found, error = calling("Show my order.", *echoed, order_id="48213")
    assert (found.round, error.caused_by) == (1, found.key)


@pytest.mark.parametrize(
    ("value", "output", "is_suspected"),
    [
        ("48213", {"orders": []}, True),
        ("48213", {"state": "shipped"}, False),
        ("123456", {"state": "shipped"}, True),
        ("123456", {"error": "timed out"}, False),
        ("kim@example.com", {"state": "shipped"}, False),
    ],
)
def test_a_value_that_worked_is_suspected_only_if_it_looks_made_up(value, output, is_suspected):
    made = asks(call("a", "get_record", {"order_id": value})), result("a", output)
    found = findings("chat", user("Show my order."), *made, tools=[tool("get_record", order_id=TEXT)])
    assert (("bad_args", "invented_value") in kinds(found)) == is_suspected


def test_a_picture_may_hold_any_value():
    picture = user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}])
    assert calling(picture, says("A receipt."), "Show that order.", order_id="48213") == []


def test_the_model_may_name_what_it_creates_and_nothing_else():
    assert calling("Open a ticket.", name="create_ticket", ticket_id="T-1001") == []
    assert kinds(calling("Open a ticket.", name="create_ticket", customer_id="C-1001")) == [
        ("bad_args", "invented_value")
    ]


@pytest.mark.parametrize(("day", "count"), [("2026-03-03", 0), ("2025-03-03", 1)])
def test_a_date_near_the_time_of_the_request_was_known_somehow(day, count):
    made = asks(call("a", "get_record", {"day": day}))
    round_ = exchange("chat", [user("What is on tomorrow?")], made, tools=[tool("get_record", day=TEXT)])
    round_.started_at = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp() * 1e9)
    assert len(diagnose(recorded(round_))) == count
