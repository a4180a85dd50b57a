"""On each vendor's own API, a fork sends what that vendor's SDK sends for a program with the same change."""

import json
import os
from pathlib import Path
from urllib.parse import unquote

import pytest

from calltape.replay.experiment import planner
from calltape.replay.experiment.runner import Experiment
from calltape.replay.fork.runner import Fork
from calltape.replay.live.client import Endpoint
from calltape.replay.live.conversation_diff import compare
from calltape.replay.live.request_edits import Changes
from calltape.replay.live.tool_results import signature_of
from calltape.tracer.capture.http import endpoints
from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import camel_cased
from calltape.tracer.model import Exchange, Recording, ToolDefinition
from calltape.tracer.providers import PROVIDERS, raw_request
from calltape.tracer.reports.diagnosis import open_diagnosed
from calltape.tracer.store.connect import open_store
from tests.frameworks import vendor_loops
from tests.frameworks.native_model import NativeModel
from tests.frameworks.vendor_loops import CITY, KEY, Setup
from tests.replay.dialects import loaded, stored
from tests.support import calltape, calltape_json

# By loop, the path of its base URL.
LOOPS = {
    "gemini": "",
    "ollama": "",
    "bedrock": "",
    "anthropic_bedrock": "",
    "anthropic_vertex": "/v1/projects/p/locations/r/publishers/anthropic",
    "dashscope": "/api/v1",
}
TOWN = {"type": "object", "properties": {"city": {"type": "string", "description": "城市"}}, "required": ["city"]}
# Each is a change, with the same change to the program.
CHANGES = {
    "none": (Changes(), {}),
    "settings": (
        Changes("v2.other:1", "新", temperature=0.25, max_tokens=70),
        {"model": "v2.other:1", "system": "新", "temperature": 0.25, "max_tokens": 70},
    ),
    "one tool": (
        Changes(descriptions={"get_weather": "天气"}, parameters={"get_weather": TOWN}, unset=["temperature"]),
        {"tools": Setup().tools | {"get_weather": ("天气", TOWN)}, "temperature": None},
    ),
    "all tools": (
        Changes(tools=[ToolDefinition("now", "Time.", CITY), ToolDefinition("get_weather", "天气", TOWN)]),
        {"tools": {"now": ("Time.", CITY), "get_weather": ("天气", TOWN)}},
    ),
    "choice": (Changes(tool_choice="get_weather"), {"forced": "get_weather"}),
}
HEADERS = ("Authorization", "x-goog-api-key", "x-api-key", "X-DashScope-SSE")
every_loop = pytest.mark.parametrize("loop", LOOPS)


@pytest.fixture
def native(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "DASHSCOPE_", "OLLAMA_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with NativeModel() as server:
        yield server


def taken(server):
    seen, server.seen = server.seen, []
    return seen


def by_sdk(server, loop, setup):
    getattr(vendor_loops, loop)(server.url, setup)
    return taken(server)


def recorded(server, loop, setup, rounds=2):
    """Keeps the SDK's requests, and the server's replies to them, as capture does."""
    exchanges = []
    for number, (path, headers, body) in enumerate(by_sdk(server, loop, setup)[:rounds], 1):
        provider = PROVIDERS[endpoints.at(url := server.url + path).api]
        implied = provider.implied(url, {name.lower().encode(): value.encode() for name, value in headers.items()})
        kept = raw_request.as_kept(raw_request.split(body), provider.NESTED, implied)
        request = {name: json.loads(bytes(raw)) for name, raw in kept.members.items()}
        request[kept.history_key] = [json.loads(bytes(raw)) for raw in kept.history]
        answer = server.respond(path, headers, body)
        streamed = not isinstance(answer, dict)
        text = provider.FRAMING.to_sse(b"".join(answer[1]))[0].decode() if streamed else json.dumps(answer)
        exchanges.append(Exchange(f"{number:016x}", provider.NAME, request, url, 200, text, streamed))
    return stored(Recording("c" * 32, exchanges=exchanges))


def endpoint(server, loop, api):
    return Endpoint.given(api, server.url + LOOPS[loop], key=f"ya29.{KEY}" if "vertex" in loop else KEY)


def forked(server, loop, parent, *arguments, **options):
    fork = Fork(parent, 1, *arguments, **options)
    with open_store() as store:
        outcome = fork.run(store, endpoint(server, loop, fork.api))
    assert (outcome.stop, outcome.calls) == ("answered", 2), outcome.message
    return loaded(outcome.id)


def on_the_wire(loop, seen):
    """boto3 sends a key only over HTTPS, so here it signs, and its signature stands for the key."""

    def header(value):
        return f"Bearer {KEY}" if value and value.startswith("AWS4-") else value

    return [(unquote(at), [header(sent[n]) for n in HEADERS], plain(loop, json.loads(body))) for at, sent, body in seen]


def plain(loop, value):
    """Evens out what the API reads alike: Gemini's two spellings, and the parts of a reply that an SDK drops."""
    if isinstance(value, list):
        return [plain(loop, item) for item in value]
    if not isinstance(value, dict):
        return value
    dropped = {"ollama": {"id"}, "dashscope": {"index"}}.get(loop, set())
    members = camel_cased(value) if loop == "gemini" else value
    return {
        name: plain(loop, inner) for name, inner in members.items() if name not in dropped and inner not in ("", None)
    }


@every_loop
@pytest.mark.parametrize("stream", [False, True])
def test_a_fork_sends_what_the_sdk_sends_after_the_same_change(native, loop, stream):
    parent = recorded(native, loop, Setup(stream))
    for name, (changes, edits) in CHANGES.items():
        if (loop, name) == ("ollama", "choice"):
            with pytest.raises(InputError, match="no tool choice"):
                Fork(parent, 1, changes)
            continue
        fork = forked(native, loop, parent, changes)
        assert on_the_wire(loop, taken(native)) == on_the_wire(loop, by_sdk(native, loop, Setup(stream, **edits))), name
        assert (fork.findings, [round_.exchange.streamed for round_ in fork.rounds]) == ([], [stream] * 2)
        rows = compare(parent, fork).rows
        assert ([row.same_reply for row in rows], rows[0].same) == ([True, True], name == "none")


@every_loop
def test_a_given_result_answers_a_call_that_was_not_recorded(native, loop):
    native.cities, usual = [{"city": "Oslo"}], native.cities
    parent = recorded(native, loop, Setup(), rounds=1)
    native.cities = usual
    forked(native, loop, parent, results={"get_weather": "雨"})
    assert on_the_wire(loop, taken(native)) == on_the_wire(loop, by_sdk(native, loop, Setup(result="雨")))


@every_loop
def test_an_experiment_asks_the_old_and_the_new_request(native, loop):
    needs_units = CITY | {"properties": CITY["properties"] | {"units": {"type": "string"}}, "required": ["units"]}
    old = Setup(tools=Setup().tools | {"get_weather": ("Weather.", needs_units)})
    recorded(native, loop, old, rounds=1)
    with open_diagnosed() as store:
        plan = planner.plan(store, "bad_args", Changes(parameters={"get_weather": CITY}), repeats=1)
    [case] = Experiment(plan).run(endpoint(native, loop, plan.api)).cases
    assert ([trial.grade for trial in case.old + case.new], plan.cases[0].edited) == (["bad", "good"], {"get_weather"})
    sent = taken(native)
    assert on_the_wire(loop, sent) == on_the_wire(loop, [by_sdk(native, loop, each)[0] for each in (old, Setup())])


def gist(round_):
    return round_.exchange.api, round_.system, round_.tools, round_.messages, [*map(signature_of, round_.calls)]


@pytest.mark.parametrize("loop", [loop for loop in LOOPS if "vertex" not in loop])
def test_an_exported_chat_log_imports_as_the_same_conversation_and_forks(native, loop, monkeypatch):
    parent = recorded(native, loop, Setup())
    Path("log.jsonl").write_text(exported := calltape("export", "--format", "chat").stdout, "utf-8")
    monkeypatch.setenv("CALLTAPE_DB", "other.db")
    calltape("import", "log.jsonl")
    again = loaded(parent.id)
    assert [*map(gist, again.rounds)] == [*map(gist, parent.rounds)]
    assert (again.findings, calltape("export", "--format", "chat").stdout) == ([], exported)
    fork = calltape_json("fork", parent.id, "--base-url", native.url + LOOPS[loop], "--unset", "temperature", "--yes")
    assert (fork["stop"], [b"temperature" in body for _, _, body in taken(native)]) == ("answered", [False, False])

    Path("edited.jsonl").write_text(exported.replace("Be brief.", "Be kind."), "utf-8")
    monkeypatch.setenv("CALLTAPE_DB", "third.db")
    calltape("import", "edited.jsonl")
    [listed] = calltape_json("list")
    assert (listed["id"] == parent.id, [len(round_.calls) for round_ in loaded(listed["id"]).rounds]) == (False, [2, 0])
