"""Gives a tool call that has no result on the tape a placeholder, so that the program plays on to its next request."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from calltape.replay.child import return_values
from calltape.replay.plan.placeholder_values import FIRST_NUMBER, UNTYPED, best_model, placeholder_like
from calltape.replay.plan.tape_matcher import misfit
from calltape.tracer.jsontext import as_dict
from calltape.tracer.model import Failure, Json, Recording, ToolRun

_MOST_RUNS = 20  # for one call, since a program may retry for ever


class Placeholders:
    def __init__(self, tapes: list[Recording], examples: Mapping[str, Json]) -> None:
        self._runs = [run for tape in tapes for run in tape.runs]
        self._examples, self._numbers = examples, itertools.count(FIRST_NUMBER)
        self._given = Counter[tuple[str, int | None]]()
        self._failed: list[ToolRun] = []

    def served(self, asked: ToolRun, recorded: ToolRun) -> None:
        if recorded.error:
            self._failed.append(replace(recorded, round_id=asked.round_id, input=asked.input))

    def outcome_of(self, asked: ToolRun, function: Callable[..., Any], signature: Json) -> ToolRun | None:
        """Gives a run to stand in for this one. Its id is that of the recorded run which it is modelled on, if any."""
        self._given[asked.round_id, asked.call_index] += 1
        if self._given[asked.round_id, asked.call_index] > _MOST_RUNS:
            return None
        for run in self._failed:  # nothing shows that a retry would go better
            if (run.name, run.round_id, run.input) == (asked.name, asked.round_id, asked.input):
                return run
        if complaint := misfit(signature, asked.input):
            return ToolRun("", asked.name, error=Failure("TypeError", f"{asked.name}() {complaint}", "builtins"))
        model = best_model(run for run in self._runs if run.name == asked.name)
        if model and (model.output or asked.name not in self._examples):
            made = placeholder_like(model.output, self._numbers)
            # A dispatcher may give the whole message that answers its call.
            ids = {key: asked.call_id for key, own in as_dict(model.output).items() if own and own == model.call_id}
            return replace(model, output=made | ids if ids else made)
        if asked.name in self._examples:
            value = placeholder_like(self._examples[asked.name], self._numbers)
        elif asked.kind.endswith("generator"):
            value = placeholder_like(["text"], self._numbers)
        else:
            value = next(return_values.values_of(function, self._numbers), f"{UNTYPED} {next(self._numbers)}")
        return ToolRun("", asked.name, output=value, kind=asked.kind)
