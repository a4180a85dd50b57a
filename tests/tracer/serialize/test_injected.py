"""What a program passes to a tool beside the model's arguments is kept by name and type."""

import json
from dataclasses import dataclass
from datetime import date

import pytest

from calltape.tracer.serialize.injected import blanked, without_injected
from calltape.tracer.serialize.values import Encoder, Injected

TEXT = {"$type": "injected", "class": "str"}


@dataclass
class User:
    email: str
    city: str


def kept(asked, **passed):
    return without_injected(Encoder().encode(passed), asked if isinstance(asked, str) else json.dumps(asked), DECLARED)


DECLARED = ("city", "day", "units")


@pytest.mark.parametrize(
    "passed",
    [
        {"city": "OSL", "day": 63, "units": "metric"},
        {"town": "OSLO", "when": date(2027, 3, 4)},
        {"query": "weather in Oslo on 2027-03-04"},
        {"lat": 59.9, "lon": 10.7, "day": "2027-03-04"},
        {"arguments": {"city": "Oslo", "day": "2027-03-04"}},
        {"arguments": '{"city": "Oslo", "day": "2027-03-04"}'},
        {"places": ("Oslo",), "day": "2027-03-04", "dry_run": True},
    ],
)
def test_what_was_converted_or_renamed_stays(passed):
    assert kept({"city": "Oslo", "day": "2027-03-04"}, **passed) == Encoder().encode(passed)


@pytest.mark.parametrize("asked", [{"city": "Oslo"}, {"city": "Oslo", "made_up": "x"}, '{"city": "Oslo"'])
@pytest.mark.parametrize("value", ["hunter2", 4711, User("ann@example.com", "Oslo"), {"ann": 1}, ["hunter2"], object()])
def test_anything_else_leaves_only_its_type(asked, value):
    got = kept(asked, city="Oslo", who=value)
    assert (got["city"], got["who"].keys(), got["who"]["$type"]) == ("Oslo", {"$type", "class"}, "injected")
    assert got["who"]["class"].endswith(type(value).__name__)


def test_a_login_is_told_from_a_conversion_and_is_found_among_the_arguments():
    assert kept({"city": "Oslo"}, station="ENGM", login="hunter2") == {"station": "ENGM", "login": TEXT}
    assert kept({"city": "Oslo"}, given={"city": "Oslo", "who": "ann"}) == {"given": {"city": "Oslo", "who": TEXT}}


def test_an_adapter_can_mark_a_value_and_no_marked_value_is_compared():
    new = Encoder().encode({"city": "Oslo", "deps": Injected("hunter2")})
    old = {"city": "Oslo", "deps": "hunter2"}
    assert new["deps"] == {"$type": "injected", "class": "builtins:str"}
    assert blanked(old, new) == blanked(new, old) == {"city": "Oslo", "deps": None}
