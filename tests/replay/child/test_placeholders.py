"""A call with no recorded result gets a value that the program can work with, and that no other call gets."""

import datetime
import itertools
import json
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pydantic
import pytest

from calltape import replay
from calltape.replay.child.placeholders import Placeholders
from calltape.replay.plan.placeholder_values import placeholder_like
from calltape.tracer.model import ToolRun
from calltape.tracer.serialize.values import Encoder, decode
from tests.replay.hosts import DONE, WRAPPED, edited, home_of, record, weather
from tests.support import asks, call, calltape, calltape_json


@dataclass
class Price:
    amount: Decimal
    day: datetime.date


class Stock(pydantic.BaseModel):
    state: Literal["in", "out"]
    shelves: list[tuple[str, float]]
    substitute: "Stock | None"


def like(value, count=1):
    numbers = itertools.count(101)
    return [decode(placeholder_like(Encoder().encode(value), numbers)) for _ in range(count)]


def test_a_placeholder_has_the_shape_and_none_of_the_content():
    value = {"status": "ok", "who": "Kim", "rows": [(3, 1.5)], "at": "2024-02-29 08:15", "zip": "610000", "new": True}
    assert like(value) == [
        {
            "status": "ok",
            "who": "placeholder 101",
            "rows": [(102, 103.5)],
            "at": "2416-02-29 08:15",
            "zip": "105",
            "new": True,
        }
    ]


@pytest.mark.parametrize(
    "value", [7, "sunny", '{"sky": "晴"}', {"queued": True}, ["a"], Price(Decimal("1.5"), datetime.date(2027, 3, 4))]
)
def test_placeholders_keep_their_type_and_differ(value):
    first, second = like(value, 2)
    assert (type(first), first == second, first == value) == (type(value), False, False)


def test_a_result_that_is_json_text_stays_json():
    assert json.loads(like('{"degrees": 4}')[0]) == {"degrees": 101}


def returning(annotation):
    def tool(): ...

    tool.__annotations__ = {} if annotation is None else {"return": annotation}
    run = Placeholders([], {}).outcome_of(ToolRun("a", "tool", input={}), tool, None)
    return decode(run.output)


def test_with_no_example_the_annotation_gives_the_shape():
    stock = returning(Stock)
    assert (type(stock), stock.state, [*map(type, stock.shelves[0])]) == (Stock, "in", [str, float])
    assert (type(returning(Price).amount), type(returning(list[int])[0]), type(returning(dict))) == (Decimal, int, dict)


@pytest.mark.parametrize("annotation", [None, "NoSuchClass", itertools.count])
def test_with_no_usable_annotation_it_is_plain_text(annotation):
    assert returning(annotation).startswith("placeholder")


SKIES = {"Oslo": {"sky": "clear"}}


def with_two_returns(city):
    if not city:
        return {"error": "There is no such city in the list."}
    found = {"city": city, "low": -3, "hours": [f"{hour}:00" for hour in range(3)]}
    return found  # noqa: RET504


def as_json(city) -> str:
    return json.dumps({"wind": 2.5})


def looked_up(city) -> dict:
    return SKIES[city]


def unknown(city):
    return city.fetch()


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (with_two_returns, {"city": "placeholder N", "low": "N", "hours": ["placeholder N"]}),
        (as_json, '{"wind":N.N}'),
        (looked_up, {"sky": "placeholder N"}),
        (unknown, "placeholder of unknown type N"),
    ],
)
def test_where_the_annotation_says_little_the_source_gives_the_shape(function, shape):
    output = Placeholders([], {}).outcome_of(ToolRun("a", "tool", input={}), function, None).output
    assert re.sub(r"\d+", "N", str(output)).replace("'", "") == str(shape).replace("'", "")


@pytest.mark.slow
def test_the_store_shows_a_tool_s_results_to_a_replay_and_to_its_test(tmp_path, monkeypatch, model):
    source = edited(
        WRAPPED,
        ("json.dumps(result)", 'json.dumps(result | {"warm": result["degrees"] > 20})'),
        ('{"city": city, "degrees": len(city)}', "dict(city=city, degrees=len(city))"),  # the source shows no shape
    )
    scenes = {
        "healthy": [asks(weather("Kimtown")), DONE],
        "broken": [asks(call("c", "get_weather", '{"city": "Oslo"'))],
    }
    broken = record(tmp_path, source, scenes)["broken"]
    for name, value in home_of(tmp_path).items():
        monkeypatch.setenv(name, value)
    calltape("test", broken.id, "--out", "test_it.py")
    Path("app.py").write_text(edited(source, ('["arguments"])', '["arguments"] + "}")')), "utf-8")

    alone = replay.run(broken)
    assert (alone.verdict, "gave a placeholder" in alone.reason) == ("undecided", True), alone
    assert calltape_json("replay", broken.id)["verdict"] == replay.run(replay.load(broken.id)).verdict == "fixed"
    test = Path("test_it.py").read_text("utf-8")
    assert ('examples={"get_weather": {"city": "placeholder 101", "degrees": 102}}' in test, "Kimtown" in test) == (
        True,
        False,
    )
    exec(test, names := {"__file__": str(tmp_path / "test_it.py")})
    names["test_the_bad_json_is_fixed"]()
