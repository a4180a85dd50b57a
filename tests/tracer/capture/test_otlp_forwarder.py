import json
import threading
import time
from collections import Counter

import openai
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from calltape import tracer
from calltape.tracer.capture import lifecycle, otlp_forwarder
from calltape.tracer.capture.session.live_conversation import place
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.otel import otlp_json, semconv
from calltape.tracer.redaction.redactor import Redactor
from tests.collector import Collector
from tests.receiving import diagnosed, receiving, symptoms
from tests.support import asks, call, calltape, says, user
from tests.tracer.capture.hosts import ONE_CALL, ask, client, converse, only, python

KEY = "sk-" + "Ab1" * 10


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(otlp_forwarder, "_FLUSH_SECONDS", 120)


@pytest.fixture
def collector(monkeypatch):
    with Collector() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        yield server


def forecast(model, replies=ONE_CALL, question="天气？"):
    tracer.init()
    model.queue = list(replies)
    with tracer.conversation("forecaster", user="kim@example.com", session="visit-1", tags=["gold-plan"]):
        converse(tracer.tools({"get_weather": lambda city, units="": "多云"}), question)
    tracer.flush()


def test_a_conversation_arrives_as_one_trace_with_nothing_that_anyone_wrote(model, collector, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "helpdesk")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    forecast(model)
    *parts, root = collector.spans
    assert [span.name for span in parts] == ["chat m", "execute_tool get_weather", "chat m"]
    assert (root.name, root.parent_id) == ("invoke_agent forecaster", "")
    assert parts[0].attributes["calltape.called_tools"] == ["get_weather"]
    assert {(span.trace_id, span.parent_id) for span in parts} == {(only().id, root.id)}
    assert parts[0].attributes["gen_ai.usage.input_tokens"] == 400
    assert (b"helpdesk" in collector.bodies[0], collector.headers[0]["x-team"]) == (True, "blue")
    assert [word for word in ("天气", "成都", "多云", "晴") if word.encode() in b"".join(collector.bodies)] == []


@pytest.fixture(params=["endpoint", "mirror"])
def everything_sent(request, collector, monkeypatch):
    """Gives all that has left calltape as one text: each name, attribute, event and status."""
    if request.param == "endpoint":
        return lambda: b"".join(collector.bodies).decode("utf-8", "replace")
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    monkeypatch.setenv("CALLTAPE_MIRROR", "1")
    return lambda: "".join(span.to_json() for span in exporter.get_finished_spans())


@pytest.mark.parametrize("content", [False, True])
def test_the_user_the_session_and_the_tags_go_only_with_content(model, everything_sent, monkeypatch, content):
    monkeypatch.setenv(otlp_forwarder.CONTENT_VARIABLE, str(content))
    forecast(model)
    assert "invoke_agent forecaster" in everything_sent()
    assert [label in everything_sent() for label in ("kim@example.com", "visit-1", "gold-plan")] == [content] * 3


def test_without_content_no_name_or_code_gives_the_user_away(model, everything_sent):
    tracer.init()
    made_up = "write to kim@example.com"
    refusal = {"status": 400, "json": {"error": {"message": "No.", "code": "kim@example.com is over quota"}}}
    model.queue = [asks(call("call_1", made_up, {}), call("call_2", "get_weather", {})), refusal]
    with tracer.conversation("chat with kim@example.com", user="kim@example.com"):
        ask(client())
        place.get().conversation.act("rejected", "No such tool.", tool=made_up)
        with pytest.raises(openai.BadRequestError), tracer.conversation("child"):
            ask(client())
    tracer.flush()
    assert all(name in everything_sent() for name in ("get_weather", "guard rejected", "invoke_agent child"))
    assert "kim@" not in everything_sent()


def test_an_export_carries_the_user_the_session_and_the_tags(model):
    forecast(model)
    [batch] = map(json.loads, calltape("export", "--format", "otlp").stdout.splitlines())
    [root] = [span for span in otlp_json.from_json(batch) if not span.parent_id]
    labels = [root.attributes[name] for name in ("user.id", "session.id", "calltape.tags")]
    assert labels == ["kim@example.com", "visit-1", ["gold-plan"]]


def test_an_errors_message_is_content(model, collector):
    tracer.init()
    model.queue = [{"status": 400, "json": {"error": {"message": "成都 is wrong", "code": "bad_city"}}}]
    with pytest.raises(openai.BadRequestError), tracer.conversation():
        ask(client())
    tracer.flush()
    assert [span.error for span in collector.spans] == ["bad_city", "openai.BadRequestError"]
    assert "成都".encode() not in b"".join(collector.bodies)


def test_content_goes_on_request_and_masked(model, collector, monkeypatch):
    monkeypatch.setenv(otlp_forwarder.CONTENT_VARIABLE, "SPAN_ONLY")
    forecast(model, question=f"天气？ {KEY}")
    first, run, _, root = (span.attributes for span in collector.spans)
    question = '[{"role":"user","parts":[{"type":"text","content":"天气？ KEY"}]}]'.replace("KEY", Redactor().text(KEY))
    assert first["gen_ai.input.messages"] == root["gen_ai.input.messages"] == question
    assert root["gen_ai.output.messages"] == '[{"role":"assistant","parts":[{"type":"text","content":"晴。"}]}]'
    assert json.loads(first["gen_ai.output.messages"])[0]["parts"][0]["arguments"] == {"city": "成都"}
    assert (run["gen_ai.tool.call.arguments"], run["gen_ai.tool.call.result"]) == ('{"city": "成都"}', "多云")
    assert KEY.encode() not in b"".join(collector.bodies)


def test_a_loop_with_no_scope_has_a_root_too(model, collector):
    model.queue = [says("晴。")]
    python("""
        import openai
        from calltape import tracer
        from calltape.tracer.capture import otlp_forwarder as forwarding

        forwarding._FLUSH_SECONDS = 120
        tracer.init()
        openai.OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": "Hello"}])
    """)
    assert {span.parent_id for span in collector.spans} == {"", next(s.id for s in collector.spans if not s.parent_id)}


@pytest.mark.parametrize(
    "setting",
    ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none", "CALLTAPE_FORWARD=0", "OTEL_EXPORTER_OTLP_ENDPOINT="],
)
def test_nothing_is_sent_when_it_is_turned_off(model, collector, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    assert otlp_forwarder.from_environment() is None
    forecast(model)
    assert (collector.bodies, len(only().rounds)) == ([], 2)


def test_grpc_is_declined_with_a_warning(model, collector, monkeypatch, warnings_logged):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    forecast(model)
    assert collector.bodies == []
    assert "cannot speak grpc" in warnings_logged()[0]


def test_an_endpoint_that_hangs_costs_the_host_one_short_wait_and_a_bounded_queue(
    model, collector, monkeypatch, warnings_logged
):
    monkeypatch.setattr(otlp_forwarder, "_FLUSH_SECONDS", 0.01)
    monkeypatch.setattr(otlp_forwarder, "_QUEUE_BYTES", 30_000)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    collector.gate = threading.Event()
    forecast(model)
    monkeypatch.setattr(otlp_forwarder, "_FLUSH_SECONDS", 3600)
    for number in range(5):
        model.queue.append(says("晴。"))
        ask(client(), user(f"Question {number}"))
        tracer.flush()
    assert len(diagnosed()) == 6
    assert "too slow" in warnings_logged()[0]
    collector.gate.set()  # the rest must arrive now: once the collector has closed, it would be retried for long
    while runtime.forwarder._sender._size:
        time.sleep(0.01)
    lifecycle.stop()


@pytest.mark.parametrize("db", ["other.db", None], ids=["another store", "the host's own store"])
def test_our_own_receiver_finds_the_same_fault(model, monkeypatch, db):
    with receiving(db) as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{receiver.base_url}/v1/traces")
        monkeypatch.setenv(otlp_forwarder.CONTENT_VARIABLE, "true")
        forecast(model, [asks(call("call_1", "get_weather", {"city": "成都", "units": "celsius"})), says("多云。")])
    [own], [received] = diagnosed(), diagnosed(db)
    assert (own.scope.source, symptoms(own), len(own.rounds)) == ("capture", ["bad_args"], 2)
    assert (received.id, received.findings, received.scope.name) == (own.id, own.findings, "forecaster")


def test_mirrored_spans_join_the_hosts_own_trace_and_link_to_the_conversation(model, collector, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    monkeypatch.setenv("CALLTAPE_MIRROR", "1")
    with provider.get_tracer("host").start_as_current_span("request") as outer:
        forecast(model)
    *mirrored, _ = exporter.get_finished_spans()
    assert [span.parent.span_id for span in mirrored] == [outer.get_span_context().span_id] * 4
    assert {f"{span.links[0].context.trace_id:032x}" for span in mirrored} == {only().id}
    assert ("成都" in repr([dict(span.attributes) for span in mirrored]), collector.bodies) == (False, [])


def test_our_attribute_names_are_those_of_the_installed_conventions():
    ours = [*vars(semconv).values(), *semconv.REQUEST_SETTINGS.values()]
    ours = {name for name in ours if isinstance(name, str) and name.startswith("gen_ai.")}
    assert len(ours) > 20
    theirs = {name for name in vars(gen_ai_attributes).values() if isinstance(name, str)}
    # The conventions and the instrumentations have these before that package does.
    assert ours - theirs <= {semconv.CACHE_WRITE_TOKENS, semconv.PREVIOUS_RESPONSE_ID}


@pytest.mark.parametrize(
    ("settings", "spans", "warning"),
    [
        ("OTEL_TRACES_SAMPLER=always_off", 0, ""),
        ("OTEL_TRACES_SAMPLER=parentbased_always_off", 0, ""),
        ("OTEL_TRACES_SAMPLER=parentbased_traceidratio OTEL_TRACES_SAMPLER_ARG=0", 0, ""),
        ("OTEL_TRACES_SAMPLER=traceidratio", 4, ""),
        ("OTEL_TRACES_SAMPLER=traceidratio OTEL_TRACES_SAMPLER_ARG=10%", 4, "not a number from 0 to 1"),
        ("OTEL_TRACES_SAMPLER=xray", 4, "does not know the sampler 'xray'"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL=http/json", 4, "cannot speak 'http/json'"),
        ("OTEL_TRACES_EXPORTER=otlp_proto_grpc", 0, "cannot speak grpc"),
        ("OTEL_TRACES_EXPORTER=otlp_proto_http", 4, ""),
    ],
)
def test_the_sampler_and_the_protocol_are_honoured_or_declined_aloud(
    model, collector, monkeypatch, warnings_logged, settings, spans, warning
):
    for setting in settings.split():
        monkeypatch.setenv(*setting.split("="))
    forecast(model)
    assert (len(collector.spans), len(only().rounds)) == (spans, 2)
    assert [warning in said for said in warnings_logged()] == [True] * bool(warning)


def test_a_ratio_sends_that_share_of_conversations_and_each_whole(collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
    tracer.init()
    tools = tracer.tools({"ping": lambda: "pong"})
    for _ in range(120):
        with tracer.conversation("job"):
            tools["ping"]()
    tracer.flush()
    sizes = Counter(span.trace_id for span in collector.spans)
    assert 5 < len(sizes) < 60
    assert set(sizes.values()) == {2}
