"""A replayed round costs no more than one that vcrpy serves.   pip install vcrpy; python -m benchmarks.replay

One host, on the real openai SDK, holds a conversation of 20 rounds. Each figure is the least CPU time of a round over
several runs. The host's first conversation is not timed: it is start-up. Exits 1 if calltape costs more.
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
from calltape.tracer.store import queries
from calltape.tracer.store.opening import open_store

_ROUNDS = 20
_RUNS = 7
_HOST = """
import json, sys, time
from openai import OpenAI

SCHEMA = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}
TOOLS = [{"type": "function", "function": {"name": "list_orders", "description": "Orders.", "parameters": SCHEMA}}]

def list_orders(page):
    return {"page": page, "orders": [{"id": 100 * page + n, "state": "shipped"} for n in range(5)]}

def converse(client, question):
    history = [{"role": "user", "content": question}]
    while calls := client.chat.completions.create(model="m", messages=history, tools=TOOLS).choices[0].message.tool_calls:
        history.append({"role": "assistant", "tool_calls": [call.model_dump() for call in calls]})
        for call in calls:
            output = list_orders(**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(output)})

def timed():
    client = OpenAI()
    converse(client, "start")
    start = time.process_time()
    converse(client, "orders")
    print(time.process_time() - start)

if sys.argv[1:] == ["vcrpy"]:
    import vcr
    with vcr.use_cassette("cassette.yaml"):
        timed()
else:
    from calltape import tracer
    tracer.init()
    list_orders = tracer.tool(list_orders)
    with tracer.conversation("benchmark"):
        timed()
"""


class _Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        history = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        number, rounds = len(history) // 2 + 1, 2 if history[0]["content"] == "start" else _ROUNDS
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


def _host(*arguments: str) -> float:
    return float(subprocess.run([sys.executable, "host.py", *arguments], check=True, stdout=subprocess.PIPE).stdout)


def _measure() -> list[tuple[float, float, float]]:
    """For each run, the seconds of vcrpy's host, of calltape's host, and of the process that judges it."""
    Path("host.py").write_text(_HOST, "utf-8")
    _host("vcrpy")
    _host()
    with open_store() as store:
        [name] = queries.ids(store, queries.Filter())
    recorded, runs = replay.load(name), []
    for _ in range(_RUNS):
        start = time.process_time()
        result = replay.run(recorded, confirmed=True, strict=True, timeout=600)
        judging = time.process_time() - start
        if result.verdict != "passed":
            sys.exit(str(result))
        runs.append((_host("vcrpy"), float(result.output), judging))
    return runs


def main() -> None:
    try:
        version = metadata.version("vcrpy")
    except metadata.PackageNotFoundError:
        sys.exit("This compares calltape with vcrpy: pip install vcrpy")
    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), _Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{server.server_port}/v1", OPENAI_API_KEY="none")
        os.environ.update(CALLTAPE_DB=str(Path(folder, "calltape.db")), NO_PROXY="127.0.0.1")
        with chdir(folder):
            peer, host, judge = (min(times) / _ROUNDS * 1e3 for times in zip(*_measure(), strict=True))
        server.shutdown()
    print(f"{f'vcrpy {version}':14}{peer:6.2f} ms a round, the SDK's own work included")
    print(f"{'calltape':14}{host:6.2f} ms a round, likewise: {host / peer:.2f} of vcrpy's")
    print(f"{'':14}{judge:6.2f} ms a round to diagnose both runs and judge them: {(host + judge) / peer:.2f} in all")
    sys.exit(host + judge > peer)


if __name__ == "__main__":
    main()
