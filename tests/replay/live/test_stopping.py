"""A fork or an experiment that ends early keeps what was paid for, and says why it ended."""

import threading

import pytest

from calltape.replay.experiment.runner import Experiment
from calltape.replay.fork.ending import Ending, ending_of
from calltape.replay.fork.runner import Fork
from calltape.replay.live.client import Endpoint
from calltape.replay.live.progress import Progress
from calltape.tracer.errors import DiskFullError
from calltape.tracer.store import writer
from calltape.tracer.store.connect import open_store
from tests.replay.dialects import loaded, log, stored
from tests.replay.experiment.test_runner import DENIAL, greeting, missed, planned
from tests.replay.fork.test_runner import FIRST_TURN, MAIL, run, weather
from tests.support import calltape, calltape_json, says


@pytest.fixture
def hanging(model):
    release = threading.Event()
    model.respond = lambda request: release.wait() and DENIAL
    yield model
    release.set()


def test_both_commands_end_at_the_first_timeout_and_name_their_flag(hanging):
    parent = stored(missed(0), missed(1), greeting())
    forked = calltape_json("fork", parent.id, "--timeout", "0.3", code=3)
    tried = calltape("try", "--symptom", "no_trigger", "--system", "Call tools.", "--timeout", "0.3", code=3)
    for text in (forked["message"], tried.stdout):
        assert ("timed out after 0.3 s" in text, "raise --timeout" in text) == (True, True)
    assert "Too few conversations fail to conclude that a change is better: it takes 4, not 2." in tried.stderr
    assert len(hanging.seen) <= 2  # a slow server may not have read them yet


def test_a_stopped_experiment_sends_no_more_and_counts_the_reply_under_way(model):
    progress = Progress()
    model.respond = lambda request: (len(model.seen) == 3 and progress.stop.set()) or DENIAL
    report = Experiment(planned([missed(0), greeting()]), progress).run(Endpoint.given("chat"), jobs=1)
    assert (report.interrupted, report.replies, len(model.seen)) == (True, 3, 3)


def test_a_stopped_fork_is_stored_with_the_reply_under_way(model):
    progress = Progress()
    model.respond = lambda request: progress.stop.set() or weather("x")
    fork = Fork(stored(log("chat", *FIRST_TURN)), 1)
    with open_store() as store:
        kept = loaded(fork.run(store, Endpoint.given("chat"), progress=progress).id)
    assert (len(kept.rounds), len(model.seen)) == (1, 1)
    assert ending_of(kept.scope) == Ending("interrupted", "Stopped before the reply of round 2.")


def test_a_fork_keeps_the_tools_that_had_no_result(model):
    model.queue = [MAIL]
    parent = log("chat", *FIRST_TURN)
    outcome = run(parent, 1)
    assert ending_of(loaded(outcome.id).scope) == Ending("unrecorded_call", outcome.message, ("send_email",))
    assert ending_of(parent.scope) is None


def test_a_fork_that_the_store_refuses_is_still_given(model, monkeypatch):
    def refuse(store, recordings):
        raise DiskFullError("The disk is full.")

    model.respond = lambda request: monkeypatch.setattr(writer, "add", refuse) or says("Paid for.")
    outcome = run(log("chat", *FIRST_TURN), 1)
    assert (outcome.id, "Paid for." in outcome.unstored.exchanges[0].body) == (None, True)
    assert outcome.message.endswith("The fork is not stored: The disk is full.")
