"""How a fork ended. It is stored with the fork, so that it can be told at any later time."""

from dataclasses import dataclass
from typing import Literal

import msgspec

from calltape.tracer.model import Scope

Stop = Literal["answered", "unrecorded_call", "max_calls", "error", "interrupted"]


@dataclass(frozen=True, slots=True)
class Ending:
    stop: Stop
    message: str
    unanswered: tuple[str, ...] = ()  # the tools whose calls had no result

    def keep_in(self, scope: Scope) -> None:
        scope.fork_ending = {"stop": self.stop, "message": self.message, "unanswered": list(self.unanswered)}


def ending_of(scope: Scope) -> Ending | None:
    """Gives None for a conversation that is no fork, or does not say how it ended."""
    try:
        return msgspec.convert(scope.fork_ending, Ending)
    except msgspec.ValidationError:
        return None
