"""The runs behind the Replay, Stress, Fork and Experiment buttons."""

import threading

from calltape.dashboard.panels.runs import Runs
from calltape.tracer.errors import InputError
from tests.dashboard.serving import PATIENCE


def finished(runs):
    if active := runs.now()[1]:
        assert active.ended.wait(PATIENCE)
    return runs.now()[0]


def test_a_press_starts_nothing_while_a_run_is_under_way_or_if_it_has_not_seen_the_last():
    runs, release = Runs(), threading.Event()
    runs.start(0, "first", lambda run: release.wait())
    runs.start(len(runs.now()[0]), "second click", lambda run: None)
    release.set()
    finished(runs)
    runs.start(0, "older tab", lambda run: None)
    runs.start(1, "next", lambda run: None)
    assert [run.settings for run in finished(runs)] == ["next", "first"]


def test_a_run_that_fails_keeps_its_result_so_far():
    def work(run):
        run.result = "paid for"
        raise InputError("Wrong key.")

    runs = Runs()
    runs.start(0, None, work)
    assert [(run.result, run.error) for run in finished(runs)] == [("paid for", "Wrong key.")]
