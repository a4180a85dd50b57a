"""The way in for a transport of any HTTP library: it makes a `ModelCall` or a `Fetch` of a request."""

import io
import re
from collections.abc import Callable, Iterable, Mapping

from calltape.tracer.capture.http import endpoints, fetch, held_state, sightings
from calltape.tracer.capture.http.fetch import Fetch
from calltape.tracer.capture.session import live_round
from calltape.tracer.capture.session.live_conversation import place
from calltape.tracer.capture.session.model_call import ModelCall
from calltape.tracer.capture.session.outgoing import Outgoing, sending
from calltape.tracer.capture.session.recorder import is_intercepting
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.providers import PROVIDERS, betas
from calltape.tracer.providers.raw_request import Request, as_kept, split
from calltape.tracer.redaction import patterns

_LATER_AWS_ATTEMPT = re.compile(rb"attempt=(?!1\b)")


def begin(
    method: str, url: str, raw_headers: Iterable[tuple[bytes, bytes]], read_body: Callable[[], bytes]
) -> Outgoing | None:
    """Gives None for a request that is to pass untouched. Call it inside `suppress_internal_errors`.

    `read_body` is called only for a request that is kept. It gives no bytes for a body that reading would use up.
    """
    if method != "POST" or not (endpoint := endpoints.at(url)):
        return _begin_other(method, url, raw_headers, read_body) or _let_pass(method, url)
    headers, body = {name.lower(): value for name, value in raw_headers}, read_body()
    if (outer := sending.get()) and body in (outer, b""):  # a custom transport has handed it on to another client
        return None
    provider = PROVIDERS[endpoint.api]
    from_an_sdk = b"x-stainless-lang" in headers and not provider.SHARES_PATH
    request = (sent := _split(body)) and as_kept(sent, provider.NESTED, provider.implied(url, headers))
    if not (request and (from_an_sdk or provider.accepts(request.members))):
        other = None if from_an_sdk else _begin_other(method, url, headers.items(), read_body)
        might_reach_a_model = runtime.replaying and not (other or provider.SHARES_PATH)
        if from_an_sdk or might_reach_a_model:
            raise ValueError(f"the request to {endpoint.url} is not one that calltape can read")
        return other or _let_pass(method, url)
    _learn_keys(headers, endpoint.keys)
    if runtime.sample < 1:
        sightings.note_request(method, url, "model")
    kind = held_state.BackgroundCall if held_state.is_background(request) else ModelCall
    return kind(endpoint.api, endpoint.url, body, request, sdk_retries=_is_retry(headers), betas=betas.sent_in(headers))


def begin_plain(method: str, url: str, headers: Mapping[str, object], body: object) -> Outgoing | None:
    """As `begin`, for a library whose headers and body are text, bytes or a file. It suppresses internal errors."""
    with suppress_internal_errors("a model request"):
        if is_intercepting() and url.startswith(("http:", "https:")):
            raw_headers = ((_bytes(name), _bytes(value)) for name, value in headers.items())
            return begin(method, url, raw_headers, lambda: _bytes(body))
    return None


def _bytes(value: object) -> bytes:
    """Gives no bytes for a body that reading would use up."""
    if isinstance(value, io.BytesIO):
        return value.getvalue()[value.tell() :]
    if isinstance(value, str):
        return value.encode("utf-8", "replace")
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else b""


def _is_retry(headers: dict[bytes, bytes]) -> bool:
    by_stainless = headers.get(b"x-stainless-retry-count", b"0") != b"0"
    return by_stainless or bool(_LATER_AWS_ATTEMPT.search(headers.get(b"amz-sdk-request", b"")))


def _begin_other(
    method: str, url: str, raw_headers: Iterable[tuple[bytes, bytes]], read_body: Callable[[], bytes]
) -> Fetch | None:
    """As `begin`, for a request that is not for a model. A tool's own is not kept, as the tool is stood in for."""
    raw_headers = list(raw_headers)
    is_wanted = runtime.replaying or fetch.is_retrieval(method, url) or fetch.is_named(url)
    is_kept = (
        (is_wanted or held_state.is_about_it(method, url, raw_headers)) and runtime.outbox and not place.get().tool
    )
    if not (is_kept or held_state.awaiting(method, url)):
        return None
    headers, body = {name.lower(): value for name, value in raw_headers}, read_body()
    if (signature := body or url.encode()) == sending.get():
        return None
    _learn_keys(headers, patterns.keys_in_url(url) if fetch.is_retrieval(method, url) else [])
    asked = fetch.described(method, url, headers.get(b"content-type", b"").decode("latin-1"), body)
    if not runtime.replaying:
        return held_state.fetch_for(asked, signature, None, body)
    recorded = next(filter(None, (interceptor.answer_other(asked) for interceptor in runtime.interceptors)), None)
    return held_state.fetch_for(asked, signature, recorded, body) if recorded else None


def _let_pass(method: str, url: str) -> Outgoing | None:
    sightings.note_request(method, url)
    for interceptor in runtime.interceptors:
        interceptor.other_request(method, url)
    return None


def _learn_keys(headers: dict[bytes, bytes], in_url: list[str]) -> None:
    keys = [patterns.key_in_header(headers[name]) for name in patterns.KEY_HEADERS if name in headers]
    for key in filter(None, [*keys, *in_url]):
        runtime.redactor.learn(key)


def _split(body: bytes) -> Request | None:
    try:
        return split(body, live_round.latest_request())
    except ValueError:
        return None
