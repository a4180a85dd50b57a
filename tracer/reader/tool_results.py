"""Sets each call beside its run and its result, and each guard's action in its round."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from calltape.tracer.jsontext import dumps, loads_or
from calltape.tracer.model import Action, Failure, HttpCall, Json, Round, ToolCall, ToolResult, ToolRun
from calltape.tracer.providers import server_state


def pair_results(steps: Sequence[Round], http: Sequence[HttpCall] = ()) -> None:
    """Sets `results`: by id, then by name, then by order, so that a mis-addressed result still finds its call.

    A call that is async or still running may get its result in any later round, and has the last one.
    """
    for step in steps:
        step.results = [None] * len(step.calls)
    lasting: dict[str | None, tuple[Round, int]] = {}  # the open ones, by id
    for step in steps:
        if step.follows and ((asked := steps[step.follows - 1]).calls or lasting):
            _pair_with_lasting(asked, step, lasting)
        lasting.update((call.id, (step, index)) for index, call in enumerate(step.calls) if call.is_async and call.id)
    if sent_apart := {result.call_id: result for call in http for result in server_state.results_in(call)}:
        for step in steps:
            step.results = [own or sent_apart.get(call.id) for call, own in zip(step.calls, step.results, strict=True)]


def _pair_with_lasting(asked: Round, step: Round, lasting: dict[str | None, tuple[Round, int]]) -> None:
    others, ours = [], {call.id for call in asked.calls}
    for result in _answers(asked, step):
        if result.call_id in lasting and (result.call_id not in ours or lasting[result.call_id][0] is asked):
            round_, index = lasting[result.call_id] if result.is_running else lasting.pop(result.call_id)
            round_.results[index] = result
        else:
            others.append(result)
    left = _pair(asked, others)
    for index, (call, paired) in enumerate(zip(asked.calls, asked.results, strict=True)):
        if paired and paired.is_running:
            lasting[call.id] = asked, index
        elif paired:
            lasting.pop(call.id, None)
    for result in () if step.resends else left:
        if result.call_id in lasting:  # it follows the result that said that the call is running
            round_, index = lasting[result.call_id]
            round_.results[index] = result
        elif lasting and result.call_id not in ours:
            round_, index = lasting.pop(next(iter(lasting)))
            round_.results[index] = result


def _answers(asked: Round, step: Round) -> list[ToolResult]:
    """Lists the new results, except those for calls of replies that were never recorded."""
    ours = {call.id for call in asked.calls}
    repeated = [call.id for message in step.new_messages for call in message.calls]
    # A program may give the calls ids of its own, so a strange id alone shows nothing.
    renamed = len(repeated) <= len(asked.calls) and ours.isdisjoint(repeated)
    others = set() if renamed else set(repeated) - ours
    others |= {call.id for call in asked.calls if call.kind == "provider"}
    return [result for message in step.new_messages for result in message.results if result.call_id not in others]


def _pair(asked: Round, results: list[ToolResult]) -> list[ToolResult]:
    """Gives the results that find no call."""
    known = {id(result) for result in asked.results}
    results = [result for result in results if id(result) not in known]
    for of_call, of_result in (
        (lambda call: call.id, lambda result: result.call_id),
        (lambda call: call.name, lambda result: result.name),
        (lambda call: None, lambda result: None),
    ):
        waiting: defaultdict[str | None, deque[int]] = defaultdict(deque)
        for index, call in enumerate(asked.calls):
            if asked.results[index] is None and call.kind != "provider":
                waiting[of_call(call)].append(index)
        left = []
        for result in results:
            if queue := waiting.get(of_result(result)):
                asked.results[queue.popleft()] = result
            else:
                left.append(result)
        results = left
    return results


def place(rounds: Sequence[Round], runs: Sequence[ToolRun], actions: Sequence[Action]) -> None:
    """Sets `tool_runs` and `actions`. A call with a result and no recorded run gets an inferred one."""
    if not rounds:
        return  # what a program did before its first request stays in the recording alone
    by_id = {round_.exchange.id: round_ for round_ in rounds}
    by_call: defaultdict[str | None, list[Round]] = defaultdict(list)
    for round_ in rounds:
        for call in round_.calls:
            by_call[call.id].append(round_)
    calls: dict[int, _Calls] = {}
    for run in runs:
        candidates = (run.call_id and by_call.get(run.call_id)) or rounds
        round_ = by_id.get(run.round_id) or _latest(candidates, run.started_at)
        if round_.number not in calls:
            calls[round_.number] = _Calls(round_)
        index = calls[round_.number].take(run)
        call_id = run.call_id if index is None else round_.calls[index].id
        if (run.round_id, run.call_index, run.call_id) != (round_.exchange.id, index, call_id):
            run = replace(run, round_id=round_.exchange.id, call_index=index, call_id=call_id)
        round_.tool_runs.append(run)
    for action in actions:
        (by_id.get(action.round_id) or _latest(rounds, action.started_at)).actions.append(action)
    for round_ in rounds:
        seen = {run.call_index for run in round_.tool_runs}
        for index, result in enumerate(round_.results):
            if result and index not in seen:
                round_.tool_runs.append(_inferred(round_, index, result))


def _latest(rounds: Sequence[Round], moment: int | None) -> Round:
    """The last round that had started by then."""
    if moment is None:
        return rounds[-1]
    return rounds[max(0, bisect_right(rounds, moment, key=lambda round_: round_.exchange.started_at or 0) - 1)]


class _Calls:
    """Hands a round's calls out to its runs: by place, else by id or name, with equal arguments first."""

    def __init__(self, round_: Round) -> None:
        self._calls, self._taken = round_.calls, set[int]()

    @cached_property
    def _waiting(self) -> dict[Hashable, deque[int]]:
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for index, call in enumerate(self._calls):
            given = dumps(_arguments(call), sort_keys=True)
            for mark in (("id", call.id), ("name", call.name)):
                waiting[mark].append(index)
                waiting[mark, given].append(index)
        return waiting

    def take(self, run: ToolRun) -> int | None:
        index = run.call_index
        if index is None or not 0 <= index < len(self._calls):
            index = self._find(run)
        if index is not None:
            self._taken.add(index)
        return index

    def _find(self, run: ToolRun) -> int | None:
        mark = ("id", run.call_id) if run.call_id else ("name", run.name)
        alike = self._waiting.get((mark, dumps(run.input, sort_keys=True)))
        for queue in filter(None, (alike, self._waiting.get(mark))):
            while len(queue) > 1 and queue[0] in self._taken:
                queue.popleft()
            if queue[0] not in self._taken:
                return queue[0]
        # Run again, as when the program retries a tool.
        again = alike or (self._waiting.get(mark) if run.call_id else None)
        return again[0] if again else None


def _arguments(call: ToolCall) -> Json:
    return loads_or(call.arguments or "{}", None)


def _inferred(round_: Round, index: int, result: ToolResult) -> ToolRun:
    call = round_.calls[index]
    error = Failure("error", result.text) if result.is_error else None
    return ToolRun("", call.name, "inferred", call.id, round_.exchange.id, index, _arguments(call), result.text, error)
