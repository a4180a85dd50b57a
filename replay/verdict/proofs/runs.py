"""Proves that each sound call is run once, with its own arguments, and that an invalid one is run only if repaired."""

import re
from itertools import zip_longest

from calltape.replay.plan.tape_matcher import misfit
from calltape.replay.verdict.evidence import Call, Evidence
from calltape.replay.verdict.notation import Mask, parsed, words_of
from calltape.tracer.hints import hint
from calltape.tracer.jsontext import as_dict, as_list, as_text
from calltape.tracer.model import Json, ToolRun
from calltape.tracer.redaction import json_escapes
from calltape.tracer.serialize.values import TAG
from calltape.tracer.symptoms.analysis.json_arguments import parse
from calltape.tracer.symptoms.analysis.schema_check import violations

_EMPTY: tuple[Json, ...] = (None, "", [], {})
_PUNCTUATION = " \n'\"{}"
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")


def doubt_about(case: Evidence, call: Call) -> str:
    """Says what is wrong with the runs of a call that was answered. It is empty if nothing is."""
    run, mask = call.now.run, case.exact.masked
    if not call.is_sound and (not run or run.error):
        return ""
    if not run:
        advice = f'If another function ran, mark it with @tracer.tool(name="{call.asked.name}").'
        return f"Your code answers {call} without running the tool. {advice}"
    if len(call.now.successes) > max(1, len(call.then.successes)):
        return f"Your code runs {call} more than once."
    if case.origin(run) == "tape" and not run.error:
        return ""  # a recorded run is served only for the input that it had
    if case.origin(run) == "placeholder" and run.error:
        return f"Your code cannot run {call}: {run.error.message}."
    if _lost_arguments(call, run, mask).difference(*_usually_lost(case, run.name)):
        return f"Your code runs {call} with other arguments than the model gave. " + hint("allow", run.name)
    if not (call.is_sound or is_repaired(call, run, mask)):
        return f"Your code runs {call} with arguments that are still invalid, or that the model never gave."
    if case.origin(run) == "placeholder" and call.is_sound and not _lacked_a_run(case, call):
        return f"Your code runs {call} in a way that the tape has no result for. " + hint("allow", run.name)
    return ""


def is_repaired(call: Call, run: ToolRun, mask: Mask) -> bool:
    """Whether an invalid call was run with valid arguments, of which no required one is made up."""
    schema, given = _schema(call, run), _given(call)
    declared = as_dict(schema.get("properties"))
    received = {name: _untagged(value) for name, value in _received(call, run).items() if name in declared}
    missing = [name for name in as_list(schema.get("required")) if given is not None and name not in given]
    is_grounded = all(
        any(_is_faithful(v, received.get(name), mask) for v in as_dict(given).values()) for name in missing
    )
    return is_grounded and not violations(received, schema, masked=True)


def is_beyond_repair(arguments: str) -> bool:
    """Whether arguments are cut off inside a value, of which the rest can only be guessed."""
    broken = parse(arguments)
    return broken.flaw == "cut_off" and ("Unterminated" in broken.detail or arguments[-1].isdigit())


def _lacked_a_run(case: Evidence, call: Call) -> bool:
    """Whether a fault kept the recording from running a call rightly. If not, its recorded outcome still stands."""
    if not (run := call.then.run) or not run.finished:
        return any(finding.round == call.round.number for finding in case.faults)
    did_not_bind = misfit(case.recorded.scope.functions.get(run.name), run.input)
    return bool(run.error and (did_not_bind or _lost_arguments(call, run, case.exact.masked)))


def _usually_lost(case: Evidence, tool: str) -> list[set[str]]:
    """Names the arguments that the program changed beyond recognition in runs that worked, as it may do again."""
    worked = ((call, run) for call in case.calls for run in call.then.successes if run.name == tool)
    return [_lost_arguments(call, run, case.exact.masked) for call, run in worked]


def _lost_arguments(call: Call, run: ToolRun, mask: Mask) -> set[str]:
    """Names the call's arguments that the run did not get. They may be renamed, and undeclared ones dropped."""
    received, schema, text = _received(call, run), _schema(call, run), call.asked.arguments
    if (given := _given(call)) is None:
        return set() if _is_read_from(text, received, schema, mask) else {text}
    broken = violations(given, schema, masked=True)
    for *path, name in (violation.steps for violation in broken if violation.cause == "undeclared_parameter"):
        holder: Json = given
        for step in path:
            holder = holder[step]
        holder.pop(name, None)
    # Case and spacing may be put right in an invalid value, and count for nothing in a run that failed on the tape.
    loose = {violation.steps[0] for violation in broken if violation.steps} | (given.keys() if run.error else set())

    def has_arrived(name: str) -> bool:
        places = [received[name]] if name in received else received.values()
        return any(_is_faithful(given[name], got, mask, is_loose=name in loose) for got in places)

    unparsed = {name for name in as_dict(schema.get("properties")) if received.get(name) == text}
    return unparsed | {name for name, value in given.items() if value not in _EMPTY and not has_arrived(name)}


def _is_read_from(broken: str, received: dict[str, Json], schema: dict[str, Json], mask: Mask) -> bool:
    """Whether each word of broken JSON is a name or has arrived, and no text has arrived with its punctuation."""
    declared, text = as_dict(schema.get("properties")), json_escapes.all_undone(broken)
    arrived = words_of(mask(json_escapes.all_undone(as_text([received, *declared]))))
    texts = [value for name, value in received.items() if name in declared and isinstance(value, str)]
    is_clean = all(each == each.strip(_PUNCTUATION) and mask(each) in mask(text) for each in texts)
    return is_clean and not is_beyond_repair(broken) and set(arrived).issuperset(words_of(mask(text)))


def _is_faithful(given: Json, got: Json, mask: Mask, *, is_loose: bool = False) -> bool:
    """Whether a function got a value as the model gave it, or as another type with the same meaning."""
    if isinstance(given, str) and isinstance(got, str):
        return mask(given) == mask(got) or (is_loose and mask(given).strip().casefold() == mask(got).strip().casefold())
    is_parsed_date = as_dict(got).get(TAG) == "datetime"  # it has gained a time of day, or a zone
    given, got = parsed(given), parsed(got)
    if isinstance(given, dict):
        members = ((inner, as_dict(got).get(name)) for name, inner in given.items() if inner not in _EMPTY)
        return all(_is_faithful(*pair, mask, is_loose=is_loose) for pair in members)
    if isinstance(given, list):
        pairs = zip_longest(given, as_list(got))
        return all(_is_faithful(*pair, mask, is_loose=is_loose) for pair in pairs)
    wanted, has = (words_of(mask(_THOUSANDS.sub("", as_text(each))).casefold()) for each in (given, got))
    return wanted == has or (is_parsed_date and wanted[:5] == has[: len(wanted[:5])])


def _given(call: Call) -> dict[str, Json] | None:
    arguments = parse(call.asked.arguments)
    return arguments.meant if arguments.value is None else arguments.value


def _schema(call: Call, run: ToolRun) -> dict[str, Json]:
    return next((as_dict(tool.parameters) for tool in call.round.tools if tool.name == run.name), {})


def _received(call: Call, run: ToolRun) -> dict[str, Json]:
    """Gives a run's arguments by the tool's names. A function may take them all as one dict, object or string."""
    passed, declared = as_dict(run.input), as_dict(_schema(call, run).get("properties"))
    holders = (passed, *(as_dict(parsed(value)) for value in passed.values()))
    return next((holder for holder in holders if holder.keys() & declared.keys()), passed)


def _untagged(value: Json) -> Json:
    value = value if isinstance(value, str) else parsed(value)
    if isinstance(value, dict):
        return {name: _untagged(inner) for name, inner in value.items() if inner is not None}
    return [*map(_untagged, value)] if isinstance(value, list) else value
