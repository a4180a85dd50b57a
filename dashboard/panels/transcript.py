"""Rounds as a chat: messages, calls with their runs and results, and each finding on what it is about."""

import json
from collections.abc import Callable, Iterator, Sequence

import htpy as h
from htpy import Element, Node

from calltape.dashboard.panels import raw
from calltape.dashboard.panels.chat_layout import Called, Placed, Said
from calltape.dashboard.ui import figures, markup
from calltape.tracer import unicode_escapes
from calltape.tracer.model import INSTRUCTIONS, Failure, Finding, Json, Message, Round, ToolCall, ToolResult, ToolRun
from calltape.tracer.reports.presentation import counted
from calltape.tracer.symptoms import catalogue

Card = Callable[[Finding], Node]
_MOST = 60  # messages or calls of one round; those with a finding are shown besides
_OF_THE_ID = catalogue.having("quotes_id")
_OF_THE_NAME = catalogue.having("quotes_name")
_OF_THE_RESULT = catalogue.having("quotes_result")
_RAW = "the round's raw view"


def round_of(placed: Placed, card: Card, links: Node, *, tail: bool, hits: Node = None) -> Element:
    step = placed.round
    title = "After the last reply" if tail else f"Round {step.number}"
    return h.section(".round.stack", id=f"round-{step.number}")[
        h.header[h.b[title], None if tail else h.span(".note")[about(step)], h.i, links],
        hits,
        request_of(placed, card),
        None if tail else reply_of(placed, card),
        map(card, placed.findings) if tail else None,
    ]


def about(step: Round) -> Element:
    exchange, usage = step.exchange, step.reply.usage
    took = figures.between(exchange.started_at, exchange.ended_at)
    thread = f"continues round {step.follows}" if step.follows else "starts a new history"
    elsewhere = step.number > 1 and step.follows != step.number - 1
    return markup.dotted(
        markup.line(step.model, 60),
        usage is not None and f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out",
        took is not None and figures.duration(took),
        f"sends round {step.resends} again" if step.resends else elsewhere and thread,
        exchange.attempts > 1 and f"{exchange.attempts} attempts",
        step.reply.truncated and "cut off by the token limit",
        exchange.cut and "cut at the size limit",
        not exchange.finished and "unfinished",
    )


def request_of(placed: Placed, card: Card) -> Iterator[Node]:
    if placed.system:
        yield message(Message("system", placed.system))
    if left_out := sum(not said.findings for said in placed.said[:-_MOST]):
        yield markup.note(f"{counted(left_out, 'earlier message')} are in the raw view.")
    for said in (*(said for said in placed.said[:-_MOST] if said.findings), *placed.said[-_MOST:]):
        yield said_of(said, card)


def said_of(said: Said, card: Card) -> Node:
    placed = said.findings or said.message.role == "assistant"  # which would otherwise pass for this round's reply
    place = f"message {said.index + 1} of the request" if placed else ""
    return [message(said.message, said.results, said.findings, place), map(card, said.findings)]


def reply_of(placed: Placed, card: Card) -> Iterator[Node]:
    step, reply = placed.round, placed.round.reply.message
    if reply and reply.reasoning:
        yield h.details[h.summary["Reasoning"], markup.passage(reply.reasoning, shown=4000, whole=_RAW)]
    if reply and (reply.text or not reply.calls):
        yield message(Message("assistant", reply.text), findings=placed.findings)
    for index, called in enumerate(placed.calls):
        if index < _MOST or called.findings:
            yield _call(called, card, raw.link(step, index))
    if left_out := sum(not called.findings for called in placed.calls[_MOST:]):
        yield markup.note(f"{counted(left_out, 'more call')} are in the raw view.")
    for index, run in enumerate(raw.unasked_runs(step)[:_MOST], len(step.calls)):
        standing = "run by your code" + "; no call asked for it" * bool(reply)
        head = h.header[h.code[markup.line(run.name)], h.span(".note")[standing]]
        yield h.div(".call")[head, markup.facts(*_run(run, [], raw.link(step, index)))]
    if step.reply.error:
        yield failure(
            f"The provider answered {step.exchange.status}" if step.exchange.status else "No answer", step.reply.error
        )
    for action in step.actions[:_MOST]:
        yield markup.notice(h.b["Guard: "], markup.line(action.message or action.kind, 600))
    yield map(card, placed.findings)


def message(
    said: Message, results: Sequence[ToolResult] = (), findings: Sequence[Finding] = (), place: str = ""
) -> Element:
    marks, instructs = _marks(findings), said.role in INSTRUCTIONS
    kind = {"user": said.role == "user" and not results, "aside": instructs or bool(results)}
    return h.div(class_=["message", kind, _flag(findings)])[
        h.div(".who")[markup.dotted(markup.marked(markup.line(said.role, 40) or "item", marks), place)],
        (_result(result, marks) for result in results[:_MOST]),
        said.text and markup.passage(said.text, marks, shown=240 if instructs else 1200, whole=_RAW),
        (call_line(call, marks) for call in said.calls[:_MOST]),
        None if said.text or said.calls or results else markup.note("No text."),
    ]


def call_line(call: ToolCall, marks: Sequence[str] = (), *, with_id: bool = True) -> Node:
    name = markup.marked(markup.line(call.name), marks)
    head = markup.dotted(h.b[name], with_id and h.span(".note")[_id(call.id, marks)])
    return h.div(".code")[head, _payload(call.arguments, marks)]


def failure(title: str, error: Failure) -> Element:
    return h.div(".message.aside")[h.div(".who")[title], _exception(error)]


def _call(called: Called, card: Card, whole: Node) -> Element:
    call, faults = called.call, called.findings
    elsewhere = (*_OF_THE_ID, *_OF_THE_NAME, *_OF_THE_RESULT)
    of_arguments = _marks([finding for finding in faults if finding.symptom not in elsewhere])
    of_result = _marks(faults, *_OF_THE_RESULT)
    seen = [run for run in called.runs if run.capture != "inferred"]
    took = figures.between(seen[-1].started_at, seen[-1].ended_at) if seen else None
    if call.kind == "provider":
        standing, sent = "run by the provider", None
    else:
        standing = "the function was not traced" if called.runs and not seen else "" if seen else "no run was seen"
        role = called.role if called.role in of_result else ""
        sent = _result(called.result, of_result, role, whole) if called.result else h.span(".note")["nothing"]
    return h.div(class_=["call", _flag(faults)])[
        h.header[
            h.code[markup.marked(markup.line(call.name) or "no name", _marks(faults, *_OF_THE_NAME))],
            h.span(".note")[_id(call.id, _marks(faults, "ignored_call"))],
            h.span(".note")[standing if took is None else figures.duration(took)],
        ],
        markup.facts(
            ("Model asked", _payload(call.arguments, of_arguments, whole) if call.arguments else "no arguments"),
            *(pair for run in seen[-_MOST:] for pair in _run(run, _marks(faults, "tool_error"), whole)),
            ("Sent back", sent),
        ),
        map(card, faults),
    ]


def _run(run: ToolRun, marks: Sequence[str], whole: Node) -> Iterator[tuple[str, Node]]:
    def value(given: Json, marks: Sequence[str] = ()) -> Node:
        if given is None and run.lossy:  # as in a span without content
            return h.span(".note")["not recorded"]
        return markup.passage(json.dumps(given, ensure_ascii=False), marks, code=True, whole=whole)

    yield "Function got", value(run.input)
    if run.error:
        yield "It raised", _exception(run.error, marks, whole)
    elif run.finished:
        yield "It returned", value(run.output, marks)
    else:
        yield "It returned", h.span(".note")["not yet, or never"]


def _result(result: ToolResult, marks: Sequence[str], role: str = "", whole: Node = _RAW) -> Node:
    to = markup.dotted(
        ["answers ", _id(result.call_id, marks)], role and ["as ", h.mark[role]], result.is_error and "an error"
    )
    text = _payload(result.text, marks, whole) if result.text.strip() else h.div(".note")["an empty text"]
    return [text, h.div(".note")[to]]


def _payload(text: str, marks: Sequence[str], whole: Node = _RAW) -> Node:
    """Arguments or a result. The raw view has the exact text."""
    if (shown := unicode_escapes.readable(text)) == text:
        return markup.passage(text, marks, code=True, whole=whole)
    passage = markup.passage(shown, [*marks, *map(unicode_escapes.spelt_out, marks)], code=True, whole=whole)
    return [passage, h.div(".note")["sent with \\u escapes"]]


def _id(call_id: str | None, marks: Sequence[str]) -> Node:
    return h.code[markup.marked(call_id[:200], marks)] if call_id else "no id"


def _marks(findings: Sequence[Finding], *symptoms: str) -> list[str]:
    heard = (finding for finding in findings if not finding.muted and finding.evidence)
    return [finding.evidence for finding in heard if not symptoms or finding.symptom in symptoms]


def _flag(findings: Sequence[Finding]) -> str:
    confidences = {finding.confidence for finding in findings if not finding.muted}
    return f"flagged {min(confidences)}" if confidences else ""


def _exception(error: Failure, marks: Sequence[str] = (), whole: Node = "the tape") -> Node:
    words = markup.passage(f"{error.type}: {error.message}".removesuffix(": "), marks, code=True, whole=whole)
    trace = markup.passage(error.traceback, code=True, shown=8000, whole=whole)
    return [words, error.traceback and h.details[h.summary["Traceback"], trace]]
