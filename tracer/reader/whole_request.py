"""Gives a request the members that it left out because the server held them, such as a thread's tools."""

from collections.abc import Sequence

from calltape.tracer.model import Json, Round
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.reader.lineage import is_held


def with_inherited(steps: Sequence[Round], round_: Round) -> dict[str, Json]:
    """Copies the round's request, and adds each such member from the latest earlier round that sent it."""
    request, names = dict(round_.request), PROVIDERS[round_.exchange.api].HISTORY_RULES.inherited
    while names and round_.follows and is_held(round_):
        round_ = steps[round_.follows - 1]
        request |= {name: round_.request[name] for name in names if name in round_.request and name not in request}
    return request
