"""The same calls, or a cycle of them, bring no new result within one turn of the user."""

import json
from collections import defaultdict
from collections.abc import Iterator

from calltape.tracer.model import Conversation, Finding
from calltape.tracer.symptoms.facts import Attempt, Facts, tool_choice
from calltape.tracer.symptoms.settings import Settings
from calltape.tracer.symptoms.wording import named


def find(facts: Facts) -> Iterator[Finding]:
    for turn in facts.turns:
        seen: defaultdict[tuple[str, str, str], dict[int, Attempt]] = defaultdict(dict)
        for a in turn.attempts:
            if a.result and not facts.settings.polls(a.call.name):
                same = seen[a.call.name, json.dumps(a.parsed.value, sort_keys=True), a.result.text]
                same[a.round.number] = a
                if len(same) == facts.settings.loop_repeats:
                    forced = tool_choice(a.round)[0] == "required"
                    what = f"{named(a.call.name)} is called again with the same arguments and the same result."
                    cause = "forced_tool_choice" if forced else "same_call"
                    yield a.finding("loop", "certain", "host" if forced else "model", what, cause=cause)
                    break


def current(conversation: Conversation, settings: Settings | None = None) -> Finding | None:
    """The loop that the conversation is in at its end, for a guard. The last reply's calls need no results yet."""
    facts = Facts(conversation, settings or Settings())
    return next((found for found in find(facts) if facts.turn_of[found.round] is facts.turns[-1]), None)
