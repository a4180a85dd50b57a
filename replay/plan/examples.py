"""Finds in the store what a tool's results look like, where the conversation itself does not show it."""

import itertools
from contextlib import suppress

from calltape.replay.plan.placeholder_values import FIRST_NUMBER, best_model, placeholder_like
from calltape.tracer.errors import StoreError
from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Conversation, Json, Recording
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.reports.retrieval import masked_recordings
from calltape.tracer.store import queries
from calltape.tracer.store.queries import Filter

_SEARCHED = 20  # conversations for each tool, the newest first
_DIAGNOSED = 200  # at most, of the newest that wait for it: only diagnosed ones are found by tool
_LARGEST = 20_000  # bytes of an example, which an exported test holds


def examples_for(diagnoser: Diagnoser, conversation: Conversation) -> dict[str, Json]:
    """Gives a placeholder for each tool of a faulty conversation that has no result in it and has one elsewhere."""
    offered = {tool.name for round_ in conversation.rounds for tool in round_.tools}
    named = {call.name for round_ in conversation.rounds for call in round_.calls}
    named |= {finding.expected for finding in conversation.findings}  # the tool that a wrong name was meant for
    examples = {}
    for name in sorted(offered & named) if conversation.findings else ():
        own = best_model(run for run in conversation.recording.runs if run.name == name)
        if own and own.output:
            continue
        with suppress(StoreError):  # a store that may only be read shows what was diagnosed before
            diagnoser.refresh(limit=_DIAGNOSED)
        ids = queries.ids(diagnoser.store, Filter(tool=name), limit=_SEARCHED)
        found = masked_recordings(diagnoser.store, ids, diagnoser.redactor)
        others = (each for _, each in found if isinstance(each, Recording))
        runs = (run for other in others for run in other.runs if run.name == name and len(dumps(run.output)) < _LARGEST)
        if model := best_model(runs):
            examples[name] = placeholder_like(model.output, itertools.count(FIRST_NUMBER))
    return examples
