"""What a real recording and a real replay know of changes to the program."""

import shutil
from pathlib import Path

import pytest

from calltape import replay
from calltape.tracer.files import tape
from calltape.tracer.model import Scope
from calltape.tracer.sources.changes import Changes, changes_since
from tests.support import asks, call, calltape, calltape_json, says

APP = """
import json
import openai
import secrets_of_trade
from calltape import tracer

TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "Weather."}}]

#tool
def get_weather(city):
    return {"sky": "clear", "degrees": secrets_of_trade.degrees(city)}

#loop
def answer(question):
    client, messages = openai.OpenAI(), [{"role": "user", "content": question}]
    for _ in range(8):
        said = client.chat.completions.create(model="m", messages=messages, tools=TOOLS).choices[0].message
        if not said.tool_calls:
            return said.content
        messages.append(said)
        for call in said.tool_calls:
            output = get_weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(output)})

if __name__ == "__main__":
    print(answer("Weather?"))
"""
MARKED = APP.replace("#tool", "@tracer.tool").replace("#loop", "@tracer.loop")
HELPERS = "def degrees(city):\n    return 19\n\ndef unused():\n    return 1\n"


def recorded(model, source):
    model.queue = [asks(call("c1", "get_weather", {"city": "Oslo"})), says("Mild.")]
    Path("app.py").write_text(source)
    Path("secrets_of_trade.py").write_text(HELPERS)
    calltape("run", "app.py")
    return replay.load(calltape_json("list")[0]["id"])


def states(changes):
    return changes.program, changes.tool("get_weather")


@pytest.mark.parametrize("source", [APP, MARKED], ids=["discovered, by command", "wrapped, by function"])
def test_an_edit_changes_the_program_and_only_its_own_code_changes_a_tool(model, source):
    conversation = recorded(model, source)
    assert conversation.scope.source_hashes.keys() == {"app.py", "secrets_of_trade.py"}
    for file, old, new, wanted in [
        ("app.py", "", "", ("unchanged", "unchanged")),
        ("app.py", "range(8)", "range(9)", ("changed", "unchanged")),
        ("app.py", '"clear"', '"grey"', ("changed", "changed")),
        ("secrets_of_trade.py", "return 19", "return 20", ("changed", "changed")),
        ("secrets_of_trade.py", "return 1\n", "return 2\n", ("changed", "unchanged")),
    ]:
        Path(file).write_text((before := Path(file).read_text()).replace(old, new))
        replayed = replay.run(conversation, confirmed=True).replayed.scope
        assert replayed.tool_hashes.keys() == {"get_weather"}
        assert replayed.answered == conversation.scope.answered == (source is MARKED)
        for now in (replayed, None):
            assert states(changes_since(conversation.scope, Path.cwd(), now)) == wanted
        Path(file).write_text(before)


def test_hashes_travel_with_a_tape_to_another_folder_but_not_with_a_test(model, tmp_path_factory):
    conversation = recorded(model, MARKED)
    calltape("test", conversation.id, "--yes", "--out", "test_it.py")
    moved = shutil.copytree(Path.cwd(), tmp_path_factory.mktemp("colleague") / "project")
    of_test = tape.loads((moved / "test_it.tape.json").read_bytes()).scope
    assert (of_test.source_hashes, of_test.tool_hashes, of_test.answered) == ({}, {}, True)
    scope = tape.loads(tape.dumps(conversation.recording)).scope
    assert (*states(changes_since(scope, moved)), scope.answered) == ("unchanged", "unchanged", True)
    assert changes_since(scope, moved, Scope(source_hashes={"new.py": "0123abcd"})).program == "unknown"
    (moved / "secrets_of_trade.py").unlink()
    assert states(changes_since(scope, moved)) == ("unknown", "unknown")


def test_a_file_that_is_edited_while_the_program_runs_is_unknown(model):
    edits = 'open("secrets_of_trade.py", "a").write("# new")\n    print(answer('
    scope = recorded(model, APP.replace("print(answer(", edits)).scope
    assert states(changes_since(scope, Path.cwd())) == ("unknown", "unknown")


def test_a_recording_without_hashes_knows_nothing():
    assert changes_since(Scope(), Path.cwd(), Scope()) == Changes()
