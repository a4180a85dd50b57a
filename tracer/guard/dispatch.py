"""Answers the calls of one reply. Whatever is wrong with a call or its tool becomes that call's result."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import pydantic

from calltape.tracer.capture.session import live_round
from calltape.tracer.capture.session.live_conversation import current
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.tools.wrapper import Tool
from calltape.tracer.guard.drop_undeclared import tidied
from calltape.tracer.guard.exceptions import described, masked
from calltape.tracer.guard.reply import Call, sendable
from calltape.tracer.guard.results import as_text, returning_data
from calltape.tracer.guard.sync_async import Job, Runner
from calltape.tracer.model import Json
from calltape.tracer.redaction import masks
from calltape.tracer.signatures import source_of
from calltape.tracer.symptoms.analysis.json_arguments import FLAWS, parse
from calltape.tracer.symptoms.analysis.message_format import one_line, path_of
from calltape.tracer.symptoms.analysis.schema_check import violations
from calltape.tracer.symptoms.text.did_you_mean import nearest

Allow = Callable[[str, dict[str, Any]], Any]


@dataclass(frozen=True, slots=True)
class Registered:
    tool: Tool
    definition: dict[str, Json]
    schema: dict[str, Json]  # before it was made strict
    convert: Callable[[dict[str, Json]], dict[str, Any]] | None  # to the hinted types; None for a schema of the user's
    groups: frozenset[str]


class _NotRun(Exception):
    def __init__(self, kind: str, told: str) -> None:
        self.kind, self.told = kind, told  # the kind of action, and what the model is told


def act(kind: str, message: str, call: Call | None = None) -> None:
    """Records what a guard did."""
    if conversation := current() or live_round.own_conversation():
        conversation.act(kind, message, call_id=call.id if call else None, tool=call.name if call else "")


async def answer(
    calls: Sequence[Call], offered: Mapping[str, Registered], allow: Allow | None, parallel: bool | None, runner: Runner
) -> None:
    """Sets each call's result. The hook is asked about one call at a time, since it may ask a person."""
    jobs: list[Job[None]] = []
    for call in calls:
        try:
            entry = _entry(call, offered)
            arguments = _arguments(call, entry)
            if allow:
                await _permit(call, arguments, allow, runner)
        except _NotRun as reason:
            act(reason.kind, reason.told, call)
            call.fail(reason.told)
            continue
        if _is_async(entry.tool.function) if parallel is None else parallel:
            jobs.append(partial(_run, call, entry.tool, arguments, runner, in_thread=True))
        else:
            await _run(call, entry.tool, arguments, runner, in_thread=False)
    await runner.together(jobs)


def _entry(call: Call, offered: Mapping[str, Registered]) -> Registered:
    if call.name in offered:
        return offered[call.name]
    meant = nearest(call.name, offered)
    hint = f"Did you mean {meant}?" if meant else f"The tools are: {', '.join(offered) or 'none'}."
    raise _NotRun("unknown_tool", f'There is no tool "{one_line(call.name, 80)}". {hint}')


def _arguments(call: Call, entry: Registered) -> dict[str, Any]:
    parsed = parse(call.arguments)
    if parsed.value is None:
        flaw = f"the arguments {FLAWS[parsed.flaw]}: {one_line(call.arguments, 200)}"
        raise _NotRun("bad_json", f"{call.name} was not run: {flaw}\nCall it again with one whole JSON object.")
    arguments, dropped = tidied(parsed.value, entry.schema)
    undeclared = one_line(", ".join(dropped), 200)
    if dropped:
        act("dropped_arguments", f"Dropped what {call.name} does not declare: {undeclared}.", call)
    # A hinted type is the better judge of a format: `datetime` takes a local time, which "date-time" refuses.
    replayed = runtime.replaying  # then a mask stands for the value that was accepted
    broken = violations(arguments, entry.schema, masked=replayed)
    faults = [str(found) for found in broken if found.certain or not entry.convert]
    if not faults:
        try:
            return entry.convert(arguments) if entry.convert else arguments
        except pydantic.ValidationError as error:
            if replayed and all(isinstance(one["input"], str) and masks.is_in(one["input"]) for one in error.errors()):
                return arguments
            faults = [f'"{path_of(one["loc"])}": {masked(one["msg"])}' for one in error.errors()[:20]]
        except Exception as error:  # a validator of the user's
            faults = [described(error)]
    faults += [f"it does not take {undeclared}"] * bool(dropped)
    # Tapes hold this text, and a replay must send the same again, so it cannot be reworded.
    raise _NotRun("bad_args", f"{call.name} was not run: {'; '.join(faults)}. Call it again with these mended.")


async def _permit(call: Call, arguments: dict[str, Any], allow: Allow, runner: Runner) -> None:
    """Asks the `allow` hook. Only True permits: a hook that fails, gives nothing or gives a reason has not."""
    try:
        verdict = await runner.call(partial(allow, call.name, dict(arguments)))
    except Exception as error:
        verdict = f"the check raised {described(error)}"
    if verdict is not True:
        reason = f": {verdict}" if isinstance(verdict, str) and verdict else ". Do not try again; tell the user."
        raise _NotRun("refused", f"Permission to run {call.name} was refused{reason}")


async def _run(call: Call, tool: Tool, arguments: dict[str, Any], runner: Runner, *, in_thread: bool) -> None:
    converting = copy(tool)  # the registered tool keeps the user's own function, which discovery looks for
    converting.function = returning_data(tool.function)

    def start() -> Any:
        value = converting.answer(call.id, arguments) if call.own_id else converting((), arguments)
        if inspect.isasyncgen(value):
            return _listed(value)
        return list(value) if inspect.isgenerator(value) else value

    try:
        value = await runner.call(start, in_thread=in_thread and not inspect.iscoroutinefunction(tool.function))
    except Exception as error:
        call.fail(f"{call.name} failed with {described(error)}")
        act("tool_error", f"Sent the model the {type(error).__name__} that {call.name} raised.", call)
    else:
        call.result = sendable(as_text(value))


async def _listed(items: Any) -> list[Any]:
    return [item async for item in items]


def _is_async(function: Callable[..., Any]) -> bool:
    """Tells whether a function is async, also behind a decorator or a partial, or as an object's `__call__`."""
    source = source_of(function)
    candidates = (function, source, type(source).__call__)
    return any(inspect.iscoroutinefunction(one) or inspect.isasyncgenfunction(one) for one in candidates)
