"""Tells from a result's text whether the tool failed. Only its start and its top-level fields count, never its data."""

from dataclasses import dataclass

from calltape.tracer.formats.jsontext import as_dict, as_text, loads
from calltape.tracer.model import Json, ToolResult, ToolRun
from calltape.tracer.symptoms import phrases
from calltape.tracer.symptoms.arguments import parse

_START = 200
_ERROR_FIELDS = ("error", "errors", "err", "exception", "error_message", "errorMessage", "错误", "錯誤")
_SUCCESS_FIELDS = ("ok", "success", "succeeded", "成功")
_FLAG_FIELDS = ("isError", "is_error")
_STATUS_FIELDS = ("status", "result", "状态", "狀態")
_CODE_FIELDS = ("code", "status", "status_code", "statusCode")
_REASON_FIELDS = ("message", "msg", "errmsg", "reason", "detail")
_FAILED = ("error", "failed", "failure", "fail", "失败", "错误")
_NO_ERROR = ("none", "null", "ok", "success", "no error", "false", "0", "无")


@dataclass(frozen=True, slots=True)
class Failed:
    cause: str  # raised, flagged or error_result
    text: str
    certain: bool


def failure(run: ToolRun | None, result: ToolResult | None) -> Failed | None:
    if run and run.error and run.capture != "inferred":
        return Failed("raised", f"{run.error.type}: {run.error.message}".removesuffix(": "), True)
    if result and result.is_error:
        return Failed("flagged", result.text, True)
    if result:
        return _reported(result.text)
    return _reported(as_text(run.output)) if run else None


def _reported(text: str) -> Failed | None:
    text = text.strip()
    value: Json = text
    if text.startswith(("{", "[", '"')):
        try:
            value = loads(text)
        except ValueError:
            # Hosts often send str(result), which is slow to read.
            telling = any(name in text for name in (*_ERROR_FIELDS, "False", "fail"))
            value = (telling and parse(text.removeprefix("[").removesuffix("]")).meant) or text
    if isinstance(value, list) and len(value) == 1 and len(as_dict(value[0])) == 1:
        value = value[0]
    if isinstance(value, dict):
        return _in_fields(value)
    if isinstance(value, str) and _opens_with_failure(value):
        return Failed("error_result", value, False)
    return None


def _opens_with_failure(text: str) -> bool:
    first_line = phrases.folded(text[:_START]).lstrip("[【<❌⚠️*# \n").partition("\n")[0].rstrip()
    return bool(phrases.pattern("failure.opening").match(first_line))


def _in_fields(fields: dict[str, Json]) -> Failed | None:
    if any(fields.get(name) is True for name in _SUCCESS_FIELDS):
        return None
    reason = next((as_text(fields[name]) for name in _REASON_FIELDS if fields.get(name)), "")
    for name in _ERROR_FIELDS:
        error = fields.get(name)
        if error is True:
            return Failed("error_result", reason or as_text(fields), True)
        # A list of errors is often what was asked for, as from a linter.
        asked_for = isinstance(error, list) and len(fields) > 1 and fields.get("data", True) is not None
        telling = isinstance(error, str | dict | list) and phrases.folded(as_text(error)) not in _NO_ERROR
        if error and telling and not asked_for:
            return Failed("error_result", as_text(as_dict(error).get("message") or error), True)
    if any(fields.get(name) is False for name in _SUCCESS_FIELDS) or any(fields.get(n) is True for n in _FLAG_FIELDS):
        return Failed("error_result", reason or as_text(fields), True)
    # With other fields beside it, a status is more likely that of the thing looked up.
    bare = all(
        name in (*_STATUS_FIELDS, *_CODE_FIELDS, *_REASON_FIELDS, "errcode") or not fields[name] for name in fields
    )
    statuses = (phrases.folded(fields[name][:_START]) for name in _STATUS_FIELDS if isinstance(fields.get(name), str))
    coded = any(type(fields.get(name)) is int and 400 <= fields[name] < 600 for name in _CODE_FIELDS)
    if bare and (any(status in _FAILED for status in statuses) or (reason and (coded or fields.get("errcode")))):
        return Failed("error_result", reason or as_text(fields), False)
    if bare and _opens_with_failure(text := reason or as_text(fields.get("result"))):
        return Failed("error_result", text, False)
    return None
