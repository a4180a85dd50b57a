"""A value is found in a text in any notation, but only whole."""

import datetime
import json
import random
from dataclasses import dataclass
from decimal import Decimal

import pytest

from calltape.replay.verdict.notation import surplus
from calltape.tracer.serialize.values import Encoder


@dataclass
class Flight:
    price: Decimal
    at: datetime.datetime


ROWS = [{"price": 120, "to": "成都"}, {"price": 480, "to": "Lima"}]
FLIGHT = Flight(Decimal("12.50"), datetime.datetime(2027, 3, 4, 21, 40))


def holds(text, value):
    return surplus(text, Encoder().encode(value), str) is not None


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (ROWS, json.dumps(ROWS)),
        (ROWS, json.dumps(ROWS, indent=2, sort_keys=True, ensure_ascii=False)),
        (ROWS, str(ROWS)),
        (ROWS, json.dumps(json.dumps(ROWS))),
        (ROWS, json.dumps({"ok": True, "data": {"rows": ROWS}})),
        (ROWS, json.dumps([{"type": "text", "text": str(ROWS)}])),
        (ROWS, "- price: 120\n  to: 成都\n- price: 480\n  to: Lima"),
        (json.dumps(ROWS), str(ROWS)),
        (FLIGHT, '{"price": 12.5, "at": "2027-03-04 21:40:00"}'),
        ({"a": 1, "b": None}, '{"a": 1.0}'),
        ({1: True}, '{"1": true}'),
        ({"tags": {"x", "y", "z"}}, '{"tags": ["z", "x", "y"]}'),
        (-3, "It is -3."),
        ("晴", "结果：晴"),
        (None, "null"),
        ([], "[]"),
    ],
)
def test_a_value_is_held(value, text):
    assert holds(text, value)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (ROWS, json.dumps(ROWS[::-1])),
        (ROWS, json.dumps(ROWS[:1])),
        (ROWS, json.dumps(ROWS + ROWS[:1])),
        (ROWS, json.dumps(ROWS)[:-12]),
        (ROWS, json.dumps([{"price": 480, "to": "成都"}, {"price": 120, "to": "Lima"}])),
        (ROWS, ""),
        (FLIGHT, '{"price": 12.5, "at": "2027-03-04 09:40:00"}'),
        ({"low": 3, "high": 9}, "high 3, low 9"),
        ({"degrees": 4}, '{"data": {"degrees": 4}, "degrees": 5}'),
        (-3, "It is 3."),
        (19, "190"),
        ([1, 2], "[1, 2, 3]"),
        ([], "[7]"),
        (True, "false"),
    ],
)
def test_a_value_is_not_held(value, text):
    assert not holds(text, value)


def made_up(chance, depth=0):
    kind = chance.randrange(5 if depth < 3 else 3)
    if kind < 3:
        return [chance.randint(-99, 99), f"词 {chance.random()}", chance.random() < 0.5][kind]
    items = [made_up(chance, depth + 1) for _ in range(chance.randint(1, 3))]
    return items if kind == 3 else dict(zip("abc", items, strict=False))


def test_any_value_is_held_by_its_own_notations_and_not_by_another_value():
    chance = random.Random(15)
    for _ in range(300):
        value = {"result": [made_up(chance), 1]}
        assert all(holds(text, value) for text in (json.dumps(value), str(value), json.dumps({"data": value}))), value
        assert not holds(json.dumps({"result": [value["result"][0], 2]}), value), value
