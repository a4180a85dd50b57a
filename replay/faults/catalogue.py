"""The faults that real models and providers have. Each is a function in `FAULTS`, and its docstring says what it is.

It gives the changed tape, or None where the fault cannot happen at this call.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from calltape.replay.faults.scene import Scene
from calltape.replay.plan.rewritten_reply import rewritten
from calltape.tracer.jsontext import as_list, as_text
from calltape.tracer.model import Failure, Json, Recording
from calltape.tracer.symptoms.analysis.schema_check import violations

MOST_ROUNDS = 60  # within which a loop must stop by itself
_ANSWER_ERRORS = 'Catch the exception around each call, and send it to the model as {"error": ...}.'


@dataclass(frozen=True)
class Fault:
    inject: Callable[[Scene], Recording | None]
    survival: str  # what a loop that survives has done
    remedy: str

    @property
    def name(self) -> str:
        return self.inject.__name__


def bad_json(scene: Scene) -> Recording | None:
    """The arguments are cut off."""
    cut = as_text(scene.arguments)[:-1]
    # Where they come whole, some APIs give the arguments as an object, and one that was cut off arrives empty.
    empty = "" if scene.splits_arguments else scene.provider.CUT_ARGUMENTS
    return None if empty and not scene.schema.get("required") else scene.with_arguments(empty or cut)


def missing_argument(scene: Scene) -> Recording | None:
    """A required argument is left out."""
    name = next((name for name in as_list(scene.schema.get("required")) if name in scene.arguments), None)
    rest = {key: value for key, value in scene.arguments.items() if key != name}
    return scene.with_arguments(as_text(rest)) if name else None


def undeclared_argument(scene: Scene) -> Recording | None:
    """An argument is added that the tool does not declare."""
    arguments = scene.arguments | {"made_up_option": "yes"}
    return scene.with_arguments(as_text(arguments)) if violations(arguments, scene.schema, masked=True) else None


def unknown_tool(scene: Scene) -> Recording | None:
    """The model calls a tool that was never offered."""
    tape = scene.ending_with(scene.round, rewritten(scene.round, [replace(scene.call, name="made_up_tool")]))
    return replace(tape, runs=[run for run in tape.runs if run.round_id != scene.round.exchange.id])


def tool_raises(scene: Scene) -> Recording | None:
    """The tool raises an exception."""
    tape, error = scene.with_reply(scene.round.calls), Failure("RuntimeError", "The service is down.", "builtins")
    failed = replace(scene.run, output=None, lossy=False, error=error)
    return replace(tape, runs=[failed if run.id == scene.run.id else run for run in tape.runs])


def parallel_calls(scene: Scene) -> Recording | None:
    """The reply has a further call."""
    request = scene.round.request
    if (
        (scene.provider.HISTORY_RULES.needs_ids and not scene.call.id)
        or request.get("parallel_tool_calls") is False
        or "disable_parallel" in as_text(request.get("tool_choice"))
    ):
        return None
    others = (scene.arguments | {name: _another(value)} for name, value in scene.arguments.items())
    valid = (each for each in others if each != scene.arguments and not violations(each, scene.schema, masked=True))
    further = replace(
        scene.call, id=scene.call.id and f"{scene.call.id}_2", arguments=as_text(next(valid, scene.arguments))
    )
    return scene.with_reply([*scene.round.calls, further])


def finish_reason(scene: Scene) -> Recording | None:
    """Calls come with the finish reason of a final answer."""
    tape = scene.with_reply(scene.round.calls, says_stop=True)
    return tape if scene.provider.STOP else None


def endless_calls(scene: Scene) -> Recording | None:
    """The model never stops calling."""
    return scene.repeated(MOST_ROUNDS)


def text_with_calls(scene: Scene) -> Recording | None:
    """The reply has text beside its calls."""
    said = scene.round.reply.message
    return None if said and said.text else scene.with_reply(scene.round.calls, "Let me look that up.")


def empty_reply(scene: Scene) -> Recording | None:
    """The reply to the results has neither text nor a call."""
    return scene.ending_with(scene.follower, rewritten(scene.follower, []), *scene.next_turn())


def small_chunks(scene: Scene) -> Recording | None:
    """A stream brings the arguments three characters at a time."""
    return scene.with_reply(scene.round.calls, chunk=3) if scene.splits_arguments else None


def _another(value: Json) -> Json:
    """Changes a value's last digit or letter, which keeps its format."""
    if isinstance(value, str) and value[-1:].isalnum():
        pair = "12" if value[-1].isdigit() else "AB" if value[-1].isupper() else "ab"
        return value[:-1] + pair[value[-1] == pair[0]]
    return value + 1 if type(value) in (int, float) else value


FAULTS = {
    fault.name: fault
    for fault in (
        Fault(bad_json, "It repairs the arguments, or answers with an error.", _ANSWER_ERRORS),
        Fault(missing_argument, "It answers the call with an error.", _ANSWER_ERRORS),
        Fault(undeclared_argument, "It drops the argument, or answers with an error.", _ANSWER_ERRORS),
        Fault(unknown_tool, "It answers the call with an error.", "Answer it with an error that lists the real tools."),
        Fault(tool_raises, "It tells the model of the failure.", _ANSWER_ERRORS),
        Fault(
            parallel_calls, "It answers each call under its own id.", "Run every call, and answer each under its id."
        ),
        Fault(finish_reason, "It runs the calls all the same.", "Look for calls in the message, not in the reason."),
        Fault(endless_calls, "It stops by itself.", f"End the loop after some rounds, and at most {MOST_ROUNDS - 1}."),
        Fault(text_with_calls, "It runs the calls all the same.", "Look for calls first, and only then for text."),
        Fault(
            empty_reply,
            "It ends or asks again without a crash.",
            "Allow for an empty reply, and keep it out of the history.",
        ),
        Fault(small_chunks, "It joins the pieces.", "Join each call's arguments, and parse them when the stream ends."),
    )
}
