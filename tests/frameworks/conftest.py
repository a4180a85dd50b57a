"""These tests need the libraries in requirements.txt. `make test-frameworks` runs them, and `make test` does not."""

import pytest

QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "GOOGLE_APPLICATION_CREDENTIALS": "missing.json",
    "DO_NOT_TRACK": "1",
}


@pytest.fixture(autouse=True)
def no_telemetry_or_downloads(monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
