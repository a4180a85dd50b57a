"""An exception left the loop, or cost a result. The provider's own errors are `api_error`s."""

import re
from collections.abc import Iterator

from calltape.tracer.model import Failure, Finding, Round
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.symptoms.analysis.facts import Facts
from calltape.tracer.symptoms.analysis.message_format import LONGEST_EVIDENCE, named, one_line, place
from calltape.tracer.symptoms.analysis.unsent_results import caught_in, unsent
from calltape.tracer.symptoms.catalogue import Entry

ENTRY = Entry(
    title="Your code crashed",
    seen_when="An exception ended the loop, or kept a tool's result from the model.",
    likely_cause="Your code assumes that a call's name and arguments are valid, or that its tool never fails.",
    check="Fix the finding that caused it, and answer failed calls with an error.",
    traits=("after_the_reply",),
)
_CLIENTS = ("httpx", "httpx2", "httpcore", "httpcore2", "requests", "urllib3", "aiohttp")
_FRAMEWORKS = ("litellm", "pydantic_ai", "smolagents")  # they wrap a client's error
_SDKS = {package for provider in PROVIDERS.values() for package in provider.VENDOR.packages}
# Not the program's own code. The traceback may be from another machine, so this goes by the path's form.
_LIBRARY = re.compile(
    r'[/\\](?:(?:site|dist)-packages|lib[/\\]python3[.\d]{0,4}t?|Lib|calltape[/\\]tracer)[/\\]|"<frozen '
)
_STOPS = ("KeyboardInterrupt", "SystemExit", "CancelledError", "GeneratorExit")  # someone asked for these


def find(facts: Facts) -> Iterator[Finding]:
    yield from _uncaught(facts)
    yield from _caught(facts)


def _caught(facts: Facts) -> Iterator[Finding]:
    scope = facts.conversation.scope
    handled = set()  # a loop that has gone on after this exception before stops for another reason, such as its cap
    for round_ in facts.rounds[:-1] if scope.error else facts.rounds:
        if not (error := caught_in(round_, scope)) or not _is_crash(error):
            continue
        if not (waiting := unsent(round_, facts)):
            handled.add((error.type, error.traceback))
        elif (error.type, error.traceback) not in handled:
            what = f"your code never sent the result of {named(waiting[0].call.name)}, after it caught {_said(error)}"
            likely_cause = "Your code catches this exception, and drops the call."
            remedy = f"{_fix(error)} Where your code catches it, send it to the model as the call's result."
            yield _finding(error, round_, f"{what.removesuffix('.')}.{_came_from(error)}", likely_cause, remedy)


def _uncaught(facts: Facts) -> Iterator[Finding]:
    error = facts.conversation.scope.error
    if not error or not _is_crash(error):
        return
    last = facts.rounds[-1] if facts.rounds else None
    if (
        last
        and last.reply.error
        and (error.module or error.type).partition(".")[0] in (*_CLIENTS, *_SDKS, *_FRAMEWORKS)
    ):
        return
    likely_cause = f"Your code does not handle this exception.{_came_from(error)}"
    remedy = _fix(error)
    if last and last.calls:
        remedy += " Catch what goes wrong with a call, and send the error to the model as its result."
    yield _finding(error, last, f"the loop ended with {_said(error)}", likely_cause, remedy)


def _is_crash(error: Failure) -> bool:
    """A guard ends a loop as it was set to."""
    return error.type.rpartition(".")[2] not in _STOPS and not error.module.startswith("calltape.tracer.guard")


def _said(error: Failure) -> str:
    return one_line(f"{error.type}: {error.message}".removesuffix(": "))


def _origin(error: Failure) -> str:
    frames = [line.strip() for line in error.traceback.splitlines() if line.lstrip().startswith('File "')]
    own = [frame for frame in frames if not _LIBRARY.search(frame)] or frames
    return one_line(own[-1].removeprefix("File ")) if own else ""


def _came_from(error: Failure) -> str:
    return f" It came from {origin}." if (origin := _origin(error)) else ""


def _fix(error: Failure) -> str:
    if "not JSON serializable" in error.message:
        return "Convert the value before it is sent, as json.dumps(result, default=str) does."
    return f"Fix the code at {_origin(error) or 'the line that raised it'}."


def _finding(error: Failure, round_: Round | None, what: str, likely_cause: str, remedy: str) -> Finding:
    return Finding(
        "host_crash",
        "certain",
        "host",
        round_.number if round_ else 1,
        f"{place(round_.number) if round_ else 'before round 1'}: {what}",
        cause=one_line(error.type.rpartition(".")[2], 80),
        likely_cause=likely_cause,
        remedy=remedy,
        evidence=error.message[:LONGEST_EVIDENCE],
    )
