"""What passes between a server and an app is the same with calltape between them, piece by piece."""

import asyncio
import io

import httpx2
import pytest

from calltape import tracer
from calltape.tracer.capture.inbound import asgi, incoming, wsgi
from calltape.tracer.files import tape
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import queries
from calltape.tracer.store.connect import open_store
from tests.support import says, user


@pytest.fixture
def ask(model):
    tracer.init()
    model.respond = lambda request: says("Hello.")
    return lambda: httpx2.post(f"{model.url}/v1/chat/completions", json={"model": "m", "messages": [user("Hi")]})


def recording():
    tracer.flush()
    with open_store() as store:
        [conversation] = Diagnoser(store).conversations(queries.ids(store, queries.Filter()))
    return conversation.recording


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
