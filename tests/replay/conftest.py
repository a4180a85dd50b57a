"""Single replays start as those of a batch do, from one warm interpreter, unless their test is marked `cold`."""

import os
from contextlib import closing

import pytest

from calltape.replay.process import supervisor
from calltape.replay.process.forkserver import ForkServer
from tests import forkserver
from tests.replay import hosts


@pytest.fixture(scope="session")
def replay_server():
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture(autouse=True)
def witness(request, isolated):
    """Where a file's tests ask what the real tools have done, the sandbox lets the answer through."""
    if hasattr(request.module, "deeds"):
        hosts.permit_witness()


@pytest.fixture(autouse=True)
def warm_replays(replay_server, monkeypatch):
    play = supervisor.play

    def play_warm(job, recorded, timeout, cancel, warm):
        shared = replay_server if forkserver.can_fork(os.environ) else None
        return play(job, recorded, timeout, cancel, warm or shared)

    monkeypatch.setattr(supervisor, "play", play_warm)
