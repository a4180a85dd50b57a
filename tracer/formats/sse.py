"""Server-sent events, read as leniently as the SDKs read them."""

from collections.abc import Iterator

from calltape.tracer.formats.jsontext import loads
from calltape.tracer.model import Json


def events(body: str) -> Iterator[dict[str, Json]]:
    """The JSON object of each event. Comments, `[DONE]` and an event that was cut off are passed over."""
    body = body.removeprefix("\ufeff")
    if "\r" in body:
        body = body.replace("\r\n", "\n").replace("\r", "\n")
    name, data = "", list[str]()
    for line in (body + "\n").split("\n"):  # not splitlines: U+2028 may stand inside the JSON
        if not line:
            if data and (event := _event(name, "\n".join(data))) is not None:
                yield event
            name, data = "", []
        elif line[:5] == "data:":
            data.append(line[5:])
        elif line[:6] == "event:":
            name = line[6:].strip()


def _event(name: str, data: str) -> dict[str, Json] | None:
    if data == " [DONE]":
        return None
    try:
        value = loads(data)
    except ValueError:
        value = data.strip()
    if name == "error" and not (isinstance(value, dict) and "error" in value):
        return {"type": "error", "error": value}
    return value if isinstance(value, dict) else None
