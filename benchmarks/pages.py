"""Draws the dashboard's pages over a small store and a large one, and compares their CPU time and memory.

Each store is drawn in a process of its own, by Streamlit's own runner. The browser is left out: it is sent as much
for one store as for the other, so counting it would only flatter the ratio.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from urllib.parse import parse_qsl

from calltape.tracer.diagnosis import Diagnostician
from calltape.tracer.formats.chatlog import recording_of
from calltape.tracer.model import Json, Recording
from calltape.tracer.store import queries, writer
from calltape.tracer.store.opening import open_store

SMALL, DAYS, REPEATS, TARGET = 1000, 30, 9, 2.0
HELD_TO_TARGET = ["", "conversations", "conversation?id={id}"]
OTHERS = [
    "?since=7d",
    "?model=small&tag=eu",
    "conversations?symptom=bad_args",
    "conversations?sort=tokens",
    "conversations?q=天气",
    "conversations?q=nowhere",
    "tools",
]
_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]},
        },
    }
    for name, description, key in [("get_weather", "Weather in a city.", "city"), ("check_stock", "Stock.", "sku")]
]


def conversation(number: int, at: int) -> Recording:
    """Two rounds around one call. One in five has a fault."""
    dice = random.Random(number)
    fault, place = dice.randrange(15), f"Town {number}"
    arguments = {0: json.dumps({"town": place}), 1: '{"city": "'}.get(fault, json.dumps({"city": place}))
    call = {"id": "call_1", "type": "function", "function": {"name": "get_weather", "arguments": arguments}}
    messages: list[Json] = [
        {"role": "user", "content": dice.choice([f"What is the weather in {place}?", f"{place} 的天气怎么样？"])},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_0" if fault == 2 else "call_1", "content": '{"degrees": 21}'},
        {"role": "assistant", "content": "It is 21 degrees."},
    ]
    request = {"model": dice.choice(["small", "large"]), "messages": messages, "tools": _TOOLS}
    recording = recording_of(f"weather {number}", request)
    recording.scope.tags = [dice.choice(["eu", "asia"])]
    for index, exchange in enumerate(recording.exchanges):
        exchange.started_at, exchange.ended_at = at + index * 10**9, at + (index + 1) * 10**9
    return recording


def build(path: Path, size: int) -> None:
    """Spread evenly over the last DAYS days, and diagnosed. A store that is there already is kept."""
    if path.exists():
        return
    now, gap = time.time_ns(), DAYS * 86_400 * 10**9 // size
    with open_store(path, create=True) as store:
        for start in range(0, size, SMALL):
            writer.add(store, [conversation(n, now - (size - n) * gap) for n in range(start, min(size, start + SMALL))])
        Diagnostician(store).refresh()


def _script(draw: Callable[[], None]) -> None:
    draw()


def measure(path: Path) -> tuple[dict[str, float], float]:
    """The median CPU seconds of each view, and the process's peak memory in MB."""
    os.environ["STREAMLIT_LOGGER_LEVEL"] = "error"
    from streamlit.testing.v1 import AppTest

    from calltape.dashboard import app
    from calltape.dashboard.workspace import Workspace

    workspace = Workspace(path)
    example = queries.ids(workspace.store, queries.Filter(symptom="id_mismatch"), limit=1)[0]

    def seconds(view: str) -> float:
        page, _, query = view.format(id=example).partition("?")
        spent = []

        def draw() -> None:
            start = time.thread_time()
            app.draw_page(workspace, page)
            spent.append(time.thread_time() - start)

        test = AppTest.from_function(_script, args=(draw,), default_timeout=120)
        test.query_params.update(parse_qsl(query))
        for _ in range(REPEATS + 1):
            drawn = "".join(element.proto.body for element in test.run().get("html"))
            if test.exception or re.search('class="notice bad"|Record your first', drawn):
                raise RuntimeError(f"/{view} was not drawn: {test.exception}")
        return statistics.median(spent[1:])

    times = {view: seconds(view) for view in (*HELD_TO_TARGET, *OTHERS)}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return times, peak / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", type=int, default=100_000, help="Conversations in the large store.")
    parser.add_argument("--keep", type=Path, help="A folder that keeps the stores: the large one takes minutes.")
    options = parser.parse_args()
    results = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh,
    ):
        for size in (SMALL, options.large):
            path = (options.keep or Path(scratch)) / f"{size}.db"
            fresh.submit(build, path, size).result()
            results.append(fresh.submit(measure, path).result())
    (small, small_peak), (large, large_peak) = results
    print(f"{SMALL:>9,} {options.large:>9,}  ratio")
    for view in small:
        print(f"{small[view] * 1e3:6.0f} ms {large[view] * 1e3:6.0f} ms {large[view] / small[view]:6.2f}  /{view}")
    print(f"{small_peak:6.0f} MB {large_peak:6.0f} MB {large_peak / small_peak:6.2f}  peak memory")
    return int(any(large[view] > TARGET * small[view] for view in HELD_TO_TARGET))


if __name__ == "__main__":
    sys.exit(main())
