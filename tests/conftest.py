"""Every test gets a home, a working folder and a store of its own, and no real key or endpoint."""

import os

import pytest

from tests.support import ModelServer


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("CALLTAPE_", "OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_", "OTEL_")):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("CALLTAPE_DB", str(tmp_path / "store" / "calltape.db"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # tests rewrite a host within the second
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(monkeypatch):
    """A model server on loopback. Child processes find it through the SDKs' own variables."""
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
        yield server
