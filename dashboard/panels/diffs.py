"""Differences of requests, definitions and findings. Each line has its sign as well as its colour."""

import difflib
import json
from collections.abc import Iterable, Mapping, Sequence

import htpy as h
from htpy import Element, Node

from calltape.dashboard.panels import findings
from calltape.dashboard.ui import markup
from calltape.replay.json_diff import Difference
from calltape.replay.tones import tone_of
from calltape.tracer.model import Finding, Json

_MOST_LINES = 2000  # of each side: difflib is quadratic
_KINDS = {"-": "removed", "+": "added"}


def of_requests(differences: Iterable[Difference], place: str = "") -> Element:
    return h.div(".diff.code")[
        ([h.div(".place")[place, markup.line(each.path, 200)], map(_line, each.lines())] for each in differences)
    ]


def of_documents(old: Json, new: Json) -> Element:
    sides = [json.dumps(side, ensure_ascii=False, indent=2, sort_keys=True).split("\n") for side in (old, new)]
    before, after = (side[:_MOST_LINES] for side in sides)
    lines = list(difflib.unified_diff(before, after, n=2, lineterm=""))[3:]
    cut = max(map(len, sides)) > _MOST_LINES and h.div(".place")[f"Only the first {_MOST_LINES:,} lines are compared."]
    shown = (h.div(".place")["⋯"] if line[0] == "@" else _line(f"{line[0]} {line[1:8000]}") for line in lines)
    return h.div(".diff.code")[shown, cut]


def of_findings(by_fate: Mapping[str, Sequence[Finding]]) -> Node:
    rows = [
        (h.dt[markup.badge(fate, tone_of(fate))], h.dd[findings.listing(listed)])
        for fate, listed in by_fate.items()
        if listed
    ]
    return h.section(".card.labelled")[h.h3["Findings"], h.dl(".facts")[rows]] if rows else None


def _line(line: str) -> Element:
    return h.div(class_=_KINDS.get(line[:1]))[line]
