"""The tools that the program has named. Each is known for as long as the program holds it."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol
from weakref import WeakValueDictionary

from calltape.tracer.model import Json
from calltape.tracer.serialize.arguments import Parameters


class NamedTool(Protocol):
    function: Callable[..., Any]
    parameters: Parameters


WRAPS = "__calltape_tool__"  # the attribute that holds a wrapper's Tool
named: WeakValueDictionary[str, NamedTool] = WeakValueDictionary()
adapted: dict[str, Json] = {}  # by name, the signatures of the tools that a framework's adapter will see run
_MOST_ADAPTED = 4096


def adapt(name: str, signature: Json) -> None:
    adapted.pop(name, None)
    adapted[name] = signature
    if len(adapted) > _MOST_ADAPTED:
        adapted.pop(next(iter(adapted.copy())), None)


def is_known(name: str) -> bool:
    """Whether the program or its framework has said which function runs a tool, so that nothing is guessed."""
    return name in named or name in adapted


def adapted_among(names: Iterable[str]) -> dict[str, Json]:
    return {name: signature for name in sorted(names) if (signature := adapted.get(name))}
