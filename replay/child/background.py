"""Serves a background response as its server did: queued at first, and whole when the program asks for it again."""

from collections.abc import Iterable
from dataclasses import replace

from calltape.tracer.jsontext import as_dict, dumps
from calltape.tracer.model import Exchange, HttpCall
from calltape.tracer.providers import openai_background, read_reply


def first_answer(served: Exchange) -> Exchange:
    """Gives the answer to the request itself. A stream is not broken off again."""
    if not served.polled or served.request.get("stream"):
        return served
    body = openai_background.queued(as_dict(read_reply(served).body))
    return replace(served, body=dumps(body).decode(), streamed=False, error=None)


def later_answer(asked: HttpCall, served: Iterable[Exchange]) -> HttpCall | None:
    """Gives the answer to a request for one of the responses that have been served, latest first."""
    if not (name := openai_background.polled_id(asked.method, asked.url)):
        return None
    for exchange in served:
        if (
            name in exchange.body
            and (reply := read_reply(exchange)).id == name
            and openai_background.has_ended(reply.body)
        ):
            if (after := openai_background.resumed_after(asked.url)) is None:
                return replace(asked, status=200, response=dumps(reply.body).decode(), response_type="application/json")
            stream = exchange.body if exchange.streamed else openai_background.ended_with("", reply.body)
            events = openai_background.events_after(stream, after)
            return replace(asked, status=200, response=events, response_type="text/event-stream")
    return None
