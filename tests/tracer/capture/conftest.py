import pytest


@pytest.fixture(autouse=True)
def watched(unrecorded):
    """A test here turns recording on itself, or asks for `recording`."""


@pytest.fixture
def warnings_logged(caplog):
    """Takes the warnings that a test expects."""

    def take():
        said = [record.getMessage() for record in caplog.records if record.name == "calltape"]
        caplog.clear()
        return said

    return take
