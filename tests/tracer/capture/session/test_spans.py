"""What is recorded is a trace of OpenTelemetry SDK spans."""

import os
import random
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace import Span as SdkSpan

from calltape import tracer
from calltape.tracer.capture.session import spans as recorded_spans
from calltape.tracer.capture.session.runtime import runtime
from tests.support import says
from tests.tracer.capture.hosts import ONE_CALL, ask, client, converse, only, python, stored

# It prints what recording has changed in the process, and the spans that ended.
PROGRAM = """
    import atexit, os, random, sys, types
    import openai
    from calltape import tracer
    from calltape.tracer.capture.session.runtime import runtime

    tracer.init()
    ended, changes, register = [], [], atexit.register
    runtime.forwarder = types.SimpleNamespace(finished=lambda span, *_: ended.append(span), flush=lambda: None)
    llm = openai.OpenAI()
    sys.addaudithook(lambda event, args: changes.append(args) if event in ("os.putenv", "os.unsetenv") else None)
    atexit.register = lambda hook, *args: changes.append(hook) if "Provider" in repr(hook) else register(hook, *args)
    random.seed(1)
    state = random.getstate()
    with tracer.conversation("a long name"):
        llm.chat.completions.create(model="a-long-model-name", messages=[{"role": "user", "content": "Hello"}])
    print(changes, random.getstate() == state)
    print([(span.name, span.dropped_attributes, dict(span.resource.attributes)) for span in ended])
    print(ended[0].attributes["gen_ai.request.model"])
"""
LIMITS = [f"{kind}ATTRIBUTE_{limit}_LIMIT" for kind in ("", "SPAN_") for limit in ("COUNT", "VALUE_LENGTH")]
MALFORMED = [
    *LIMITS,
    *("SPAN_EVENT_COUNT_LIMIT", "SPAN_LINK_COUNT_LIMIT", "EVENT_ATTRIBUTE_COUNT_LIMIT", "LINK_ATTRIBUTE_COUNT_LIMIT"),
    *("TRACES_SAMPLER", "TRACES_SAMPLER_ARG", "RESOURCE_ATTRIBUTES", "EXPERIMENTAL_RESOURCE_DETECTORS"),
    *("PYTHON_TRACER_PROVIDER", "PYTHON_METER_PROVIDER"),
]


def test_a_conversation_is_one_trace_that_an_sdk_exporter_takes(model, recording):
    model.queue, spans = list(ONE_CALL), []
    runtime.forwarder = SimpleNamespace(finished=lambda span, *content: spans.append(span), flush=lambda: None)
    tracer.loop(name="desk")(converse)(tracer.tools({"get_weather": lambda city: 21}))
    *parts, root = spans
    assert [span.name for span in spans] == ["chat m", "execute_tool get_weather", "chat m", "invoke_agent desk"]
    assert all(isinstance(span, ReadableSpan) and span.parent.span_id == root.context.span_id for span in parts)
    assert parts[0].attributes["gen_ai.usage.input_tokens"] == 400
    encoded = encode_spans(spans).resource_spans[0].scope_spans[0].spans
    assert [span.trace_id.hex() for span in encoded] == [only().id] * 4
    assert [span.span_id.hex() for span in encoded[:3:2]] == [round_.exchange.id for round_ in only().rounds]


def test_the_sdk_starts_each_span_and_its_processor_journals_it_before_it_ends(model, recording, monkeypatch):
    started, on_start = [], recorded_spans.JournalProcessor.on_start

    def noting(processor, span, parent_context):
        started.append(span)
        on_start(processor, span, parent_context)

    def get_weather(city):
        open_spans.extend(span.name for span in started if span.is_recording())
        stored_meanwhile.append(only().recording)

    monkeypatch.setattr(recorded_spans.JournalProcessor, "on_start", noting)
    model.queue, open_spans, stored_meanwhile = list(ONE_CALL), [], []
    tracer.loop(name="desk")(converse)(tracer.tools({"get_weather": get_weather}))
    assert [(isinstance(span, SdkSpan), span.is_recording()) for span in started] == [(True, False)] * 4
    assert open_spans == ["invoke_agent", "execute_tool"]
    (meanwhile,) = stored_meanwhile
    assert (meanwhile.scope.ended_at, [run.finished for run in meanwhile.runs]) == (None, [False])


def test_the_programs_own_span_is_neither_a_parent_nor_replaced(model, recording):
    model.queue, spans, current = list(ONE_CALL), [], []
    runtime.forwarder = SimpleNamespace(finished=lambda span, *content: spans.append(span), flush=lambda: None)
    provider = trace.get_tracer_provider()
    with TracerProvider(shutdown_on_exit=False).get_tracer("app").start_as_current_span("request") as own:
        tracer.loop(converse)(tracer.tools({"get_weather": lambda city: current.append(trace.get_current_span())}))
    assert (current, trace.get_tracer_provider(), spans[-1].parent) == ([own], provider, None)
    assert {f"{span.context.trace_id:032x}" for span in spans} == {only().id}


@pytest.mark.parametrize(
    "settings",
    [
        {"SDK_DISABLED": "true", "TRACES_SAMPLER": "always_off", "SERVICE_NAME": "app"} | dict.fromkeys(LIMITS, "1"),
        dict.fromkeys(MALFORMED, "nonsense"),
    ],
    ids=["restrictive", "malformed"],
)
def test_no_variable_reaches_the_spans_and_the_process_is_left_as_it_was(model, monkeypatch, settings):
    for name, value in settings.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    model.queue = [says("好")]
    done = python(PROGRAM)
    ended = [("chat a-long-model-name", 0, {}), ("invoke_agent a long name", 0, {})]
    assert (done.stdout.splitlines(), done.stderr) == (["[] True", str(ended), "a-long-model-name"], "")
    assert only().rounds[0].reply.message.text == "好"


def test_ids_do_not_repeat_where_the_program_seeds_random(model, recording):
    model.queue = [says("好")] * 2
    for _ in range(2):
        random.seed(1)
        with tracer.conversation():
            ask(client())
    assert len({id_ for each in stored() for id_ in (each.id, each.rounds[0].exchange.id)}) == 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_no_resource_detector(monkeypatch):
    monkeypatch.setenv("OTEL_EXPERIMENTAL_RESOURCE_DETECTORS", "nonsense")  # the SDK would log that it is unknown
    done = python("""
        import os, warnings
        from calltape import tracer
        warnings.filterwarnings("ignore", ".* is multi-threaded")  # from Python 3.12 on, for the journal's threads
        tracer.init()
        with tracer.conversation():
            os.wait() if os.fork() else os._exit(0)
    """)
    assert done.stderr == ""
