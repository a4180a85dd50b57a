"""A loop whose tools are on a real MCP server is recorded, and replayed with no server."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from calltape import replay
from calltape.tracer.files import tape
from tests.replay import hosts
from tests.replay.hosts import DONE, FIRST_ONLY, TWO, WRONG_ID, edited, email, weather
from tests.support import asks

SERVER = """
import os, sys
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("desk")

def really(deed):
    with open("deeds.txt", "a") as deeds:
        print(deed, file=deeds)

@server.tool()
def get_weather(city: str) -> dict[str, int]:
    really("weather")
    if city == "Atlantis":
        raise ToolError("no such city")
    return {"degrees": len(city) + 20}

@server.tool()
def send_email(to: str, body: str, password: str = "") -> str:
    really("email")
    return f"queued as {os.environ.get('MAIL_TOKEN')}"

@server.resource("desk://rules")
def rules() -> str:
    return "Be brief."

really("start")
server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2])) if "--port" in sys.argv else server.run()
"""
STDIO = """StdioServerParameters(
    command=sys.executable, args=["server.py", "--key", "hunter2-arg"], env={"MAIL_TOKEN": "hunter2Zq0x7Kp2Lm9Vb4"}
)"""
RUN = 'result = await server.call_tool(name, json.loads(call["function"]["arguments"]))'
APP = f"""{hosts.CLIENT}
import asyncio
from mcp import Client, StdioServerParameters

async def answer(question):
    async with Client({STDIO}) as server:
        listed = (await server.list_tools()).tools
        tools = [{{"type": "function", "function": {{"name": t.name, "parameters": t.input_schema}}}} for t in listed]
        rules = (await server.read_resource("desk://rules")).contents[0].text
        history = [{{"role": "system", "content": rules}}, {{"role": "user", "content": question}}]
        while calls := (reply := ask(history, tools=tools)).get("tool_calls"):
            history.append(reply)
            for call in calls:
                name = call["function"]["name"]
                {RUN}
                history.append({{"role": "tool", "tool_call_id": call["id"], "content": result.content[0].text}})

asyncio.run(answer(sys.argv[1]))
"""


@pytest.fixture(autouse=True)
def no_model(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")


def recorded(source, answers, code=0):
    hosts.permit_witness()
    files = {"app.py": source, "server.py": SERVER}
    return hosts.record(Path.cwd(), files, {"Hi": answers}, discover=True, code=code)["Hi"]


def replayed(conversation, source, **options):
    return hosts.replayed(conversation, source, entry="", command=["app.py", "Hi"], **options)


def test_a_wrong_id_is_reproduced_and_fixed_with_no_server_and_no_secret_is_kept():
    faulty = edited(APP, WRONG_ID)
    conversation = recorded(faulty, [asks(email()), TWO[0], hosts.REFUSAL], code=1)
    runs = [(run.name, run.via, run.input.get("city")) for run in conversation.recording.runs]
    assert runs == [("send_email", "mcp", None), ("get_weather", "mcp", "Oslo"), ("get_weather", "mcp", "Porto")]
    assert b"hunter2" not in tape.dumps(conversation.recording)
    assert [replayed(conversation, source).verdict for source in (faulty, APP)] == ["reproduced", "fixed"]
    assert hosts.deeds() == []
    assert "stdio:server.py" in replay.as_test(conversation, command=["app.py"]).tapes["test_replay.tape.json"]


def test_dropped_calls_get_placeholders_that_fit_the_output_schema():
    conversation = recorded(edited(APP, FIRST_ONLY), [asks(weather("Oslo"), weather("Porto"), email()), DONE])
    result = replayed(conversation, APP)
    assert (result.verdict, hosts.deeds()) == ("fixed", []), str(result)


def test_an_error_result_is_a_failure_and_only_an_allowed_tool_starts_its_server():
    conversation = recorded(APP, [asks(weather("Atlantis"), email()), DONE])
    assert [(each.symptom, each.confidence) for each in conversation.findings] == [("tool_error", "certain")]
    assert (replayed(conversation, APP).verdict, hosts.deeds()) == ("reproduced", [])
    replayed(conversation, APP, allow=["get_weather"])
    assert hosts.deeds() == ["start", "weather"]


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    Path("server.py").write_text(SERVER)
    with subprocess.Popen([sys.executable, "server.py", "--port", str(port)], env=os.environ) as server:
        for _ in range(600):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/mcp?key=hunter2"
        server.kill()


def test_a_server_over_http_is_served_under_prefixed_names_and_what_is_not_on_the_tape_is_named(url):
    prefixed = ('"name": t.name', '"name": "desk__" + t.name'), ('["name"]\n', '["name"].removeprefix("desk__")\n')
    source = edited(APP, (STDIO, repr(url)), *prefixed)
    conversation = recorded(source, [asks(hosts.call("a", "desk__get_weather", {"city": "Oslo"})), DONE])
    assert b"hunter2" not in tape.dumps(conversation.recording)
    assert (replayed(conversation, source).verdict, hosts.deeds()) == ("passed", [])
    result = replayed(conversation, source.replace("desk://rules", "desk://other"))
    assert result.verdict == "undecided"
    assert 'asks http:127.0.0.1 for resources/read {"uri": "desk://other"}' in str(result)
