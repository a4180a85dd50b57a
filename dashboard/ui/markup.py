"""The pages' HTML. Recorded text reaches a page only through `show`, inside htpy elements, which escape every string.

No recorded text is ever a label, caption or Markdown of Streamlit's, where an image or a link in it would be acted on.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

import htpy as h
import streamlit as st
from htpy import Element, Node
from markupsafe import Markup

from calltape.dashboard.ui.hints import DASHBOARD
from calltape.replay.tones import Tone, tone_of
from calltape.tracer.hints import Hinted, worded
from calltape.tracer.model import Json

# Control characters, marks that reorder text, and lone surrogates. Tab, newline and return are harmless.
_INVISIBLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHOWN, _SHOWN_LINES = 600, 10  # of a text, until it is unfolded
_UNFOLDED = 8000
_MOST_MARKS, _SHORT_MARK = 20, 60

SIGNS: dict[Tone, str] = {"plain": "", "good": "✓ ", "warn": "! ", "bad": "✕ "}  # colour is never the only signal


def visible(text: str) -> str:
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def html_of(*nodes: Node) -> str:
    # As entities, line breaks survive Streamlit's dedenting.
    return visible(str(h.div(".ct")[nodes])).replace("\n", "&#10;")


def show(*nodes: Node) -> None:
    st.html(html_of(*nodes))


def line(text: str, limit: int = 120) -> str:
    """Gives the start of a text, on one line, with its hints worded."""
    text = worded(text, DASHBOARD)
    start = " ".join(text[: limit * 8].split())
    return start if len(start) <= limit and len(text) <= limit * 8 else start[: limit - 1] + "…"


def passage(
    text: str, marks: Sequence[str] = (), *, code: bool = False, shown: int = _SHOWN, whole: Node = "the tape"
) -> Element:
    """A text with the marks picked out. A long one is folded, and opens at its first mark.

    Of a very long one only the start unfolds, and `whole` says where to read the rest.
    """
    block = h.div(".text.code" if code else ".text", dir="auto")
    pattern = _pattern(text, marks)
    first = pattern.search(text) if pattern else None
    head = "\n".join(text[:shown].split("\n")[: max(_SHOWN_LINES, shown // 60)])
    if len(text) - len(head) < 80 and text.count("\n", len(head)) < 4:
        return block[_marked(text, pattern)]
    if first and first.end() > len(head):
        start = max(0, first.start() - shown // 4)
        head = "…" * bool(start) + text[start : max(start + shown, first.end())]
    limit = max(_UNFOLDED, shown)
    is_cut = len(text) > limit
    summary = f"The first {limit:,} of {len(text):,} characters" if is_cut else f"All {len(text):,} characters"
    return h.div(".long")[
        block[_marked(head, pattern), "…"],
        h.details[h.summary[summary], block[_marked(text[:limit], pattern)]],
        is_cut and note(["All of it is in ", whole, "."]),
    ]


def marked(text: str, marks: Sequence[str]) -> Node:
    """A short text, such as a name, picked out if it is one of the marks."""
    return h.mark[text] if text in marks else text


def _pattern(text: str, marks: Sequence[str]) -> re.Pattern[str] | None:
    """A mark is found as a whole word where it can be, so that a bad `1` does not light up every digit."""
    choices = []
    for mark in sorted(filter(str.strip, set(marks)), key=len, reverse=True)[:_MOST_MARKS]:
        word = rf"(?<![0-9A-Za-z_]){re.escape(mark)}(?![0-9A-Za-z_])"
        if mark in text:
            choices.append(word if re.search(word, text) else re.escape(mark))
    return re.compile(f"({'|'.join(choices)})") if choices else None


def _marked(text: str, pattern: re.Pattern[str] | None) -> Iterator[Node]:
    for index, piece in enumerate(pattern.split(text, _MOST_MARKS) if pattern else [text]):
        yield h.mark(class_=len(piece) > _SHORT_MARK and "lengthy")[piece] if index % 2 else piece


def pretty(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def _worded(node: Node) -> Node:
    return worded(node, DASHBOARD) if isinstance(node, Hinted) else node


def note(text: Node) -> Node:
    return text and h.p(".note")[_worded(text)]


def notice(*body: Node, tone: Tone = "plain") -> Element:
    return h.div(f".notice.{tone}", role="status")[h.b[SIGNS[tone]], map(_worded, body)]


def verdict(word: str, *body: Node) -> Element:
    tone = tone_of(word)
    return h.div(f".notice.verdict.{tone}", role="status")[h.b[SIGNS[tone], word], body]


def badge(text: str, tone: Tone = "plain") -> Element:
    return h.span(f".badge.{tone}")[SIGNS[tone], text]


def heading(title: Node, aside: Node = None) -> Element:
    return h.div(".heading")[h.h2[title], aside and h.span(".note")[aside]]


def card(title: str, aside: Node, body: Node) -> Element:
    return h.section(".card")[h.header[h.h3[title], note(aside)], body]


def dotted(*parts: Node) -> Element:
    return h.span(".dotted")[(h.span[part] for part in parts if part)]


def stats(*figures: tuple[str, Node, Node]) -> Element:
    """Makes a row of figures. Each is given as a label, a value and a remark."""
    return h.dl(".stats")[(h.div[h.dt[name], h.dd[figure], h.dd(".note")[more]] for name, figure, more in figures)]


def facts(*pairs: tuple[str, Node]) -> Element:
    return h.dl(".facts")[((h.dt[name], h.dd[value]) for name, value in pairs if value)]


def table(columns: Sequence[tuple[Node, str]], rows: Iterable[Sequence[Node]]) -> Element:
    """Makes a table. A column is a header and its cells' classes. A click on a row follows the row's first link.

    It never scrolls sideways. Where it lacks room, bridge.js takes these steps, until it fits:

    1. `prose` and `half` columns move under their row, each with its header as a label.
    2. `lesser` columns go.
    3. The first cell takes a line of its own, and the others wrap under it with their labels.

    So every column but a `lesser` one stays in view, and a `number` is never broken or cut.
    """
    labels = [Markup(h.span[name]).striptags() for name, _ in columns]

    def row_of(cells: Sequence[Node]) -> Element:
        named = zip(cells, columns, labels, strict=True)
        return h.tr[(h.td(class_=kind, data_label=label or None)[cell] for cell, (_, kind), label in named)]

    head = h.tr[(h.th(class_=kind, scope="col")[name] for name, kind in columns)]
    return h.div(".sheet")[h.table[h.thead[head], h.tbody[map(row_of, rows)]]]


def action(label: str, *words: str, primary: bool = False, to: str | None = None) -> Element:
    """A button that `js_bridge.pressed` hears of. Whatever changes or runs something is one, and never a link.

    With `to`, that address is opened first, and its page hears of the press.
    """
    classes = ["button", primary and "primary"]
    return h.button(class_=classes, type="button", data_action=" ".join(words), data_to=to)[label]


def pager(words: str, previous: str | None, following: str | None, *, stay: bool = False) -> Element:
    links = [
        h.a(".button", href=href, data_stay=stay)[label] if href else h.span(".button.off")[label]
        for label, href in (("← Previous", previous), ("Next →", following))
    ]
    return h.nav(".pager")[links[0], h.span(".note")[words], links[1]]
