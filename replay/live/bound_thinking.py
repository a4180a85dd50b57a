"""Tells when a request's signed thinking would be refused, because what came before that thinking has changed."""

from calltape.tracer.jsontext import as_text
from calltape.tracer.model import Api, Json
from calltape.tracer.providers import PROVIDERS, history_of
from calltape.tracer.redaction import masks


def is_unbound(api: Api, before: dict[str, Json], after: dict[str, Json]) -> bool:
    """Whether `after` has such thinking, and does not start with the prompt, the tools and the history of `before`."""
    length = len(history_of(api, before))
    return _has_bound_thinking(api, after) and _start(api, before, length) != _start(api, after, length)


def is_unbound_from_recording(api: Api, recorded: dict[str, Json], changed: dict[str, Json]) -> bool:
    """As `is_unbound`. A secret that was masked is a change too, since the model thought about the real text."""
    provider, history = PROVIDERS[api], history_of(api, recorded)
    ends = (n for n in range(len(history), 0, -1) if _has_bound_thinking(api, {provider.HISTORY: [history[n - 1]]}))
    if not (end := next(ends, 0)):
        return False
    return masks.is_in(as_text(_start(api, recorded, end))) or is_unbound(api, recorded, changed)


def dropped(api: Api, request: dict[str, Json]) -> dict[str, Json]:
    provider = PROVIDERS[api]
    return provider.fit_thinking(provider.without_bound_thinking(request))


def note_on(api: Api, request: dict[str, Json]) -> str:
    """Tells the user what `dropped` does to a request."""
    is_turned_off = dropped(api, request) != PROVIDERS[api].without_bound_thinking(request)
    off = " Thinking is off until the user's next turn, as the API then demands." if is_turned_off else ""
    return f"The recorded thinking is left out, because it is bound to the prompt and tools that it followed.{off}"


def _has_bound_thinking(api: Api, request: dict[str, Json]) -> bool:
    return history_of(api, PROVIDERS[api].without_bound_thinking(request)) != history_of(api, request)


def _start(api: Api, request: dict[str, Json], length: int) -> list[Json]:
    provider = PROVIDERS[api]
    return [request.get(provider.SYSTEM), provider.declarations(request), history_of(api, request)[:length]]
