"""Each test records in its own process. A fault that calltape would hide from a host fails the test."""

import pytest

from calltape import tracer
from calltape.tracer.capture import lifecycle
from calltape.tracer.capture.containment import Contained


@pytest.fixture(autouse=True)
def recorded(isolated, caplog):
    lifecycle.stop()
    Contained.logged.clear()
    tracer.init()
    yield
    lifecycle.stop()
    assert [record.getMessage() for record in caplog.get_records("call") if record.name == "calltape"] == []
