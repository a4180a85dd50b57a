"""Gives a round what the server holds for it, as far as the earlier rounds of the recording show that."""

from collections.abc import Sequence

from calltape.tracer.model import Round
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.reader.lineage import is_held


def inherit(steps: Sequence[Round]) -> None:
    """Adds to `tools` and `system` in the rounds whose history the server holds. The rounds must be linked."""
    for step in steps:
        if not (step.follows and is_held(step)):
            continue
        provider, before = PROVIDERS[step.exchange.api], steps[step.follows - 1]
        left_out = set(provider.HISTORY_RULES.inherited) - step.request.keys()
        if provider.SYSTEM in left_out:
            step.system = before.system
        if left_out.issuperset(provider.TOOL_MEMBERS):
            step.tools = before.tools + step.tools
