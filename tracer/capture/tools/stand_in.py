"""Makes the function that a replay calls in place of a tool's own."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from calltape.tracer.capture.session.tool_invocation import Conversion, Kind
from calltape.tracer.model import ToolRun
from calltape.tracer.serialize.exceptions import exception_of
from calltape.tracer.serialize.values import decode


def stand_in_for(
    recorded: ToolRun, kind: Kind, main: str, convert: Conversion = lambda output: output
) -> Callable[..., Any]:
    """Makes a function of the tool's kind that gives the recorded outcome. See `values.decode` for `main`.

    A plain function may have returned a coroutine or a generator, which only the recording can tell.
    """
    output = convert(decode(recorded.output, main))
    error = recorded.error and exception_of(recorded.error, main)

    def function(*args: object, **kwargs: object) -> Any:
        if error:
            raise error
        return output

    async def coroutine(*args: object, **kwargs: object) -> Any:
        return function()

    def generator(*args: object, **kwargs: object) -> Iterator[Any]:
        yield from output or ()
        function()

    async def async_generator(*args: object, **kwargs: object) -> AsyncIterator[Any]:
        for item in generator():
            yield item

    # A call that could not bind raised at once, whatever the function's kind.
    at_once = error is not None and recorded.kind == "function"
    stand_ins = {each.__name__: each for each in (function, coroutine, generator, async_generator)}
    # A framework runs one tool either way, as the program calls `invoke` or `ainvoke`.
    is_plain_now = recorded.capture == "adapted" and (kind, recorded.kind) == ("function", "coroutine")
    return stand_ins[recorded.kind if (kind == "function" and not is_plain_now) or at_once else kind]
