"""What recording costs beside Langfuse, MLflow and OpenInference: CPU a call, disk, and set-up.

    python -m benchmarks.overhead --langfuse PYTHON --mlflow PYTHON [cpu] [paced] [disk] [setup]

Each PYTHON is the interpreter of an environment with that package and openai. It exits with 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from calltape.tracer.reports.diagnosis import open_diagnosed

Figures = dict[str, float]
SHAPES = {
    "15 rounds": "--conversations 20",
    "150 rounds": "--rounds 150 --conversations 1",
    "streamed": "--stream --conversations 10",
}
_TIMED = ("calltape", "calltape_run", "langfuse", "mlflow")
_SIZES = ("disk", "indexed")
_OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": "", "DO_NOT_TRACK": "true"}


class Sink(BaseHTTPRequestHandler):
    """Takes spans and drops them, so a tool that stores on a server is not charged for storing."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Bench:
    def __init__(self, pythons: dict[str, Path], sink: str, repeats: int) -> None:
        self._pythons, self._sink, self._repeats, self.met = pythons, sink, repeats, True

    def _run(self, tool: str, options: str, *, index: bool = False) -> Figures:
        python = self._pythons.get(tool, Path(sys.executable)).absolute()
        command = [str(python), "-P", str(Path(__file__).with_name("workload.py")), tool, self._sink, *options.split()]
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | _OFFLINE | {"NO_PROXY": "127.0.0.1"}
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            if done.returncode or "calltape:" in done.stderr:
                sys.exit(done.stderr)
            disk = indexed = _size(Path(folder))
            if index:
                open_diagnosed(Path(folder, "calltape.db")).close()
                indexed = _size(Path(folder))
        return {**json.loads(done.stdout.splitlines()[-1]), "disk": disk, "indexed": indexed}

    def _medians(self, tools: tuple[str, ...], options: str) -> dict[str, Figures]:
        runs = [{tool: self._run(tool, options) for tool in tools} for _ in range(self._repeats)]
        return {t: {name: statistics.median(run[t][name] for run in runs) for name in runs[0][t]} for t in tools}

    def _judge(self, subject: str, found: dict[str, Figures], name: str, peer: str, most: float) -> None:
        scale, unit = (1e-3, "KB") if name in _SIZES else (1e3, "ms")
        each = ", ".join(f"{tool} {figures[name] * scale:,.2f}" for tool, figures in found.items())
        ratio = found["calltape"][name] / found[peer][name]
        self.met &= ratio <= most
        verdict = f"{ratio:.3f} of {peer}'s, {'within' if ratio <= most else 'OVER'} {most:.3f}"
        print(f"{subject}, {unit}: {each}; {verdict}", flush=True)

    def _judge_cpu(self, shape: str, found: dict[str, Figures]) -> None:
        self._judge(f"{shape}, caller's CPU a call", found, "caller", "langfuse", 0.45)
        self._judge(f"{shape}, all CPU a call", found, "process", "mlflow", 1 / 10)

    def cpu(self) -> None:
        for shape, options in SHAPES.items():
            self._judge_cpu(shape, self._medians(_TIMED, options))

    def paced(self) -> None:
        """A burst hides the fixed cost of each delivery, and keeps the processor's caches warm."""
        with ThreadPoolExecutor(len(_TIMED)) as pool:
            found = pool.map(lambda tool: self._run(tool, "--conversations 8 --pause 1"), _TIMED)
            self._judge_cpu("a call a second", dict(zip(_TIMED, found, strict=True)))

    def disk(self) -> None:
        def run(options: str) -> dict[str, Figures]:
            return {tool: self._run(tool, options, index=tool == "calltape") for tool in ("calltape", "mlflow")}

        empty = run("--conversations 0")
        for rounds, count, most in [(15, 100, 1 / 15), (150, 4, 1 / 50)]:
            full = run(f"--rounds {rounds} --conversations {count}")
            found = {tool: {name: (full[tool][name] - empty[tool][name]) / count for name in _SIZES} for tool in full}
            self._judge(f"{rounds} rounds, disk a conversation", found, "disk", "mlflow", most)
            self._judge(f"{rounds} rounds, diagnosed and indexed", found, "indexed", "mlflow", 1 / 10)

    def setup(self) -> None:
        found = self._medians(("calltape", "openinference"), "--conversations 0")
        self._judge("import, set-up and a first conversation, caller's CPU", found, "setup", "openinference", 1)
        print(f"calltape's first delivery, to a new store, ms: {found['calltape']['first_flush'] * 1e3:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--langfuse", metavar="PYTHON", type=Path, required=True)
    parser.add_argument("--mlflow", metavar="PYTHON", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=3, help="runs of cpu and setup, of which the median counts")
    parser.add_argument("parts", nargs="*", default=["cpu", "paced", "disk", "setup"])
    options = parser.parse_args()
    with ThreadingHTTPServer(("127.0.0.1", 0), Sink) as sink:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        pythons = {"langfuse": options.langfuse, "mlflow": options.mlflow}
        bench = Bench(pythons, f"http://127.0.0.1:{sink.server_port}", options.repeats)
        parts = {part.__name__: part for part in (bench.cpu, bench.paced, bench.disk, bench.setup)}
        if unknown := set(options.parts) - parts.keys():
            parser.error(f"there is no part named {unknown.pop()}")
        for name in options.parts:
            parts[name]()
        sink.shutdown()
    sys.exit(0 if bench.met else 1)


if __name__ == "__main__":
    main()
