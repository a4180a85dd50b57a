import json

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from calltape.tracer.otel import assemble, dialect_base, otlp_json
from calltape.tracer.otel.otlp_protobuf import spans_in
from calltape.tracer.otel.span import parsed
from calltape.tracer.reader.conversation import read
from calltape.tracer.reader.shared_history import Parser
from calltape.tracer.transfer.detect_format import records
from tests.dialects import ARGUMENTS, CARRIERS, DIALECTS
from tests.receiving import SCHEMA, START, TRACE, diagnosed, export, genai_loop, protobuf, span, symptoms
from tests.transfer import imported


def recordings_in(*values):
    spans = [each for _, record in records(enumerate(values)) for each in record]
    return [assemble.news(trace, None) for trace in assemble.gather(spans)]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_reads_as_the_same_loop(dialect):
    assert imported(export(*DIALECTS[dialect])) == []
    [conversation] = diagnosed()
    first, second = conversation.rounds
    assert (conversation.scope.name, conversation.question, conversation.model) == ("forecaster", "成都天气？", "qwen")
    assert [(tool.name, tool.parameters) for tool in first.tools] == [("get_weather", SCHEMA)]
    assert [(asked.id, asked.name, asked.arguments) for asked in first.calls] == [("call_1", "get_weather", ARGUMENTS)]
    assert (first.run_of(0).input, first.run_of(0).output, first.results[0].text) == ({"city": "成都"}, "晴", "晴")
    assert (second.follows, second.reply.message.text, second.exchange.started_at) == (1, "晴。", START + 4 * 10**9)
    assert (conversation.id, conversation.scope.incomplete, conversation.findings) == (TRACE, "", [])


@pytest.mark.parametrize("carrier", CARRIERS)
def test_every_kind_of_export_gives_the_same_recording(carrier):
    [recording] = recordings_in(*CARRIERS[carrier](genai_loop()))
    assert [recording] == recordings_in(genai_loop())
    assert (recording.id, len(recording.exchanges), recording.scope.explicit) == (TRACE, 2, True)


def test_a_history_that_lost_attributes_gives_no_pairing_fault():
    whole, cut = genai_loop("1" * 32, "call_0"), genai_loop("2" * 32, "call_0")
    cut[2]["droppedAttributesCount"] = 3
    imported(export(*whole, *cut))
    assert [(each.scope.incomplete, symptoms(each)) for each in diagnosed()] == [
        ("", ["id_mismatch"]),
        (dialect_base.DROPPED, []),
    ]


@pytest.mark.parametrize("messages", [None, '[{"role": "user", "par'], ids=["content is off", "content was cut"])
def test_spans_without_content_keep_their_counts_and_raise_no_alarm(messages):
    imported([each | {"attributes": without(each, messages)} for each in genai_loop()])
    [conversation] = diagnosed()
    assert [each.reply.usage.input_tokens for each in conversation.rounds] == [400, 400]
    assert (conversation.scope.incomplete, conversation.findings) == (dialect_base.NO_CONTENT, [])


def without(each, messages):
    return {key: messages if key.endswith(".messages") else value for key, value in each["attributes"].items()}


@pytest.mark.parametrize("together", [True, False])
def test_a_call_that_a_framework_and_the_sdk_both_saw_is_one_round(together):
    inner = [each | {"spanId": "f" + each["spanId"][1:]} for each in DIALECTS["OpenInference as sent"][:3:2]]
    batches = [export(*inner, recorder="sdk"), export(*genai_loop(), recorder="framework")]
    for values in [batches] if together else [[batch] for batch in batches]:
        imported(*values)
    [conversation] = diagnosed()
    assert (len(conversation.rounds), conversation.findings) == (2, [])


def test_equal_calls_of_one_instrumentation_stay_two_rounds():
    first = genai_loop()[0]
    assert len(recordings_in([first, first | {"spanId": "f" * 16}])[0].exchanges) == 2


def test_failures_keep_their_type_and_a_handled_exception_is_none():
    def raised(kind, message):
        return {"events": [{"name": "exception", "attributes": {"exception.type": kind, "exception.message": message}}]}

    first, run, second, root = genai_loop()
    del second["attributes"]["gen_ai.output.messages"]
    refusal = "Error code: 429 - {'error': {'message': 'Slow down.', 'code': 'rate'}}"
    second |= raised("openai.RateLimitError", refusal) | {"status": {"code": 2}}
    run |= raised("app.Offline", "No route.") | {"status": {"code": "STATUS_CODE_ERROR"}}
    [recording] = recordings_in([first, run, second, root | raised("KeyError", "handled")])
    refused, error = read(recording).rounds[1], recording.runs[0].error
    assert (refused.exchange.status, refused.reply.error.type, refused.reply.error.message) == (
        429,
        "rate",
        "Slow down.",
    )
    assert (error.module, error.type, error.message, recording.scope.error) == ("app", "Offline", "No route.", None)


def test_an_agent_that_is_one_span_is_split_into_its_replies():
    blocks = {"0.message.tool_calls.0.tool_call.function.name": "Read", "1.message.content": "Done."}
    said = {f"llm.output_messages.{key}": value for key, value in blocks.items()}
    whole = span(1, {"openinference.span.kind": "AGENT", "input.value": "Read it.", **said}, parent=None)
    imported(export(whole, recorder="openinference.instrumentation.claude_agent_sdk"))
    [conversation] = diagnosed()
    first, second = conversation.rounds
    assert (first.calls[0].name, second.reply.message.text, conversation.findings) == ("Read", "Done.", [])


def test_a_span_nested_too_deeply_is_refused_and_costs_no_other_trace():
    deep = genai_loop("1" * 32)[1]
    deep["attributes"]["gen_ai.tool.call.result"] = "[" * 300 + "]" * 300
    assert imported([deep, *genai_loop()]) == [(1, f"Trace {'1' * 32}: It is nested more than 200 levels deep.")]
    assert [each.id for each in diagnosed()] == [TRACE]


@pytest.mark.parametrize("extra", [0, 100])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_protobuf_reads_as_json_does_with_few_attributes_or_many(dialect, extra):
    padding = {f"app.{number}": number for number in range(extra)}
    request = export(*(each | {"attributes": each["attributes"] | padding} for each in DIALECTS[dialect]))
    [trace] = assemble.gather(spans_in(protobuf(request)))
    assert [assemble.news(trace, None)] == recordings_in(request)


def test_structured_attributes_read_as_their_json_strings_do():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    flat = genai_loop()[2]
    provider.get_tracer("app").start_span(
        "chat", attributes={k: parsed(v) for k, v in flat["attributes"].items()}
    ).end()
    request = encode_spans(exporter.get_finished_spans())
    [expected] = recordings_in([flat])[0].exchanges
    for spans in (spans_in(request.SerializeToString()), otlp_json.from_json(MessageToDict(request))):
        [trace] = assemble.gather(spans := list(spans))
        assert isinstance(spans[0].attributes["gen_ai.input.messages"], list)
        assert trace.calls[0].exchange.request == expected.request


def test_a_history_is_parsed_only_where_it_grew_and_reads_the_same_however_it_changed():
    parser, parsed_items = Parser(), []

    def note(item):
        parsed_items.append(item)
        return item

    texts = ["[]", "[1]", "[1]", "[1, 2] ", "[1, 2,3]", "[1, 2,34]", "[1]", "[12]", '["]"]', '["],"]']
    assert [parser.items(text, "messages", note) for text in texts] == list(map(json.loads, texts))
    assert parsed_items[:3] == [1, 2, 3]
    for broken in ('["],",]', '["],",2', "{}"):
        with pytest.raises(ValueError, match=r"array|Expecting"):
            parser.items(broken, "messages", note)


def test_what_a_neighbour_has_parsed_is_used_and_left_as_it_was():
    first = Parser()
    tools = first.members('{"tools": [{"name": "a"}]}')["tools"]
    assert Parser(first).members('{"tools": [{"name": "a"}]}')["tools"] is tools
    assert Parser(first).members('{"tools": [{"name": "a"}, 2]}') == {"tools": [{"name": "a"}, 2]}
    assert first.members('{"tools": [{"name": "a"}]}') == {"tools": [{"name": "a"}]}


def test_a_request_reads_the_same_however_it_differs_from_the_last():
    texts = [
        '{"messages": [1], "model": "a"}',
        '{"messages": [1, 2], "model": "a"}',
        '{"messages": [1, 23], "model": "a"}',
        '{"messages": [1, 23], "stop": [4], "model": "a"}',
        '{"messages": [1, 23], "stop": [4], "model": "b"}',
        '{"stop": [1], "messages": [1]}',
        '{"stop": [1, 2], "messages": [1]}',
        '{"messages": [], "input": [1]}',
        '{"messages": [], "input": [1, 2]}',
    ]
    assert list(map(Parser().members, texts)) == list(map(json.loads, texts))


@pytest.mark.parametrize("lost", ["the earlier history", "the call's id"])
def test_responses_spans_that_cannot_prove_a_pairing_fault_raise_none(lost):
    spans = genai_loop()
    attributes = spans[2]["attributes"]
    history = json.loads(attributes["gen_ai.input.messages"])
    history[1]["parts"][0]["id"] = "fc_1"
    sent = history[2:] if lost == "the earlier history" else history
    attributes |= {"gen_ai.response.id": "resp_2", "gen_ai.input.messages": json.dumps(sent)}
    imported(spans)
    [conversation] = diagnosed()
    assert (bool(conversation.scope.incomplete), conversation.findings) == (True, [])


@pytest.mark.parametrize("parent", [1, None], ids=["in one trace", "each a trace"])
@pytest.mark.parametrize(("answered", "found"), [("call_1", []), ("call_0", ["id_mismatch"])])
def test_a_span_continues_the_response_that_it_names(parent, answered, found):
    first, _, second, _ = (each["attributes"] for each in genai_loop(answered=answered))
    second |= {
        "gen_ai.request.previous_response.id": "resp_1",
        "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
        "gen_ai.input.messages": json.loads(second["gen_ai.input.messages"])[2:],
    }
    traces = (TRACE, TRACE if parent else "2" * 32)
    spans = [
        span(number + 1, each | {"gen_ai.response.id": f"resp_{number}"}, parent=parent, trace=traces[number - 1])
        for number, each in enumerate([first, second], 1)
    ]
    imported(export(*spans[::-1]))
    [conversation] = diagnosed()
    assert (conversation.rounds[1].follows, conversation.scope.incomplete, symptoms(conversation)) == (1, "", found)
