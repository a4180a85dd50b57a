"""A hint that only type checkers can resolve gets in the way of nothing. From Python 3.14 on it needs no quotes."""

import functools
import itertools
import sys
from pathlib import Path

import pytest

from calltape import tracer
from calltape.replay.child import return_values
from calltape.tracer.serialize.arguments import Parameters
from tests.replay.hosts import RIGHT_ID, TWO, UNEDITED, WRAPPED, WRONG_ID, edited, record, replayed
from tests.test_project import MODULES

HEAD = "from __future__ import annotations\n" if sys.version_info < (3, 14) else ""
HEAD += "import json, typing\nif typing.TYPE_CHECKING:\n    from shop import Report, Session\n"


def defined(source):
    exec(HEAD + source, names := {})
    return names["lookup"]


@pytest.mark.parametrize("hint", ["Session", "list[Session] | None", "json.OnlyInStubs"])
def test_a_hint_is_recorded_as_it_was_written(hint):
    lookup = defined(f"def lookup(city: str, session: {hint} = None): return city")
    assert [each["annotation"] for each in Parameters(lookup).described()["parameters"]] == ["str", hint]
    assert tracer.tool(lookup)("Oslo") == "Oslo"


def test_a_wrapped_tool_keeps_hints_that_were_assigned():
    def lookup(city): ...

    lookup.__annotations__ = {"city": str}
    assert tracer.tool(lookup).__annotations__ == {"city": str}


def test_a_toolbox_needs_only_the_hints_of_what_the_model_passes():
    lookup = defined("def lookup(days: int, session: Session) -> Report: ...")
    [definition] = tracer.Toolbox(functools.partial(lookup, session=None)).definitions()
    assert definition["function"]["parameters"]["properties"] == {"days": {"type": "integer"}}
    with pytest.raises(TypeError, match=r"The type hints of lookup give no schema: .*Session"):
        tracer.Toolbox(lookup)


def test_a_placeholder_needs_only_the_hint_of_the_result():
    lookup = defined("def lookup(session: Session) -> list[int]: ...")
    assert next(return_values.values_of(lookup, itertools.count(7))) == [7]


@pytest.mark.slow
@pytest.mark.usefixtures("model")
@pytest.mark.parametrize("source", [UNEDITED, WRAPPED], ids=["discovered", "wrapped"])
def test_a_program_with_such_hints_is_recorded_and_replayed(source):
    of_the_tool = ('"metric")', '"metric", session: Session = None) -> Report')
    source = HEAD + edited(source, WRONG_ID, of_the_tool, ("answer(question)", "answer(question: Report)"))
    [conversation] = record(Path.cwd(), source, {"天气？": TWO}, discover="tracer" not in source).values()
    assert [run.name for run in conversation.recording.runs] == ["get_weather"] * 2
    result = replayed(conversation, source, RIGHT_ID)
    assert result.verdict == "fixed", result


def test_one_module_reads_signatures():
    readers = ("inspect.signature(", "get_type_hints(", "getfullargspec(", "get_annotations(")
    reading = {module for module, path in MODULES.items() if any(each in path.read_text("utf-8") for each in readers)}
    assert reading == {"calltape.tracer.signatures"}
