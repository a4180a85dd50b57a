"""Reads the calls, results and tool definitions that training data writes as text: Hermes, Glaive and ReAct."""

import ast
import json
import re
import warnings

from calltape.tracer.errors import InputError
from calltape.tracer.files.forms.base import Object
from calltape.tracer.files.forms.chat_writer import call_of, calls_in
from calltape.tracer.jsontext import as_dict, as_text, loads, loads_or
from calltape.tracer.model import Json, ToolCall

CALL_TAG = re.compile(r"<(?:tool_call|functioncall)>")
_RESULT_TAG = re.compile(r"</?tool_response>")
_CALL_END = re.compile(r"</tool_call>|</functioncall>|<\|endoftext\|>")
_NAME = re.compile(r"""["']name["']\s*:\s*["']([^"'\n]{1,200})["']""")
_ARGUMENTS = re.compile(r"""["'](?:arguments|parameters)["']\s*:""")
_ACTION = re.compile(r"^Action:(.{1,200})\nAction Input:", re.MULTILINE)
_GLAIVE_TOOLS = "Use them if required -"
_SPACE = re.compile(r"\s*")
_LONGEST_LITERAL = 2**20


def thought_and_text(text: str) -> tuple[str, str]:
    thought, closed, rest = text.partition("</think>")
    if closed and thought.lstrip().startswith("<think>"):
        return thought.lstrip().removeprefix("<think>").strip(), rest.strip()
    return "", text


def has_calls(text: str) -> bool:
    return bool(CALL_TAG.search(text) or _ACTION.search(text))


def marked_calls(text: str) -> tuple[str, list[ToolCall]]:
    """Splits a reply into its prose and the calls that stand in tags, or after `Action:`."""
    prose, *tagged = CALL_TAG.split(text)
    calls: list[ToolCall] = []
    if not tagged:
        prose, *actions = _ACTION.split(text)
        for name, given in zip(actions[::2], actions[1::2], strict=True):
            given = given.strip().removesuffix("Observation:").strip()
            calls.append(call_of(None, name.strip(), _literal(given) or given))
    said = [prose]
    for piece in tagged:
        written, *after = _CALL_END.split(piece)
        written = written.strip().removeprefix("\\n").removesuffix("\\n")  # Hermes has escaped line ends there
        calls += written_calls((written.startswith("{'") and _literal(written)) or written)
        said += after
    return "\n".join(filter(None, map(str.strip, said))) if calls else text, calls


def written_calls(written: Json) -> list[ToolCall]:
    """Reads one call or a list of them. A call that is broken JSON keeps its arguments as they were written."""
    if isinstance(written, str):
        written = listed_values(written) or written
    if not isinstance(written, str):
        return calls_in(written)
    if not (name := _NAME.search(written)):
        raise InputError('A tool call that is not JSON with a "name" is not understood.')
    arguments = _ARGUMENTS.split(written, maxsplit=1)[-1].strip().removesuffix("}").strip()
    is_quoted = arguments.startswith("'") and arguments.endswith("'")  # as Glaive writes them
    return [call_of(None, name[1], arguments[1:-1].replace("\\'", "'") if is_quoted else arguments)]


def tagged_results(text: str) -> list[str]:
    """Lists the results that tags enclose or divide. Text without tags has none."""
    pieces = _RESULT_TAG.split(text)
    if len(pieces) == 1:
        return []
    enclosed = 0 if _RESULT_TAG.findall(text)[0].startswith("</") else 1
    return [piece.strip() for index, piece in enumerate(pieces) if piece.strip() or index % 2 == enclosed]


def listed_values(content: Json) -> list[Json]:
    """Lists the items of a JSON array, or JSON values in a row."""
    values = _values_in_a_row(content, whole=True) if isinstance(content, str) else [content]
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def declared_tools(system: str) -> list[Object]:
    """Lists the tools that a system prompt defines, in `<tools>` or after Glaive's opening."""
    blocks = [block.partition("</tools>")[0] for block in system.split("<tools>")[1:]]
    for block in (*blocks, system.partition(_GLAIVE_TOOLS)[2]):
        values = listed_values(_literal(block.strip()) or _values_in_a_row(block))
        if values and all("name" in (as_dict(as_dict(value).get("function")) or as_dict(value)) for value in values):
            return values
    return []


def _values_in_a_row(text: str, *, whole: bool = False) -> list[Json]:
    """Lists the JSON values that a text starts with. With `whole`, it lists none if anything else follows."""
    decoder, values, at = json.JSONDecoder(), [], 0
    try:
        while (space := _SPACE.match(text, at)) and space.end() < len(text):
            value, at = decoder.raw_decode(text, space.end())
            values.append(value)
    except (ValueError, RecursionError):
        return [] if whole else values
    return values


def _literal(text: str) -> Json:
    """Parses JSON, or a Python literal, which the parsers of these notations also take. Gives None for neither."""
    if (value := loads_or(text, None)) is not None or len(text) > _LONGEST_LITERAL:
        return value
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of escapes that Python does not know
            return loads(as_text([ast.literal_eval(text)]))[0]
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
