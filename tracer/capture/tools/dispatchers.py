"""Records a tool that has no function of its own at the function that takes its name and arguments.

A logger or a validator takes those too. So the first run of each such function is only watched, and held back until the
next request shows whose output was sent. Of dispatchers inside one another that is the innermost, which leaves the
program's own handling of errors to run in a replay.
"""

import inspect
import re
import time
from collections.abc import Collection
from types import FunctionType
from typing import Any

from calltape.tracer.capture.session import caught_exceptions, open_calls, recorder
from calltape.tracer.capture.session.live_conversation import LiveConversation, place
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.tool_invocation import Kind, ToolInvocation
from calltape.tracer.capture.tools import code_patch, function_search
from calltape.tracer.capture.tools.call_lifetime import follow
from calltape.tracer.capture.tools.wrapper import Tool, left_behind
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.jsontext import loads_or
from calltape.tracer.reader.sent_outputs import news_in, share_sent

KIND = "dispatcher"
_HELD_IN = "__calltape_dispatcher__"
_NAME = re.compile(r"name|tool|func|fn|action|command|cmd|method|op", re.I)
_ARGUMENTS = re.compile(r"arg|param|input|kw|payload|data|json", re.I)
_CALL = re.compile(r"call$|tool_?use|block$|^(?:tc|tool)$", re.I)


def may_dispatch(function: FunctionType, names: Collection[str]) -> bool:
    """Judges by its parameters' names, or by a tool's name in its code. Only a run can tell for sure."""
    code = function.__code__
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        return False
    own = {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]} - {"self", "cls"}
    takes_keywords = bool(code.co_flags & inspect.CO_VARKEYWORDS)
    if any(map(_CALL.search, own)):
        return True
    if len(own) + takes_keywords < 2:
        return False
    takes_both = any(map(_NAME.search, own)) and (takes_keywords or any(map(_ARGUMENTS.search, own)))
    return takes_both or not texts_in(function).isdisjoint(names)


def texts_in(function: FunctionType) -> set[str]:
    constants = [each for code in function_search.code_within(function.__code__) for each in code.co_consts]
    constants += [inner for each in constants if type(each) in (tuple, frozenset) for inner in each]
    return {each for each in constants if type(each) is str}


class Dispatcher:
    """Takes the calls of a function that may be a dispatcher."""

    def __init__(self, function: FunctionType) -> None:
        self.original, self.via = code_patch.copy_of(function), function_search.via_of(KIND, function)
        self.watched: set[str] = set()  # the tools that it may run
        self.proven: set[str] = set()  # those that it does run
        self.suspect: set[str] = set()  # in a replay, those that it may run in place of what is stood in for
        self.tool = Tool("", self.original, "discovered")
        function_search.originals.add(self.original)
        vars(function)[_HELD_IN] = self
        code_patch.divert(function, self)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        run = None
        if runtime.replaying or open_calls.any_open():
            with suppress_internal_errors("a tool run"):
                run = self._run_of(args, kwargs)
        if run and run.part.name in self.proven and (run.conversation or runtime.replaying):
            return follow(run, run.start(self.original), args, kwargs)
        if run and run.call and not (run.call.taken or runtime.replaying or place.get().tool):
            return follow(_Trial(self, run), self.original, args, kwargs)
        return self.original(*args, **kwargs)

    def _run_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolInvocation | None:
        passed = self.tool.parameters.passed(args, kwargs)
        name, arguments = _call_in(passed, self.watched, self.tool.parameters.surplus(kwargs))
        if not name or place.get().tool == name:
            return None
        is_proven = name in self.proven
        run = ToolInvocation(name, arguments, self.tool.kind, "discovered", on_trial_by=None if is_proven else self)
        run.part.via = runtime.redactor.text(self.via)
        if name in self.suspect and run.call and run.call.taken:
            advice = f'Mark its function with @tracer.tool(name="{name}")'
            raise RuntimeError(f"{self.original.__name__} may be what runs {name}. {advice}")
        if is_proven and run.conversation and run.conversation.recorded:
            run.conversation.note_tool(run.part.name, self.tool.hashes())
        return run

    def __reduce__(self) -> tuple[Any, ...]:
        return left_behind(self.original.__name__)


def of(function: FunctionType) -> Dispatcher | None:
    """Gives the handler of a function, unless that is a tool's own."""
    handler = code_patch.handler_of(function) or Dispatcher(function)
    return handler if isinstance(handler, Dispatcher) else None


def _call_in(passed: dict[str, Any], names: set[str], keywords: dict[str, Any] | None) -> tuple[str, dict[str, Any]]:
    """Finds a tool's name and its arguments among what was passed: side by side, or in the model's call object."""
    holders = [function_search.members_of(value) for value in passed.values()]
    holders += [function_search.members_of(dict.get(holder, "function")) for holder in holders]
    for key, value in passed.items():
        if type(value) is str and value in names:
            others = {other: each for other, each in passed.items() if other != key and type(each) in (dict, str)}
            named = [others[other] for other in filter(_ARGUMENTS.search, others) if other not in (keywords or ())]
            likeliest_first = [*named, *([] if keywords is None else [keywords]), *others.values(), {}]
            return value, _as_dict(likeliest_first[0])
    for holder in holders:
        if type(name := dict.get(holder, "name")) is str and name in names:
            given = (dict.get(holder, key) for key in ("arguments", "input", "args", "parameters"))
            if (arguments := next((each for each in given if type(each) in (dict, str)), None)) is not None:
                return name, _as_dict(arguments)
    return "", {}


def _as_dict(arguments: Any) -> dict[str, Any]:
    read = loads_or(arguments or "{}", None) if type(arguments) is str else arguments
    return read if type(read) is dict and all(type(key) is str for key in read) else {"arguments": arguments}


class _Trial:
    """A run that is watched. The function runs in its caller's place, since it may be any part of the loop."""

    def __init__(self, dispatcher: Dispatcher, run: ToolInvocation) -> None:
        self.dispatcher, self.run, self.place = dispatcher, run, place.get()
        self.kind: Kind = run.kind
        run.part.started_at = time.time_ns()

    def yielded(self, item: object) -> None:
        pass

    def end(self, result: object, error: BaseException | None) -> None:
        run, call = self.run, self.run.call
        # A function inside it has taken the call, or it has gone on to make the next request.
        if not call or call.taken or call.passed or self.kind.endswith("generator"):
            return
        with suppress_internal_errors("a tool's output"):
            run.kind = self.kind
            recorder.note_outcome(run, result, error)
            if run.part.error:
                self.keep()
            elif run.part.finished:
                call.conversation.held.append(self)
                call.conversation.before_end = lambda: settle(call.conversation, [])
            if call.conversation.recorded and run.part.round_id == call.conversation.round_id:
                caught_exceptions.watch(call.conversation)

    def keep(self) -> None:
        if (call := self.run.call) and not call.taken:
            call.taken = True
            call.conversation.note_tool(self.run.part.name, self.dispatcher.tool.hashes())
            if span := call.conversation.start(self.run.part):
                span.end(self.run.part.ended_at)

    def evidence(self, sent: list[str]) -> tuple[float, bool]:
        """Ranks how well the results fit its output: by the share that was sent, then by whether it explains one."""
        output, arguments = self.run.part.output, self.run.call.call.arguments if self.run.call else ""
        is_all = any(not news_in(text, output, arguments) for text in sent)
        return share_sent(output, arguments, sent), is_all or not sent


def settle(conversation: LiveConversation, sent: list[str]) -> None:
    """Keeps the held runs of the function whose output is in the results. If none shows, the last that fits."""
    held: list[_Trial]
    held, conversation.held = conversation.held, []
    for name in dict.fromkeys(trial.run.part.name for trial in held):
        trials = [trial for trial in held if trial.run.part.name == name]
        best = max(trials, key=lambda trial: trial.evidence(sent))  # of equal ones, the first to have ended
        share, explains = best.evidence(sent)
        if share:
            best.dispatcher.proven.add(name)
        else:
            fitting = [trial for trial in trials if trial.evidence(sent)[1]]
            last = max(fitting, key=lambda t: (t.run.part.output is not None, t.run.part.started_at or 0), default=None)
            best = last or best
        for trial in trials if share or explains else ():
            if trial.dispatcher is best.dispatcher:
                trial.keep()
