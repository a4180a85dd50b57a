import socket
import threading
import time
from email.utils import formatdate

import pytest

from calltape.replay.live import client as live_client
from calltape.replay.live.client import Client, Endpoint
from calltape.replay.live.failed_calls import obstacle
from calltape.tracer.errors import InputError
from tests.replay.dialects import every_api, reply
from tests.support import ModelServer, says

KEY = "local-7Qw9-plain-key"
REQUEST = {"model": "scripted", "messages": []}


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(live_client, "_FIRST_WAIT", 0)


def busy(status=429, **headers):
    return {"status": status, "json": {"error": {"message": "Slow down."}}, "headers": headers}


def heard(server):
    """The path and the headers of each request that the server gets."""
    seen = []

    class Listening(server.RequestHandlerClass):
        def do_POST(self):
            seen.append((self.path, self.headers))
            super().do_POST()

    server.RequestHandlerClass = Listening
    return seen


@every_api
def test_there_is_no_default_endpoint(api):
    with pytest.raises(InputError, match="Give its base URL"):
        Endpoint.given(api)


def test_an_empty_base_url_does_not_fall_back_on_the_variable(model):
    with pytest.raises(InputError, match="Give its base URL"):
        Endpoint.given("chat", "")


@pytest.mark.parametrize(
    ("api", "base", "variable", "path", "header", "value"),
    [
        ("chat", "/v1/", "OPENAI_API_KEY", "/v1/chat/completions", "Authorization", f"Bearer {KEY}"),
        ("chat", "/v1/chat/completions", "OPENAI_API_KEY", "/v1/chat/completions", "Authorization", f"Bearer {KEY}"),
        ("chat", "/d?api-version=1", "OPENAI_API_KEY", "/d/chat/completions?api-version=1", "api-key", KEY),
        ("responses", "/v1", "OPENAI_API_KEY", "/v1/responses", "Authorization", f"Bearer {KEY}"),
        ("anthropic", "", "ANTHROPIC_API_KEY", "/v1/messages", "x-api-key", KEY),
        ("anthropic", "/v1", "ANTHROPIC_AUTH_TOKEN", "/v1/messages", "Authorization", f"Bearer {KEY}"),
    ],
)
def test_each_api_has_its_path_and_its_header(monkeypatch, api, base, variable, path, header, value):
    monkeypatch.setenv(variable, f"{KEY}\n")
    with ModelServer() as server:
        seen, server.queue = heard(server), [reply(api, says("好"))]
        monkeypatch.setenv(f"{variable.partition('_')[0]}_BASE_URL", server.url + base)
        endpoint = Endpoint.given(api)
        exchange = Client(endpoint).ask(REQUEST)
    assert [(at, headers[header]) for at, headers in seen] == [(path, value)]
    assert exchange.url == server.url + path.partition("?")[0]
    assert KEY not in f"{endpoint} {endpoint!r} {exchange}"


def test_one_vendors_key_is_not_sent_for_the_other(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")
    assert KEY not in str(Endpoint.given("anthropic").headers().raw)


@pytest.mark.parametrize(
    ("variable", "own", "given", "sent"),
    [
        ("OPENAI_API_KEY", "http://localhost/v1", "HTTP://LocalHost:80/v1/", True),
        ("OPENAI_API_KEY", "http://localhost/v1", "http://localhost/v1/chat/completions?api-version=2", True),
        ("OPENAI_API_KEY", "http://localhost/v1", "http://localhost:8000/v1", False),
        ("OPENAI_API_KEY", "http://localhost/ours/v1", "http://localhost/theirs/v1", False),
        ("OPENAI_API_KEY", "https://localhost/v1", "http://localhost:443/v1", False),
        ("OPENAI_API_KEY", "no address", "http://localhost/v1", False),
        ("OPENAI_API_KEY", "", "http://localhost/v1", False),
        ("OPENAI_API_KEY", "", "https://api.openai.com/v1", True),
        ("OPENAI_API_KEY", "http://localhost/v1", "https://api.openai.com/v1", False),
        ("ANTHROPIC_API_KEY", "", "https://api.anthropic.com/v1", True),
        ("ANTHROPIC_API_KEY", "", "http://localhost", False),
        ("ANTHROPIC_AUTH_TOKEN", "http://localhost", "http://localhost:8000", False),
    ],
)
def test_the_environments_key_goes_only_to_its_address_unless_it_is_named(monkeypatch, variable, own, given, sent):
    """Only headers are built here, and nothing is sent."""
    vendor = variable.partition("_")[0]
    api = "chat" if vendor == "OPENAI" else "anthropic"
    monkeypatch.setenv(variable, KEY)
    if own:
        monkeypatch.setenv(f"{vendor}_BASE_URL", own)
    endpoint = Endpoint.given(api, given)
    assert (KEY in str(endpoint.headers().raw), variable in endpoint.key_note) == (sent, not sent)
    assert KEY in str(Endpoint.given(api, given, key_variable=variable).headers().raw)


@pytest.mark.parametrize(
    "given",
    [
        {"base_url": "127.0.0.1:8000/v1"},
        {"base_url": "file:///v1"},
        {"base_url": f"http://me:{KEY}@127.0.0.1/v1"},
        {"base_url": "http://127.0.0.1:port/v1"},
        {"base_url": "http://127.0.0.1/v 1"},
        {"key": f"{KEY}\nX: y"},
        {"key_variable": KEY},
        {"timeout": 0},
    ],
)
def test_a_bad_setting_is_refused_without_being_quoted(given):
    with pytest.raises(InputError) as refusal:
        Endpoint.given("chat", **{"base_url": "http://127.0.0.1:1", **given})
    assert KEY not in str(refusal.value)


def test_a_key_that_the_server_quotes_is_struck(model):
    model.queue = [{"status": 401, "json": {"error": {"message": f"Wrong key {KEY}."}}}]
    exchange = Client(Endpoint.given("chat", key=KEY)).ask(REQUEST)
    assert obstacle(exchange) == f"{model.url}/v1/chat/completions answered 401: Wrong key [REDACTED]."


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_not_followed(model, status):
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        model.queue = [busy(status, Location=f"http://127.0.0.1:{elsewhere.getsockname()[1]}/v1")]
        assert "redirects" in obstacle(Client(Endpoint.given("chat", timeout=5)).ask(REQUEST))
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


@pytest.mark.parametrize("header", ["Retry-After", "retry-after-ms", "date"])
def test_it_waits_as_long_as_the_server_asks(model, header):
    times, until = [], int(time.time()) + 3
    value = {"Retry-After": "1.2", "retry-after-ms": "1200", "date": formatdate(until, usegmt=True)}[header]
    answers = [busy(**{header.replace("date", "Retry-After"): value}), says("好")]
    model.respond = lambda request: times.append(time.time()) or answers.pop(0)
    exchange = Client(Endpoint.given("chat")).ask(REQUEST)
    assert (exchange.status, exchange.attempts) == (200, 2)
    assert times[1] >= (until if header == "date" else times[0] + 1.2) - 0.01


@pytest.mark.parametrize(
    ("answer", "requests", "hopeless"),
    [
        (busy(**{"Retry-After": "0"}), 5, True),
        (busy(503, **{"Retry-After": "3600"}), 1, True),
        ({"status": 429, "json": {"error": {"code": "insufficient_quota"}}}, 1, True),
        (busy(400), 1, False),
        *((busy(status), 3, False) for status in (408, 409, 500, 504)),
        (busy(529), 5, False),
        (busy(400, **{"x-should-retry": "true"}), 3, False),
        (busy(503, **{"x-should-retry": "false"}), 1, False),
        ({"json": {"error": {"message": "Inside a 200."}}}, 1, False),
    ],
)
def test_it_retries_what_the_sdks_retry_and_then_gives_up(model, answer, requests, hopeless):
    model.respond = lambda request: answer
    assert bool(obstacle(Client(Endpoint.given("chat")).ask(REQUEST))) == hopeless
    assert len(model.seen) == requests


def test_closing_ends_a_wait_and_sends_no_more(model):
    client = Client(Endpoint.given("chat"))
    model.respond = lambda request: client.close() or busy(**{"Retry-After": "100"})
    assert client.ask(REQUEST).error.type == "not_sent"
    assert len(model.seen) == 1


def test_a_reply_that_never_comes_times_out_and_is_not_paid_for_again(model):
    release = threading.Event()
    model.respond = lambda request: release.wait() and says("late")
    exchange = Client(Endpoint.given("chat", timeout=0.2)).ask(REQUEST)
    release.set()
    assert (exchange.error.type, exchange.attempts) == ("TimeoutError", 1)


@pytest.mark.parametrize(("comes_soon", "error"), [(True, None), (False, "abandoned")])
def test_closing_still_takes_a_reply_that_comes_soon_and_gives_up_another(model, monkeypatch, comes_soon, error):
    monkeypatch.setattr(live_client, "_GRACE", 120 if comes_soon else 0)
    client, release = Client(Endpoint.given("chat")), threading.Event()
    model.respond = lambda request: client.close() or ((comes_soon or release.wait()) and says("late"))
    exchange = client.ask(REQUEST)
    release.set()
    assert (exchange.error and exchange.error.type, "late" in exchange.body) == (error, comes_soon)


def test_a_broken_connection_is_retried(model):
    class Dropping(model.RequestHandlerClass):
        def do_POST(self):
            model.RequestHandlerClass = Dropping.__base__
            self.rfile.read(int(self.headers["Content-Length"]))

    model.RequestHandlerClass, model.queue = Dropping, [says("好")]
    exchange = Client(Endpoint.given("chat")).ask(REQUEST)
    assert (exchange.status, exchange.error, exchange.attempts) == (200, None, 2)


def test_a_reply_past_the_size_limit_is_dropped(model, monkeypatch):
    monkeypatch.setattr(live_client, "_LARGEST_REPLY", 1000)
    model.queue = [says("长" * 1000)]
    exchange = Client(Endpoint.given("chat")).ask(REQUEST)
    assert ("larger than" in exchange.error.message, exchange.body) == (True, "")


def test_a_reply_that_breaks_off_is_a_failure(model):
    class Breaking(model.RequestHandlerClass):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{"choices":')
            self.close_connection = True

    model.RequestHandlerClass = Breaking
    exchange = Client(Endpoint.given("chat")).ask(REQUEST)
    assert (exchange.error.type, exchange.body, exchange.attempts) == ("RemoteProtocolError", '{"choices":', 3)


@pytest.mark.parametrize("bypassed", [False, True])
def test_the_environments_proxy_is_used_unless_the_address_is_exempt(model, monkeypatch, bypassed):
    with ModelServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removeprefix("http://"))
        monkeypatch.setenv("no_proxy", "127.0.0.1" if bypassed else "")
        proxied, model.queue, proxy.queue = heard(proxy), [says("好")], [says("好")]
        assert Client(Endpoint.given("chat")).ask(REQUEST).status == 200
    assert [path for path, _ in proxied] == ([] if bypassed else [f"{model.url}/v1/chat/completions"])


@pytest.mark.parametrize("own", [True, False])
def test_the_environments_headers_go_only_to_its_address(monkeypatch, own):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gate: Token {KEY}\r\nno colon\nopenai-project:proj:2\n")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Other: 1")
    with ModelServer() as server:
        seen, server.queue = heard(server), [{"status": 400, "json": {"error": f"Bad token {KEY}."}}]
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/{'v1' if own else 'ours'}")
        endpoint = Endpoint.given("chat", f"{server.url}/v1")
        exchange = Client(endpoint).ask(REQUEST)
    sent = [seen[0][1].get_all(name) for name in ("OpenAI-Organization", "OpenAI-Project", "X-Gate", "X-Other")]
    assert sent == ([["org-1"], ["proj:2"], [f"Token {KEY}"], None] if own else [None] * 4)
    assert ("are not sent" in endpoint.notes[0], KEY in f"{endpoint!r} {endpoint.notes} {exchange}") == (
        not own,
        not own,
    )


def test_custom_headers_add_to_the_beta_flags_and_yield_to_a_chosen_key(model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "Anthropic-Beta: b, a\nX-Api-Key: custom")
    usual, chosen = (Endpoint.given("anthropic", key=key).headers(["a", "x\r\nHost: y"]) for key in (None, KEY))
    assert (usual["anthropic-beta"], usual["x-api-key"], chosen["x-api-key"]) == ("a,b", "custom", KEY)


def test_a_header_that_cannot_be_sent_is_refused_by_its_variable(model, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: 天气")
    with pytest.raises(InputError, match="OPENAI_CUSTOM_HEADERS holds a character"):
        Endpoint.given("chat")


@pytest.mark.parametrize(("host", "port"), [("127.0.0.1", 11434), ("127.0.0.1:81", 81), ("http://127.0.0.1:82/v1", 82)])
def test_ollama_s_variable_may_hold_a_bare_host(monkeypatch, host, port):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert str(Endpoint.given("ollama")) == f"http://127.0.0.1:{port}/api/chat"
