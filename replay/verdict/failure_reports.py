"""Tells whether a result lets the model know that its call failed."""

import re
from collections.abc import Iterable

from calltape.replay.verdict.notation import parsed
from calltape.tracer.jsontext import as_dicts
from calltape.tracer.model import Json, ToolResult
from calltape.tracer.symptoms.analysis.failed_results import failure
from calltape.tracer.symptoms.text import phrases

_SUCCESS = re.compile(r"ok(?:ay)?|success(?:ful)?|succeeded|done|completed|true|成功|已?完成|好的|")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_FAILING_CODE = re.compile(r"[45]\d\d|-\d+")
_ENVELOPE = ("wrappers", "reasons", "codes", "statuses", "incidentals")
_SHORTEST_QUOTE = 4


def reports_failure(result: ToolResult, quotes: Iterable[str] = ()) -> bool:
    """Data must say so by its structure. Plain text must hold one of the exception's `quotes`, or name a failure."""
    value = parsed(result.text)
    is_data = isinstance(value, dict | list)
    # A message with no data beside it is plain text in an envelope.
    is_envelope = is_data and len(_members(value, *_ENVELOPE)) >= len(value) and not claims_success(result)
    texts = _members(value, "wrappers", "reasons") if is_envelope else [value]
    text = next((text for text in texts if isinstance(text, str)), "")
    said = phrases.pattern("failure.no_failure").sub("", phrases.folded(_HUMP.sub(" ", phrases.ends(text))))
    is_quoted = any(len(quote) >= _SHORTEST_QUOTE and quote in text for quote in quotes)
    is_named = failure(None, ToolResult(None, text)) or (not is_data and phrases.has("failure.told", said))
    return is_flagged(result) or is_quoted or bool(is_named)


def is_flagged(result: ToolResult) -> bool:
    """Whether a result has an error member or flag, and no flag of success."""
    value = parsed(result.text)
    no_error = phrases.data("results")["no_error"]
    signs = (
        any(error and _folded(error) not in no_error for error in _members(value, "errors", "flags")),
        any(_folded(flag) == "false" for flag in _members(value, "successes")),
        any(_folded(status) in phrases.data("results")["failed"] for status in _members(value, "statuses")),
        any(_FAILING_CODE.fullmatch(_folded(code)) for code in _members(value, "codes")),
        any({"loc", "msg"} <= row.keys() for row in as_dicts(value)),  # as pydantic lists its complaints
    )
    return result.is_error or (any(signs) and not claims_success(result))


def claims_success(result: ToolResult) -> bool:
    """Whether a result is empty, a bare "ok", or flagged as a success."""
    value = parsed(result.text)
    said = _members(value, "successes", "statuses") if isinstance(value, dict) and value else [value or ""]
    return not result.is_error and any(_SUCCESS.fullmatch(_folded(each).replace("null", "")) for each in said)


def _members(value: Json, *kinds: str) -> list[Json]:
    """Gives the members whose names are in these lists. It looks into a lone row and a lone wrapper."""
    lists = phrases.data("results")
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    fields = {_folded(name).replace("_", ""): inner for name, inner in value.items()} if isinstance(value, dict) else {}
    wrapped = [parsed(inner) for name, inner in fields.items() if len(fields) == 1 and name in lists["wrappers"]]
    own = [inner for name, inner in fields.items() if inner is not None and any(name in lists[kind] for kind in kinds)]
    return own + [member for inner in wrapped for member in _members(inner, *kinds)]


def _folded(value: Json) -> str:
    return phrases.folded(str(value)[:200]).strip(" .。!").replace("none", "null")
