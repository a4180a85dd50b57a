"""What a provider writes for a stress test, it reads back: plain, streamed, and through the framing of its wire."""

import json

import pytest

from calltape.tracer.model import Exchange, ToolCall
from calltape.tracer.providers import PROVIDERS, as_served, aws, read_reply
from tests.frameworks import native_model
from tests.support import asks, call, completion

CITIES = [{"city": "Paris"}]
RESPONSE = {"id": "resp_1", "object": "response", "status": "completed", "output": []}
BODIES = {
    "chat": completion(asks(call("call_1", "get_weather", CITIES[0])))["json"],
    "responses": RESPONSE,
    "anthropic": native_model.claude(CITIES, False),
    "anthropic_bedrock": native_model.claude(CITIES, False),
    "bedrock": native_model.converse(CITIES, False),
    "dashscope": native_model.dashscope(CITIES, False, incremental=False, multimodal=False),
    "dashscope multimodal": native_model.dashscope(CITIES, False, incremental=False, multimodal=True),
    "gemini": native_model.gemini(CITIES, False),
    "ollama": native_model.ollama(CITIES, False),
}
CALLS = [ToolCall("call_a", "get_weather", '{"city": "成都"}'), ToolCall("call_b", "get_time", "{}")]


def test_every_provider_has_a_sample():
    assert {name.split()[0] for name in BODIES} == PROVIDERS.keys()


def over_the_wire(api, stream):
    """Serves a stream, and keeps it again as a recording would that gets it a byte at a time."""
    framing, kept, rest = PROVIDERS[api].FRAMING, b"", b""
    for byte in as_served(Exchange("", api, body=stream, streamed=True))[1]:
        events, rest = framing.to_sse(rest + bytes([byte]))
        kept += events
    assert rest.strip() == b""
    return kept.decode()


@pytest.mark.parametrize("size", [None, 3, 1000], ids=["plain", "small chunks", "large chunks"])
@pytest.mark.parametrize(("text", "calls"), [("我查一下。", CALLS), ("", CALLS), ("晴。", []), ("", [])])
@pytest.mark.parametrize("sample", BODIES)
def test_a_rewritten_reply_reads_back(sample, text, calls, size):
    provider, body = PROVIDERS[api := sample.split()[0]], json.loads(original := json.dumps(BODIES[sample]))
    written = provider.rewritten(body, text, calls, says_stop=False)
    kept = over_the_wire(api, provider.stream_of(written, size)) if size else json.dumps(written)
    reply = read_reply(Exchange("", api, status=200, body=kept, streamed=bool(size)))
    assert (reply.message.text, reply.error, bool(reply.finish_reason)) == (text, None, True)
    assert [(each.id, each.name, json.loads(each.arguments)) for each in reply.message.calls] == [
        (each.id, each.name, json.loads(each.arguments)) for each in calls
    ]
    assert json.dumps(body) == original


@pytest.mark.parametrize("api", [api for api, provider in PROVIDERS.items() if provider.STOP])
def test_calls_can_come_with_the_finish_reason_of_an_answer(api):
    provider = PROVIDERS[api]
    usual, odd = (provider.reply(provider.rewritten(BODIES[api], "", CALLS, says_stop=stop)) for stop in (False, True))
    assert usual.finish_reason != odd.finish_reason == provider.STOP


@pytest.mark.parametrize("body", [b"{}", b'{"message":"Too long."}', b'{\n  "message": "Too long."\n}'])
def test_an_aws_refusal_keeps_its_type_and_is_served_as_it_came(body):
    kept = aws.with_error_type(body, "ValidationException:http://internal/")
    assert json.loads(kept) == {"__type": "ValidationException", **json.loads(body)}
    assert aws.error_type_apart(kept) == (body, {"x-amzn-errortype": "ValidationException"})


@pytest.mark.parametrize(
    ("api", "status", "body", "kind"),
    [
        ("dashscope", 400, '{"code": "Arrearage", "message": "No.", "request_id": "r"}', "Arrearage"),
        ("dashscope", 200, 'id:1\nevent:error\n:HTTP_STATUS/400\ndata:{"code": "Bad", "message": "No."}\n\n', "Bad"),
        ("bedrock", 429, '{"__type": "ThrottlingException", "message": "No."}', "ThrottlingException"),
        ("anthropic_bedrock", 400, '{"__type": "ValidationException", "message": "No."}', "ValidationException"),
    ],
)
def test_a_refusal_is_named_as_its_vendor_names_it(api, status, body, kind):
    error = read_reply(Exchange("", api, status=status, body=body, streamed=body.startswith("id:"))).error
    assert (error.type, error.message) == (kind, "No.")
