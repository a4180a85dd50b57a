"""A round as it was recorded, in a dialog: its request and reply, and what each tool got and gave.

It is open while the address has `raw`: a round's number, or that and a call's, as in `3.1`.
"""

import re
from collections.abc import Iterator

import htpy as h
import streamlit as st
from htpy import Element

from calltape.dashboard.ui import downloads, markup, query_params
from calltape.tracer.model import Conversation, Round, ToolRun

_HIGHLIGHTED, _LONGEST = 16_000, 400_000  # characters
# A browser takes minutes to lay out one long paragraph of Chinese, so it gets pieces, and skips those out of view.
_PIECE = re.compile(r".{0,2000}\n|.{1,2000}", re.DOTALL)
_MOST_CALLS = 10  # shown under the request; the others open one at a time
_SHORT, _SHORT_LINES = 1200, 20  # of a text that needs no box to scroll in


def link(step: Round, index: int) -> Element:
    """Opens one of the round's calls, counted from 0. Its `unasked_runs` are counted on after the calls."""
    return h.a(href=query_params.here(raw=f"{step.number}.{index + 1}"), data_stay=True)["the raw view"]


def unasked_runs(step: Round) -> list[ToolRun]:
    return [run for run in step.tool_runs if run.call_index is None]


def offer(conversation: Conversation) -> None:
    if query_params.value("raw") and conversation.steps:
        number, _, call = query_params.value("raw").partition(".")
        step = conversation.steps[query_params.bounded(number, 1, len(conversation.steps)) - 1]
        dialog = st.dialog(f"Round {step.number}, raw", width="large", on_dismiss=lambda: query_params.change(raw=None))
        dialog(_draw)(step, call)


def _draw(step: Round, call: str) -> None:
    names = [each.name for each in step.calls] + [run.name for run in unasked_runs(step)]
    if call and names:
        _call(step, query_params.bounded(call, 1, len(names)) - 1, names)
        markup.show(h.a(href=query_params.here(raw=step.number), data_stay=True)["The whole round →"])
        return
    _exchange(step)
    for index in range(len(names))[:_MOST_CALLS]:
        _call(step, index, names)
    if rest := list(enumerate(names))[_MOST_CALLS:]:
        lines = (h.li[f"Call {index + 1}, {markup.line(name)}: ", link(step, index)] for index, name in rest)
        markup.show(markup.heading("More calls"), h.ul(".lines")[lines])


def _exchange(step: Round) -> None:
    exchange = step.exchange
    left, right = st.columns(2)
    with left:
        markup.show(markup.heading("Request", markup.line(exchange.url)))
        _code(markup.pretty(exchange.request), "request")
    with right:
        status = markup.dotted(str(exchange.status or ""), exchange.streamed and "put together from a stream")
        markup.show(markup.heading("Reply", status))
        _code(markup.pretty(step.reply.body) if step.reply.body else exchange.body or "None was recorded.", "reply")
        if exchange.streamed:
            markup.show(h.h3["The events"])
            _code(exchange.body, "events")


def _call(step: Round, index: int, names: list[str]) -> None:
    markup.show(markup.heading(f"Call {index + 1}", h.code[markup.line(names[index])]))
    for place, (title, text) in enumerate(_texts(step, index), 1):
        markup.show(h.h3[title])
        _code(text, f"call-{index + 1}-{place}")


def _texts(step: Round, index: int) -> Iterator[tuple[str, str]]:
    if index >= len(step.calls):
        yield from _run(unasked_runs(step)[index - len(step.calls)])
        return
    yield "Model asked", step.calls[index].arguments
    for run in step.tool_runs:
        if run.call_index == index and run.capture != "inferred":
            yield from _run(run)
    if result := step.results[index]:
        yield "Sent back", result.text


def _run(run: ToolRun) -> Iterator[tuple[str, str]]:
    yield "Function got", markup.pretty(run.input)
    if run.error:
        yield "It raised", f"{run.error.type}: {run.error.message}\n\n{run.error.traceback}".strip()
    elif run.finished:
        yield "It returned", run.output if isinstance(run.output, str) else markup.pretty(run.output)


def _code(text: str, name: str) -> None:
    if len(text) <= _HIGHLIGHTED:
        is_short = len(text) <= _SHORT and text.count("\n") <= _SHORT_LINES
        language = "json" if text.startswith(("{", "[")) else None
        st.code(markup.visible(text), language, wrap_lines=True, height="content" if is_short else 480)
        return
    markup.show(
        h.div(".whole.text.code", tabindex="0")[(h.div[piece] for piece in _PIECE.findall(text[:_LONGEST]))],
        len(text) > _LONGEST and markup.note(f"These are the first {_LONGEST:,} characters."),
    )
    downloads.button(f"All {len(text):,} characters", f"{name}.txt", lambda: text.encode(errors="backslashreplace"))
