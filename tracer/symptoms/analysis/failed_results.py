"""Tells from a result's text whether the tool failed. Only its start and its top-level fields count, never its data.

What a tool looks up may itself have failed, as a job or a payment can, so the tool's name is weighed too.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from calltape.tracer.jsontext import as_dict, as_dicts, as_text, loads
from calltape.tracer.model import Json, ToolResult, ToolRun
from calltape.tracer.symptoms.analysis.envelopes import opened
from calltape.tracer.symptoms.analysis.json_arguments import parse
from calltape.tracer.symptoms.text import action_verbs, phrases
from calltape.tracer.symptoms.text.did_you_mean import words_of
from calltape.tracer.unicode_escapes import readable

_START = 200
_FIRST_STOP = re.compile(r"[.!] |[。！]")
_DEEPEST = 3  # wrappers around a result
_SHORT = 2000
_QUOTE = 30  # characters of an exception's message that show it to have been passed on
_LONGEST_NOTICE = 4  # lines
_ENVELOPE = ("errors", "successes", "flags", "statuses", "codes", "reasons", "incidentals")  # any other field is data


@dataclass(frozen=True, slots=True)
class Failed:
    cause: str  # raised, flagged or error_result
    text: str
    certain: bool


def failure(run: ToolRun | None, result: ToolResult | None) -> Failed | None:
    if run and (run.role == "pause" or (run.role == "result" and not run.error)):
        return None
    if run and run.error and run.capture != "inferred":
        return Failed("raised", f"{run.error.type}: {run.error.message}".removesuffix(": "), True)
    if result and result.is_error:
        return Failed("flagged", result.text, True)
    if not run:
        return _returned(result.text, result.name, None) if result else None
    return _returned(result.text if result else as_text(run.output), run.name, run)


def was_told(failed: Failed, result: ToolResult | None) -> bool:
    """Whether the result lets the model know of the failure. Only an exception can be kept from it."""
    if not result or failed.cause != "raised":
        return bool(result)
    text = readable(phrases.ends(result.text))
    is_quoted = any(part and part[:_QUOTE] in text for part in failed.text.split(": ", 1))
    return is_quoted or bool(failure(None, result)) or phrases.has("failure.told", phrases.folded(text))


def _returned(text: str, tool: str, run: ToolRun | None) -> Failed | None:
    """Judges what is inside any envelopes, and then the text as it stands. An envelope's flag is proof."""
    inner = opened(text)
    if inner.flagged:
        stated = _reported(inner.content, tool)
        return Failed("error_result", stated.text if stated else as_text(inner.content or text), True)
    for value in (text,) if inner.content is text else (inner.content, text):
        if failed := _reported(value, tool):
            is_whole_text = isinstance(value, str) and failed.text == value.strip()
            if not (run and is_whole_text and _was_looked_up(failed.text, run)):
                return failed
    return None


def _was_looked_up(text: str, run: ToolRun) -> bool:
    """Whether the text is log lines or search hits, which may well start with somebody else's error."""
    lines, start = text.count("\n") + 1, phrases.folded(text[:_SHORT])
    if text.startswith(("{", "[{")) or _acts(run.name) or phrases.has("failure.own_trouble", start):
        return False
    if "search" not in words_of(run.name):
        return lines > 1 and phrases.has("failure.reads_a_log", phrases.folded(as_text(run.input)[:_SHORT]))
    queries = (query for query in as_dict(run.input).values() if isinstance(query, str))
    opens_on_query = any(len(query) > 3 and text.startswith(query) for query in queries)
    return opens_on_query or (lines > _LONGEST_NOTICE and not start.startswith("traceback"))


def _reported(value: Json, tool: str, depth: int = 0) -> Failed | None:
    if isinstance(value, str):
        value = _decoded(value.strip())
    if isinstance(value, list) and len(value) == 1:
        only = as_dict(value[0])
        value = only.get("text") if only.get("type") == "text" else only if _is_bare_error(only) else None
    if isinstance(value, str):
        return Failed("error_result", value, False) if _tells_of_failure(value, tool) else None
    if not isinstance(value, dict):
        return None
    fields = {_usual(name): inner for name, inner in value.items()}
    if failed := _stated(fields, value, tool):
        return failed
    wrapped = [fields[name] for name in _words("wrappers") if name in fields]
    return _reported(wrapped[0], tool, depth + 1) if len(fields) == len(wrapped) == 1 and depth < _DEEPEST else None


def _is_bare_error(fields: dict[str, Json]) -> bool:
    """A list of one is usually a list of records, unless the record is no more than an error."""
    return len(fields) <= 2 and any(name.startswith("error") for name in fields)


def _decoded(text: str) -> Json:
    if not text.startswith(("{", "[", '"')):
        return text
    try:
        return loads(text)
    except ValueError:
        # Programs often send str(result), which is slow to read.
        telling = len(text) <= _SHORT or any(sign in text for sign in ("'error", "False"))
        return (telling and parse(text.removeprefix("[").removesuffix("]")).meant) or text


@lru_cache(maxsize=4096)
def _usual(field: str) -> str:
    """The field's name as the lists spell it: `respCode` is a code."""
    name = phrases.folded(field[:_START]).replace("_", "")
    is_listed = any(name in _words(kind) for kind in _ENVELOPE)
    return name if is_listed else phrases.pattern("failure.field_prefix").sub("", name)


def _tells_of_failure(text: str, tool: str) -> bool:
    start = phrases.folded(text[:_START]).lstrip("[【<(❌⚠️*# \n")
    first_line = start.partition("\n")[0].rstrip()
    if phrases.has("failure.log_line", first_line) or (_is_of(tool, "log_tools") and "\n" in text):
        return False
    if phrases.pattern("failure.opening").match(first_line):
        return True
    # Further in, only a short notice counts, and not from a tool that returns other people's text.
    notice = len(text) <= _START and text.count("\n") <= 1 and not text.startswith(("{", "[{", "['", '["'))
    if not notice or _is_of(tool, "log_tools") or (_is_of(tool, "text_tools") and not _acts(tool)):
        return False
    # A tool that acts has little to report but how it went.
    refused = _acts(tool) and phrases.has("failure.refusal", _FIRST_STOP.split(first_line)[0])
    return (refused or phrases.has("failure.notice", first_line)) and not phrases.has("failure.all_well", start)


def _stated(fields: dict[str, Json], given: dict[str, Json], tool: str) -> Failed | None:
    """A failure that the fields state outright, or else one that they imply."""

    def values(kind: str) -> list[Json]:
        return [fields[name] for name in _words(kind) if name in fields]

    reason = next((as_text(said) for said in values("reasons") if said), "")
    statuses = {phrases.folded(said[:_START]) for said in values("statuses") if isinstance(said, str)}
    data = [inner for name, inner in fields.items() if inner and not any(name in _words(k) for k in _ENVELOPE)]
    if any(said is True for said in values("successes")):
        return None
    denies_success = any(said is False or said == "false" for said in values("successes"))
    if denies_success or any(said is True for said in values("flags")):
        return Failed("error_result", _error(values("errors"), reason) or reason or as_text(given), True)
    if fields.keys() == {"detail"} and _is_a_complaint(fields["detail"]):
        return Failed("error_result", reason, False)
    acts = _acts(tool)
    looks_up_a_status = data and statuses and not acts and _is_of(tool, "status_tools")
    if looks_up_a_status and "error" not in statuses:
        return None
    # A list of errors is often what was asked for, as from a linter.
    errors = [error for error in values("errors") if not (isinstance(error, list) and data)]
    if error := _error(errors, reason or as_text(given)):
        return Failed("error_result", error, True)
    if any(type(code) is int and code for code in values("exits")) and not fields.get("stdout") and reason:
        return Failed("error_result", reason, False)
    if statuses.intersection(_words("failed")) and (not data or acts or (reason and "error" in statuses)):
        return Failed("error_result", reason or as_text(given), False)
    if data or not reason or any(status.isalpha() for status in statuses):
        return None
    codes = [as_text(code)[:_START] for code in values("codes") if code]
    coded = _is_error_code(codes, phrases.folded(reason[:_START]), bool(fields.get("errcode")))
    return Failed("error_result", reason, False) if coded or _tells_of_failure(reason, tool if acts else "") else None


def _is_a_complaint(detail: Json) -> bool:
    """Web frameworks answer with a lone `detail`: a sentence, or a list of the places at fault."""
    if isinstance(detail, str):
        said = phrases.folded(detail[:_START])
        return any(phrases.has(f"failure.{kind}", said) for kind in ("absent", "unauthorised", "passing"))
    return any({"loc", "msg"} <= item.keys() for item in as_dicts(detail))


def _error(errors: list[Json], otherwise: str) -> str:
    for error in errors:
        if error is True:
            return otherwise
        if error and isinstance(error, str | dict | list) and phrases.folded(as_text(error)) not in _words("no_error"):
            inner = as_dict(error[0] if isinstance(error, list) else error)
            if str(inner.get("code")) != "0":
                return as_text(inner.get("message") or error)
    return ""


def _is_error_code(codes: list[str], reason: str, named_as_error: bool) -> bool:
    """Services count success as 0, 1, 200 or 10000, so another code needs words that agree with it."""
    if not codes or phrases.has("failure.all_well", reason):
        return False
    plain = any(code.startswith("-") or (len(code) == 3 and code.isdigit() and code[0] in "45") for code in codes)
    said = " ".join([reason.replace("_", " "), *(word for code in codes for word in words_of(code))])
    return plain or named_as_error or (not {*codes} <= {"0", "200"} and phrases.has("failure.trouble", said))


def _acts(tool: str) -> bool:
    return action_verbs.acts(action_verbs.of_tool(tool, ""))


def _is_of(tool: str, kind: str) -> bool:
    return any(word in _words(kind) for word in words_of(tool))


def _words(kind: str) -> list[str]:
    words: list[str] = phrases.data("results")[kind]
    return words
