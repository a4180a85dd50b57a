"""The loop that `benchmarks.overhead` times: the real openai client on a mock transport, under one tracing tool.

It runs as a script in the tool's own environment, and prints one JSON object. A twin process makes the same calls
untraced, turn and turn about, so that both meet the same noise. Both skip the SDK's walk over the parameters, which is
the same work with any tool and would drown the difference.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pydoc_data.topics import topics
from typing import Any

import httpx2
import openai
from openai.resources.chat.completions import completions

Json = Any
# Real English, so that compression is not flattered.
_PROSE = " ".join(word for key in sorted(topics) for word in topics[key].split() if word.isascii() and word.isalpha())


@dataclass
class Tracing:
    conversation: Callable[..., Any] = lambda name: contextlib.nullcontext()
    flush: Callable[[], object] = lambda: None


def calltape(sink: str) -> Tracing:
    tracer = importlib.import_module("calltape.tracer")
    tracer.init("calltape.db")
    return Tracing(tracer.conversation, tracer.flush)


def calltape_run(sink: str) -> Tracing:
    """No scope, so rounds are stitched; and the tool is discovered and its runs are recorded, which no peer does."""
    os.environ.update(CALLTAPE_DB="calltape.db", CALLTAPE_RUN_ROSTER="roster")
    lifecycle = importlib.import_module("calltape.tracer.capture.lifecycle")
    lifecycle.start_under_run()
    return Tracing(flush=lifecycle.flush)


def langfuse(sink: str) -> Tracing:
    importlib.import_module("langfuse.openai")
    client = importlib.import_module("langfuse").Langfuse(public_key="none", secret_key="none", base_url=sink)
    return Tracing(lambda name: client.start_as_current_observation(name=name), client.flush)


def mlflow(sink: str) -> Tracing:
    module = importlib.import_module("mlflow")
    module.set_tracking_uri("sqlite:///mlflow.db")
    module.set_experiment("workload")
    module.openai.autolog()
    return Tracing(module.start_span, module.flush_trace_async_logging)


def openinference(sink: str) -> Tracing:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{sink}/v1/traces")))
    importlib.import_module("openinference.instrumentation.openai").OpenAIInstrumentor().instrument(
        tracer_provider=provider
    )
    return Tracing(provider.get_tracer("workload").start_as_current_span, provider.force_flush)


TOOLS = {setup.__name__: setup for setup in (calltape, calltape_run, langfuse, mlflow, openinference)}


def prose(rng: random.Random, size: int) -> str:
    start = rng.randrange(len(_PROSE) - size)
    return _PROSE[start : start + size]


def definitions() -> list[Json]:
    rng = random.Random(0)
    functions = [
        {
            "name": f"search_{number}",
            "description": prose(rng, 70),
            "parameters": {
                "type": "object",
                "properties": {"query": {"type": "string", "description": prose(rng, 90)}, "page": {"type": "integer"}},
                "required": ["query"],
            },
        }
        for number in range(14)
    ]
    return [{"type": "function", "function": function} for function in functions]


def rows(rng: random.Random) -> str:
    return json.dumps(
        [{"id": rng.randbytes(6).hex(), "amount": rng.random(), "note": prose(rng, 130)} for _ in "12345"]
    )


def reply(rng: random.Random, *, last: bool, stream: bool) -> tuple[Json, list[bytes]]:
    """The assistant's message, and the body that brings it. A stream has an event for every four characters."""
    text = prose(rng, 400) if last else json.dumps({"query": prose(rng, 90), "page": rng.randrange(50)})
    call = {"id": f"call_{rng.randbytes(12).hex()}", "type": "function"}
    function = {"name": f"search_{rng.randrange(14)}", "arguments": text}
    said = {"content": text} if last else {"content": None, "tool_calls": [{**call, "function": function}]}
    message = {"role": "assistant", **said}
    head = {"id": f"chatcmpl-{rng.randbytes(12).hex()}", "created": 1798000000, "model": "gpt-4o-mini"}
    usage = {"prompt_tokens": 4000, "completion_tokens": 40, "total_tokens": 4040}
    end = {"index": 0, "finish_reason": "stop" if last else "tool_calls"}
    if not stream:
        body = {**head, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}
        return message, [json.dumps(body).encode()]
    opening = {} if last else {"tool_calls": [{**call, "index": 0, "function": {**function, "arguments": ""}}]}
    deltas: list[Json] = [{"role": "assistant", **opening}]
    for piece in (text[start : start + 4] for start in range(0, len(text), 4)):
        deltas.append({"content": piece} if last else {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
    events: list[Json] = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events += [{"choices": [{**end, "delta": {}}]}, {"choices": [], "usage": usage}]
    lines = [json.dumps({**head, "object": "chat.completion.chunk", **event}) for event in events]
    return message, [f"data: {line}\n\n".encode() for line in [*lines, "[DONE]"]]


class Host:
    def __init__(self, tracing: Tracing, stream: bool) -> None:
        self._tracing, self._stream, self._body, self._rows = tracing, stream, [b""], ""
        self._tools, self._system = definitions(), prose(random.Random(1), 6000)
        self._registry = {tool["function"]["name"]: lambda query, page: self._rows for tool in self._tools}
        http = httpx2.Client(transport=httpx2.MockTransport(self._respond))
        self._client: Any = openai.OpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=http)

    def _respond(self, request: httpx2.Request) -> httpx2.Response:
        kind = "text/event-stream" if self._stream else "application/json"
        return httpx2.Response(200, headers={"content-type": kind}, content=iter(self._body))

    def calls(self, name: str, rounds: int) -> Iterator[None]:
        """One conversation. It yields before each call."""
        rng = random.Random(name)
        messages = [{"role": "system", "content": self._system}, {"role": "user", "content": prose(rng, 200)}]
        with self._tracing.conversation(name):
            for number in range(1, rounds + 1):
                (said, self._body), self._rows = reply(rng, last=number == rounds, stream=self._stream), rows(rng)
                yield
                create = self._client.chat.completions.create
                got = create(model="gpt-4o-mini", messages=messages, tools=self._tools, stream=self._stream)
                assert list(got) if self._stream else got.choices
                for call in said.get("tool_calls", ()):
                    output = self._registry[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
                    messages += [said, {"role": "tool", "tool_call_id": call["id"], "content": output}]


def timed(tracing: Tracing, options: argparse.Namespace, take_turn: Callable[[], object]) -> dict[str, float]:
    """CPU seconds: of a first conversation, and a call after it."""
    host, start = Host(tracing, options.stream), time.thread_time()
    list(host.calls("first", 3))
    first, process = time.thread_time() - start, time.process_time()
    tracing.flush()
    first_flush, caller, process = time.process_time() - process, time.thread_time(), time.process_time()
    for number in range(options.conversations):
        for _ in host.calls(str(number), options.rounds):
            take_turn()
    caller = time.thread_time() - caller
    tracing.flush()
    process, calls = time.process_time() - process, max(1, options.conversations * options.rounds)
    return {"setup": first, "first_flush": first_flush, "caller": caller / calls, "process": process / calls}


def take_turn(pipe: Connection, pause: float) -> Json:
    pipe.send(None)
    answer = pipe.recv()
    time.sleep(pause)
    return answer


def untraced(pipe: Connection, options: argparse.Namespace) -> None:
    pipe.send(timed(Tracing(), options, lambda: take_turn(pipe, options.pause / 2)))
    pipe.recv()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=TOOLS)
    parser.add_argument("sink", help="where a tool that needs a server sends its spans")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--conversations", type=int, default=10)
    parser.add_argument("--stream", action="store_true")
    parser.add_argument("--pause", type=float, default=0, help="seconds between two calls")
    options = parser.parse_args()
    absent = (openai.Omit, openai.NotGiven)
    vars(completions)["maybe_transform"] = lambda body, _: {k: v for k, v in body.items() if not isinstance(v, absent)}
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=untraced, args=(theirs, options), daemon=True).start()
    theirs.close()
    answers, start = [ours.recv()], time.thread_time()
    tracing = TOOLS[options.tool](options.sink)
    setup = time.thread_time() - start
    traced = timed(tracing, options, lambda: answers.append(take_turn(ours, options.pause / 2)))
    traced["setup"] += setup
    print(json.dumps({name: seconds - answers[-1][name] for name, seconds in traced.items()}))


if __name__ == "__main__":
    main()
