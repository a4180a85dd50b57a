"""What a replayed round costs, beside one that vcrpy serves.   pip install vcrpy; python -m benchmarks.replay

One host, on the real openai SDK, holds a conversation with one tool call a round. Each figure is the least CPU time of
a round over several runs; the host's first conversation is start-up, and is not timed. "Once" is what is done for the
whole conversation: vcrpy loads its cassette, and calltape loads its tape, diagnoses both runs and judges them.
Exits 1 if a round costs more in all than vcrpy's, at either length, though vcrpy runs the real tool and judges nothing.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path

from calltape import replay
from calltape.tracer.formats import tape
from calltape.tracer.formats.reading import read
from calltape.tracer.store import queries
from calltape.tracer.store.opening import open_store

_LENGTHS = (20, 100)
_RUNS = 5
_HOST = """
import collections, json, sys, time
from openai import DefaultHttpxClient, OpenAI

SCHEMA = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}
TOOLS = [{"type": "function", "function": {"name": "list_orders", "description": "Orders.", "parameters": SCHEMA}}]

def list_orders(page):
    return {"page": page, "orders": [{"id": 100 * page + n, "state": "shipped"} for n in range(5)]}

def timed(part, function, *args, **kwargs):
    start = time.process_time()
    value = function(*args, **kwargs)
    spent[part] += time.process_time() - start
    return value

class Client(DefaultHttpxClient):
    def send(self, request, **options):
        return timed("reply", super().send, request, **{**options, "stream": False})

def converse(create, rounds):
    history = [{"role": "user", "content": rounds}]
    while calls := create(model="m", messages=history, tools=TOOLS).choices[0].message.tool_calls:
        history.append({"role": "assistant", "tool_calls": [call.model_dump() for call in calls]})
        for call in calls:
            output = timed("tool", list_orders, **json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(output)})

def main():
    create = OpenAI(http_client=Client()).chat.completions.create
    converse(create, "2")
    spent.clear()
    converse(create, sys.argv[1])
    print(spent["reply"], spent["tool"])

spent = collections.Counter()
if sys.argv[2:] == ["vcrpy"]:
    import vcr
    with vcr.use_cassette("cassette.yaml"):
        main()
    start = time.process_time()
    vcr.cassette.Cassette.load(path="cassette.yaml")
    print(time.process_time() - start)
else:
    from calltape import tracer
    tracer.init()
    list_orders = tracer.tool(list_orders)
    with tracer.conversation("benchmark"):
        main()
"""


class _Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        history = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        number, rounds = len(history) // 2 + 1, int(history[0]["content"])
        function = {"name": "list_orders", "arguments": json.dumps({"page": number})}
        call = {"id": f"call_{rounds}_{number}", "type": "function", "function": function}
        said = {"tool_calls": [call]} if number < rounds else {"content": "All are shipped."}
        body = json.dumps({"id": "r", "choices": [{"index": 0, "message": {"role": "assistant", **said}}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        pass


def _host(*arguments: str) -> list[float]:
    done = subprocess.run([sys.executable, "host.py", *arguments], check=True, stdout=subprocess.PIPE)
    return [float(line) for line in done.stdout.split()]


def _measure(rounds: int) -> list[float]:
    """Milliseconds a round for the reply, the tool and what is done once: with vcrpy, and then with calltape."""
    Path("host.py").write_text(_HOST, "utf-8")
    _host(str(rounds), "vcrpy")
    _host(str(rounds))
    with open_store() as store:
        [name] = queries.ids(store, queries.Filter())
    recorded, runs = replay.load(name), []
    text = tape.dumps(recorded.recording)
    for _ in range(_RUNS):
        start = time.process_time()
        read(tape.loads(text))  # as the child does while it starts
        result = replay.run(recorded, confirmed=True, strict=True, timeout=600)
        once = time.process_time() - start
        if result.verdict != "passed":
            sys.exit(str(result))
        runs.append((*_host(str(rounds), "vcrpy"), *map(float, result.output.split()), once))
    return [min(times) / rounds * 1e3 for times in zip(*runs, strict=True)]


def main() -> None:
    try:
        peer = f"vcrpy {metadata.version('vcrpy')}"
    except metadata.PackageNotFoundError:
        sys.exit("This compares calltape with vcrpy: pip install vcrpy")
    print(f"{'ms a round':26}{'reply':>8}{'tool':>8}{'once':>8}{'in all':>8}")
    slower = False
    with ThreadingHTTPServer(("127.0.0.1", 0), _Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{server.server_port}/v1", OPENAI_API_KEY="none")
        for rounds in _LENGTHS:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                os.environ.update(CALLTAPE_DB=str(Path(folder, "calltape.db")), NO_PROXY="127.0.0.1")
                figures = _measure(rounds)
            for name, parts in {peer: figures[:3], "calltape": figures[3:]}.items():
                print(f"{rounds:3} rounds, {name:14}" + "".join(f"{ms:8.2f}" for ms in (*parts, sum(parts))))
            slower |= sum(figures[3:]) > sum(figures[:3])
        server.shutdown()
    sys.exit(slower)


if __name__ == "__main__":
    main()
