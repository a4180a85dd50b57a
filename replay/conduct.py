"""Tells a host that deals with a fault from one that only hushes it up or trips over it."""

import re
from collections.abc import Iterable

from calltape.tracer.formats.jsontext import as_text, loads
from calltape.tracer.model import Failure, Round, ToolResult
from calltape.tracer.symptoms import phrases
from calltape.tracer.symptoms.outcomes import failure

_WORD = re.compile(r"[^\W_]+")
_IDLE_WORD = re.compile(
    "none|null|true|ok(?:ay)?|success(?:ful)?|succeeded|done|completed|status|result|output|content|data"
    "|成功|已?完成|好的|状态|结果"
)
_TROUBLE = re.compile(
    r"err|fail|except|invalid|wrong|bad|missing|requir|expect|unable|un(?:known|avail|term|supp)|malform|pars|json"
    r"|argum|param|try|again|sorry|please|must|time.?d? ?out|extra|\bno\b|not\b|n't|false|(?<![\d.])(?:[45]\d\d|-1)\b"
    r"|[错误败无未没不非缺请]|异常|超时|抱歉|参数|重试",
    re.I,
)
_LAST_FRAME = re.compile(r'(?s:.*)File "(?P<file>[^"\n]*)", line \d+[^\n]*\n +(?P<statement>\w+)')
_LIBRARY = re.compile(r"-packages[/\\]|[/\\][Ll]ib[/\\]python|[/\\]Lib[/\\]")


def says_nothing(result: ToolResult) -> bool:
    """Whether a result is empty or a bare success, which is no answer to a call that failed."""
    return not failure(None, result) and all(map(_IDLE_WORD.fullmatch, _WORD.findall(_unescaped(result).lower())))


def looks_like_data(result: ToolResult, errors: Iterable[Failure | None]) -> bool:
    """Whether a result gives figures and no hint of trouble, as a default that stands in for a failed call does."""
    text = _unescaped(result)
    quotes = any(error and error.message and error.message in text for error in errors)
    return any(map(str.isdigit, text)) and not (quotes or _TROUBLE.search(text) or failure(None, result))


def _unescaped(result: ToolResult) -> str:
    try:
        return as_text(loads(result.text))
    except ValueError:
        return result.text


def is_crossed(this: Round) -> bool:
    """Whether a call is answered with just what another call's run gave, and its own did not."""
    outputs = {run.call_index: as_text(run.output) for run in this.tool_runs if run.capture != "inferred"}
    sent = {index: _unescaped(result) for index, result in enumerate(this.results) if result and index in outputs}
    return any(text != outputs[index] and text in outputs.values() for index, text in sent.items())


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
