"""Server-sent events, read as leniently as the SDKs read them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from calltape.tracer.jsontext import dumps, loads_or
from calltape.tracer.model import Json

_OBJECTS = msgspec.json.Decoder(dict[str, Json]).decode_lines


def is_stream(body: str) -> bool:
    """Whether a body is server-sent events. Its content type is no guide, because some servers label it wrongly."""
    return body.lstrip("\ufeff \t\r\n").startswith(("data:", "event:", "id:", "retry:", ":"))


def ends_an_event(body: str) -> bool:
    return body.endswith(("\n\n", "\r\n\r\n"))


def has_end_mark(body: str) -> bool:
    """Whether the server has closed a stream with its last event."""
    return any(mark in body[-100:] for mark in ("[DONE]", "message_stop"))


def events(body: str) -> Iterable[dict[str, Json]]:
    """Gives the JSON object of each event. Comments, `[DONE]` and an event that was cut off are passed over."""
    body = body.removeprefix("\ufeff")
    if "\r" in body:
        body = body.replace("\r\n", "\n").replace("\r", "\n")
    lines = body.split("\n")  # not splitlines: U+2028 may stand inside the JSON
    if "error\n" not in body:  # no event is named so, and a stream of sound objects is read in one go
        with suppress(ValueError, RecursionError):
            return _OBJECTS("\n".join([line[5:] for line in lines if line[:5] == "data:" and line != "data: [DONE]"]))
    return _one_by_one(lines)


def _one_by_one(lines: list[str]) -> Iterator[dict[str, Json]]:
    name, data = "", list[str]()
    for line in [*lines, ""]:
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
    value = loads_or(data, data.strip())
    if name == "error" and not (isinstance(value, dict) and "error" in value):
        return {"type": "error", "error": value}
    return value if isinstance(value, dict) else None


def written(events: Iterable[dict[str, Json]]) -> str:
    """Writes a stream. An event that has a type is named after it."""
    named = ((f"event: {event['type']}\n" if "type" in event else "", dumps(event).decode()) for event in events)
    return "".join(f"{name}data: {data}\n\n" for name, data in named)


def pieces(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(0, len(text), size)]
