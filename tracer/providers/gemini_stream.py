"""Puts together the calls whose arguments Gemini streams, each value under its JSON path."""

import re

from calltape.tracer.jsontext import as_dict, as_dicts, as_text, camel_cased
from calltape.tracer.model import Json
from calltape.tracer.providers.base import Object

_STEP = re.compile(r"""\.([^.\[]+)|\[['"](.*?)['"]\]|\[(\d{1,6})\]""")
_DEEPEST = 64


def with_whole_calls(parts: list[Object]) -> list[Object]:
    """Gives the parts with each call that came in pieces as one."""
    whole: list[Object] = []
    arguments: Object | None = None  # of the call that goes on
    for part in parts:
        call = camel_cased(part.get("functionCall"))
        if "functionCall" not in part or (arguments is None and not call.keys() & {"willContinue", "partialArgs"}):
            whole.append(part)
            continue
        if arguments is None:
            arguments = {}
            head = {key: call[key] for key in ("id", "name") if key in call}
            whole += [part | {"functionCall": head | {"args": call.get("args") or arguments}}] if head else []
        for piece in map(camel_cased, as_dicts(call.get("partialArgs"))):
            _put(arguments, piece)
        if not call.get("willContinue"):
            arguments = None
    return whole


def _put(arguments: Object, piece: Object) -> None:
    found = _STEP.findall(as_text(piece.get("jsonPath")))[:_DEEPEST]
    steps: list[str | int] = [int(index) if index else name or quoted for name, quoted, index in found]
    holder: Json = arguments
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        if isinstance(holder, list) != isinstance(step, int):
            return
        if isinstance(step, int) and step >= len(holder):
            step = len(holder)
            holder.append(None)
        held = holder[step] if isinstance(step, int) else as_dict(holder).get(step)
        if following is None:
            text = (held if isinstance(held, str) else "") + as_text(piece.get("stringValue"))
            holder[step] = text if "stringValue" in piece else piece.get("numberValue", piece.get("boolValue"))
        elif not isinstance(held, dict | list):
            holder[step] = [] if isinstance(following, int) else {}
        holder = holder[step]
