"""Differences of requests and findings. Each line has its sign as well as its colour."""

from collections.abc import Iterable, Mapping, Sequence

import htpy as h
from htpy import Element, Node

from calltape.dashboard.panels import findings
from calltape.dashboard.ui import markup
from calltape.replay.json_diff import Difference
from calltape.replay.tones import tone_of
from calltape.tracer.model import Finding

_KINDS = {"-": "removed", "+": "added"}


def of_requests(differences: Iterable[Difference], place: str = "") -> Element:
    return h.div(".diff.code")[
        ([h.div(".place")[place, markup.line(each.path, 200)], map(_line, each.lines())] for each in differences)
    ]


def of_findings(by_fate: Mapping[str, Sequence[Finding]]) -> Node:
    rows = [
        (h.dt[markup.badge(fate, tone_of(fate))], h.dd[findings.listing(listed)])
        for fate, listed in by_fate.items()
        if listed
    ]
    return h.section(".card.labelled")[h.h3["Findings"], h.dl(".facts")[rows]] if rows else None


def _line(line: str) -> Element:
    return h.div(class_=_KINDS.get(line[:1]))[line]
