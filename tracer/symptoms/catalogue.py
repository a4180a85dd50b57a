"""Lists the built-in symptoms, and looks up what each one means.

A symptom is a file in rules/ with an `ENTRY` and a function `find(facts)`, and a line in `SYMPTOMS`. The file is
imported when it is first needed, so a command that needs only the names starts quickly.
"""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Literal

# Within a round, findings come in this order: the request, the reply, the tools, the end.
SYMPTOMS = (
    "id_mismatch",
    "unknown_tool",
    "bad_json",
    "bad_args",
    "leaked_call",
    "no_trigger",
    "ignored_call",
    "bad_result",
    "tool_error",
    "loop",
    "false_claim",
    "no_answer",
    "api_error",
    "host_crash",
)

Trait = Literal[
    "invalid_call",  # the call cannot be run as it was written
    "fixed_by_a_call",  # a new reply that makes the right call shows that the fault is gone
    "after_the_reply",  # it happens once the model has replied, so asking the model again cannot test it
    "survivable",  # the user's code can handle it well, so a replay is worth offering whoever caused it
    "replaces_no_trigger",  # it says more exactly why a round has no call
    "quotes_id",  # its evidence is in a call's id; with none of these three, it is looked for in the arguments
    "quotes_name",
    "quotes_result",
]


@dataclass(frozen=True, slots=True)
class Entry:
    """Describes a symptom in general. A finding adds the cause and the remedy for its own case."""

    title: str
    seen_when: str
    likely_cause: str
    check: str
    traits: tuple[Trait, ...] = ()
    narrows: str = ""  # another symptom, which some of this one's findings have as their `general_symptom`


_RULE_ERROR = Entry(
    title="A rule failed",
    seen_when="A rule raised an exception, so its findings for this conversation are missing.",
    likely_cause="The rule did not expect this conversation.",
    check="Fix the rule that the finding names.",
    traits=("after_the_reply",),
)


def rule(symptom: str) -> ModuleType:
    return import_module(f"calltape.tracer.symptoms.rules.{symptom}")


def entry(symptom: str) -> Entry:
    """Returns the symptom's entry. An unknown name is taken to come from one of the user's own rules."""
    if symptom == "rule_error":
        return _RULE_ERROR
    return rule(symptom).ENTRY if symptom in SYMPTOMS else Entry(symptom, "One of your own rules found it.", "", "")


def narrowing(symptom: str) -> tuple[str, ...]:
    """Returns the symptom, and those whose findings may narrow it down."""
    return symptom, *(each for each in SYMPTOMS if entry(each).narrows == symptom)


def having(trait: Trait) -> tuple[str, ...]:
    """Returns the symptoms that have this trait, in the order of `SYMPTOMS`. It imports every rule."""
    return tuple(symptom for symptom in (*SYMPTOMS, "rule_error") if trait in entry(symptom).traits)
