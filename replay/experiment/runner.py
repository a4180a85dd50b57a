"""Runs an experiment's plan against a live model.

Each old request goes beside its new one, failing and healthy rounds take turns, and all are asked once before any is
asked again. So a run that ends early is a smaller experiment, not a biased one. No tool runs, and nothing is stored.
"""

import threading
from collections.abc import Callable, Iterator
from itertools import islice, takewhile, zip_longest
from queue import SimpleQueue

from calltape.replay.experiment.early_stop import FailureWatch
from calltape.replay.experiment.planner import Case, Plan
from calltape.replay.experiment.statistics import INTERRUPTED, Report, Result, Trial, tally
from calltape.replay.live.client import Client, Endpoint
from calltape.replay.live.failed_calls import endpoint_obstacle, has_timed_out, obstacle, was_called_off
from calltape.replay.live.past_rounds import past_of
from calltape.replay.live.progress import Progress
from calltape.replay.live.reply_grade import judge
from calltape.tracer.errors import InputError
from calltape.tracer.hints import hint, masked_message
from calltape.tracer.model import Exchange, Scope
from calltape.tracer.reader.conversation import read
from calltape.tracer.redaction.masking import project_redactor

JOBS = 4
_SHOWN = 500  # characters kept of a reply

Job = tuple[Case, bool]  # and whether it is the new request


class Experiment:
    """Holds the replies so far, so that there is a report however the run ends."""

    def __init__(self, plan: Plan, progress: Progress | None = None) -> None:
        self._plan, self._progress = plan, progress or Progress()
        self._redactor = project_redactor()
        self._trials: dict[tuple[str, bool], list[Trial]] = {
            (case.conversation.id, new): [] for case in plan.cases for new in (False, True)
        }
        self._failures = FailureWatch(plan.cases)
        self._stopped = ""

    def run(self, endpoint: Endpoint, jobs: int = JOBS, on_trial: Callable[[Trial], object] | None = None) -> Report:
        """Raises InputError if the endpoint is of no use from the start. `on_trial` runs in the caller's thread."""
        client = Client(endpoint, self._progress)
        wanted = takewhile(lambda job: not self._progress.stop.is_set(), self._jobs())
        self._stopped, reason = INTERRUPTED, ""
        try:
            for (case, new), exchange in _asked(client, wanted, max(1, jobs)):
                if was_called_off(exchange):
                    continue
                trial = self._judged(case, new, exchange)
                self._trials[case.conversation.id, new].append(trial)
                if on_trial:
                    on_trial(trial)
                if not reason and (reason := _reason_to_stop(exchange) or self._failures.add(case, new, trial)):
                    self._stopped = masked_message(reason, self._redactor.text)
                    if obstacle(exchange) and not any(map(tally, self._trials.values())):
                        raise InputError(masked_message(obstacle(exchange), self._redactor.text))
                    client.close()  # the replies under way are paid for, so the loop goes on to take them
            was_stopped = self._progress.stop.is_set() and self.report().calls < self._plan.calls
            if not (reason or was_stopped):
                self._stopped = ""
        except KeyboardInterrupt:
            pass
        finally:
            client.close()
        return self.report()

    def _jobs(self) -> Iterator[Job]:
        """Yields the requests to send. It is lazy, so that a model that is dropped meanwhile is asked no further."""
        mixed = [case for pair in zip_longest(self._plan.failing, self._plan.healthy) for case in pair if case]
        jobs = ((case, new) for _ in range(self._plan.repeats) for case in mixed for new in (False, True))
        return ((case, new) for case, new in jobs if not self._failures.is_dropped(case))

    def _judged(self, case: Case, new: bool, exchange: Exchange) -> Trial:
        parent = case.conversation
        scope = Scope(source="fork", incomplete=parent.scope.incomplete)
        recording = past_of(parent, case.round.number, parent.id, scope)
        recording.exchanges.append(exchange)
        trial = read(recording)
        findings = [each for each in self._plan.rules.diagnose(trial) if not self._plan.mutes.covers(parent.id, each)]
        judgement = judge(trial, findings, case.round, case.fault, case.edited if new else set())
        said = trial.rounds[-1].reply.message
        parts = [*(f"{call.name}({call.arguments})" for call in said.calls), said.text] if said else []
        reply = self._redactor.text("\n".join(filter(None, parts)))
        return Trial(judgement.grade, self._redactor.text(judgement.reason), reply[:_SHOWN])

    def report(self) -> Report:
        results = [
            Result(
                case.conversation.id,
                case.round.number,
                case.conversation.question,
                case.fault is not None,
                old=list(self._trials[case.conversation.id, False]),
                new=list(self._trials[case.conversation.id, True]),
                dropped=self._failures.is_dropped(case) and not self._stopped,
            )
            for case in self._plan.cases
        ]
        return Report(self._plan.symptom, self._plan.calls, results, self._stopped, list(self._failures.dropped_models))


def _reason_to_stop(exchange: Exchange) -> str:
    if has_timed_out(exchange):
        return "A call timed out. " + hint("reply_timeout")
    return endpoint_obstacle(exchange)


def _asked(client: Client, jobs: Iterator[Job], at_once: int) -> Iterator[tuple[Job, Exchange]]:
    """Sends the requests, a few at a time. The first goes alone, so that a wrong key or address costs one call.

    The threads are daemons: a pool would make Ctrl-C wait for the slowest reply.
    """
    done: SimpleQueue[tuple[Job, Exchange] | BaseException] = SimpleQueue()

    def ask(case: Case, new: bool) -> None:
        try:
            done.put(((case, new), client.ask(case.new if new else case.old, case.round.exchange.betas)))
        except BaseException as error:
            done.put(error)

    running, most = 0, 1
    while True:
        for job in islice(jobs, most - running):
            threading.Thread(target=ask, args=job, daemon=True).start()
            running += 1
        if not running:
            return
        if isinstance(answer := done.get(), BaseException):
            raise answer
        running, most = running - 1, at_once
        yield answer
