import pytest


@pytest.fixture(autouse=True)
def recorded(recording):
    """Every test here runs with recording on."""
