"""The way in for a transport of any HTTP library: it makes a `ModelCall` or a `Fetch` of a request."""

from collections.abc import Callable, Iterable

from calltape.tracer.capture.http import endpoints, fetch, sightings
from calltape.tracer.capture.http.fetch import Fetch
from calltape.tracer.capture.session import live_round
from calltape.tracer.capture.session.live_conversation import place
from calltape.tracer.capture.session.model_call import ModelCall, sending
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.raw_request import Request, as_kept, split
from calltape.tracer.redaction import patterns


def begin(
    method: str, url: str, raw_headers: Iterable[tuple[bytes, bytes]], read_body: Callable[[], bytes]
) -> ModelCall | Fetch | None:
    """Gives None for a request that is to pass untouched. Call it inside `suppress_internal_errors`.

    `read_body` is called only for a request that is kept. It gives no bytes for a body that reading would use up.
    """
    if method != "POST" or not (endpoint := endpoints.at(url)):
        if not (other := begin_other(method, url, raw_headers, read_body)):
            sightings.note_request(method, url)
            for interceptor in runtime.interceptors:
                interceptor.other_request(method, url)
        return other
    headers, body = {name.lower(): value for name, value in raw_headers}, read_body()
    provider = PROVIDERS[endpoint.api]
    from_an_sdk = b"x-stainless-lang" in headers and not provider.SHARES_PATH
    request = (sent := _split(body)) and as_kept(sent, provider.NESTED, provider.implied(url, headers))
    if not (request and (from_an_sdk or provider.accepts(request.members))):
        other = None if from_an_sdk else begin_other(method, url, headers.items(), read_body)
        if from_an_sdk or (runtime.replaying and not other):
            raise ValueError(f"the request to {endpoint.url} is not one that calltape can read")
        return other
    if body == sending.get():  # a custom transport has handed the request on to another client
        return None
    _learn_keys(headers, endpoint.keys)
    sdk_retries = headers.get(b"x-stainless-retry-count", b"0") != b"0"
    return ModelCall(endpoint.api, endpoint.url, body, request, sdk_retries=sdk_retries)


def begin_other(
    method: str, url: str, raw_headers: Iterable[tuple[bytes, bytes]], read_body: Callable[[], bytes]
) -> Fetch | None:
    """As `begin`, for a request that is not for a model. A tool's own is not kept, as the tool is stood in for."""
    is_wanted = runtime.replaying or fetch.is_retrieval(method, url) or fetch.is_named(url)
    if not (is_wanted and runtime.outbox) or place.get().tool:
        return None
    headers, body = {name.lower(): value for name, value in raw_headers}, read_body()
    if (signature := body or url.encode()) == sending.get():
        return None
    _learn_keys(headers, [])
    asked = fetch.described(method, url, headers.get(b"content-type", b"").decode("latin-1"), body)
    if not runtime.replaying:
        return Fetch(asked, signature)
    recorded = next(filter(None, (interceptor.answer_other(asked) for interceptor in runtime.interceptors)), None)
    return Fetch(asked, signature, recorded) if recorded else None


def _learn_keys(headers: dict[bytes, bytes], in_url: list[str]) -> None:
    keys = [patterns.key_in_header(headers[name]) for name in patterns.KEY_HEADERS if name in headers]
    for key in filter(None, [*keys, *in_url]):
        runtime.redactor.learn(key)


def _split(body: bytes) -> Request | None:
    try:
        return split(body, live_round.latest_request())
    except ValueError:
        return None
