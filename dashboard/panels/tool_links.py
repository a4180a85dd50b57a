"""Links to a tool's page, and from its counts to the lists of exactly those conversations."""

import re

import htpy as h
from htpy import Node

from calltape.dashboard.ui import filters, markup, query_params

_LONGEST_NAME = 200
_UNBROKEN = re.compile(r".{1,26}(?:$|(?<=[-_./ ]))|.{1,26}")


def whole(name: str) -> Node:
    """A long name is wrapped, after a separator if it has one. It is not cut: such names often differ at their end."""
    first, *rest = _UNBROKEN.findall(markup.line(name, _LONGEST_NAME)) or [""]
    return [first, ([h.wbr, part] for part in rest)]


def name(tool: str) -> Node:
    href = query_params.to("tools", **filters.carried() | {"tool": None}, name=tool)
    return h.a(".whole-name", href=href)[h.code[whole(tool)]]


def count(tool: str, amount: int, words: str = "", **narrowers: query_params.Value) -> Node:
    """Shows a number of conversations, or else the words for it."""
    href = query_params.to("conversations", **filters.carried() | {"tool": tool} | narrowers)
    shown = words or f"{amount:,}"
    return h.a(".count", href=href)[shown] if amount else shown
