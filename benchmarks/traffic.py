"""A tool loop's traffic, as real instrumentations record it: 15 rounds, 14 tools, a 6 KB prompt and 1 KB results.

One run through the real SDK is copied as often as is needed. Each copy has its own ids, question, calls and results,
so a store can share only the system prompt and the tools between them, as it could in production.
"""

import functools
import importlib
import json
import os
import random
from pydoc_data.topics import topics
from typing import Any

import httpx2
import openai
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

ROUNDS = 15
INSTRUMENTATIONS = {
    "OpenInference": "openinference.instrumentation.openai",
    "GenAI": "opentelemetry.instrumentation.genai.openai",
}
_MARK = "c0c0c0c0c0c0"  # in every message; each copy puts its number here
_WORDS = " ".join(word for name in sorted(topics) for word in topics[name].split() if word.isascii() and word.isalpha())


def _prose(rng: random.Random, size: int) -> str:
    """Real English, so that compression is not flattered."""
    start = rng.randrange(len(_WORDS) - size)
    return _WORDS[start : start + size]


def _tool(rng: random.Random, name: str) -> dict[str, Any]:
    properties = {
        "query": {"type": "string", "description": _prose(rng, 25)},
        "limit": {"type": "integer", "minimum": 1, "maximum": 100},
        "status": {"type": "string", "enum": ["open", "paid", "void"]},
    }
    schema = {"type": "object", "properties": properties, "required": ["query"], "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "description": _prose(rng, 70), "parameters": schema}}


@functools.cache
def log(rounds: int = ROUNDS) -> dict[str, Any]:
    """The whole loop as a chat log."""
    rng = random.Random(0)
    tools = [_tool(rng, f"look_up_{number}") for number in range(14)]
    messages: list[dict[str, Any]] = [{"role": "system", "content": _prose(rng, 6000)}]
    messages.append({"role": "user", "content": _MARK + _prose(rng, 200)})
    for _ in range(rounds - 1):
        arguments = json.dumps({"query": _prose(rng, 70), "limit": rng.randint(1, 50), "status": "open"})
        function = {"name": rng.choice(tools)["function"]["name"], "arguments": arguments}
        call = {"id": f"call_{_MARK}{rng.getrandbits(48):012x}", "type": "function", "function": function}
        rows = [{"id": rng.getrandbits(48), "amount": rng.randrange(10**5), "note": _prose(rng, 140)} for _ in range(5)]
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps([_MARK, rows])})
    messages.append({"role": "assistant", "content": _MARK + _prose(rng, 400)})
    return {"id": _MARK, "model": "gpt-4o-mini", "tools": tools, "messages": messages}


def log_copy(number: int, rounds: int = ROUNDS) -> bytes:
    return _numbered(json.dumps(log(rounds)).encode(), number)


def spans_copy(instrumentation: str, number: int) -> bytes:
    """An OTLP export in protobuf. Several joined are one export."""
    export, ids = _recorded(instrumentation)
    for old in ids:
        export = export.replace(old, random.Random(f"{number} {old!r}").randbytes(len(old)))
    return _numbered(export, number)


def _numbered(data: bytes, number: int) -> bytes:
    return data.replace(_MARK.encode(), b"%012d" % number)


@functools.cache
def _recorded(instrumentation: str) -> tuple[bytes, list[bytes]]:
    """The export of one run, and the ids of its trace and spans."""
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentor = importlib.import_module(INSTRUMENTATIONS[instrumentation]).OpenAIInstrumentor()
    instrumentor.instrument(tracer_provider=provider)
    transport = httpx2.Client(transport=httpx2.MockTransport(_respond))
    client = openai.OpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=transport)
    with provider.get_tracer(__name__).start_as_current_span("loop") as root:
        for end in range(2, 2 * ROUNDS + 1, 2):
            client.chat.completions.create(model=log()["model"], messages=log()["messages"][:end], tools=log()["tools"])
    instrumentor.uninstrument()
    spans = exporter.get_finished_spans()
    ids = [root.get_span_context().trace_id.to_bytes(16), *(span.context.span_id.to_bytes(8) for span in spans)]
    return encode_spans(spans).SerializeToString(), ids


def _respond(request: httpx2.Request) -> httpx2.Response:
    place = len(json.loads(request.content)["messages"])
    message = log()["messages"][place]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    head = {"id": f"chatcmpl-{_MARK}{place}", "object": "chat.completion", "created": 1, "model": log()["model"]}
    usage = {"prompt_tokens": 4000, "completion_tokens": 40, "total_tokens": 4040}
    return httpx2.Response(200, json={**head, "choices": [choice], "usage": usage})
