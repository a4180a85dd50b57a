"""`requests`, aiohttp and botocore keep the promises of httpx, while recording and in a replay."""

import asyncio
import datetime
import gc
import gzip
import io
import json
import subprocess
import sys
import weakref
from pathlib import Path

import aiohttp
import boto3
import botocore.auth
import botocore.config
import pytest
import requests

from calltape import tracer
from calltape.tracer.capture import lifecycle
from calltape.tracer.capture.session.interceptor import Interceptor
from calltape.tracer.failsafe import Halt
from calltape.tracer.store.location import locate
from calltape.tracer.store.outbox import Outbox
from tests.frameworks import native_model
from tests.frameworks.wire import BREAK, STALL, Script, Wire
from tests.support import completion, says, user
from tests.tracer.capture.hosts import ask, chunks_of, client, httpx, only, stored

CHAT = "/v1/chat/completions"
ASKED = {"model": "m", "messages": [user("天气？")]}
TEXT = "今天天气晴，二十度。"
PLAIN = json.dumps(completion(says(TEXT))["json"]).encode()
EVENTS = [event.encode() for event in chunks_of(says(TEXT))]
CONVERSE = {"modelId": "us.m:0", "messages": [{"role": "user", "content": [{"text": "天气？"}]}]}
CONVERSED = json.dumps(native_model.converse([], False)).encode()
FRAMES = native_model.converse([], True)[1]
TOKEN = "FwoGZXIvYXdzEBYaDH7+/q1Zr8" * 8


@pytest.fixture
def wire(caplog):
    with Wire() as server:
        tracer.init()
        yield server
        lifecycle.stop()
    assert not server.waited_in_vain
    assert [record.message for record in caplog.get_records("call") if record.name == "calltape"] == []


def sse(*chunks, **options):
    return Script(list(chunks), content_type="text/event-stream", **options)


def frames(*chunks):
    return Script(list(chunks), content_type=native_model.FRAMES)


def by_requests(url, read=lambda response: response.content, timeout=30):
    with requests.post(url + CHAT, json=ASKED, stream=True, timeout=timeout) as response:
        response.raise_for_status()
        return read(response)


def by_aiohttp(url, read=lambda response: response.read(), timeout=30, **options):
    async def main():
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout), raise_for_status=True, **options) as session,
            session.post(url + CHAT, json=ASKED) as response,
        ):
            return await read(response)

    return asyncio.run(main())


def bedrock(url, timeout=30, attempts=1):
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret", "aws_session_token": TOKEN}
    config = botocore.config.Config(read_timeout=timeout, retries={"total_max_attempts": attempts})
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, config=config, **keys)


def by_botocore(url, **options):
    return bedrock(url, **options).converse(**CONVERSE)["output"]


def by_botocore_streamed(url, **options):
    return list(bedrock(url, **options).converse_stream(**CONVERSE)["stream"])


class Player(Interceptor):
    """Serves one exchange, and the HTTP calls of one scope, for the rest of the test."""

    def __init__(self, exchange=None, calls=()):
        self.exchange, self.calls = exchange, calls
        lifecycle.stop()
        lifecycle.start_replay(self, Outbox(locate("replay.db"), deliver=False))

    def answer(self, call):
        return self.exchange

    def answer_other(self, asked):
        return next((call for call in self.calls if (call.url, call.body) == (asked.url, asked.body)), None)

    def other_request(self, method, url):
        raise Halt(f"{method} {url}")


def the_round():
    [round_] = only().rounds
    return round_


async def joined(chunks):
    return b"".join([chunk async for chunk in chunks])


async def until_empty(read):
    return b"".join([chunk async for chunk in _while_any(read)])


async def _while_any(read):
    while chunk := await read():
        yield chunk


def raw_decoded(response):
    response.raw.decode_content, response.raw.auto_close = True, False
    return response.raw


READERS = {
    "content": (by_requests, lambda r: r.content),
    "iter_lines": (by_requests, lambda r: b"".join(line + b"\n" for line in r.iter_lines())),
    "iter_content": (by_requests, lambda r: b"".join(r.iter_content())),
    "raw.read": (by_requests, lambda r: raw_decoded(r).read()),
    "raw.read(7)": (by_requests, lambda r: b"".join(iter(lambda: r.raw.read(7, True), b""))),
    "raw.read1": (by_requests, lambda r: b"".join(iter(lambda: r.raw.read1(decode_content=True), b""))),
    "raw.readline": (by_requests, lambda r: b"".join(iter(raw_decoded(r).readline, b""))),
    "raw as a file": (by_requests, lambda r: io.BufferedReader(raw_decoded(r)).read()),
    "read": (by_aiohttp, lambda r: r.read()),
    "lines": (by_aiohttp, lambda r: joined(r.content)),
    "iter_any": (by_aiohttp, lambda r: joined(r.content.iter_any())),
    "iter_chunked": (by_aiohttp, lambda r: joined(r.content.iter_chunked(5))),
    "iter_chunks": (by_aiohttp, lambda r: joined(data async for data, _ in r.content.iter_chunks())),
    "readline": (by_aiohttp, lambda r: until_empty(r.content.readline)),
}


@pytest.mark.parametrize("form", ["chunked", "sized", "gzip"])
@pytest.mark.parametrize("reader", READERS)
def test_every_way_of_reading_is_recorded_and_served(wire, reader, form):
    (post, read), whole = READERS[reader], b"".join(EVENTS)
    zipped = sse(gzip.compress(whole), headers={"Content-Encoding": "gzip"})
    wire.queue = [zipped if form == "gzip" else sse(*EVENTS, chunked=form == "chunked")]
    assert post(wire.url, read) == whole
    exchange = the_round().exchange
    assert (exchange.body, exchange.streamed, exchange.finished, exchange.error) == (whole.decode(), True, True, None)
    Player(exchange)
    assert (post(wire.url, read), len(wire.seen)) == (whole, 1)


@pytest.mark.parametrize("kept", [None, -20], ids=["whole", "cut"])
@pytest.mark.parametrize(
    "post",
    [lambda url: by_requests(url, lambda r: r.raw.read()), lambda url: by_aiohttp(url, auto_decompress=False)],
    ids=["requests", "aiohttp"],
)
def test_a_body_that_the_program_leaves_compressed_is_kept_as_text(wire, post, kept):
    wire.queue = [sse(zipped := gzip.compress(b"".join(EVENTS))[:kept], headers={"Content-Encoding": "gzip"})]
    assert post(wire.url) == zipped
    assert the_round().reply.message.text == TEXT


@pytest.mark.parametrize(("post", "body"), [(by_requests, PLAIN), (by_aiohttp, PLAIN), (by_botocore, CONVERSED)])
def test_the_same_bytes_go_out(wire, monkeypatch, post, body):
    monkeypatch.setattr(botocore.auth, "get_current_datetime", lambda: datetime.datetime(2026, 1, 2))
    monkeypatch.setattr("botocore.endpoint.uuid.uuid4", lambda: "one-id")
    wire.queue = [Script([body])]
    recorded = post(wire.url)
    assert the_round().reply.message.text
    lifecycle.stop()
    assert post(wire.url) == recorded
    assert wire.seen[0] == wire.seen[1]


def test_a_served_stream_comes_event_by_event_in_the_library_s_own_classes(wire):
    async def read(response):
        assert (type(response), response.reason) == (aiohttp.ClientResponse, "OK")
        assert isinstance(response.content, aiohttp.StreamReader)
        return [chunk async for chunk in response.content.iter_any()]

    wire.queue = [sse(*EVENTS)]
    assert by_requests(wire.url, lambda r: list(r.iter_content(None))) == EVENTS
    Player(the_round().exchange)
    assert by_requests(wire.url, lambda r: (type(r), list(r.iter_content(None)))) == (requests.Response, EVENTS)
    assert by_aiohttp(wire.url, read) == EVENTS


def first_event(url):
    events = bedrock(url).converse_stream(**CONVERSE)["stream"]
    first = [event for event, _ in zip(events, range(2), strict=False)]
    events.close()
    return first


@pytest.mark.parametrize(
    ("post", "script"),
    [
        (lambda url: by_requests(url, lambda r: next(r.iter_content(None))), sse(EVENTS[1], STALL)),
        (lambda url: by_aiohttp(url, lambda r: r.content.readany()), sse(EVENTS[1], STALL)),
        (first_event, frames(*FRAMES[:3], STALL)),
    ],
    ids=["requests", "aiohttp", "botocore"],
)
def test_a_chunk_comes_before_the_next_is_sent_and_an_abandoned_stream_is_kept(wire, post, script):
    wire.queue = [script]
    assert post(wire.url)
    round_ = the_round()
    assert (round_.exchange.finished, round_.exchange.error) == (False, None)
    assert "天气" in round_.reply.message.text


def test_a_response_that_is_dropped_goes_at_once(wire):
    wire.queue = [sse(EVENTS[1], STALL)]
    gc.disable()
    try:
        response = requests.post(wire.url + CHAT, json=ASKED, stream=True)
        response.raw.read(len(EVENTS[1]))
        raw = weakref.ref(response.raw)
        del response
        assert raw() is None
    finally:
        gc.enable()
    assert the_round().exchange.ended_at


THROTTLED = Script([b'{"message":"Slow down."}'], 429, {"x-amzn-ErrorType": "ThrottlingException:http://internal/"})
REFUSED = Script([b'{"error": {"message": "Slow down."}}'], 429, chunked=False)
GAVE_UP = native_model.frame("modelStreamErrorException", {"message": "It failed."}, "exception")
FAILURES = {
    "requests refused": (by_requests, REFUSED, "HTTPError"),
    "requests no answer": (by_requests, Script([BREAK], None), "ConnectionError"),
    "requests timeout": (by_requests, Script([STALL], None), "ReadTimeout"),
    "requests broken": (by_requests, sse(*EVENTS[:2], BREAK), "ChunkedEncodingError"),
    "requests short": (by_requests, sse(*EVENTS[:2], BREAK, chunked=False), "ChunkedEncodingError"),
    "requests stalled": (by_requests, sse(*EVENTS[:2], STALL), "ConnectionError"),
    "requests nobody there": (by_requests, None, "ConnectionError"),
    "aiohttp refused": (by_aiohttp, REFUSED, "ClientResponseError"),
    "aiohttp no answer": (by_aiohttp, Script([BREAK], None), "ServerDisconnectedError"),
    "aiohttp timeout": (by_aiohttp, Script([STALL], None), "TimeoutError"),
    "aiohttp broken": (by_aiohttp, sse(*EVENTS[:2], BREAK), "ClientPayloadError"),
    "aiohttp stalled": (by_aiohttp, sse(*EVENTS[:2], STALL), "TimeoutError"),
    "aiohttp nobody there": (by_aiohttp, None, "ClientConnectorError"),
    "botocore refused": (by_botocore, THROTTLED, "ThrottlingException"),
    "botocore no answer": (by_botocore, Script([BREAK], None), "ConnectionClosedError"),
    "botocore timeout": (by_botocore, Script([STALL], None), "ReadTimeoutError"),
    "botocore short": (by_botocore, Script([CONVERSED[:9], BREAK]), "ConnectionClosedError"),
    "botocore broken": (by_botocore_streamed, frames(*FRAMES[:2], BREAK), "ProtocolError"),
    "botocore gives up": (by_botocore_streamed, frames(*FRAMES[:2], GAVE_UP), "EventStreamError"),
    "botocore nobody there": (by_botocore, None, "EndpointConnectionError"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_is_recorded_and_raised_again_as_the_library_s_own(wire, case):
    def raised():
        with pytest.raises(Exception) as caught:  # noqa: PT011 (its class is compared below)
            post(wire.url, timeout=0.5 if script and STALL in script.chunks else 30)
        return type(caught.value).__name__, type(caught.value).__module__, str(caught.value)

    post, script, name = FAILURES[case]
    wire.queue = [script]
    if not script:
        wire.shutdown()
        wire.server_close()
    first = raised()
    assert first[0] == name
    assert the_round().reply.error
    Player(the_round().exchange)
    assert (raised(), len(wire.seen)) == (first, bool(script))


def test_a_broken_stream_is_served_as_far_as_it_came(wire):
    async def read(response):
        async for line in response.content:
            lines.append(line.strip())

    wire.queue, lines = [sse(*EVENTS[:2], BREAK)], []
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        by_requests(wire.url)
    Player(the_round().exchange)
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        by_requests(wire.url, lambda r: lines.extend(r.iter_lines()))
    with pytest.raises(aiohttp.ClientPayloadError):
        by_aiohttp(wire.url, read)
    assert lines == b"".join(EVENTS[:2]).splitlines() * 2


def test_a_refusal_that_has_come_is_kept_although_aiohttp_s_program_never_reads_it(wire):
    async def main():
        async with aiohttp.ClientSession() as session, session.post(wire.url + CHAT, json=ASKED) as response:
            await response.content.wait_eof()

    wire.queue = [REFUSED]
    asyncio.run(main())
    assert the_round().reply.error.message == "Slow down."


def test_botocore_s_retries_are_one_round_and_a_replay_does_not_wait_for_them(wire, monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    wire.queue = [THROTTLED, Script([BREAK], None), THROTTLED]
    with pytest.raises(Exception, match="ThrottlingException"):
        by_botocore(wire.url, attempts=3)
    assert (the_round().exchange.attempts, len(wire.seen), len(waits)) == (3, 3, 2)
    Player(the_round().exchange)
    with pytest.raises(Exception, match=r"ThrottlingException.*max retries: 2\): Slow down"):
        by_botocore(wire.url, attempts=3)
    assert waits[2:] == [0, 0]


@pytest.mark.parametrize("post", [by_requests, by_aiohttp])
def test_a_redirect_is_one_round(wire, post):
    wire.queue = [Script([b"moved"], 307, {"Location": "/eu" + CHAT}), Script([PLAIN])]
    assert post(wire.url) == PLAIN
    round_ = the_round()
    assert (round_.exchange.status, round_.exchange.attempts, round_.reply.message.text) == (200, 1, TEXT)


def test_the_program_s_own_middleware_still_runs_and_its_change_is_recorded(wire):
    async def rename(request, handler):
        await request.update_body(json.dumps(ASKED | {"model": "other"}).encode())
        return await handler(request)

    wire.queue = [Script([PLAIN])]
    by_aiohttp(wire.url, middlewares=[rename])
    assert the_round().exchange.request["model"] == "other"


@pytest.mark.parametrize("as_sent", [lambda body: body, lambda body: iter([body])], ids=["bytes", "streamed"])
def test_a_request_that_httpx_hands_on_to_another_library_is_one_round(wire, as_sent):
    def hand_on(request):
        headers = {"x-stainless-lang": request.headers["x-stainless-lang"]}
        return httpx.Response(
            200, json=requests.post(wire.url + CHAT, as_sent(request.content), headers=headers).json()
        )

    wire.queue = [Script([PLAIN], chunked=False)]
    ask(client(hand_on))
    assert the_round().reply.message.text == TEXT


@pytest.mark.parametrize("script", [Script([STALL], None), Script([b" ", STALL])], ids=["head", "body"])
@pytest.mark.parametrize("post", [by_requests, by_aiohttp, by_botocore])
def test_a_guard_s_timeout_ends_a_request_that_hangs(wire, post, script):
    wire.queue = [script]
    with pytest.raises(tracer.LimitReached, match="deadline"):
        tracer.loop(timeout=1)(lambda: post(wire.url, timeout=None))()
    assert [action.kind for action in only().recording.actions] == ["timeout"]


KILLED = {
    "requests": """
import requests
for line in requests.post(URL, json=ASKED, stream=True).iter_lines(chunk_size=1):
    die_at(line)
""",
    "aiohttp": """
import aiohttp, asyncio
async def main():
    async for line in (await aiohttp.ClientSession().post(URL, json=ASKED)).content:
        die_at(line)
asyncio.run(main())
""",
}
DIES = """
import os, sys
from calltape import tracer
tracer.init()
assert not {"requests", "urllib3", "aiohttp", "botocore"} & sys.modules.keys()
die_at = lambda line: b'"stop"' in line and os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("library", KILLED)
def test_a_kill_just_after_the_finish_reason_loses_nothing(wire, library):
    wire.queue = [sse(*EVENTS[:-1], STALL)]
    source = f"{DIES}URL, ASKED = {wire.url + CHAT!r}, {ASKED!r}{KILLED[library]}"
    assert subprocess.run([sys.executable, "-c", source], check=False).returncode == -9
    round_ = the_round()
    assert (round_.reply.message.text, round_.exchange.finished) == (TEXT, True)


def test_no_credential_is_stored(wire):
    key, signature = "q8Zr2Lm5Xw7Tb1Nc4Vd9", "5d67" * 16
    quoted = f"x-amz-security-token:{TOKEN}\nSignedHeaders=host, Signature={signature}"
    wire.queue = [Script([json.dumps({"message": quoted}).encode()], 403)]
    with pytest.raises(Exception, match="Signature="):
        by_botocore(wire.url)
    wire.shutdown()
    wire.server_close()
    with tracer.conversation("asks"):
        for path, each in (("/v1/embeddings", key[::-1]), (CHAT, key)):
            with pytest.raises(requests.ConnectionError, match=each):
                requests.post(f"{wire.url}{path}?access={each}", json=ASKED)
    kept = stored()
    assert [len(each.scope.http) for each in kept] == [0, 1]
    on_disk = b"".join(path.read_bytes() for path in Path("store").rglob("*") if path.is_file()).decode("latin-1")
    assert [each for each in (TOKEN[:20], signature, key, key[::-1]) if each in repr(kept) + on_disk] == []


def post_by(library, url, body):
    async def main():
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
            return await response.json()

    return asyncio.run(main()) if library == "aiohttp" else requests.post(url, json=body).json()


@pytest.mark.parametrize("library", ["requests", "aiohttp"])
@pytest.mark.parametrize(
    "path",
    [
        "/api/embed",
        "/api/v1/services/embeddings/text-embedding/text-embedding",
        "/api/v1/services/rerank/text-rerank/text-rerank",
        "/model/amazon.titan-embed-text-v2%3A0/invoke",
        "/model/cohere.rerank-v3-5%3A0/invoke",
    ],
)
def test_retrieval_is_recorded_and_served(wire, library, path):
    wire.queue = [Script([b'{"embedding": [0.5]}']), Script([PLAIN])]
    with tracer.conversation("asks"):
        post_by(library, wire.url + path, {"input": "天气"})
        by_requests(wire.url)
    Player(calls=only().scope.http)
    assert (post_by(library, wire.url + path, {"input": "天气"}), len(wire.seen)) == ({"embedding": [0.5]}, 2)


@pytest.mark.parametrize("path", ["/api/chat", "/chain/invoke", "/model/x/invoke", "/converse"])
def test_a_post_to_a_shared_path_that_is_no_model_request_is_like_any_other(wire, path):
    wire.queue = [Script([b"{}"])]
    post_by("requests", wire.url + path, {"messages": ["hello"]})
    assert stored() == []
    Player()
    with pytest.raises(Halt, match=f"^POST {wire.url}{path}$"):
        post_by("requests", wire.url + path, {"messages": ["hello"]})
