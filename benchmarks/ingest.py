"""Model calls stored per CPU-second by the OTLP receiver and by import, beside an MLflow server; and how time grows.

    python -m benchmarks.ingest [--mlflow PATH]

PATH is the `mlflow` command of an environment of its own. Both servers get the same bodies in turn and write to
SQLite. A server's CPU is that of all its processes while it answers, after a warm-up. It needs Linux, for /proc.
"""

import argparse
import base64
import contextlib
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx2
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.traffic import INSTRUMENTATIONS, ROUNDS, log_copy, spans_copy
from calltape.tracer.importing import Importer, sources

LEAST_RATIO, MOST_GROWTH = 10, 12
_BATCH, _BATCHES = 10, 10  # conversations in a request, and requests
_OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": "", "DO_NOT_TRACK": "true"}


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    client: httpx2.Client
    db: Path

    def seconds_for(self, body: bytes) -> float:
        start = self._cpu()
        headers = {"Content-Type": "application/x-protobuf", "x-mlflow-experiment-id": "0"}
        self.client.post("/v1/traces", content=body, headers=headers).raise_for_status()
        return self._cpu() - start

    def spans(self) -> int:
        """Both have a table of this name, with a row for each call and one for each conversation."""
        with contextlib.closing(sqlite3.connect(self.db)) as connection:
            return int(connection.execute("SELECT count(*) FROM spans").fetchone()[0])

    def _cpu(self) -> float:
        ticks = 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                fields = path.read_text().rpartition(")")[2].split()
                ticks += sum(map(int, fields[11:15])) if int(fields[3]) == self.process.pid else 0
        return ticks / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def serving(command: list[str], db: Path) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = (
        os.environ | _OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    )  # its idle workers would count
    with (
        db.with_suffix(".log").open("wb") as log,
        subprocess.Popen(
            [*command, "--port", str(port)],
            cwd=db.parent,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client,
    ):
        try:
            while not _answers(client):
                if process.poll() is not None:
                    sys.exit(db.with_suffix(".log").read_text())
                time.sleep(0.5)
            yield Server(process, client, db)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


def _answers(client: httpx2.Client) -> bool:
    with contextlib.suppress(httpx2.TransportError):
        return bool(client.get("/health"))
    return False


def ingest_rates(servers: list[Server], instrumentation: str, first: int) -> list[float]:
    def body(batch: int) -> bytes:
        return b"".join(spans_copy(instrumentation, first + batch * _BATCH + n) for n in range(_BATCH))

    for server in servers:
        server.seconds_for(body(_BATCHES))
    before = [server.spans() for server in servers]
    seconds = [[server.seconds_for(data) for server in servers] for data in map(body, range(_BATCHES))]
    for server, had in zip(servers, before, strict=True):
        assert server.spans() - had == _BATCH * _BATCHES * (ROUNDS + 1), f"{server.db.name} lacks some spans"
    return [_BATCH * _BATCHES * ROUNDS / sum(column) for column in zip(*seconds, strict=True)]


def import_seconds(lines: Iterable[bytes]) -> float:
    """The least of three, each into a new store."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "lines.jsonl")).write_bytes(b"\n".join(lines := list(lines)))
        times = []
        for turn in range(3):
            start = time.process_time()
            with Importer(Path(folder, f"{turn}.db")) as importer:
                unread = list(importer.read(sources([path])[0]))
            times.append(time.process_time() - start)
            assert (unread, importer.tally.new) == ([], len(lines))
        return min(times)


def otlp_line(instrumentation: str, number: int) -> bytes:
    export = MessageToDict(ExportTraceServiceRequest.FromString(spans_copy(instrumentation, number)))
    for span in (span for each in export["resourceSpans"] for scope in each["scopeSpans"] for span in scope["spans"]):
        span.update(
            {key: base64.b64decode(span[key]).hex() for key in span.keys() & {"traceId", "spanId", "parentSpanId"}}
        )
    return json.dumps(export).encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mlflow", metavar="PATH")
    mlflow = parser.parse_args().mlflow
    rates, peer, met = dict[str, float](), dict[str, float](), True
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        ours, theirs = Path(folder, "calltape.db"), Path(folder, "mlflow.db")
        servers = [stack.enter_context(serving([sys.executable, "-m", "calltape", "serve", "--db", str(ours)], ours))]
        if mlflow:
            command = [str(Path(mlflow).absolute()), "server", "--workers", "1", "--backend-store-uri"]
            servers.append(stack.enter_context(serving([*command, f"sqlite:///{theirs}"], theirs)))
        for place, name in enumerate(INSTRUMENTATIONS):
            rates[f"receiver, {name}"], *others = ingest_rates(servers, name, 1000 * place)
            peer.update((name, rate) for rate in others)
    for name in INSTRUMENTATIONS:
        rates[f"import, {name}"] = 100 * ROUNDS / import_seconds(otlp_line(name, n) for n in range(100))
    hundred = import_seconds(map(log_copy, range(100)))
    rates["import, chat logs"] = 100 * ROUNDS / hundred
    for name, rate in peer.items():
        print(f"{'MLflow, ' + name:26}{rate:7,.0f} calls a CPU-second")
    for name, rate in rates.items():
        beside = peer and rate / peer.get(name.partition(", ")[2], max(peer.values()))
        print(f"{name:26}{rate:7,.0f} calls a CPU-second" + (f", {beside:.1f} times MLflow" if beside else ""))
        met &= not beside or beside >= LEAST_RATIO

    def longer(rounds: int) -> float:
        return import_seconds(log_copy(n, rounds) for n in range(10))

    growths = {
        "1,000 chat logs against 100": import_seconds(map(log_copy, range(1000))) / hundred,
        "300 traces against 30": import_seconds(otlp_line("GenAI", n) for n in range(300))
        / import_seconds(otlp_line("GenAI", n) for n in range(30)),
        "logs of 500 rounds against 50": longer(500) / longer(50),
    }
    for name, growth in growths.items():
        print(f"{name}: {growth:.1f} times as long")
    sys.exit(0 if met and max(growths.values()) <= MOST_GROWTH else 1)


if __name__ == "__main__":
    main()
