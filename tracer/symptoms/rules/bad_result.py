"""What went back for a call is of no use to the model, although the tool did not fail."""

import re
from collections.abc import Iterator
from dataclasses import replace

from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Confidence, Finding, Json, Round, ToolResult
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.problems import Item, check_content, kind_of
from calltape.tracer.symptoms.analysis import context_window
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts
from calltape.tracer.symptoms.analysis.message_format import clipped, named, one_line, shown
from calltape.tracer.symptoms.catalogue import Entry
from calltape.tracer.symptoms.text import phrases
from calltape.tracer.symptoms.text.action_verbs import READING
from calltape.tracer.symptoms.text.did_you_mean import words_of

ENTRY = Entry(
    title="Result of no use to the model",
    seen_when="A result is a coroutine, an object's repr, no text, empty, or so long that it fills the context.",
    likely_cause="Your code does not await the tool, or turns its value into text wrongly.",
    check="Await the tool, and send its value as JSON text of a bounded length.",
    traits=("after_the_reply", "quotes_result"),
    narrows="tool_error",
)
NEVER_RAN = ("not_awaited", "not_iterated")  # causes where the tool's own code did not get to its end
IN_THE_TOOL = ("default_repr", "empty", "fills_context")  # and those that are usually fixed in that code
_READ = 4000  # characters at the start of a result
_AT = r" at 0x[0-9a-fA-F]{4,16}"
_NAME = r"(?:[\w.]|<locals>|<genexpr>|<lambda>){1,200}"
# How Python prints what has no text of its own, by cause. The forms in brackets are JavaScript's, for imported logs.
_REPRS = {
    "not_awaited": rf"<coroutine object {_NAME}{_AT}>|<(?:Task|_?\w{{0,20}}Future)(?: pending|{_AT})[^\n\"]{{0,400}}>"
    r"|\[object Promise\]",
    "not_iterated": rf"<(?:async_)?generator object {_NAME}{_AT}>"
    rf"|<(?:map|filter|zip|\w{{1,20}}iterator|itertools\.\w{{1,20}}) object{_AT}>",
    "default_repr": rf"<{_NAME} object{_AT}>|<function {_NAME}{_AT}>|<bound method {_NAME} of [^\n\"]{{1,300}}>"
    r"|<Response \[\d{3}[ A-Za-z]{0,40}\]>|\[object Object\]",
}
_REPR = re.compile("|".join(f"(?P<{cause}>{form})" for cause, form in _REPRS.items()))
_LONGEST_LABEL = 40  # characters of other text around a repr, as in "The result is: "
_NOTHING = ("", "None", "null", '""', "undefined")
# Words of a name, beside those of a shell. Such a tool gives what other code has printed.
_CODE_TOOLS = {"python", "code", "repl", "eval", "script", "log", "logs", "grep", "inspect", "debug"}
_FILE_TOOLS = {"file", "cat", "grep"}
# Words of a name. These tools change nothing, and yet have nothing to tell.
_SILENT_TOOLS = {"think", "wait", "sleep", "cd", "login", "logout", "authenticate", "validate", "verify", "load"}
# cause: the likely cause, the remedy
_ADVICE = {
    "not_awaited": (
        "{tool} is async or gives a future, and your code sends that without waiting for its value.",
        "Write await before the call to {tool}. In a loop that is not async use asyncio.run(), or a future's result().",
    ),
    "not_iterated": (
        "{tool} gives its items one by one, and your code sends the iterator without reading it.",
        "Collect the items of {tool} with list() or async for, and send those.",
    ),
    "default_repr": (
        "Your code turns an object into text with str(), and its class does not say what it holds.",
        "Have {tool} return a dict of the fields that the model needs, or a response's text, and send that as JSON.",
    ),
    "not_text": (
        "Your code puts the value of {tool} into the message as it is, and the API takes only a string there.",
        "Send json.dumps(result, ensure_ascii=False) as the content.",
    ),
    "output_lost": (
        "Your code loses the value between the tool and the message, as with a missing return in a wrapper.",
        "Send what {tool} returned as the result.",
    ),
    "empty": (
        "{tool} has no return statement on this path, or says nothing when it finds nothing.",
        'Have {tool} return its value, or words such as "nothing was found", so that the model need not guess.',
    ),
    "fills_context": (
        "{tool} returns all that it has, and your code sends it whole.",
        "Have {tool} filter, count or page its data, or cut its result to a few thousand characters.",
    ),
}


def find(facts: Facts) -> Iterator[Finding]:
    answered = {(attempt.round.number, attempt.result): attempt for attempt in facts.attempts}
    for step in facts.conversation.steps:
        refusal = facts.refusals.get(step.number)
        is_refused = bool(refusal and any(problem.kind == "content_type" for problem in refusal.problems))
        for result, content in _sent_in(step):
            if (attempt := answered.get((step.follows or 0, result))) and (
                finding := _of_content(attempt, content, facts, is_refused)
            ):
                yield finding
    too_long = {number: refusal.contents for number, refusal in facts.refusals.items() if refusal.contents}
    for number, contents in (too_long | facts.trimmed).items():
        filling = (each for each in facts.attempts if each.result and each.result == contents.filling_result)
        if attempt := next(filling, None):
            yield _too_long(attempt, facts.rounds[number - 1], contents, is_refused=number in too_long)


def _sent_in(step: Round) -> Iterator[tuple[ToolResult, Json]]:
    """Yields each new result of a request, with its content as it was sent."""
    for message in () if step.resends or step.exchange.cut else step.new_messages:
        if message.results:
            contents = PROVIDERS[step.exchange.api].result_contents(as_dict(message.raw))
            yield from zip(message.results, contents, strict=False)


def _of_content(attempt: Attempt, content: Json, facts: Facts, is_refused: bool) -> Finding | None:
    text, tool = attempt.result.text.strip() if attempt.result else "", named(attempt.call.name)
    if is_refused and any(check_content(Item("", 0, {}), "", content, None)):
        what = f"the result of {tool} is sent as {kind_of(content)}, and not as text."
        return _finding(attempt, "not_text", "certain", what, text)
    failed = attempt.failed
    if failed and not _REPR.fullmatch(failed.text.strip()):
        return None
    if found := _unprintable(text, attempt):
        cause, printed, confidence = found
        finding = _finding(attempt, cause, confidence, f"the model gets {one_line(printed, 100)} from {tool}.", printed)
        # Such a result also reads as a failure. This finding takes the place of that one, which has the same key.
        return replace(finding, general_symptom=ENTRY.narrows, general_cause=failed.cause) if failed else finding
    has_other_parts = any(part.keys().isdisjoint(("text", "json")) for part in as_dicts(content))
    if text not in _NOTHING or has_other_parts or facts.conversation.scope.incomplete:
        return None
    what = f"the result of {tool} is {shown(text) if text else 'empty'}"
    run = attempt.run if attempt.run and attempt.run.capture != "inferred" else None
    if run and run.finished and not run.role and _is_something(run.output):
        what += f", although it returned {clipped(as_text(run.output))}."
        return _finding(attempt, "output_lost", "certain", what, text)
    was_not_run = attempt.parsed.flaw or (not run and attempt.call.name in facts.conversation.scope.functions)
    return (
        _finding(attempt, "empty", "suspected", what + ".", text)
        if _owes_words(attempt, text) and not was_not_run
        else None
    )


def _owes_words(attempt: Attempt, text: str) -> bool:
    """Whether the tool reads, and nothing is neither an empty file nor what its description promises."""
    words, description = set(words_of(attempt.call.name)), attempt.tool.description if attempt.tool else ""
    is_a_file = not text and not words.isdisjoint(_FILE_TOOLS)
    is_documented = phrases.has("endings.documents_nothing", phrases.folded(phrases.ends(description)))
    return attempt.action == READING and words.isdisjoint(_SILENT_TOOLS) and not (is_a_file or is_documented)


def _is_something(output: Json) -> bool:
    """Whether a value has anything to tell. Flags, zeros and empty members have not, and may rightly give no text."""
    if isinstance(output, dict):
        return _is_something(output.get("value", "an object") if "$type" in output else [*output.values()])
    if isinstance(output, list):
        return any(map(_is_something, output))
    return output not in (None, 0, True) and as_text(output).strip() not in _NOTHING


def _unprintable(text: str, attempt: Attempt) -> tuple[str, str, Confidence] | None:
    """Finds a repr that stands where data should. Beside other text or data it may have been meant."""
    start = text[:_READ]
    if not (match := _REPR.search(start)) or _runs_code(attempt):
        return None
    before, after = start[: match.start()].rstrip("\"' "), start[match.end() :].lstrip("\"'")
    is_private = before.rpartition(",")[2].lstrip("{ \"'").startswith("_")  # as is SQLAlchemy's state in `vars(row)`
    is_a_value = start.startswith(("{", "[")) and before.endswith((":", "[", ",")) and after.startswith((",", "]", "}"))
    rest = _REPR.sub("", start).strip("[], \n")
    if len(rest) <= _LONGEST_LABEL or (is_a_value and not is_private):
        is_all = not rest or start.startswith(match[0]) or rest.count(":") == 1 == rest.count("{")
        return match.lastgroup or "", match[0], "certain" if is_all else "suspected"
    return None


def _runs_code(attempt: Attempt) -> bool:
    """Whether the tool runs the model's own code, whose output may be anything."""
    words = words_of(attempt.call.name)
    return phrases.has("actions.runner", " ".join(words)) or not _CODE_TOOLS.isdisjoint(words)


def _too_long(attempt: Attempt, round_: Round, contents: context_window.Contents, *, is_refused: bool) -> Finding:
    fate = "is refused" if is_refused else "is trimmed by the server"
    size = context_window.about(contents.largest_size)
    what = f"the result of {named(attempt.call.name)} takes {size}, and the request of round {round_.number} {fate}."
    finding = _finding(attempt, "fills_context", "certain" if is_refused else "suspected", what)
    if context_window.is_local(round_):
        finding.remedy += " " + context_window.LARGER_CONTEXT
    return finding


def _finding(attempt: Attempt, cause: str, confidence: Confidence, what: str, evidence: str = "") -> Finding:
    likely_cause, remedy = (text.format(tool=named(attempt.call.name)) for text in _ADVICE[cause])
    return attempt.finding(
        "bad_result",
        confidence,
        "host",
        what,
        cause=cause,
        likely_cause=likely_cause,
        remedy=remedy,
        evidence=evidence,
        expected="the tool's value, as text",
    )
