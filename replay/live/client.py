"""Asks a live model.

A request goes to the address that the user gave and to no other: there is no default, a recording's URL is never
read, and a redirect is not followed. The environment's key and headers go only to the environment's address, unless the
user names the key. A key goes into one header, and is struck from whatever comes back.
Requests go straight to an httpx transport, with no client above it. So a traced process does not record them as its
own, no cookie is kept, and no URL is logged.
"""

import math
import os
import random
import secrets
import ssl
import threading
import time
from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from calltape.replay.live import environment_headers
from calltape.replay.live.failed_calls import ABANDONED, NOT_SENT, TIMED_OUT, unreported_failure
from calltape.replay.live.progress import Progress
from calltape.tracer.errors import InputError
from calltape.tracer.hints import hint
from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Api, Exchange, Failure, Json
from calltape.tracer.providers import PROVIDERS, betas, read_reply, sse
from calltape.tracer.providers.endings import is_out_of_quota
from calltape.tracer.redaction.masks import MASK
from calltape.tracer.symptoms.analysis.message_format import one_line
from calltape.version import __version__

TIMEOUT, LONGEST_TIMEOUT = 300.0, 86_400  # seconds for one reply
_GRACE = 2.0  # seconds that a stopped run still waits for the replies under way, which are paid for
_GLANCE = 0.1  # seconds between looks at whether the run was stopped
_HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
_KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_PORTS = {"http": 80, "https": 443}
_ATTEMPTS = 3  # as the SDKs make
_BUSY = (429, 502, 503, 529)  # the model was not reached, so asking again is not paid for twice
_ATTEMPTS_WHEN_BUSY = 5
_FIRST_WAIT = 0.5  # seconds; it doubles with each attempt
_LONGEST_WAIT = 120  # seconds
_LARGEST_REPLY = 64 * 2**20
_SHORTEST_KEY = 8  # local servers take "none" or "EMPTY", and striking those would garble replies
_NOT_REACHED = (httpx2.ConnectError, httpx2.WriteError, httpx2.ProxyError)


@dataclass(frozen=True)
class Endpoint:
    """Where requests of one API go. As text it is safe to show."""

    api: Api
    url: str = field(repr=False)  # its query may hold a credential
    key: str = field(default="", repr=False)
    key_variable: str = ""  # where the key came from
    timeout: float = TIMEOUT
    withheld_variable: str = ""  # holds a key that is not sent, since it belongs to another address
    extra_headers: tuple[environment_headers.Header, ...] = field(default=(), repr=False)

    @classmethod
    def given(
        cls,
        api: Api,
        base_url: str | None = None,
        *,
        key: str | None = None,
        key_variable: str | None = None,
        timeout: float = TIMEOUT,
    ) -> "Endpoint":
        """Makes an endpoint, reading what is not given from the variables of the API's SDK. May raise InputError."""
        variable = PROVIDERS[api].VENDOR.url_variable
        if not (base_url := base_url_of(api, base_url)):
            raise InputError("The model's address is needed, and has no default. " + hint("base_url", variable))
        url, withheld = _address(api, base_url), ""
        is_own_address, is_key_chosen = _is_environments_address(api, url), bool(key or key_variable)
        if key is None:
            if key_variable and not os.environ.get(key_variable):  # not quoted: it may be the key itself
                raise InputError("No environment variable of that name is set. " + hint("key"))
            if not key_variable and is_own_address:
                key_variable = _usual_key_variable(api)
            elif not key_variable:
                withheld = _usual_key_variable(api)
            key = os.environ[key_variable] if key_variable else ""
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError("The key holds a line break or a character outside ASCII. Copy it again.")
        if not 0 < timeout <= LONGEST_TIMEOUT:
            raise InputError(f"The timeout must be above 0 and at most {LONGEST_TIMEOUT} seconds, not {timeout:g}.")
        extra = environment_headers.read(PROVIDERS[api].VENDOR) if is_own_address else ()
        extra = tuple(each for each in extra if not (is_key_chosen and each.name.lower() in _KEY_HEADERS))
        return cls(api, url, key, key_variable if key and key_variable else "", timeout, withheld, extra)

    def __str__(self) -> str:
        return self.url.partition("?")[0]

    @property
    def key_note(self) -> str:
        """Says why no key is sent, where the user may expect one. Otherwise it is empty."""
        vendor = PROVIDERS[self.api].VENDOR
        if self.withheld_variable:
            return f"{self.withheld_variable} is not sent, because it goes only to {self._own_address}."
        if vendor.signing_variables and not self.key:
            return f"Requests are not signed, so this API needs a key such as that in {vendor.key_variables[0]}."
        return ""

    @property
    def notes(self) -> list[str]:
        """Says what is sent of the environment's headers, and what is held back."""
        variables, notes = ", ".join(environment_headers.variables_set(PROVIDERS[self.api].VENDOR)), [self.key_note]
        if self.extra_headers:
            notes.append(f"The headers from {variables} are sent.")
        elif variables and not _is_environments_address(self.api, self.url):
            notes.append(f"The headers from {variables} are not sent, because they go only to {self._own_address}.")
        return [*filter(None, notes)]

    @property
    def _own_address(self) -> str:
        vendor = PROVIDERS[self.api].VENDOR
        return f"the address in {vendor.url_variable}" if base_url_of(self.api, None) else vendor.default_url

    def headers(self, flags: Sequence[str] = ()) -> httpx2.Headers:
        """The environment's headers replace the API's own, as in the SDKs. Its beta flags add to the given ones."""
        headers = httpx2.Headers(PROVIDERS[self.api].headers(self.key, self.key_variable, urlsplit(self.url).query))
        headers["User-Agent"] = f"calltape/{__version__}"
        for _, name, value in self.extra_headers:
            headers[name] = value
        if all_flags := betas.flags_in([*flags, headers.get(betas.HEADER, "")]):
            headers[betas.HEADER] = ",".join(all_flags)
        headers.update(_HEADERS)
        return headers

    def without_secrets(self, error: str) -> str:
        """Also masks the environment's headers. Only in an error, since a reply may hold such a word by chance."""
        values = (each.value for each in self.extra_headers if each.name.lower() != betas.HEADER)
        for word in (word for value in values for word in value.split() if len(word) >= _SHORTEST_KEY):
            error = error.replace(word, MASK)
        return self.without_key(error)

    def without_key(self, text: str) -> str:
        """Masks the key and the URL's query in a text, because servers quote them when they refuse a request."""
        for secret in (self.key, urlsplit(self.url).query):
            if len(secret) >= _SHORTEST_KEY:
                text = text.replace(secret, MASK)
        return text


def base_url_of(api: Api, given: str | None) -> str:
    """Gives the base URL from the argument or the environment. It is empty where the user has named none."""
    provider = PROVIDERS[api]
    return provider.base_url((os.environ.get(provider.VENDOR.url_variable, "") if given is None else given).strip())


def _usual_key_variable(api: Api) -> str:
    """The variable from which the API's own SDK would take its key. Empty where none is set."""
    return next(filter(os.environ.get, PROVIDERS[api].VENDOR.key_variables), "")


def _is_environments_address(api: Api, url: str) -> bool:
    """Whether the API's own SDK, left to itself, would send the environment's key to this URL."""
    try:
        usual = _address(api, base_url_of(api, None) or PROVIDERS[api].VENDOR.default_url)
    except InputError:
        return False
    return _place(url) == _place(usual)


def _place(url: str) -> tuple[str, str | None, int, str]:
    """Gives what two URLs must share to be one address. The path counts, since one gateway serves many owners."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme], parts.path


def _address(api: Api, base_url: str) -> str:
    """Checks a base URL and completes its path. No message quotes the URL, which may hold a password."""
    try:
        parts = urlsplit(base_url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not (sound and base_url.isascii() and base_url.isprintable() and " " not in base_url):
        raise InputError("The base URL is not an http or https address, such as http://127.0.0.1:8000/v1.")
    if "@" in parts.netloc:
        raise InputError("The base URL holds a user name or password. " + hint("key"))
    return parts._replace(path=PROVIDERS[api].path_under(parts.path.rstrip("/")), fragment="").geturl()


class Client:
    """Sends requests from any number of threads. When the server tells one of them that it is busy, all wait."""

    def __init__(self, endpoint: Endpoint, progress: Progress | None = None) -> None:
        self._endpoint, self._progress = endpoint, progress or Progress()
        self._tls = ssl.create_default_context()
        self._lock = threading.Lock()
        self._quiet_until = 0.0
        self._closed = self._progress.stop

    def close(self) -> None:
        """Nothing is sent after this, and a reply that does not come soon is given up."""
        self._closed.set()

    def ask(self, request: dict[str, Json], flags: Sequence[str] = ()) -> Exchange:
        """Sends the request with these beta flags, and retries what the SDKs retry. A failure is in the exchange."""
        with self._progress.call():
            return self._ask(request, betas.flags_in(flags))

    def _ask(self, request: dict[str, Json], flags: list[str]) -> Exchange:
        attempt = 1
        while True:
            while (pause := self._quiet_until - time.monotonic()) > 0 and not self._closed.wait(pause):
                pass
            exchange = Exchange(
                secrets.token_hex(8), self._endpoint.api, request, str(self._endpoint), attempts=attempt, betas=flags
            )
            if self._closed.is_set():
                exchange.error = Failure(NOT_SENT, "The run had ended.")
                return exchange
            exchange, headers = self._awaited(exchange)
            busy = exchange.status in _BUSY
            if attempt >= (_ATTEMPTS_WHEN_BUSY if busy else _ATTEMPTS) or not _should_retry(exchange, headers):
                exchange.error = exchange.error or self._missing_key(exchange) or unreported_failure(exchange)
                return exchange
            wait = _retry_after(headers)
            wait = _FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.75, 1) if wait is None else wait
            if wait > _LONGEST_WAIT:
                exchange.error = Failure("rate_limit", f"The server asks for a wait of {wait:.0f} seconds.")
                return exchange
            self._progress.retried_error = _brief_error(exchange)
            if busy:
                with self._lock:
                    self._quiet_until = max(self._quiet_until, time.monotonic() + wait)
            else:
                self._closed.wait(wait)
            attempt += 1

    def _missing_key(self, exchange: Exchange) -> Failure | None:
        """Says that the key was held back, where the server wants one."""
        note = self._endpoint.key_note
        if not (note and exchange.status in (401, 403) and (error := read_reply(exchange).error)):
            return None
        return Failure("key_withheld", f"{one_line(error.message).rstrip('.')}. {note}")

    def _awaited(self, exchange: Exchange) -> tuple[Exchange, httpx2.Headers]:
        """Sends in a thread that can be left behind, since nothing interrupts a read from a socket."""
        sent, answer = replace(exchange), futures.Future[httpx2.Headers]()

        def send() -> None:
            try:
                answer.set_result(self._send(sent))
            except BaseException as error:
                answer.set_exception(error)

        threading.Thread(target=send, daemon=True).start()
        while not (answer.done() or self._closed.is_set()):
            futures.wait([answer], _GLANCE)
        if futures.wait([answer], _GRACE).done:
            return sent, answer.result()
        return replace(exchange, error=Failure(ABANDONED, "The run ended before the reply came.")), httpx2.Headers()

    def _send(self, exchange: Exchange) -> httpx2.Headers:
        endpoint, headers, body = self._endpoint, httpx2.Headers(), bytearray()
        exchange.started_at, deadline = time.time_ns(), time.monotonic() + endpoint.timeout
        try:
            with httpx2.HTTPTransport(verify=self._tls, proxy=_proxy_for(endpoint.url)) as transport:
                response = transport.handle_request(_post(endpoint, exchange))
                exchange.status, headers = response.status_code, response.headers
                exchange.error = _receive(response, body, deadline)
        except httpx2.TimeoutException:
            exchange.error = Failure(TIMED_OUT, f"timed out after {endpoint.timeout:g} s")
        except (httpx2.TransportError, httpx2.InvalidURL, ValueError, ImportError) as error:  # or an unusable proxy
            kind = "unreachable" if isinstance(error, _NOT_REACHED) else type(error).__name__
            exchange.error = Failure(kind, endpoint.without_secrets(str(error)))
        text = _text_of(exchange.api, headers.get("content-type", ""), bytes(body))
        masked = endpoint.without_secrets if (exchange.status or 0) >= 300 else endpoint.without_key
        exchange.body, exchange.ended_at = masked(text), time.time_ns()
        exchange.streamed = sse.is_stream(exchange.body)
        if exchange.status in range(300, 400):
            exchange.error = Failure(
                "redirect", "The server redirects, and calltape does not follow. Give the final address."
            )
        return headers


def _brief_error(exchange: Exchange) -> str:
    error = read_reply(exchange).error
    return f"{exchange.status or error.type}: {one_line(error.message)}" if error else ""


def _should_retry(exchange: Exchange, headers: httpx2.Headers) -> bool:
    """Follows the rule of the openai and anthropic SDKs, but for a quota that is used up and for a timeout.

    A call that timed out may still be paid for, and the user has said how long they will wait.
    """
    status, hint = exchange.status or 0, headers.get("x-should-retry")
    if hint == "false" or is_out_of_quota(exchange):
        return False
    if exchange.error:  # a broken connection, unless it is one of our own limits
        return exchange.error.type not in ("redirect", "too_large", TIMED_OUT, ABANDONED)
    return status in (408, 409, 429) or status >= 500 or (status >= 400 and hint == "true")


def _proxy_for(url: str) -> str | None:
    """Gives the proxy that the environment or the system's settings name for this URL."""
    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _post(endpoint: Endpoint, exchange: Exchange) -> httpx2.Request:
    post, headers = PROVIDERS[endpoint.api].post(endpoint.url, exchange.request), endpoint.headers(exchange.betas)
    headers.update(post.headers)
    waits = {"timeout": httpx2.Timeout(endpoint.timeout).as_dict()}
    return httpx2.Request("POST", post.url, content=dumps(post.body), headers=headers, extensions=waits)


def _text_of(api: Api, content_type: str, data: bytes) -> str:
    """Gives a response's body as it is kept: a stream as server-sent events, however it was framed."""
    framing = PROVIDERS[api].FRAMING
    events = framing.to_sse(data)[0] if framing.frames(content_type, data) else b""
    return (events or data).decode(errors="replace")


def _receive(response: httpx2.Response, body: bytearray, deadline: float) -> Failure | None:
    """Reads the reply into `body`, which keeps what came before a timeout. One that is too large is a failure."""
    for piece in response.iter_raw():
        body += piece
        if len(body) > _LARGEST_REPLY:
            body.clear()
            return Failure("too_large", f"the reply is larger than {_LARGEST_REPLY // 2**20} MiB")
        if time.monotonic() > deadline:
            raise httpx2.ReadTimeout("timed out")
    return None


def _retry_after(headers: httpx2.Headers) -> float | None:
    """Reads how many seconds to wait. The header holds seconds or a date, and OpenAI adds one in milliseconds."""
    for name, read in (
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ):
        try:
            seconds = read(headers.get(name, ""))
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(0.0, float(seconds))
    return None
