"""Server-sent events, read as leniently as the SDKs read them."""

import re
from collections.abc import Iterator

from calltape.tracer.formats.jsontext import loads
from calltape.tracer.model import Json

_LINE_END = re.compile(r"\r\n|\r|\n")  # not str.splitlines: U+2028 may stand inside the JSON


def events(body: str) -> Iterator[dict[str, Json]]:
    """The JSON object of each event. Comments, `[DONE]` and an event that was cut off are passed over."""
    name, data = "", list[str]()
    for line in [*_LINE_END.split(body.removeprefix("\ufeff")), ""]:
        if line.startswith("data:"):
            data.append(line[5:])
        elif line.startswith("event:"):
            name = line[6:].strip()
        elif not line:
            if data and (event := _event(name, "\n".join(data))) is not None:
                yield event
            name, data = "", []


def _event(name: str, data: str) -> dict[str, Json] | None:
    try:
        value = loads(data)
    except ValueError:
        value = data.strip()
    if name == "error" and not (isinstance(value, dict) and "error" in value):
        return {"type": "error", "error": value}
    return value if isinstance(value, dict) else None
