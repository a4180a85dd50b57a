"""What each symptom means, for the symptom table. A finding adds the cause and the remedy for its own case."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Entry:
    title: str
    seen_when: str
    likely_cause: str
    check: str


_ENTRIES = {
    "no_trigger": Entry(
        "Tool not called",
        "A tool was needed, and the model answered in prose.",
        "The description does not say when to use the tool.",
        "Add triggers and examples to the description.",
    ),
    "bad_args": Entry(
        "Wrong arguments",
        "The arguments break the tool's schema, or name an undeclared parameter.",
        "The parameters are loosely described.",
        "Give each parameter a description, and an enum or a format.",
    ),
    "id_mismatch": Entry(
        "Result not paired with its call",
        "A result's id is wrong, missing, repeated or orphaned, or the result is out of place.",
        "The host builds or trims the history badly.",
        "Send each result with its call's id, directly after the reply.",
    ),
    "loop": Entry(
        "Calls go round in circles",
        "The same calls, or a cycle of them, bring no new result.",
        "Tools overlap, or tool_choice stays forced.",
        "Say when not to use each tool, and cap the rounds.",
    ),
    "bad_json": Entry(
        "Arguments are not JSON",
        "The arguments are not one JSON object.",
        "A token limit cut them, or the server does not constrain them.",
        "Turn on strict mode, and raise the token limit.",
    ),
    "false_claim": Entry(
        "Claims what it did not do",
        "The reply says that an action was done, and no call did it or the call failed.",
        "The host does not read the calls, or the model invents.",
        "Check that calls are run, and that failures reach the model plainly.",
    ),
    "unknown_tool": Entry(
        "Unknown tool",
        "The name was not offered, or has no function.",
        "Names differ between the prompt, the definitions and the registry.",
        "Use the same name in the prompt, the definition and the registry.",
    ),
    "ignored_call": Entry(
        "Call left unanswered",
        "The host went on without answering a call.",
        "The host reads only the first call, or trusts the finish reason.",
        "Answer every call of every reply.",
    ),
    "leaked_call": Entry(
        "Call written as text",
        "A call stands in the reply's text, where the host does not look for it.",
        "The server has no tool parser for this model.",
        "Set the server's tool parser and chat template.",
    ),
    "tool_error": Entry(
        "Tool failed",
        "A tool raised, or returned a failure.",
        "The arguments were wrong, or the tool or a service behind it failed.",
        "Read the error, and see that the model was told of it.",
    ),
    "api_error": Entry(
        "Provider refused or broke off",
        "The provider answered with an error, also inside a stream.",
        "The request was faulty, or the provider was.",
        "Mend the finding that caused it; retry the rest.",
    ),
    "host_crash": Entry(
        "Host crashed",
        "An exception left the loop.",
        "The host trusts a call's name, its arguments or its tool.",
        "Mend the finding that caused it, and answer failed calls with an error.",
    ),
    "rule_error": Entry(
        "A rule failed",
        "A rule raised, so its findings for this conversation are missing.",
        "The rule did not expect this conversation.",
        "Mend the rule that the finding names.",
    ),
}


def entry(symptom: str) -> Entry:
    """Any other name is taken to come from a rule of the user's."""
    return _ENTRIES.get(symptom) or Entry(symptom, "A rule of this project found it.", "", "")
