"""A call was written as text."""

import re
from collections.abc import Iterator

from calltape.tracer.model import Finding
from calltape.tracer.symptoms.facts import Facts, finding

_NAMED = re.compile(r'"name": ?"([\w.-]{1,80})",\s{0,20}"(?:arguments|parameters)"')


def find(facts: Facts) -> Iterator[Finding]:
    for this in facts.rounds:
        said = this.reply.message
        if said and not said.calls and (m := _NAMED.search(said.text)) and m[1] in facts.offered(this):
            what = "a call is written as text."
            yield finding("leaked_call", "suspected", "provider", this, what, cause="json", tool=m[1], evidence=m[0])
