"""Draws the dashboard's pages over a small store and a large one, and compares their CPU time and memory.

Each store is drawn in a process of its own, by Streamlit's own runner, and the two take turns. The browser is left out:
it is sent as much for one store as for the other, so counting it would only flatter the ratio.
"""

import argparse
import functools
import json
import logging
import multiprocessing
import random
import re
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from urllib.parse import parse_qsl

from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.files.chat_log import recording_of
from calltape.tracer.model import Json, Recording
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import queries, writer
from calltape.tracer.store.connect import open_store

SMALL, DAYS, REPEATS = 1000, 30, 9
TARGET, MEMORY_TARGET = 2.0, 1.1
HELD_TO_TARGET = ["", "conversations", "conversation?id={id}", "conversations?q=nowhere", "cost"]
OTHERS = [
    "?since=7d",
    "?model=small&tag=eu",
    "conversations?symptom=bad_args",
    "conversations?symptom=none",
    "conversations?sort=tokens",
    "conversations?q=天气",
    "conversations?q=weather town",
    "conversations?model=small&tag=eu",
    "tools",
    "cost?since=7d",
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
    """Spread evenly over the last DAYS days, and diagnosed. It goes on from whatever an earlier run kept."""
    now, gap = time.time_ns(), DAYS * 86_400 * 10**9 // size
    with open_store(path, create=True) as store:
        for start in range(queries.count(store), size, SMALL):
            writer.add(store, [conversation(n, now - (size - n) * gap) for n in range(start, min(size, start + SMALL))])
        Diagnoser(store).refresh()


@functools.cache
def _opened(path: Path) -> tuple[Workspace, str]:
    workspace = Workspace(path)
    return workspace, queries.ids(workspace.store, queries.Filter(symptom="id_mismatch"), limit=1)[0]


def seconds(path: Path, view: str) -> float:
    """The CPU time to draw a view once, with nothing cached by Streamlit."""
    import streamlit as st
    from streamlit.testing.v1 import AppTest

    from calltape.dashboard import app

    logging.disable(logging.WARNING)  # Streamlit warns that no server runs
    workspace, example = _opened(path)
    page, _, query = view.format(id=example).partition("?")
    spent = []

    def draw() -> None:
        st.cache_data.clear()
        start = time.thread_time()
        app.draw_page(workspace, page)
        spent.append(time.thread_time() - start)

    test = AppTest.from_string("import streamlit as st; st.session_state.draw()", default_timeout=300)
    test.session_state.draw = draw
    test.query_params.update(parse_qsl(query))
    program = sys.modules["__main__"]
    drawn = "".join(element.proto.body for element in test.run().get("html"))
    sys.modules["__main__"] = program  # Streamlit leaves its script there
    if test.exception or re.search('class="notice bad"|Record your first', drawn):
        raise RuntimeError(f"/{view} was not drawn: {test.exception}")
    return spent[0]


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", type=int, default=100_000, help="Conversations in the large store.")
    parser.add_argument("--keep", type=Path, help="A folder that keeps the stores: the large one takes minutes.")
    options, ratios = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch, _process() as one, _process() as other:
        paths = [(options.keep or Path(scratch)) / f"{size}.db" for size in (SMALL, options.large)]
        with _process() as builder:
            list(builder.map(build, paths, (SMALL, options.large)))
        sides = list(zip((one, other), paths, strict=True))
        print(f"{SMALL:>9,} {options.large:>9,}  ratio")
        for view in (*HELD_TO_TARGET, *OTHERS):
            turns = [[side.submit(seconds, path, view).result() for side, path in sides] for _ in range(REPEATS + 1)]
            small, large = map(statistics.median, zip(*turns[1:], strict=True))
            ratios[view] = large / small
            print(f"{small * 1e3:6.0f} ms {large * 1e3:6.0f} ms {large / small:6.2f}  /{view}", flush=True)
        small, large = (side.submit(peak_megabytes).result() for side in (one, other))
    print(f"{small:6.0f} MB {large:6.0f} MB {large / small:6.2f}  peak memory")
    return int(any(ratios[view] > TARGET for view in HELD_TO_TARGET) or large > MEMORY_TARGET * small)


if __name__ == "__main__":
    sys.exit(main())
