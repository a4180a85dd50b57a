"""Every way to call Chat Completions and the Responses API is recorded."""

import asyncio
import gzip
import json

import openai
import pydantic
import pytest

from tests.support import WEATHER, completion, says, user
from tests.tracer.capture.hosts import (
    ASK_WEATHER,
    ask,
    async_client,
    chunk,
    chunks_of,
    client,
    event_stream,
    httpx,
    only,
    stored,
    streamed,
)

pytestmark = pytest.mark.usefixtures("recording")
ASKED = {"model": "m", "messages": [user("天气？")]}
SAID = says('{"sky": "晴"}')
BUSY = {"status": 429, "json": {"error": {"message": "slow down"}}, "headers": {"retry-after-ms": "1"}}


class Sky(pydantic.BaseModel):
    sky: str


def text_of(chunks):
    return "".join(c.choices[0].delta.content or "" for c in chunks if c.choices)


def plain(api):
    return api.create(**ASKED).choices[0].message.content


def stream(api):
    return text_of(api.create(**ASKED, stream=True))


def parse(api):
    return json.dumps(dict(api.parse(**ASKED, response_format=Sky).choices[0].message.parsed), ensure_ascii=False)


def stream_helper(api):
    with api.stream(**ASKED) as events:
        return events.get_final_completion().choices[0].message.content


def raw(api):
    return api.with_raw_response.create(**ASKED).parse().choices[0].message.content


def raw_stream(api):
    return text_of(api.with_raw_response.create(**ASKED, stream=True).parse())


def streaming_response(api):
    with api.with_streaming_response.create(**ASKED) as response:
        return json.loads(b"".join(response.iter_bytes(7)))["choices"][0]["message"]["content"]


async def async_plain(api):
    return (await api.create(**ASKED)).choices[0].message.content


async def async_stream(api):
    return text_of([c async for c in await api.create(**ASKED, stream=True)])


async def async_parse(api):
    return (await api.parse(**ASKED, response_format=Sky)).choices[0].message.content


async def async_stream_helper(api):
    async with api.stream(**ASKED) as events:
        return (await events.get_final_completion()).choices[0].message.content


async def async_raw(api):
    return (await api.with_raw_response.create(**ASKED)).parse().choices[0].message.content


async def async_streaming_response(api):
    async with api.with_streaming_response.create(**ASKED, stream=True) as response:
        return text_of([c async for c in await response.parse()])


@pytest.mark.parametrize(
    "style",
    [
        *(plain, stream, parse, stream_helper, raw, raw_stream, streaming_response),
        *(async_plain, async_stream, async_parse, async_stream_helper, async_raw, async_streaming_response),
    ],
)
def test_each_call_style_gives_one_finished_round(model, style):
    model.respond = lambda request: streamed(SAID) if request.get("stream") else SAID
    if asyncio.iscoroutinefunction(style):
        got = asyncio.run(style(async_client().chat.completions))
    else:
        got = style(client().chat.completions)
    conversation = only()
    (round_,), (sent,) = conversation.rounds, model.seen
    assert (got, round_.reply.message.text, round_.request) == (SAID["content"], SAID["content"], sent)
    assert (conversation.finished, round_.reply.error, round_.exchange.status) == (True, None, 200)
    assert round_.exchange.streamed == bool(sent.get("stream")) == (round_.exchange.first_chunk_at is not None)


def test_legacy_functions_are_read_as_tools(model):
    model.queue = [{**says(None), "function_call": ASK_WEATHER["tool_calls"][0]["function"]}, says("晴")]
    said = ask(client(), functions=[WEATHER["function"]]).choices[0].message
    ask(client(), user("天气？"), said, {"role": "function", "name": "get_weather", "content": "21"})
    first, _ = only().rounds
    assert (first.tools[0].name, first.calls[0].id, first.tool_runs[0].output) == ("get_weather", None, "21")


@pytest.mark.parametrize("streams", [False, True])
def test_the_responses_api_is_recorded_and_linked_by_the_previous_id(model, streams):
    asked = {"type": "function_call", "call_id": "c1", "name": "get_weather", "arguments": "{}"}
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "晴"}]}
    for number, item in enumerate([asked, said]):
        body = {"id": f"resp_{number}", "object": "response", "status": "completed", "output": [item]}
        event = json.dumps({"type": "response.completed", "response": body})
        model.queue.append({"sse": f"event: response.completed\ndata: {event}\n\n"} if streams else {"json": body})

    def create(**request):
        reply = client().responses.create(model="m", stream=streams, **request)
        return list(reply)[-1].response if streams else reply

    answer = [{"type": "function_call_output", "call_id": "c1", "output": "21"}]
    assert create(input=answer, previous_response_id=create(input="天气？").id).output_text == "晴"
    conversation = only()
    first, second = conversation.rounds
    assert (conversation.question, first.tool_runs[0].output, second.reply.message.text) == ("天气？", "21", "晴")


def test_azure_is_recorded_with_its_deployment_and_version(model):
    model.queue = [SAID]
    ask(openai.AzureOpenAI(azure_endpoint=model.url, api_version="2024-10-21", api_key="none"))
    assert only().rounds[0].exchange.url == f"{model.url}/openai/deployments/m/chat/completions?api-version=2024-10-21"


def test_a_request_made_without_an_sdk_is_recorded(model):
    model.queue = [SAID]
    httpx.post(f"{model.url}/api/v3/chat/completions", json=ASKED)
    assert only().rounds[0].request == ASKED


def test_a_transport_that_hands_the_request_to_another_client_gives_one_round(model):
    model.queue = [SAID]
    ask(client(lambda request: httpx.post(f"{model.url}/v1/chat/completions", content=request.content)))
    assert len(only().rounds) == 1


def test_other_requests_are_left_alone(model):
    model.respond = lambda request: {"json": {"data": [{"embedding": [1.0], "index": 0}]}}
    client().embeddings.create(model="m", input="x")
    httpx.post(f"{model.url}/channels/1/messages", json={"content": "a tool's own request"})
    httpx.post(f"{model.url}/surveys/1/responses", json={"answers": []})
    httpx.post(f"{model.url}/v1/chat/completions", json=["no object"])
    assert (len(model.seen), stored()) == (4, [])


@pytest.mark.parametrize("streams", [False, True])
def test_a_compressed_body_is_kept_as_text(streams):
    body = streamed(SAID)["sse"] if streams else json.dumps(completion(SAID)["json"])
    data = gzip.compress(body.encode())
    headers = {"content-encoding": "gzip", "content-type": "text/event-stream" if streams else "application/json"}
    llm = client(lambda request: httpx.Response(200, headers=headers, content=iter([data[:20], data[20:]])))
    assert (stream if streams else plain)(llm.chat.completions) == SAID["content"]
    assert only().rounds[0].exchange.body == body


def test_the_sdks_retries_fold_into_one_round(model):
    model.queue = [BUSY, {**BUSY, "status": 500}, SAID]
    ask(client(max_retries=2))
    (round_,) = only().rounds
    assert (round_.exchange.attempts, round_.exchange.status, round_.reply.error) == (3, 200, None)


def test_the_hosts_own_retry_is_another_round_of_the_same_conversation(model):
    model.queue = [BUSY, BUSY, SAID]
    with pytest.raises(openai.RateLimitError):
        ask(client(max_retries=1))
    ask(client())
    refused, served = only().rounds
    assert (refused.exchange.attempts, refused.reply.error.message, served.resends) == (2, "slow down", 1)


def test_a_redirect_is_no_further_round_or_attempt(model):
    model.queue = [{"status": 307, "json": {}, "headers": {"location": "/v2/chat/completions"}}, SAID]
    ask(openai.OpenAI())
    assert [(round_.exchange.attempts, round_.exchange.status) for round_ in only().rounds] == [(1, 200)]


@pytest.mark.parametrize(
    ("fault", "raised"), [(httpx.ReadTimeout, openai.APITimeoutError), (httpx.ConnectError, openai.APIConnectionError)]
)
def test_a_timeout_or_a_failed_connection_is_kept(fault, raised):
    def respond(request):
        raise fault("no luck")

    with pytest.raises(raised):
        ask(client(respond))
    with pytest.raises(raised):
        asyncio.run(ask(async_client(respond), user("other")))
    found = [(c.finished, c.rounds[0].reply.error.type, c.rounds[0].exchange.status) for c in stored()]
    assert found == [(True, fault.__name__, None)] * 2


def test_a_stream_that_breaks_keeps_what_came_and_the_error():
    def events():
        yield chunk({"content": "晴转"})
        raise httpx.ReadError("reset")

    with pytest.raises((httpx.ReadError, openai.APIConnectionError)):
        list(ask(client(lambda request: event_stream(events())), stream=True))
    reply = only().rounds[0].reply
    assert (reply.message.text, reply.error.type) == ("晴转", "ReadError")


def test_an_error_inside_a_stream_is_kept():
    events = [chunk({"content": "晴"}), 'data: {"error": {"message": "overloaded"}}\n\n']
    with pytest.raises(openai.APIError, match="overloaded"):
        list(ask(client(lambda request: event_stream(events)), stream=True))
    conversation = only()
    assert (conversation.rounds[0].reply.error.message, conversation.finished) == ("overloaded", True)


def test_a_character_split_between_two_reads_is_whole():
    data = "".join(chunks_of(SAID)).encode()
    headers = {"content-type": "text/event-stream"}
    llm = client(lambda request: httpx.Response(200, headers=headers, content=(bytes([byte]) for byte in data)))
    assert stream(llm.chat.completions) == only().rounds[0].reply.message.text == SAID["content"]


def test_a_cancelled_request_is_unfinished_and_no_error():
    async def main():
        sent = asyncio.Event()

        async def respond(request):
            sent.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(ask(async_client(respond)))
        await sent.wait()
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    conversation = only()
    assert (conversation.finished, conversation.rounds[0].reply.error) == (False, None)


def test_a_body_that_starts_over_when_the_sdk_drains_it_is_recorded_once():
    body = httpx.ByteStream(streamed(SAID)["sse"].encode())
    llm = async_client(lambda request: httpx.Response(200, headers={"content-type": "text/event-stream"}, stream=body))

    async def read():
        return text_of([each async for each in await llm.chat.completions.create(**ASKED, stream=True)])

    assert asyncio.run(read()) == only().rounds[0].reply.message.text == SAID["content"]
