"""What the programs' tools reach, and the private value that their frameworks inject."""

import inspect
import secrets
from pathlib import Path

QUESTION = "What is the weather in Paris and Rome?"
PRIVATE = f"12 Example Road, flat {secrets.token_hex(4)}"  # it differs in a replay, and no masking rule knows it


def weather(city):
    with Path("effects.log").open("a") as log:
        log.write(city + "\n")
    return {"Paris": "sunny", "Rome": "rain\nand wind"}[city]


def show(*functions):
    for function in functions:
        print(
            function.__qualname__, list(inspect.signature(function).parameters), inspect.iscoroutinefunction(function)
        )
