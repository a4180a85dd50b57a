"""What differs between APIs stays in `tracer/providers`, so that a new API is one file and one entry in a list."""

import ast
from pathlib import Path

import pytest

from calltape.tracer.errors import InputError
from calltape.tracer.files import chat_log, request_log, tape
from calltape.tracer.model import Message
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.openai_chat import OpenAIChat
from calltape.tracer.reader.conversation import read
from tests.support import says, user

ROOT = Path(__file__).parents[3]
MODULES = {type(provider).__module__ for provider in PROVIDERS.values()}
ALLOWED = {
    "tracer/model.py": "a stored round that names no API is a chat round",
    "tracer/capture/http/sightings.py": "it lists the packages of model libraries",
    "tracer/otel/semconv.py": "OpenTelemetry calls every model call `chat`",
    "tracer/otel/dialect_genai.py": "`responses` is a value of OpenTelemetry's `openai.api.type`",
    "tracer/files/forms/glaive.py": "`chat` is a member of its records",
    "tracer/files/forms/langchain.py": "`chat` is a type of its messages",
    "tracer/files/forms/generations.py": "a list of items with no request around it can only be the Responses API's",
    "tracer/guard/loop.py": "the user names the API that the ready-made loop speaks",
    "tracer/guard/model_apis.py": "it calls the OpenAI SDK's method for each of its two APIs",
    "tracer/transfer/exporter.py": "`chat` is the name of an export format",
    "calltape/cli/commands/export.py": "`chat` is the name of an export format",
    "calltape/demo/probe.py": "it calls each installed SDK in that SDK's own way",
}


def names_an_api(source):
    """Whether the code holds an API's name, or imports one provider. A list of packages may hold `anthropic`."""
    nodes = list(ast.walk(ast.parse(source)))
    lists = (node.elts for node in nodes if isinstance(node, ast.Set | ast.Tuple | ast.List))
    packages = {item for items in lists if "'httpx'" in map(ast.unparse, items) for item in items}
    strings = {node.value for node in nodes if isinstance(node, ast.Constant) and node not in packages}
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
    imported = {
        name for node in imports for alias in node.names for name in (node.module, f"{node.module}.{alias.name}")
    }
    compared = (ast.unparse(node) for node in nodes if isinstance(node, ast.Compare))
    return bool(strings & PROVIDERS.keys() or imported & MODULES or any("CHAT.NAME" in text for text in compared))


def test_no_code_outside_the_providers_names_an_api():
    folders = ["tracer", "replay", "dashboard", "calltape/cli", "calltape/demo"]
    files = [*(path for folder in folders for path in (ROOT / folder).rglob("*.py")), *(ROOT / "calltape").glob("*.py")]
    outside = (path for path in files if path.parent != ROOT / "tracer/providers")
    naming = {path.relative_to(ROOT).as_posix() for path in outside if names_an_api(path.read_bytes())}
    assert naming == ALLOWED.keys()


@pytest.mark.parametrize(
    "source",
    [
        "api == 'anthropic'",
        "{'responses': 1}[api]",
        "api in ('chat', 'other')",
        "api == CHAT.NAME",
        "from calltape.tracer.providers import openai_responses",
    ],
)
def test_each_way_to_single_out_an_api_is_noticed(source):
    assert names_an_api(source)


def test_an_entry_in_the_list_is_enough_to_import_keep_and_read_another_api(monkeypatch):
    class Shouting(OpenAIChat):
        NAME, PATHS = "shouting", ("/shout",)

        def message(self, raw):
            return Message(raw["role"], raw["content"].upper(), raw=raw)

    monkeypatch.setitem(PROVIDERS, Shouting.NAME, Shouting())
    pair = {"url": "/v1/shout", "request": {"messages": [user("hello")]}, "response": says("hi")}
    (round_,) = read(tape.loads(tape.dumps(request_log.recording_in({"exchanges": [pair]})))).rounds
    assert (round_.exchange.api, round_.messages[0].text, round_.reply.message.text) == ("shouting", "HELLO", "HI")


def test_a_tape_of_an_unknown_api_is_refused():
    recording = chat_log.recording_of("log", {"messages": [user("hello"), says("hi")]}, "anthropic")
    with pytest.raises(InputError, match="round 1: the API 'unheard' is not one of chat, "):
        tape.loads(tape.dumps(recording).replace(b'"anthropic"', b'"unheard"'))
