"""Diagnosis grows no faster than its input.   python -m benchmarks.diagnosis

Each figure is the CPU time for ten times the input, over that for once. Exits 1 if one passes its limit.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

from calltape.tracer.files.chat_log import recording_of
from calltape.tracer.model import Recording
from calltape.tracer.reader.conversation import read
from calltape.tracer.symptoms.engine import Rules

Message = dict[str, Any]

_MOST_FOR_ROUNDS = 12
_MOST_FOR_TEXT = 20  # memory caches make even a plain scan a little worse than linear; a quadratic one gives 100
_SAMPLES = 15
_SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": name.replace("_", " "), "parameters": _SCHEMA}}
    for name in ("search_orders", "get_weather", "send_email")
]
_ODD_TEXTS = (
    "a",
    " ",
    "\n",
    "1",
    "{",
    '{"name":',
    '"',
    "\\",
    "`",
    "<",
    "<tool_call>",
    "I have ",
    "a@",
    "A a ",
    "已经",
    "“",
    "a=1 ",
    "A(a=",
    "{'a': ",
    "a='",
)
_serial = count()  # makes each text new, so that no cache serves it


def step(arguments: str, output: str, answered_as: str = "") -> Iterator[Message]:
    call = {"id": f"call_{next(_serial)}", "function": {"name": "search_orders", "arguments": arguments}}
    yield {"role": "assistant", "tool_calls": [call]}
    yield {"role": "tool", "tool_call_id": answered_as or call["id"], "content": output}


def sound() -> Iterator[Message]:
    return step(json.dumps({"query": f"order {next(_serial)}"}), json.dumps({"orders": [next(_serial)] * 40}))


def looping() -> Iterator[Message]:
    return step('{"query": "order 1"}', "[]")


def faulty() -> Iterator[Message]:
    return step(json.dumps({"text": next(_serial)}), "Error: unexpected keyword", answered_as="call_0")


def wrapped() -> Iterator[Message]:
    text = f"content=[TextContent(type='text', text='order {next(_serial)} not found')] isError=True"
    return step(json.dumps({"query": f"order {next(_serial)}"}), text)


def rewording() -> Iterator[Message]:
    return step(json.dumps({"query": f"order {next(_serial)}"}), "The same passage comes back. " * 10)


def inventing() -> Iterator[Message]:
    return step(json.dumps({"query": f"user{next(_serial)}@example.com"}), json.dumps([next(_serial)] * 40))


def talking() -> Iterator[Message]:
    yield {"role": "assistant", "content": f"I have sent email {next(_serial)}. It may rain."}
    yield {"role": "user", "content": f"Send another, and tell me the weather in {next(_serial)} hours."}


def conversation(one_round: Callable[[], Iterator[Message]], rounds: int) -> Recording:
    messages = [{"role": "user", "content": "Find my order."}, *(m for _ in range(rounds) for m in one_round())]
    return recording_of("rounds", {"tools": _TOOLS, "messages": messages})


def odd(unit: str, length: int) -> Recording:
    """The text as a request, a reply, arguments, a value in them, and a result."""
    text = f"{unit * (length // len(unit))}{next(_serial)}"
    talk = [{"role": "user", "content": text}, {"role": "assistant", "content": text}]
    calls = [message for arguments in (text, *[json.dumps({"query": text})] * 3) for message in step(arguments, text)]
    return recording_of("text", {"tools": _TOOLS, "messages": [*talk, talk[0], *calls, talk[1]]})


def seconds(recording: Recording) -> float:
    start = time.process_time()
    found = Rules().diagnose(read(recording))
    spent = time.process_time() - start
    if failed := [finding.message for finding in found if finding.symptom == "rule_error"]:
        sys.exit(failed[0])
    return spent


def holds(title: str, make: Callable[[int], Recording], size: int, most: int, samples: int) -> bool:
    pairs = [(seconds(make(size)), seconds(make(10 * size))) for _ in range(samples)]
    small, large = map(min, zip(*pairs, strict=True))
    print(f"{title:32} {small * 1e3:7.1f} ms {large * 1e3:7.1f} ms {large / small:5.1f} times, at most {most}")
    return bool(large <= most * small)


def main() -> None:
    print("15 and 150 rounds")
    results = [
        holds(shape.__name__, partial(conversation, shape), 15, _MOST_FOR_ROUNDS, _SAMPLES)
        for shape in (sound, looping, faulty, wrapped, rewording, inventing, talking)
    ]
    print("\n20,000 and 200,000 characters of")
    results += [holds(repr(unit), partial(odd, unit), 20_000, _MOST_FOR_TEXT, 2) for unit in _ODD_TEXTS]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
