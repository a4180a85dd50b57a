"""The host never notices. Most of these are ways in which other tracing tools have hurt their hosts."""

import asyncio
import copy
import gc
import json
import random
import threading

import openai
import pytest

from calltape import tracer
from calltape.tracer.capture import lifecycle
from calltape.tracer.capture.http import intercept, response_tap
from calltape.tracer.capture.session import live_round, tool_invocation
from calltape.tracer.redaction import streams
from calltape.tracer.store import journal, queries
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.location import locate
from tests.support import WEATHER, asks, call, completion, says, user
from tests.tracer.capture.hosts import (
    ASK_WEATHER,
    ONE_CALL,
    ask,
    async_client,
    chunk,
    chunks_of,
    client,
    converse,
    event_stream,
    httpx,
    only,
    python,
    stored,
    streamed,
)


def test_the_same_bytes_go_out_and_the_same_objects_come_back():
    def observe():
        sent = []

        def respond(request):
            sent.append((request.url, request.headers.raw, request.content, request.extensions))
            if json.loads(request.content).get("stream"):
                return event_stream(chunks_of(ASK_WEATHER))
            return httpx.Response(200, json=completion(ASK_WEATHER)["json"])

        given = {"model": "m", "messages": [user("sk-" + "a1" * 20)], "tools": [WEATHER]}
        before, api = copy.deepcopy(given), client(respond).chat.completions
        got = [api.create(**given), api.with_raw_response.create(**given), api.create(**given, stream=True)]
        assert given == before
        return sent, [type(one) for one in got], got[0], got[1].headers, list(got[2])

    unrecorded = observe()
    tracer.init()
    with tracer.conversation():
        assert observe() == unrecorded
    assert len(only().rounds) == 3


def test_a_stream_keeps_with_and_close(model, recording):
    model.respond = lambda request: streamed(says("你好"))
    with ask(client(), stream=True) as within:
        next(within)
    (closed := ask(client(), stream=True)).close()

    async def main():
        async with await ask(async_client(), stream=True) as within:
            await anext(within)
        await (closed := await ask(async_client(), stream=True)).close()
        await (direct := await ask(async_client(), stream=True)).response.aclose()
        return within, closed, direct

    found = [(type(one), one.response.is_closed) for one in (within, closed, *asyncio.run(main()))]
    assert found == [(openai.Stream, True)] * 2 + [(openai.AsyncStream, True)] * 3
    assert len(stored()) == 5


def test_no_chunk_is_read_before_the_host_asks_for_it(recording):
    made = []

    def events():
        for event in chunks_of(says("一二三"), size=1):
            made.append(event)
            yield event

    async def async_events():
        for event in events():
            yield event.encode()

    async def main():
        return [len(made) async for _ in await ask(async_client(lambda _: event_stream(async_events())), stream=True)]

    assert [len(made) for _ in ask(client(lambda request: event_stream(events())), stream=True)] == [1, 2, 3, 4, 5]
    made.clear()
    assert asyncio.run(main()) == [1, 2, 3, 4, 5]
    exchange = stored()[0].rounds[0].exchange
    assert exchange.started_at <= exchange.first_chunk_at < exchange.ended_at


def test_odd_chunks_reach_the_host_and_calls_after_content_are_kept(recording):
    events = [
        chunk(prompt_filter_results=[]),
        chunk({"content": "我查一下。", "tool_calls": None}),
        chunk({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "get_weather", "arguments": None}}]}),
        chunk({"tool_calls": [{"index": 0, "function": None}]}),
        chunk({"tool_calls": [{"index": 0, "function": {"arguments": "{}"}}]}, "tool_calls"),
        chunk(choices=None, usage={"prompt_tokens": 3, "completion_tokens": None}),
    ]
    assert len(list(ask(client(lambda request: event_stream(events)), stream=True))) == 6
    (round_,) = only().rounds
    assert (round_.reply.message.text, round_.reply.usage.input_tokens) == ("我查一下。", 3)
    assert [(one.id, one.name, one.arguments) for one in round_.calls] == [("a", "get_weather", "{}")]


def test_messages_given_as_a_generator_are_sent_whole(model, recording):
    model.queue = [says("好")]
    client().chat.completions.create(model="m", messages=(user(word) for word in "ab"))
    assert only().rounds[0].request["messages"] == model.seen[0]["messages"] == [user("a"), user("b")]


def test_a_generator_given_to_a_loop_or_a_tool_is_not_used_up(recording):
    total = tracer.tool(lambda numbers: sum(numbers), name="total")
    assert tracer.loop(lambda numbers: total(numbers))(n for n in range(4)) == 6
    assert only().recording.runs[0].input == {"numbers": {"$type": "injected", "class": "builtins:generator"}}


@pytest.mark.parametrize("how", ["never read", "dropped", "held", "closed"])
def test_an_abandoned_stream_shows_as_unfinished(recording, how):
    stream = ask(client(lambda request: event_stream(chunks_of(says("一二三"), size=1))), stream=True)
    if how != "never read":
        next(stream), next(stream)
    if how == "closed":
        stream.close()
    elif how == "dropped":
        del stream
        gc.collect()
    conversation = only()
    (round_,) = conversation.rounds
    assert (conversation.finished, round_.reply.error) == (False, None)
    assert (round_.reply.message and round_.reply.message.text) == (None if how == "never read" else "一")


def test_a_stream_finished_in_another_task_or_thread_stays_in_its_conversation(model, recording):
    model.respond = lambda request: streamed(says("你好"))

    async def drain(stream):
        return [one async for one in stream]

    async def main():
        with tracer.conversation("task"):
            stream = await ask(async_client(), stream=True)
        with tracer.conversation("other"):
            await asyncio.create_task(drain(stream))

    asyncio.run(main())
    reader = threading.Thread(target=list, args=[tracer.loop(name="thread")(ask)(client(), stream=True)])
    reader.start()
    reader.join()
    found = [(c.scope.name, c.finished, [r.reply.message.text for r in c.rounds]) for c in stored()]
    assert found == [("task", True, ["你好"]), ("other", True, []), ("thread", True, ["你好"])]


def test_the_applications_attribute_limits_and_sampler_cut_nothing(model, monkeypatch):
    for name, value in {"ATTRIBUTE_COUNT_LIMIT": "2", "ATTRIBUTE_VALUE_LENGTH_LIMIT": "9"}.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    tracer.init()
    model.queue, history = [says("好")], [user(f"{n} " * 300) for n in range(300)]
    ask(client(), *history)
    assert only().rounds[0].request["messages"] == history


def test_chinese_is_kept_as_chinese(model, recording):
    model.queue = list(ONE_CALL)
    converse(tracer.tools({"get_weather": lambda city: {"天空": "多云"}}))
    kept = [packet for path in journal.files(locate().journal) for packet in journal.packets(path)]
    assert any('"output":{"天空":"多云"}'.encode() in packet.data for packet in kept)
    assert any("天气？".encode() in blob for packet in kept for blob in packet.blobs.values())


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (intercept, "split"),
        (live_round, "read_reply"),
        (streams, "masked_body"),
        (tool_invocation, "Encoder"),
        (response_tap, "_tap_class"),
    ],
)
def test_a_fault_of_ours_is_logged_once_and_counted_and_the_host_gets_its_answer(
    model, recording, monkeypatch, warnings_logged, module, name
):
    def broken(*args, **kwargs):
        raise ZeroDivisionError("a secret")

    monkeypatch.setattr(module, name, broken)
    for _ in range(2):
        model.queue = list(ONE_CALL)
        assert tracer.loop(converse)(tracer.tools({"get_weather": lambda city: 21})) == "晴。"
        assert model.seen[-1]["messages"][-1]["content"] == "21"
    lifecycle.stop()
    logged = warnings_logged()
    assert 0 < len(logged) == len(set(logged))
    assert all(line.endswith("could not be recorded: ZeroDivisionError") for line in logged)
    with open_store() as store:
        assert sum(queries.losses(store).values()) >= 2


def test_the_hosts_seeded_random_numbers_are_the_same(recording):
    llm = client(lambda request: httpx.Response(200, json=completion(asks(call("a", "f", {})))["json"]))
    random.seed(1)
    before = random.getstate()
    with tracer.conversation():
        ask(llm)
        tracer.tool(lambda: 1, name="f")()
    assert random.getstate() == before


@pytest.mark.cold
def test_starting_imports_nothing_heavy_and_sets_no_global_provider(model):
    model.queue = [says("好")]
    done = python("""
        import sys, threading
        from calltape import tracer
        tracer.init()
        heavy = {"openai", "anthropic", "httpx", "httpx2", "sqlalchemy", "alembic", "pandas", "streamlit", "pydantic"}
        print(sorted(heavy & sys.modules.keys()), threading.active_count())
        import openai
        from opentelemetry import trace
        with tracer.conversation():
            openai.OpenAI().chat.completions.create(model="m", messages=[])
            print(type(trace.get_tracer_provider()).__name__, trace.get_current_span() is trace.INVALID_SPAN)
    """)
    assert (done.stdout, done.stderr) == ("[] 1\nProxyTracerProvider True\n", "")
    assert len(only().rounds) == 1
