"""Every test gets a home, a working folder and a store of its own, and no real key or endpoint."""

import gc
import os
import signal

import pytest

from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store.connect import open_store
from tests import forkserver
from tests.postgres import Postgres
from tests.support import ModelServer


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")
    parser.addoption("--cold", action="store_true", help="Run every test as if it were marked cold.")


def pytest_configure():
    """Under nohup or `&` some signals are ignored. Children would inherit that, but not a handler that does nothing."""
    for number in signal.Signals:
        if number.name in ("SIGHUP", "SIGINT", "SIGQUIT") and signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks what needs Chromium or PostgreSQL as slow. Slow files go first, so that the workers end together."""
    items.sort(key=lambda item: not item.parent.get_closest_marker("slow"))
    for item in items:
        if {"browser", "postgres"} & set(item.fixturenames):
            item.add_marker("slow")


def pytest_collection_finish():
    """The libraries that are imported by now stay for good, so the garbage collector need not walk them again."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _without_skips(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _without_skips(collector.config, (yield))


def _without_skips(config, report):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("CALLTAPE_", "OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_", "OTEL_", "VIRTUAL_ENV", "CONDA_")):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("CALLTAPE_DB", str(tmp_path / "store" / "calltape.db"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # tests rewrite a host within the second
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def cold_starts(request, monkeypatch):
    if request.node.get_closest_marker("cold") or request.config.getoption("--cold"):
        monkeypatch.setattr(forkserver, "enabled", False)


@pytest.fixture
def model(monkeypatch):
    """A model server on loopback. Child processes find it through the SDKs' own variables."""
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
        yield server


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def db(request, isolated, monkeypatch):
    """A new store on each engine in turn. CALLTAPE_DB names it."""
    if request.param == "postgresql":
        monkeypatch.setenv("CALLTAPE_DB", request.getfixturevalue("postgres").new_database())
    return os.environ["CALLTAPE_DB"]


@pytest.fixture
def store(db):
    with open_store(db, create=True) as opened:
        Diagnoser(opened).use_profile()  # so that it shows what a command with the default settings has diagnosed
        yield opened
