"""Says why a tool failed and what to change, from its error, its arguments and what the program did about it."""

import re
from collections import Counter
from itertools import islice
from pathlib import PureWindowsPath

from calltape.tracer.model import ToolRun
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts
from calltape.tracer.symptoms.analysis.failed_results import Failed, was_told
from calltape.tracer.symptoms.analysis.given_values import Given, values_in
from calltape.tracer.symptoms.analysis.message_format import named, one_line, path_of, shown
from calltape.tracer.symptoms.text import phrases
from calltape.tracer.user_code import is_user_code

_FRAME = re.compile(r'^[ |]*File "(?P<file>[^"\n]*)", line (?P<line>\d+)', re.MULTILINE)
_LONGEST_VALUE = 200
_SHORTEST_QUOTE = 3
_MOST_VALUES = 20


class Adviser:
    """Ask it about the calls in their order."""

    def __init__(self, facts: Facts) -> None:
        self._scope, self._given = facts.conversation.scope, Given(facts.conversation)
        self._went_on = {step.follows for step in facts.conversation.steps}
        self._tries = Counter((round_.number, run.call_index) for round_ in facts.rounds for run in round_.tool_runs)

    def for_call(self, attempt: Attempt, failed: Failed) -> tuple[str, str]:
        """Returns the likely cause and the remedy."""
        likely_cause, remedy = self._for_failure(attempt, failed)
        return likely_cause, f"{self._for_handling(attempt, failed)} {remedy}".lstrip()

    def _for_handling(self, attempt: Attempt, failed: Failed) -> str:
        """What to do with an exception that the model never heard of. Empty where the program passed it on."""
        error, tool = attempt.run and attempt.run.error, named(attempt.call.name)
        if not error or failed.cause != "raised" or was_told(failed, attempt.result):
            return ""
        if attempt.result:
            return f"Send the model this error in place of {shown(attempt.result.text, 40)}, which hides it."
        if self._scope.error and (self._scope.error.type, self._scope.error.message) == (error.type, error.message):
            return f"Catch {named(error.type)} where your code runs {tool}, and send it to the model as the result."
        is_dropped = attempt.round.number in self._went_on or self._scope.returned or self._scope.left
        return "Send the model this error as the call's result." if is_dropped else ""

    def _for_failure(self, attempt: Attempt, failed: Failed) -> tuple[str, str]:
        tool, said = named(attempt.call.name), phrases.folded(one_line(failed.text, 400))
        place = _place(attempt.run)
        if phrases.has("failure.signature", said):
            return (
                "The function's parameters differ from those of the definition, or your code passes them wrongly.",
                f"Make the parameters of {tool} match its definition, and pass the parsed arguments to it by name.",
            )
        if phrases.has("failure.slip", said) and (place or not attempt.parsed.value):
            return "The tool's own code has a bug, whatever the model passes.", f"Fix {tool}{place}."
        if phrases.has("failure.passing", said):
            return "A service behind the tool was down, slow or overloaded.", self._for_outage(attempt)
        if phrases.has("failure.unauthorised", said):
            return (
                "The tool's credentials are missing or wrong, or lack a permission.",
                f"Check the credentials that your code gives {tool}, or say in its description which call comes first.",
            )
        path, value = _argument_in(said, attempt)
        if phrases.has("failure.absent", said) and (value or not place):
            return self._for_absent(attempt, path, value)
        if place:
            given = f" when {path} is {shown(value)}" if value else ""
            return f"The tool's code raises{given}.", f"Handle this case in {tool}{place}."
        if path:
            rule = f"State in the description of {path} in {tool} the rule that this error gives."
            return f"The tool refuses this value of {path}.", rule
        return (
            "The tool refused the call, or a service behind it failed.",
            f"If the model could have avoided {shown(one_line(failed.text), 60)}, state the condition"
            f" in the description of {tool}. Otherwise fix the tool.",
        )

    def _for_outage(self, attempt: Attempt) -> str:
        tool, tries = named(attempt.call.name), self._tries[attempt.round.number, attempt.index]
        if tries > 1:
            return f"Your code tried {tries} times, so check the service behind {tool} and its limits."
        return f"Retry inside {tool} if it does not yet, waiting longer each time, and check the service behind it."

    def _for_absent(self, attempt: Attempt, path: str, value: str) -> tuple[str, str]:
        tool = named(attempt.call.name)
        if not attempt.parsed.value:
            return (
                "Something that the tool needs is missing.",
                f"Check the files, records and settings that {tool} reads.",
            )
        if not value:
            return (
                "What the call asks for does not exist, or not under that name.",
                f"Say in the description of {tool} where its values come from, and have its error list valid ones.",
            )
        self._given.advance_to(attempt.round.number)
        if self._given.lacks(value):
            return (
                f"The model guessed {shown(value)}, which is nowhere in the conversation.",
                f"Say in the description of {path} where its value comes from, and have {tool} list some valid ones.",
            )
        return (
            f"{tool} does not know {shown(value)}: it is gone, or is spelt otherwise there.",
            f"Say in the description of {path} which form it takes, and have {tool} suggest the nearest matches.",
        )


def for_own_run(run: ToolRun) -> tuple[str, str]:
    """Advises on a run that no call asked for."""
    tool = named(run.name)
    return (
        "Your code ran the tool by itself, with no call.",
        f"Fix {tool}{_place(run)}, or what it is passed.",
    )


def _place(run: ToolRun | None) -> str:
    """The innermost line of the user's code that the tool's exception passed, as the end of a sentence."""
    frames = _FRAME.finditer(run.error.traceback) if run and run.error else ()
    own = [frame for frame in frames if is_user_code(frame["file"])]
    return f", at line {own[-1]['line']} of {one_line(PureWindowsPath(own[-1]['file']).name, 80)}" if own else ""


def _argument_in(said: str, attempt: Attempt) -> tuple[str, str]:
    """The path and the value of an argument whose value the error quotes, or else the path of one that it names."""
    values = list(islice(values_in(attempt.parsed.value), _MOST_VALUES))
    for steps, value in values:
        if _SHORTEST_QUOTE <= len(value.encode(errors="replace")) <= _LONGEST_VALUE and _holds(said, value):
            return shown(path_of(steps)), value
    return next(((shown(path_of(steps)), "") for steps, _ in values if _holds(said, f"'{steps[-1]}'")), ("", ""))


def _holds(said: str, words: str) -> bool:
    start = said.find(folded := phrases.folded(words))
    around = said[max(0, start - 1) : start] + said[start + len(folded) :][:1]
    return start >= 0 and not any(sign.isascii() and sign.isalnum() for sign in around)
