"""Findings as chips and as cards. A certain one has a full dot; a suspected one a hollow dot and a question mark."""

from collections import Counter
from collections.abc import Iterable, Sequence

import htpy as h
from htpy import Element, Node

from calltape.dashboard.ui import markup
from calltape.tracer.model import Finding
from calltape.tracer.reports.presentation import side_of
from calltape.tracer.symptoms import catalogue

_MOST_CHIPS, _MOST_LISTED = 4, 20


def chip(symptom: str, certain: bool, amount: int = 1) -> Element:
    confidence = "certain" if certain else "suspected"
    words = [markup.line(symptom, 40), "" if certain else "?", amount > 1 and h.small[f" ×{amount}"]]
    return h.span(f".chip.{confidence}", title=f"{catalogue.entry(symptom).title} ({confidence})")[words]


def muted_chip(symptom: str) -> Element:
    return h.span(".chip.muted", title=f"{catalogue.entry(symptom).title} (muted)")[markup.line(symptom, 40)]


def chips(findings: Iterable[Finding]) -> Element:
    heard = [finding for finding in findings if not finding.muted]
    certain = {finding.symptom for finding in heard if finding.confidence == "certain"}
    amounts = list(Counter(finding.symptom for finding in heard).items())
    more = len(amounts) > _MOST_CHIPS and h.span(".note")[f"+{len(amounts) - _MOST_CHIPS}"]
    return h.span(".chips")[(chip(name, name in certain, amount) for name, amount in amounts[:_MOST_CHIPS]), more]


def anchor(finding: Finding) -> str:
    return f"finding-{finding.key}"


def card(
    finding: Finding, *, cause: Node = None, buttons: Sequence[Node] = (), opens: bool = False, brief: bool = False
) -> Element:
    """Makes a finding's card. The page scrolls to the one that `opens`, and a `brief` one has no advice."""
    standing = markup.dotted(finding.confidence, side_of(finding), cause, finding.muted and "muted")
    head = h.header[
        muted_chip(finding.symptom) if finding.muted else chip(finding.symptom, finding.confidence == "certain"),
        h.strong[catalogue.entry(finding.symptom).title],
        h.span(".note")[standing],
    ]
    advice = markup.facts(("Why", finding.likely_cause[:2000]), ("Fix", finding.remedy[:2000]))
    kind = "muted" if finding.muted else finding.confidence
    return h.aside(f".finding.{kind}", id=anchor(finding), data_open=opens)[
        head,
        markup.passage(finding.message),
        not (finding.muted or brief) and advice,
        h.footer[buttons] if buttons else None,
    ]


def listing(findings: Sequence[Finding]) -> Node:
    """Lists findings on a line each, for use outside the transcript."""
    shown, rest = findings[:_MOST_LISTED], findings[_MOST_LISTED:]
    lines = (h.li[chip(f.symptom, f.confidence == "certain"), " ", markup.line(f.message, 300)] for f in shown)
    more = bool(rest) and h.li(".note")[f"and {len(rest):,} more"]
    return h.ul(".lines")[lines, more] if findings else None
