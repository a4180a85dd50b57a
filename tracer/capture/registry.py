"""The tools that the host has named. Each is known for as long as the host holds it."""

from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from calltape.tracer.capture.tools import Tool

WRAPS = "__calltape_tool__"  # the attribute that holds a wrapper's Tool
named: "WeakValueDictionary[str, Tool]" = WeakValueDictionary()
