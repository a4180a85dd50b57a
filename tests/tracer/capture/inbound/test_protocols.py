"""What passes between a server and an app is the same with calltape between them, piece by piece."""

import asyncio
import io
import json

import httpx2
import pytest

from calltape import tracer
from calltape.tracer.capture.inbound import asgi, incoming, wsgi
from calltape.tracer.files import tape
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import queries
from calltape.tracer.store.connect import open_store
from tests.support import asks, call, says, user


@pytest.fixture
def ask(model):
    tracer.init()
    model.respond = lambda request: says("Hello.")
    return lambda: httpx2.post(f"{model.url}/v1/chat/completions", json={"model": "m", "messages": [user("Hi")]})


def recordings():
    tracer.flush()
    with open_store() as store:
        return [each.recording for each in Diagnoser(store).conversations(queries.ids(store, queries.Filter()))]


def recording():
    [only] = recordings()
    return only


def environ(body):
    headers = {"HTTP_COOKIE": "sid=hunter2", "HTTP_AUTHORIZATION": "Basic hunter2", "HTTP_X_SIGNED": "hunter2"}
    address = {"REQUEST_METHOD": "POST", "PATH_INFO": "/chats/42", "QUERY_STRING": "q=1&access_token=hunter2"}
    return {**address, **headers, "wsgi.input": io.BytesIO(body)}


def test_a_wsgi_stream_is_not_read_ahead_and_is_closed_when_the_client_leaves(ask):
    steps = []

    def app(environ, start_response):
        steps.append(environ["wsgi.input"].read())
        start_response("200 OK", [("Set-Cookie", "sid=hunter22; Path=/")])
        try:
            ask()
            yield b"one"
            steps.append("went on")
        finally:
            steps.append("closed")

    body = wsgi.answer(app, app, environ(sent := b'{"password": "hunter2"}'), lambda *head: None)
    assert (steps[:], next(iter(body)), steps[:]) == ([], b"one", [sent])
    body.close()
    kept = recording()
    [request] = kept.scope.web_requests
    assert (steps, request.status, kept.scope.session) == ([sent, "closed"], 200, "42")
    assert (set(request.withheld), b"hunter2" in tape.dumps(kept)) == ({"authorization", "cookie:sid"}, False)


@pytest.mark.parametrize(
    ("body", "why"), [(b"\xff", "no text"), (b"x" * (incoming.BODY_LIMIT + 1), "limit")], ids=["binary", "large"]
)
def test_a_body_that_cannot_be_kept_reaches_the_app_whole(ask, body, why):
    def app(environ, start_response):
        ask()
        return [environ["wsgi.input"].read()]

    assert wsgi.answer(app, app, environ(body), None) == [body]
    assert why in recording().scope.web_requests[0].lost


def test_each_asgi_message_is_passed_on_as_it_is_and_at_once(ask):
    sent, messages = [], [{"type": "http.response.start", "status": 200, "headers": iter([(b"a", b"b")])}]
    messages += [{"type": "http.response.body", "body": b"x", "more_body": more} for more in (True, False)]

    async def app(scope, receive, send):
        assert await receive() == {"type": "http.request", "body": b"Hi"}
        ask()
        for message in messages:
            await send(message)
            assert sent[-1] is message

    async def receive():
        return {"type": "http.request", "body": b"Hi"}

    async def send(message):
        sent.append(message)

    asyncio.run(asgi.answer(app, app, {"type": "http", "method": "POST", "path": "/问"}, receive, send))
    [request] = recording().scope.web_requests
    assert (list(sent[0]["headers"]), request.url, request.body) == ([(b"a", b"b")], "/%E9%97%AE", "Hi")


def test_the_body_is_an_iterator_and_a_context_manager_as_the_servers_stream_is(ask):
    def app(environ, start_response):
        with environ["wsgi.input"] as stream:
            lines = [next(stream), stream.read()]
        ask()
        return lines

    assert wsgi.answer(app, app, environ(b"a\nb"), None) == [b"a\n", b"b"]
    assert recording().scope.web_requests[0].body == "a\nb"


def test_a_credential_that_an_exception_repeats_is_masked(ask):
    token, key, cookie = (f"hunter2{letter * 9}" for letter in "abc")
    headers = {"HTTP_AUTHORIZATION": f"Bearer {token}", "HTTP_X_API_KEY": key, "HTTP_COOKIE": f"sid={cookie}"}

    @tracer.tool
    def look_up():
        raise KeyError(f"{token} and {key} and {cookie}")

    def app(environ, start_response):
        with tracer.conversation():
            ask()
            look_up()

    with pytest.raises(KeyError, match=token):
        wsgi.answer(app, app, environ(b"") | headers, None)
    kept = recording()
    assert (kept.runs[0].error.type, kept.scope.error.type) == ("KeyError", "KeyError")
    assert b"hunter2" not in tape.dumps(kept)


@pytest.mark.parametrize("approvals", [("ann", "bob"), ("bob", "ann")])
def test_an_approval_joins_its_own_users_conversation_though_anothers_is_the_same(model, approvals):
    tracer.init()
    model.respond = lambda request: says("Done.") if request["messages"][1:] else asks(call("call_0", "refund", {}))
    histories, now = {}, []
    refund = tracer.tool(lambda: f"Refunded {now[-1]}.", name="refund")

    def app(environ, start_response):
        now.append(json.loads(environ["wsgi.input"].read())["session_id"])
        if (history := histories.setdefault(now[-1], [user("Refund me.")]))[1:]:
            history.append({"role": "tool", "tool_call_id": "call_0", "content": refund()})
        reply = httpx2.post(f"{model.url}/v1/chat/completions", json={"model": "m", "messages": history})
        history.append(reply.json()["choices"][0]["message"])
        return [b""]

    for name in ("ann", "bob", *approvals):
        wsgi.answer(app, app, environ(json.dumps({"session_id": name}).encode()) | {"PATH_INFO": "/"}, None)
    found = [
        (each.scope.session, each.runs[0].output, each.exchanges[1].request["messages"][-1]) for each in recordings()
    ]
    assert sorted((name, output, sent["content"]) for name, output, sent in found) == [
        (name, f"Refunded {name}.", f"Refunded {name}.") for name in ("ann", "bob")
    ]
