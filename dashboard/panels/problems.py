"""Problems as cards, each with a way to its latest example and to all of them."""

from collections.abc import Sequence

import htpy as h
from htpy import Node

from calltape.dashboard.panels import findings
from calltape.dashboard.ui import figures, filters, markup, query_params
from calltape.tracer.reports.presentation import counted
from calltape.tracer.reports.symptom_table import Problem


def section(title: str, aside: str | None, problems: Sequence[Problem]) -> Node:
    return [markup.heading(title, aside), h.div(".cards")[map(_card, problems)]] if problems else None


def _card(problem: Problem) -> Node:
    where = problem.where
    named = {name: getattr(where, name) for name in ("model", "tool", "symptom", "cause", "version")}
    flags = {"offers": int(where.offers), "timed": int(where.timed)}
    everyone = query_params.to("conversations", **filters.carried() | named | flags)
    finding = {"symptom": problem.symptom, "tool": problem.tool, "cause": where.cause}
    example = problem.examples and query_params.to("conversation", id=problem.examples[0], **finding)
    among = counted(problem.among, "conversation")
    amount = f"{problem.conversations:,} of {among} ({figures.rate(problem.rate)})"
    return h.article(".card")[
        h.header[
            findings.chip(problem.symptom, problem.certain > 0),
            h.span(".one-line")[markup.dotted(problem.tool and h.code[problem.tool], problem.cause.replace("_", " "))],
        ],
        h.p(dir="auto")[markup.line(problem.message, 240)],
        markup.facts(("Fix", markup.line(problem.remedy, 240))),
        h.footer[h.a(".count", href=everyone)[amount], h.a(href=example)["Open the latest →"] if example else None],
    ]
