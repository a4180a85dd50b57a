"""What a replayed round costs, beside one that vcrpy serves.   pip install vcrpy; python -m benchmarks.replay

Each figure is all the CPU time that a tool spends on one conversation, over its rounds, less what the host takes with
no tool. vcrpy loads its cassette, patches and serves. calltape loads its tape, serves, stands in for the tools,
diagnoses both runs and judges them, in two processes. Imports and a first, short conversation are start-up.
Exits 1 if calltape costs more in any row.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from importlib import metadata
from pathlib import Path

from calltape import replay
from calltape.tracer.formats import tape
from calltape.tracer.store import queries
from calltape.tracer.store.opening import open_store

_ROWS = [(shape, rounds) for shape in ("usual", "tiny") for rounds in (20, 100)]
_RUNS = 7
_HOST = ["-m", "benchmarks.replay_host"]


def _host(*arguments: str) -> float:
    return float(subprocess.run([sys.executable, *_HOST, *arguments], check=True, stdout=subprocess.PIPE).stdout)


def _record(*arguments: str) -> None:
    _host("vcrpy", *arguments)
    _host("calltape", *arguments)
    with open_store() as store:
        names = queries.ids(store, queries.Filter())
    for recorded in map(replay.load, names):
        Path(f"{recorded.question}.json").write_bytes(tape.dumps(recorded.recording))


def _replayed(*arguments: str) -> tuple[float, float]:
    """Seconds in the host's process, and in this one."""
    start = time.process_time()
    result = replay.run("timed.json", command=[*_HOST, "calltape", *arguments], companions=["first.json"], strict=True)
    seconds = time.process_time() - start
    if result.verdict != "passed":
        sys.exit(str(result))
    return float(result.output), seconds


def _measure(shape: str, rounds: int) -> list[float]:
    """Milliseconds a round, each the least of its runs: the host alone, with vcrpy, with calltape, and the verdict."""
    arguments = shape, str(rounds)
    _record(*arguments)
    runs = [(_host("none", *arguments), _host("vcrpy", *arguments), *_replayed(*arguments)) for _ in range(_RUNS)]
    return [min(times) / rounds * 1e3 for times in zip(*runs, strict=True)]


def main() -> None:
    try:
        peer = f"vcrpy {metadata.version('vcrpy')}"
    except metadata.PackageNotFoundError:
        sys.exit("This compares calltape with vcrpy: pip install vcrpy")
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    print(f"{'ms a round':18}{peer:>14}{'calltape':>10}{'of it judging':>15}{'ratio':>7}")
    slower = False
    for shape, rounds in _ROWS:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ["CALLTAPE_DB"] = str(Path(folder, "calltape.db"))
            alone, served, played, judged = _measure(shape, rounds)
        theirs, ours = served - alone, played + judged - alone
        print(f"{shape:6}{rounds:4} rounds {theirs:14.2f}{ours:10.2f}{judged:15.2f}{ours / theirs:7.2f}", flush=True)
        slower |= ours > theirs
    sys.exit(slower)


if __name__ == "__main__":
    main()
