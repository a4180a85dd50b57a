"""A login that the program passes to a tool is never compared, and never on a test's tape."""

from pathlib import Path

import pytest

from calltape import replay
from tests.replay import hosts
from tests.replay.hosts import DONE, RUN, UNEDITED, edited, weather
from tests.support import asks

CALL = 'result = get_weather(json.loads(call["function"]["arguments"])["city"].upper(), login="hunter2")'
SOURCE = edited(UNEDITED, (RUN, CALL), ('city, units="metric"):', "town, login):\n    city = town"))


@pytest.mark.parametrize("is_older", [False, True])
def test_another_login_passes_and_another_city_does_not(model, is_older):
    recording = hosts.record(Path.cwd(), SOURCE, {"Hi": [asks(weather("Oslo")), DONE]}, discover=True)["Hi"].recording
    assert recording.runs[0].input == {"town": "OSLO", "login": {"$type": "injected", "class": "str"}}
    if is_older:
        recording.runs[0].input["login"] = "hunter2"
    (text,) = replay.as_test(recording, command=["app.py", "Hi"]).tapes.values()
    assert ("OSLO" in text, "hunter2" in text) == (True, False)

    def verdict(*edit):
        return hosts.replayed(recording, SOURCE, edit, entry="", command=["app.py", "Hi"]).verdict

    assert (verdict("hunter2", "other"), verdict(".upper()", "[:2]")) == ("passed", "undecided")


def test_an_exception_does_not_carry_an_injected_value_onto_the_tape(model):
    raising = (
        "def get_weather(city, units=",
        "@__import__('dataclasses').dataclass\nclass User:\n    email: str\n\n"
        "def get_weather(city, user, login):\n    raise PermissionError(user, f'{login} may not see {city}')\n\n"
        "def unused(city, units=",
    )
    passing = ('["arguments"]))', '["arguments"]), user=User(sys.argv[2] + "@example.com"), login=sys.argv[2] * 2)')
    source = edited(UNEDITED, raising, passing, ("sys.argv[1:]", "sys.argv[1:2]"))
    found = hosts.record(Path.cwd(), source, {"Hi": [asks(weather("Oslo"))]}, discover=True, arguments=["Hi", "kim"])
    recording = found["Hi"].recording
    assert ("may not see Oslo" in recording.runs[0].error.message, "kim@" in repr(recording)) == (True, False)
    assert "kimkim" not in repr(recording)

    def verdict(*edits):
        fixed = edited(UNEDITED, *edits, raising, passing, ("sys.argv[1:]", "sys.argv[1:2]"))
        return hosts.replayed(recording, fixed, entry="", command=["app.py", "Hi", "kim"]).verdict

    assert (verdict(), verdict(hosts.ANSWER_ERRORS)) == ("reproduced", "fixed")
