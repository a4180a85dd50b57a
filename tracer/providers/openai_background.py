"""Background responses: the request gets a queued response, and later requests poll for it or resume its stream."""

import re
from urllib.parse import parse_qs, unquote, urlsplit

from calltape.tracer.jsontext import as_count, as_text
from calltape.tracer.providers import sse
from calltape.tracer.providers.base import Object

MEMBER = "background"
_POLL = re.compile(r"/responses/([^/]+)(/cancel)?\Z")
_UNDER_WAY = ("queued", "in_progress")


def polled_id(method: str, url: str) -> str:
    """Gives the id of the response that a request fetches or cancels. It is empty for any other request."""
    found = _POLL.search(url.partition("?")[0])
    return unquote(found[1]) if found and method == ("POST" if found[2] else "GET") else ""


def resumed_after(url: str) -> int | None:
    """Gives the number of the event after which a stream is to go on, -1 for all of it, or None for no stream."""
    query = parse_qs(urlsplit(url).query)
    after = query.get("starting_after", [""])[0]
    return None if query.get("stream") != ["true"] else int(after) if after.isdecimal() else -1


def has_ended(body: Object) -> bool:
    return bool(body.get("status")) and body["status"] not in _UNDER_WAY


def queued(body: Object) -> Object:
    """Gives a response as it was before the model had started on it."""
    return body | {"status": "queued", "output": [], "usage": None, "error": None, "incomplete_details": None}


def events_until(stream: str, number: int) -> str:
    return sse.written(event for event in sse.events(stream) if _number(event) <= number)


def events_after(stream: str, number: int) -> str:
    return sse.written(event for event in sse.events(stream) if _number(event) > number)


def ended_with(stream: str, body: Object) -> str:
    """Gives a stream that has broken off the last event that it would have had."""
    events = [*sse.events(stream)] or [{"type": "response.created", "sequence_number": 0, "response": queued(body)}]
    last = {"type": f"response.{as_text(body.get('status'))}", "sequence_number": _number(events[-1]) + 1}
    return sse.written([*events, last | {"response": body}])


def _number(event: Object) -> int:
    return as_count(event.get("sequence_number"))
