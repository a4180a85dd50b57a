"""A call names a tool that was not offered, or one for which the program has no function."""

import re
from collections.abc import Iterator

from calltape.tracer.jsontext import as_dict, as_list, as_text
from calltape.tracer.model import INSTRUCTIONS, Finding, Json, Round, Side
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, is_whole
from calltape.tracer.symptoms.analysis.message_format import listed, named, shown
from calltape.tracer.symptoms.analysis.stream_pieces import pieces_of
from calltape.tracer.symptoms.catalogue import Entry
from calltape.tracer.symptoms.text import phrases
from calltape.tracer.symptoms.text.did_you_mean import nearest
from calltape.tracer.unicode_escapes import readable

ENTRY = Entry(
    title="Unknown tool",
    seen_when="The model calls a tool that was not offered, or that has no function in your code.",
    likely_cause="The tool's name differs between the prompt, its definition and your code.",
    check="Use the same name in the prompt, the definition and your code.",
    traits=("invalid_call", "fixed_by_a_call", "survivable", "quotes_name"),
)
_SURVIVE = "Answer a call to an unknown tool with an error that lists the real ones."
_LIST_THEM = "List the real tools in the error that your code sends."
_TEMPLATE = re.compile(
    r"<[|｜/]|[|｜]>|<(?:tool_call|arg_key|function)|^functions\.\S+:\d+$"
)  # tokens of chat templates


def find(facts: Facts) -> Iterator[Finding]:
    once_offered: set[str] = set()
    for round_ in facts.rounds:
        for attempt in facts.attempts_of[round_.number] if is_whole(round_) else ():
            if attempt.call.kind in ("provider", "builtin"):
                continue
            echo = facts.echo(attempt) if attempt.tool else None
            if echo and attempt.call.name * 2 in echo.name:
                yield _name_changed(attempt, echo.name, "doubled_by_host")
            elif echo and not echo.name:
                yield _name_changed(attempt, echo.name, "blanked_by_host")
            elif attempt.tool:
                yield from _without_function(attempt, facts)
            elif _lists_all(round_, attempt.call.name) and not facts.conversation.scope.incomplete:
                yield _not_offered(attempt, withdrawn=attempt.call.name in once_offered)
        if not round_.follows or round_.tools is not facts.rounds[round_.follows - 1].tools:
            once_offered.update(facts.offered(round_))


def _lists_all(round_: Round, called: str) -> bool:
    """Logs often leave the definitions out, and a history that the recording lacks may have brought tools in.

    Such a history does not account for a name that is nearly that of a known tool.
    """
    if not round_.tools or PROVIDERS[round_.exchange.api].hides_tools(round_.request):
        return False
    return not round_.unseen or bool(nearest(called, [tool.name for tool in round_.tools]))


def _not_offered(attempt: Attempt, withdrawn: bool) -> Finding:
    name, names = attempt.call.name, [tool.name for tool in attempt.round.tools]
    meant = None if withdrawn else nearest(name, names)
    offer = f"the nearest is {named(meant)}" if meant else f"the tools are {listed([named(name) for name in names])}"
    side: Side = "model"
    cause = general_cause = "withdrawn" if withdrawn else "not_offered"
    if withdrawn:
        likely_cause = "An earlier round offered it, and the model still sees it in the history."
        remedy = "Keep offering the tool, or tell the model that it is gone."
    elif member := _wrapped_calls(attempt, names):
        cause, likely_cause = "parallel_wrapper", "The model wraps several calls in a tool that it knows from training."
        remedy = f"Have your code unpack {named(member)}, run each call in it, and send their outputs as one result."
        if attempt.round.request.get("parallel_tool_calls") is not False:
            remedy += " Or set parallel_tool_calls=False."
    elif not name or _TEMPLATE.search(name):
        cause, side = "garbled_by_server", "provider"
        likely_cause = "The server's tool parser lost the name, or left some of the chat template in it."
        remedy = "Update the server, and check its tool parser for this model. Until then, clean the name in your code."
    else:
        likely_cause, remedy = _of_a_wrong_name(attempt, meant)
    lists_the_tools = attempt.result and any(each in attempt.result.text.replace(name, "") for each in names)
    return attempt.finding(
        "unknown_tool",
        "suspected" if attempt.round.unseen else "certain",
        side,
        f"the model calls {shown(name)}, which was not offered; {offer}.",
        cause=cause,
        general_cause=general_cause,
        likely_cause=likely_cause,
        remedy=remedy
        if lists_the_tools or cause == "parallel_wrapper"
        else f"{remedy} {_LIST_THEM if attempt.result else _SURVIVE}",
        evidence=name,
        expected=meant or listed(names, "or"),
    )


def _wrapped_calls(attempt: Attempt, names: list[str]) -> str:
    """Names the argument that is a list of calls to offered tools, if there is one."""

    def is_a_call(entry: Json) -> bool:
        return any(as_text(value).removeprefix("functions.") in names for value in as_dict(entry).values())

    arguments = as_dict(attempt.parsed.value).items()
    return next((member for member, value in arguments if as_list(value) and all(map(is_a_call, value))), "")


def _of_a_wrong_name(attempt: Attempt, meant: str | None) -> tuple[str, str]:
    round_, name = attempt.round, attempt.call.name
    prompts = (message.text for message in round_.messages[:2] if message.role in INSTRUCTIONS)
    if any(name in text for text in (round_.system, *prompts)):
        fix = f"Write {named(meant)} in the prompt" if meant else "Take that name out of the prompt"
        return f"The prompt names {named(name)}, and the definitions do not.", f"{fix}, or offer a tool of that name."
    if meant:
        return (
            "The model guessed at the name, which the prompt does not have.",
            f"Have your code take {named(name)} for {named(meant)}, or name the tool as the model expects.",
        )
    return (
        "The model wants a tool for this, finds none, and makes one up.",
        f"Offer a tool such as {named(name)}, or say in the prompt what to do without one.",
    )


def _name_changed(attempt: Attempt, name: str, cause: str) -> Finding:
    names = [piece.name for piece in pieces_of(attempt.round)]
    calls = sum(call.name == attempt.call.name for call in attempt.round.calls)
    remedy = "Take the name from the first chunk that has one, and join only the arguments."
    if not names:
        likely_cause, remedy = "Your code rebuilds the call wrongly.", "Send the reply back as it came."
    elif not name:
        likely_cause = "Only the first chunk of a call has its name, and your code keeps that of a later one."
    elif names.count(attempt.call.name) > calls:
        likely_cause = "This server repeats the name in later chunks, and your code joins the pieces."
    elif calls > 1:
        likely_cause = f"The reply calls {named(attempt.call.name)} {calls} times, and your code joins those into one."
        remedy = "Start a new call whenever a chunk brings a new index or a new id."
    else:
        likely_cause = "The stream has the name once, and your code both sets it and appends it."
    return attempt.finding(
        "unknown_tool",
        "certain",
        "host",
        f"the model calls {named(attempt.call.name)}, and your code sends the call back as {shown(name)}.",
        cause=cause,
        likely_cause=likely_cause,
        remedy=remedy,
        evidence=name,
        expected=attempt.call.name,
    )


def _without_function(attempt: Attempt, facts: Facts) -> Iterator[Finding]:
    """Finds an offered tool with no function. Only the program's own error proves it: not all tools are wrapped."""
    name, scope = attempt.call.name, facts.conversation.scope
    if attempt.run and attempt.run.capture != "inferred":
        return
    crash = scope.error if attempt.round is facts.rounds[-1] and not attempt.result else None
    answer = readable(attempt.result.text)[:300] if attempt.result else ""
    said = f"{crash.type}: {crash.message}" if crash else answer
    no_function = phrases.pattern("failure.no_function")  # its phrases have @ for the tool's name
    if name not in said or not no_function.search(phrases.folded(said).replace(name.lower(), "@")):
        return
    meant = nearest(name, (function for function in scope.functions if function != name))
    yield attempt.finding(
        "unknown_tool",
        "certain" if crash else "suspected",
        "host",
        f"{named(name)} was offered, but your code has no function for it: {shown(said)}.",
        cause="no_function",
        likely_cause="The name differs between the definition and your code, or the function was never added.",
        remedy=f"Register {named(meant) if meant else 'a function'} under the name {shown(name)}, or stop offering it.",
        evidence=name,
        expected=meant or "",
    )
