"""Tells a host that deals with a fault from one that only hushes it up or trips over it."""

import re

from calltape.tracer.model import Failure, Round, ToolResult
from calltape.tracer.symptoms import phrases
from calltape.tracer.symptoms.outcomes import failure

_WORD = re.compile(r"[^\W_]+")
_IDLE_WORD = re.compile(
    "none|null|true|ok(?:ay)?|success(?:ful)?|succeeded|done|completed|status|result|output|content|data"
    "|成功|已?完成|好的|状态|结果"
)
_LAST_FRAME = re.compile(r'(?s:.*)File "(?P<file>[^"\n]*)", line \d+[^\n]*\n +(?P<statement>\w+)')
_LIBRARY = re.compile(r"-packages[/\\]|[/\\][Ll]ib[/\\]python|[/\\]Lib[/\\]")


def says_nothing(result: ToolResult) -> bool:
    """Whether a result is empty or a bare success, which is no answer to a call that failed."""
    return not failure(None, result) and all(map(_IDLE_WORD.fullmatch, _WORD.findall(result.text.lower())))


def is_left_open(this: Round) -> bool:
    """Whether a call of the reply was neither answered nor run to a result."""
    return any(
        call.kind != "provider" and not result and not ((run := this.run_of(index)) and not run.error)
        for index, (call, result) in enumerate(zip(this.calls, this.results, strict=True))
    )


def is_deliberate(error: Failure) -> bool:
    """Whether an exception is how a host ends a loop: its own `raise`, a guard's, or a framework's limit."""
    if error.module.startswith("calltape."):
        return True
    frame = _LAST_FRAME.match(error.traceback)
    if not frame or frame["statement"] not in ("raise", "assert"):
        return False
    said = phrases.folded(f"{error.type} {error.message}")
    return not _LIBRARY.search(frame["file"]) or phrases.has("failure.limit", said)
