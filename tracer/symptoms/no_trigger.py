"""A tool was needed, and the model answered in prose."""

import re
from collections.abc import Iterator

from calltape.tracer.model import Finding
from calltape.tracer.symptoms.facts import Facts, finding, is_whole, tool_choice

_DENIAL = re.compile(r"don't have (?:access|live)|无法获取")


def find(facts: Facts) -> Iterator[Finding]:
    for this in facts.rounds:
        if (said := this.reply.message) and not said.calls and this.tools and is_whole(this):
            if tool_choice(this)[0] == "required":
                what = "a call was required, and the reply has none."
                yield finding("no_trigger", "certain", "provider", this, what, cause="forced_choice_ignored")
            elif m := _DENIAL.search(said.text):
                what = "the model denies having the data."
                yield finding("no_trigger", "suspected", "model", this, what, cause="denied_ability", evidence=m[0])
