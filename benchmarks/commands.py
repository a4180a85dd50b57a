"""What a person waits for at the terminal, as ratios of CPU time or memory. It exits with 1 if a target is missed.

The two sides of a ratio take turns, and the least of each counts, so that a busy machine disturbs it little.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.pages import build
from calltape.tracer.files.chat_log import recording_of
from calltape.tracer.model import Json
from calltape.tracer.reports.diagnosis import open_diagnosed
from calltape.tracer.store import queries, writer
from calltape.tracer.store.connect import open_store

COMMAND = Path(sys.executable).with_name("calltape")
TUTORIAL = Path(__file__).resolve().parent.parent / "examples" / "tutorial"
REPEATS = 7
# A child's peak memory starts from its parent's, so a small process starts the command and measures it.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""

Measure = Callable[[], float]


def _used(command: list[str | Path], *, with_model: bool = False) -> list[float]:
    """The CPU seconds of a command and its children, and its peak memory. The model's server is left out."""
    model = [sys.executable, str(TUTORIAL / "scripted_model.py")] * with_model
    done = subprocess.run([*model, sys.executable, "-c", _MEASURE, *command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return list(map(float, done.stdout.split()))


def cpu(*command: str | Path, with_model: bool = False) -> Measure:
    return lambda: _used(list(command), with_model=with_model)[0] * 1e3


def megabytes(*command: str | Path) -> Measure:
    return lambda: _used(list(command))[1] / (2**20 if sys.platform == "darwin" else 2**10)


def miss(path: Path, search: str) -> float:
    """Times the search alone, since the start of a command would hide its growth."""
    with open_diagnosed(path) as store:
        ask = partial(queries.best_first, store, queries.Filter(search=search), limit=20)
        assert not ask()
        start = time.process_time()
        for _ in range(20):
            ask()
        return (time.process_time() - start) * 1e3 / 20


def long_conversation(path: Path, rounds: int) -> str:
    messages: list[Json] = [{"role": "user", "content": "Read them all."}]
    for number in range(rounds):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "read", "arguments": f"[{number}]"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": os.urandom(500).hex(" ", 4)})
    with open_store(path, create=True) as store:
        writer.add(store, [recording := recording_of(str(rounds), {"model": "small", "messages": messages})])
    return recording.id


def judge(subject: str, base: Measure, other: Measure, most: float, repeats: int = REPEATS) -> bool:
    pairs = [(base(), other()) for _ in range(repeats)]
    low, high = min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)
    verdict = f"{high / low:.2f}, {'within' if high <= most * low else 'OVER'} {most}"
    print(f"{subject}: {low:,.1f} and {high:,.1f}; {verdict}", flush=True)
    return high <= most * low


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=200, help="Conversations. The others have 10 and 100 times that.")
    sizes = [parser.parse_args().small * factor for factor in (1, 10, 100)]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        small, middle, large = paths = [Path(f"{size}.db") for size in sizes]
        for path, size in zip(paths, sizes, strict=True):
            build(path, size)
        libraries = cpu(sys.executable, "-c", "import rich.table, sqlalchemy, typer")
        program: list[str | Path] = [TUTORIAL / "weather.py", "How warm is Oslo?"]
        alone = cpu(sys.executable, *program, with_model=True)
        shown = [("show", "--json", "--db", "long.db", long_conversation(Path("long.db"), n)) for n in (100, 1000)]
        met = [
            *(
                judge(f"No match for {text}, ms", partial(miss, small, text), partial(miss, large, text), 2)
                for text in ("nowhere", "气天")
            ),
            judge("cost, ms", cpu(COMMAND, "cost", "--db", middle), cpu(COMMAND, "cost", "--db", large), 2),
            judge("list over its libraries, ms", libraries, cpu(COMMAND, "list", "--db", middle), 1.5),
            judge("run over the program, ms", alone, cpu(COMMAND, "run", "--db", small, *program, with_model=True), 2),
            judge("show --json, MB", megabytes(COMMAND, *shown[0]), megabytes(COMMAND, *shown[1]), 3, repeats=1),
        ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
