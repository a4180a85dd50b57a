"""Turns a conversation into a pytest file and its tape. It runs nothing, and writes no test that could never pass.

Recorded text enters the source only as a string literal.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from calltape.replay.plan import inputs
from calltape.replay.plan.headers import Headers, checked, variable_for
from calltape.replay.plan.inputs import Source
from calltape.replay.plan.preconditions import explanation, preconditions_of
from calltape.replay.plan.target import Function, target_of
from calltape.replay.process import command_line
from calltape.replay.process.job import Target
from calltape.replay.runner import Names, listed
from calltape.replay.verdict.evidence import FAILED_CALL, INVENTED
from calltape.replay.verdict.failure_reports import reports_failure
from calltape.replay.verdict.proofs.requests import causes_of
from calltape.replay.verdict.proofs.runs import is_beyond_repair
from calltape.tracer.capture import interpreters
from calltape.tracer.errors import InputError
from calltape.tracer.files import tape
from calltape.tracer.hints import hint
from calltape.tracer.model import Conversation, Entry, Finding, Json, Recording, Round
from calltape.tracer.reader.conversation import read
from calltape.tracer.redaction import masking
from calltape.tracer.redaction.redactor import Redactor
from calltape.tracer.serialize.injected import declared_by, without_injected
from calltape.tracer.symptoms.analysis.json_arguments import parse
from calltape.tracer.symptoms.engine import Rules
from calltape.tracer.symptoms.rules.no_answer import is_cured_by_asking_again
from calltape.tracer.user_code import is_installed

_LISTED = 5  # findings in the docstring
_WIDTH = 110
_SOURCE = '''\
"""Replays a recorded conversation against today's code: offline, with no key and no store."""

{imports}from pathlib import Path

from calltape import replay

HERE = Path(__file__).parent


def test_{claim}():
    """{about}"""
    result = replay.run(
{arguments}
    )
    assert result.verdict == "{verdict}", str(result)
'''


@dataclass(frozen=True)
class RegressionTest:
    source: str
    tapes: dict[str, str]  # by file name, to be saved beside the source
    verdict: str  # the one with which it passes


def as_test(
    tape: Source,
    entry: Function = "",
    *,
    command: Sequence[str] = (),
    name: str | os.PathLike[str] = "test_replay.py",
    allow: Names = (),
    allow_io: Names = (),
    ignore: Names = (),
    ignore_text: Names = (),
    sandbox: bool | None = None,
    headers: Headers = (),
    companions: Iterable[Source] = (),
) -> RegressionTest:
    """Makes a test that passes once the conversation's faults are fixed, or for as long as it stays healthy.

    `name` is where the source will be saved, from the folder that your code runs in. The rest is as for `run`.
    Of `headers` the test has only the names, and takes each value from an environment variable.
    Raises `CalltapeError` where no change to your code could make it pass.
    """
    rules, allowed = Rules.load(), listed(allow)
    recorded = inputs.diagnosed(tape, rules)
    target = target_of(recorded.recording, entry, listed(command), from_outside=True)
    refuse_hopeless(recorded, allowed)
    redactor, muted = masking.project_redactor(), [finding.key for finding in recorded.findings if finding.muted]
    recordings = [recorded.recording, *(inputs.diagnosed(other, rules).recording for other in companions)]
    shown = inputs.diagnosed(masking.masked(recorded.recording, redactor), rules, muted)
    faults = [finding for finding in shown.findings if not finding.muted]
    options = {
        "ignore_prompt": True,
        "sandbox": sandbox,
        "allow": allowed,
        "allow_io": listed(allow_io),
        "ignore": listed(ignore),
        "ignore_text": listed(ignore_text),
        "muted": [finding.key for finding in shown.findings if finding.muted],
        "examples": recorded.examples,
        "headers": checked(headers),
    }
    tapes, arguments = tapes_and_arguments(recordings, target, Path(target.cwd, name), options)
    symptom = re.sub(r"[^a-z0-9]+", "_", faults[0].symptom.lower()) if faults else ""
    verdict = "fixed" if faults else "passed"
    source = _SOURCE.format(
        imports="import os\n" * bool(options["headers"]),
        claim=f"the_{symptom}_is_fixed" if faults else "the_conversation_still_works",
        about=_about(shown, faults, redactor),
        arguments="\n".join(f"        {argument}," for argument in arguments),
        verdict=verdict,
    )
    return RegressionTest(source, tapes, verdict)


def tapes_and_arguments(
    recordings: Sequence[Recording], target: Target, path: Path, options: Mapping[str, Json]
) -> tuple[dict[str, str], list[str]]:
    """Gives the masked tapes of a test that is saved at `path`, and the source of the arguments that play them."""
    names = [f"{path.stem}{f'.{number}' if number > 1 else ''}.tape.json" for number in range(1, len(recordings) + 1)]
    variables = [f"{literal(name)}: os.environ[{literal(variable_for(name))}]" for name in options.get("headers", ())]
    options = {option: value for option, value in options.items() if option != "headers"}  # their values are secret
    recordings = [
        recordings[0],
        *(replace(each, scope=replace(each.scope, startup_http=[])) for each in recordings[1:]),
    ]
    arguments = [
        f"HERE / {literal(names[0])}",
        _what_to_run(target),
        f"cwd={_from_here(target.cwd, path.parent)}",
        *_python_path(target, path.parent),
        *(f"{option}={literal(value)}" for option, value in options.items() if value or value is False),
        *[f"headers={{{', '.join(variables)}}}"] * bool(variables),
        *[f"companions=[{', '.join(f'HERE / {literal(other)}' for other in names[1:])}]"] * (len(names) > 1),
    ]
    texts = (_tape_text(masking.masked(recording, masking.project_redactor())) for recording in recordings)
    return dict(zip(names, texts, strict=True)), arguments


def refuse_hopeless(recorded: Conversation, allowed: list[str]) -> None:
    """Raises InputError if every replay would end in `reproduced` or `undecided`."""
    faults = [finding for finding in recorded.findings if not finding.muted]
    start = f"No test was written for {recorded.id[:8]}, as it could never pass. "
    if faults and not any(_can_be_fixed(finding, recorded, allowed) for finding in faults):
        finding = faults[0]
        if finding.symptom == "tool_error" and not finding.caused_by:
            why = f"The failure of {finding.tool} comes from the tape. " + hint("allow", finding.tool)
        else:
            fixer = "a new request to the model" if finding.side == "host" else f"the {finding.side}"
            why = f"Only {fixer} can fix its {finding.symptom}. " + hint("live_model")
        raise InputError(start + why)
    for number, precondition in enumerate(preconditions_of(recorded), 1):
        for tool, need in precondition.needs.items():
            if need == "inferred" and tool not in allowed:
                raise InputError(start + explanation(tool, need, number))


def _can_be_fixed(finding: Finding, recorded: Conversation, allowed: list[str]) -> bool:
    """Whether a change to the user's code alone can fix it, with the prompt and the definitions as they are."""
    if not 0 < finding.round <= len(recorded.steps):
        return finding.side == "host"
    round_ = recorded.steps[finding.round - 1]
    if finding.symptom == "api_error":
        if finding.side == "host":  # a changed request is judged only where the refusal's cause is known
            return bool(causes_of(finding, recorded))
        return round_ is recorded.steps[-1]
    if finding.symptom == "no_answer":
        return is_cured_by_asking_again(finding) and round_ is recorded.steps[-1]
    if finding.cause in ("fills_context", *INVENTED):
        return False
    if finding.symptom == "tool_error" and finding.tool in allowed:
        return True
    if finding.call_index is not None and finding.symptom in FAILED_CALL:
        return _can_be_handled_better(finding, round_, finding.call_index)
    return finding.symptom == "loop" or (finding.side == "host" and finding.cause != "invalid_schema")


def _can_be_handled_better(finding: Finding, round_: Round, index: int) -> bool:
    """Whether a call that was invalid or failed could be told to the model, repaired, or given its own arguments."""
    arguments, run, result = round_.calls[index].arguments, round_.run_of(index), round_.results[index]
    error = run.error if run and run.capture != "inferred" else None
    if finding.symptom != "tool_error":
        return not (result and reports_failure(result) and is_beyond_repair(arguments))
    if not (result and run):
        return True
    return error is not None and (run.input != parse(arguments).value or not reports_failure(result, [error.message]))


def _what_to_run(target: Target) -> str:
    if not target.function:
        paths = {word for word in target.shown if Path(word).is_absolute() and os.path.lexists(word)}
        words = [_portable(word, target) if word in paths else word for word in target.shown]
        return f"command={literal(words)}"
    by_name = target.module not in ("", "__main__") and (
        not target.file or "." in target.module or is_installed(target.file) or target.file.endswith("__init__.py")
    )
    module = target.module if by_name else _relative(target.file, target.cwd)
    return f"entry={literal(f'{module}:{target.function}')}"


def _portable(path: str, target: Target) -> str:
    """Gives a path as any machine has it. A command such as pytest is found again beside the Python that tests."""
    is_program = path == command_line.parse(target.shown).program
    is_beside_python = any(interpreters.is_python(each.name) for each in Path(path).parent.glob("python*"))
    return Path(path).name.removesuffix(".exe") if is_program and is_beside_python else _relative(path, target.cwd)


def _python_path(target: Target, here: Path) -> list[str]:
    """Gives the argument for the project's own folders on the recorded PYTHONPATH. The others are this machine's."""
    project = interpreters.project_around(Path(target.cwd))
    roots = [project, *[Path.cwd()] * project.is_relative_to(Path.cwd())]
    own = [each for each in target.python_path if any(map(Path(each).is_relative_to, roots)) and not is_installed(each)]
    return [f"python_path=[{', '.join(_from_here(folder, here) for folder in own)}]"] if own else []


def _relative(path: str | Path, start: str | Path) -> str:
    return PurePath(os.path.relpath(path, start)).as_posix()


def _from_here(folder: str, here: Path) -> str:
    way = _relative(Path(folder).resolve(), here.resolve())
    return "HERE" if way == "." else f"HERE / {literal(way)}"


def literal(value: Json) -> str:
    """Writes a Python literal in double quotes, with Chinese as Chinese, and anything unprintable as an escape."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(name)}: {literal(inner)}' for name, inner in value.items())}}}"
    if not isinstance(value, str):
        return repr(value)
    escaped = "".join(json.dumps(c)[1:-1] if c in '"\\' else c if c.isprintable() else ascii(c)[1:-1] for c in value)
    return f'"{escaped}"'


def _about(recorded: Conversation, faults: list[Finding], redactor: Redactor) -> str:
    lines = [f"Asked: {recorded.question}", *[""] * bool(faults)]
    lines += [f"{finding.symptom}, {finding.message}" for finding in faults[:_LISTED]]
    short = [" ".join(redactor.text(line)[: 4 * _WIDTH].replace('"', "'").split()) for line in lines]
    texts = [literal(line if len(line) <= _WIDTH else line[: _WIDTH - 1] + "…")[1:-1] for line in short]
    return "\n".join(f"    {text}" if text else "" for text in texts).strip() + "\n    " * bool(faults)


def _tape_text(recording: Recording) -> str:
    """Writes a tape without this machine's paths, signature and fingerprints: the test says what to run.

    It has no hashes of the code either, so that the test outlives a change inside a tool.
    """
    entry, error = recording.scope.entry, recording.scope.error
    scope = replace(
        recording.scope,
        user_fingerprint="",
        rule_fingerprints=[],
        source_hashes={},
        tool_hashes={},
        entry=Entry(arguments=entry.arguments) if entry and entry.arguments is not None else None,
        error=error and replace(error, traceback=""),
    )
    given = _shareable_inputs(recording)
    runs = [
        replace(run, input=given.get(run.id, run.input), error=run.error and replace(run.error, traceback=""))
        for run in recording.runs
    ]
    return tape.dumps(replace(recording, scope=scope, runs=runs)).decode()


def _shareable_inputs(recording: Recording) -> dict[str, Json]:
    """Gives each run's input by its id, without the injected values that an older recording holds."""
    rounds, given = read(recording).rounds, {}
    declared = {tool.name: declared_by(tool) for round_ in rounds for tool in round_.tools}
    for round_ in rounds:
        for run in round_.tool_runs:
            arguments = None if run.call_index is None else round_.calls[run.call_index].arguments
            if isinstance(run.input, dict):
                given[run.id] = without_injected(run.input, arguments, declared.get(run.name, ()))
    return given
