"""The hits of a search: each an excerpt with the matching words picked out."""

from collections.abc import Iterator

import htpy as h
from htpy import Element, Node

from calltape.dashboard.ui import markup
from calltape.tracer.search.hits import Hit


def line(hit: Hit, href: str = "", *, opens: bool = False) -> Element:
    """With `href` it links to the hit's round. Without, it stands in that round, where the page `opens` at one."""
    place = h.a(href=href)[markup.line(hit.place, 40)] if href else markup.line(f"Match in {hit.kind}", 40)
    return h.div(".hit", data_open=opens)[h.span(".note")[place], h.span(dir="auto")[_excerpt(hit)]]


def _excerpt(hit: Hit) -> Iterator[Node]:
    return (h.mark(".found")[part] if index % 2 else part for index, part in enumerate(hit.parts))
