"""Proves that each sound call is run once, with its own arguments, and that an invalid one is run only if repaired."""

from calltape.replay.plan.tape_matcher import misfit
from calltape.replay.verdict.evidence import Call, Evidence
from calltape.replay.verdict.notation import Mask, leaves_of, parsed, spaced, words_of
from calltape.tracer.hints import hint
from calltape.tracer.jsontext import as_dict, as_list, as_text
from calltape.tracer.model import Json, ToolRun
from calltape.tracer.redaction import json_escapes
from calltape.tracer.symptoms.analysis.json_arguments import parse
from calltape.tracer.symptoms.analysis.schema_check import violations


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
    schema = _schema(call, run)
    declared = _received(call, run).items()
    received = {name: _untagged(value) for name, value in declared if name in as_dict(schema.get("properties"))}
    said = {*words_of(mask(json_escapes.all_undone(call.asked.arguments)).casefold())}
    required = {name: _words(received.get(name), mask).split() for name in as_list(schema.get("required"))}
    is_grounded = all(said.issuperset(words or words_of(name.casefold())) for name, words in required.items())
    return is_grounded and not violations(received, schema, masked=True)


def is_beyond_repair(arguments: str) -> bool:
    """Whether arguments are cut off inside a value, of which the rest can only be guessed."""
    broken = parse(arguments)
    return broken.flaw == "cut_off" and ("Unterminated" in broken.detail or arguments[-1].isdigit())


def _lacked_a_run(case: Evidence, call: Call) -> bool:
    """Whether a fault kept the recording from running a call rightly. If not, its recorded outcome still stands."""
    if not (run := call.then.run):
        return any(finding.round == call.round.number for finding in case.faults)
    did_not_bind = misfit(case.recorded.scope.functions.get(run.name), run.input)
    return bool(run.error and (did_not_bind or _lost_arguments(call, run, case.exact.masked)))


def _usually_lost(case: Evidence, tool: str) -> list[set[str]]:
    """Names the arguments that the program changed beyond recognition in runs that worked, as it may do again."""
    worked = ((call, run) for call in case.calls for run in call.then.successes if run.name == tool)
    return [_lost_arguments(call, run, case.exact.masked) for call, run in worked]


def _lost_arguments(call: Call, run: ToolRun, mask: Mask) -> set[str]:
    """Names the call's valid arguments that the run did not get. They may be renamed, converted or added to."""
    received, schema, text = _received(call, run), _schema(call, run), call.asked.arguments
    if unparsed := {name for name in as_dict(schema.get("properties")) if received.get(name) == text}:
        return unparsed
    if (given := _given(call)) is None:
        # In broken JSON each word must be a name, or have arrived.
        known = as_text([run.input, *as_dict(schema.get("properties"))])
        said, arrived = ({*words_of(mask(json_escapes.all_undone(each)))} for each in (text, known))
        return {text} if is_beyond_repair(text) or said - arrived else set()

    def has_arrived(name: str) -> bool:
        wanted = _words(given[name], mask)
        if name in received:
            return _words(received[name], mask).startswith(wanted)
        return wanted in _words(run.input, mask)

    invalid = {violation.steps[0] for violation in violations(given, schema, masked=True) if violation.steps}
    return {name for name in given.keys() - invalid if _words(given[name], mask).strip() and not has_arrived(name)}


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


def _words(value: Json, mask: Mask) -> str:
    return spaced(tuple(word for words in leaves_of(value, mask).values() for word in words)).casefold()
