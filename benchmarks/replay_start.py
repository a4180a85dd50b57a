"""What a whole `calltape replay` costs, over running the program alone.   python -m benchmarks.replay_start

The program is a short loop on the openai SDK, so nearly all of either figure is start-up. Each is the CPU time of the
command and all its children. The model is a loopback server in this process, whose time is not counted.
Exits 1 if a replay in a sandbox costs more than twice the program, or a stress test more than three replays.
"""

import errno
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from calltape.replay.faults.catalogue import FAULTS
from calltape.replay.sandbox import libc, seccomp

_RUNS, _TARGET, _STRESS_TARGET = 11, 2.0, 3.0
_FAULTS = list(FAULTS)[:8]
_COMMAND = str(Path(sys.executable).with_name("calltape"))
_UNSHARE = (272, 97)  # its number on x86-64 and on ARM64
_PROGRAM = """
import json
from openai import OpenAI

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "Weather.", "parameters": CITY}}]

def get_weather(city):
    return {"degrees": len(city)}

create, messages = OpenAI().chat.completions.create, [{"role": "user", "content": "How warm is it?"}]
for _ in range(8):
    if not (said := create(model="m", messages=messages, tools=TOOLS).choices[0].message).tool_calls:
        break
    messages.append(said)
    for call in said.tool_calls:
        try:
            result = {"get_weather": get_weather}[call.function.name](**json.loads(call.function.arguments))
        except Exception as error:
            result = {"error": repr(error)}
        messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
print(said.content)
"""


class _Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        functions = [{"name": "get_weather", "arguments": json.dumps({"city": city})} for city in ("Oslo", "Rome")]
        calls = [{"id": f"call_{n}", "type": "function", "function": each} for n, each in enumerate(functions)]
        said = {"content": "It is mild in both."} if request["messages"][1:] else {"tool_calls": calls}
        reply = {"id": "r", "model": "m", "choices": [{"index": 0, "message": {"role": "assistant", **said}}]}
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def _forbid_namespaces() -> None:
    libc.drop_privileges()
    seccomp.answer({_UNSHARE: errno.EPERM})


def _seconds(command: list[str], first: Callable[[], None] | None = None) -> float:
    before = os.times()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, preexec_fn=first)
    return sum(os.times()[2:4]) - sum(before[2:4])


def _measure() -> dict[str, float]:
    """The least time of each command. They take turns, so that a change of load falls on all of them."""
    Path("app.py").write_text(_PROGRAM)
    subprocess.run([_COMMAND, "run", "app.py"], check=True, capture_output=True)
    replay = [_COMMAND, "replay", json.loads(subprocess.check_output([_COMMAND, "list", "--json"]))[0]["id"], "--yes"]
    runs = [
        {
            "the program alone": _seconds([sys.executable, "app.py"]),
            "the default sandbox": _seconds(replay),
            "namespaces forbidden": _seconds(replay, _forbid_namespaces),
            "no sandbox": _seconds([*replay, "--no-sandbox"]),
            "stress": _seconds([_COMMAND, "stress", *replay[2:], *(f"--fault={name}" for name in _FAULTS)]),
        }
        for _ in range(_RUNS)
    ]
    return {name: min(run[name] for run in runs) for name in runs[0]}


def main() -> None:
    server = HTTPServer(("127.0.0.1", 0), _Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{server.server_port}/v1", OPENAI_API_KEY="none")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(CALLTAPE_DB=f"{folder}/.calltape/calltape.db", NO_PROXY="127.0.0.1")
        seconds = _measure()
    alone, stress = seconds["the program alone"], seconds.pop("stress")
    for name, spent in seconds.items():
        print(f"{name:22}{spent:6.2f} s{spent / alone:7.2f}")
    replays = stress / seconds["the default sandbox"]
    print(f"{'stress, eight faults':22}{stress:6.2f} s{replays:7.2f} replays")
    sys.exit(max(seconds.values()) > _TARGET * alone or replays > _STRESS_TARGET)


if __name__ == "__main__":
    main()
