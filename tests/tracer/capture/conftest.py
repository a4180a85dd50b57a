"""Recording in the test's own process. A fault that calltape would hide from a host fails the test."""

import pytest

from calltape import tracer
from calltape.tracer.capture import lifecycle
from calltape.tracer.capture.containment import Contained


@pytest.fixture(autouse=True)
def unrecorded(isolated, caplog):
    lifecycle.stop()
    Contained.logged.clear()
    yield
    lifecycle.stop()
    assert [record.getMessage() for record in caplog.get_records("call") if record.name == "calltape"] == []


@pytest.fixture
def recording():
    tracer.init()


@pytest.fixture
def warnings_logged(caplog):
    """Takes the warnings that a test expects."""

    def take():
        said = [record.getMessage() for record in caplog.records if record.name == "calltape"]
        caplog.clear()
        return said

    return take
