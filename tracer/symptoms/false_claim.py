"""The reply says that an action was done, and no call did it or the call failed."""

import re
from collections.abc import Iterator

from calltape.tracer.model import Finding
from calltape.tracer.symptoms.facts import Facts, finding

_CLAIM = re.compile(r"I(?:'ve| have) sent|已经?发送")


def find(facts: Facts) -> Iterator[Finding]:
    for this in facts.rounds:
        m = _CLAIM.search(this.reply.message.text) if this.reply.message else None
        if m and all(attempt.failed for attempt in facts.turn_of[this.number].attempts):
            what = "the reply claims an action that no call did."
            yield finding("false_claim", "suspected", "model", this, what, cause="no_call", evidence=m[0])
