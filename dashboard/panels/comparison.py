"""Two conversations side by side: what became of the findings, the replies, and what was asked differently."""

from itertools import groupby

import htpy as h
from htpy import Node

from calltape.dashboard.panels import diffs, transcript
from calltape.dashboard.ui import figures, markup, query_params
from calltape.replay.live.conversation_diff import Comparison
from calltape.replay.live.failed_calls import error_text
from calltape.tracer.model import Conversation, Round
from calltape.tracer.providers.endings import is_refusal

_MOST_ROWS = 200


def side_by_side(comparison: Comparison, *, is_stored: bool = True) -> Node:
    changed = [diffs.of_requests(row.request, f"Round {row.numbers}: ") for row in comparison.rows if row.request]
    rows: list[list[Node]] = []
    for same, group in groupby(comparison.rows, lambda row: row.same_reply):
        run = list(group)
        if same and len(run) > 1:
            span = f"Rounds {run[0].numbers} to {run[-1].numbers}"
            rows.append([span, markup.note(f"{len(run)} replies"), markup.note("the same")])
        else:
            rows += (
                [f"Round {row.numbers}", _reply(row.a), markup.note("the same") if same else _reply(row.b)]
                for row in run
            )
    other = "Fork" if comparison.b.scope.source == "fork" else "Other"
    heads = [_linked("Recorded", comparison.a), _linked(other, comparison.b) if is_stored else other]
    unsettled = "Unsettled: the other has no such finding, but nothing in it shows the fault fixed."
    return [
        diffs.of_findings(comparison.findings),
        markup.note(unsettled if comparison.unsettled else None),
        markup.heading("Replies"),
        h.div(".comparison")[markup.table([("", "tight"), *((head, "half") for head in heads)], rows[:_MOST_ROWS])],
        markup.note(f"Only the first {_MOST_ROWS} rows are shown." * (len(rows) > _MOST_ROWS)),
        [markup.heading("What was asked differently"), changed[:_MOST_ROWS]] if changed else None,
    ]


def _linked(name: str, conversation: Conversation) -> Node:
    link = h.a(href=query_params.to("conversation", id=conversation.id))
    return [name, " ", link[h.code[conversation.id[: figures.SHORT_ID]]]]


def _reply(round_: Round | None) -> Node:
    if round_ is None:
        return markup.note("no reply")
    said, error, refusal = round_.reply.message, error_text(round_), is_refusal(round_.reply)
    if not (said or error or refusal):
        return markup.note("no reply")
    return [
        markup.passage(said.text) if said and said.text else None,
        [transcript.call_line(call, with_id=False) for call in said.calls[:20]] if said else None,
        markup.badge("a refusal", "warn") if refusal else None,
        markup.notice(f"The request failed. {markup.line(error, 600)}", tone="bad") if error else None,
    ]
