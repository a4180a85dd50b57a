"""Findings, conversations and the symptom table as a terminal shows them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from calltape.cli.console import local_time, number_column, plain, table
from calltape.replay.tones import tone_of
from calltape.tracer.model import Conversation, Finding, Round
from calltape.tracer.reader import transcript
from calltape.tracer.reports.presentation import counted, side_of

if TYPE_CHECKING:
    from calltape.tracer.reports.symptom_table import Problem, SymptomTable
    from calltape.tracer.search.hits import Hit
    from calltape.tracer.store.queries import Summary

SHORT_ID = 8
_COLOURS = {"certain": "red", "suspected": "yellow"}
_TONE_COLOURS = {"good": "green", "bad": "red", "warn": "yellow", "plain": ""}
_LONGEST = 400  # characters of a message, unless all is asked for


def colour_of(word: str) -> str:
    """Gives the colour of a verdict, a finding's fate or an experiment's result."""
    return _TONE_COLOURS[tone_of(word)]


def symptom_marks(findings: Iterable[Finding]) -> Text:
    """Sums findings up as `bad_args ×2, no_trigger?`, where the question mark means suspected."""
    findings = list(findings)
    certain = {finding.symptom for finding in findings if finding.confidence == "certain"}
    return Text(", ").join(
        plain(
            f"{name}{'' if name in certain else '?'}{f' ×{amount}' if amount > 1 else ''}",
            _COLOURS["certain" if name in certain else "suspected"],
        )
        for name, amount in Counter(finding.symptom for finding in findings).items()
    )


def conversation_table(summaries: Sequence["Summary"], *, muted: bool = False) -> Table:
    """The user and the session have a column if any conversation has one. `muted` shows those findings instead."""
    owners = [name for name in ("user", "session") if any(getattr(summary, name) for summary in summaries)]
    rows = table(
        *(Column(name, no_wrap=True) for name in ("Id", "Started")),
        *(Column(name.capitalize(), overflow="fold") for name in owners),
        "Question",
        number_column("Rounds"),
        "Muted" if muted else "Findings",
    )
    for summary in summaries:
        rows.add_row(
            summary.id[:SHORT_ID],
            local_time(summary.started_at),
            *(plain(getattr(summary, name), limit=40) for name in owners),
            plain(summary.question or summary.name, limit=60),
            str(summary.round_count),
            _standing(summary, muted),
        )
    return rows


def _standing(summary: "Summary", muted: bool) -> Text:
    findings = summary.muted_findings if muted else summary.findings
    states = (state for state in (summary.status, summary.source) if state in ("unfinished", "damaged", "fork"))
    return Text(", ").join(filter(None, [symptom_marks(findings), *(Text(state, "dim") for state in states)]))


def owners_of(summary: "Summary") -> list[str]:
    return [f"{kind} {name}" for kind, name in (("user", summary.user), ("session", summary.session)) if name]


def search_result(summary: "Summary", hits: Sequence["Hit"], *, muted: bool = False) -> RenderableType:
    """A conversation, and under it each hit with its round."""
    facts = ", ".join([local_time(summary.started_at), counted(summary.round_count, "round"), *owners_of(summary)])
    head = [Text(summary.id[:SHORT_ID], "bold"), plain(facts, "dim", limit=200), _standing(summary, muted)]
    lines = Table.grid(Column(style="dim", no_wrap=True, min_width=19), Column(overflow="fold"), padding=(0, 1))
    for hit in hits:
        parts = (plain(part, "bold reverse" * (index % 2)) for index, part in enumerate(hit.parts))
        lines.add_row(plain(hit.place, limit=24), Text().join(parts))
    body = Group(plain(summary.question or summary.name, limit=76), lines)
    return Group(Text("  ").join(filter(None, head)), Padding(body, (0, 0, 1, 2), expand=False))


def symptom_table(report: "SymptomTable") -> Table:
    counts = map(number_column, ("Certain", "Suspected", "Rate"))
    rows = table(Column("Symptom", no_wrap=True), *counts, "What to check")
    for row in report.rows:
        name = plain(row.symptom, _COLOURS["certain" if row.certain else "suspected"], limit=40)
        amounts = (f"{amount:,}" if amount else "" for amount in (row.certain, row.suspected))
        rows.add_row(name, *amounts, f"{row.rate:.1%}", plain(row.check))
    return rows


def problem_block(problem: "Problem") -> RenderableType:
    name = "/".join(filter(None, (problem.symptom, problem.tool, problem.cause)))
    amount = f"{problem.conversations:,} of {counted(problem.among, 'conversation')} ({problem.rate:.1%})"
    head = Text.assemble(plain(name, "bold"), f"  {amount}")
    seen = " to ".join(dict.fromkeys(map(local_time, (problem.first_seen, problem.last_seen))))
    examples = " ".join(example[:SHORT_ID] for example in problem.examples)
    return _block(head, ("", problem.message), ("Fix", problem.remedy), ("Seen", f"{seen}, as in {examples}"))


def _finding_block(finding: Finding) -> RenderableType:
    colour = "dim" if finding.muted else _COLOURS[finding.confidence]
    notes = [finding.confidence, side_of(finding), f"key {finding.key}"]
    notes += [f"caused by {finding.caused_by}"] * bool(finding.caused_by) + ["muted"] * finding.muted
    head = Text.assemble(plain(f"✗ {finding.symptom}", f"bold {colour}"), (f"  {', '.join(notes)}", "dim"))
    return _block(head, ("", finding.message), ("Why", finding.likely_cause), ("Fix", finding.remedy))


def _block(head: Text, *lines: tuple[str, str]) -> RenderableType:
    body = [Text.assemble((f"{label}: " if label else "", "dim"), plain(text)) for label, text in lines if text]
    return Group(head, Padding(Group(*body), (0, 0, 0, 2), expand=False))


def playback(conversation: Conversation, *, full: bool = False) -> Iterator[RenderableType]:
    """Round by round: what was new in the request, the reply, the runs, and the findings of that round."""
    for step in conversation.steps:
        yield Text()
        yield _round_title(step) if step is not conversation.tail else Text("After the last reply", "bold")
        lines = Table.grid(Column(style="dim", no_wrap=True, min_width=9), Column(overflow="fold"), padding=(0, 1))
        for label, text in transcript.lines(conversation, step):
            lines.add_row(plain(label, limit=12), plain(text, limit=None if full else _LONGEST))
        yield Padding(lines, (0, 0, 0, 2), expand=False)
        for finding in conversation.findings:
            if finding.round == step.number:
                yield Padding(_finding_block(finding), (0, 0, 0, 2), expand=False)
    numbers = range(1, len(conversation.steps) + 1)
    yield from (_finding_block(finding) for finding in conversation.findings if finding.round not in numbers)


def _round_title(step: Round) -> Text:
    exchange, usage = step.exchange, step.reply.usage
    notes = [step.model]
    if usage:
        notes.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
    if exchange.started_at and exchange.ended_at:
        notes.append(f"{(exchange.ended_at - exchange.started_at) / 1e9:.2f} s")
    if step.number > 1 and step.follows != step.number - 1:
        notes.append(f"continues round {step.follows}" if step.follows else "starts a new history")
    notes += [f"{exchange.attempts} attempts"] * (exchange.attempts > 1)
    notes += ["unfinished"] * (not exchange.finished) + ["cut at the size limit"] * exchange.cut
    return Text.assemble((f"Round {step.number}", "bold"), plain(f"  {', '.join(filter(None, notes))}", "dim"))


def loss_notes(losses: dict[str, int]) -> Iterator[Text]:
    return (plain(f"Not kept, {counted(amount, 'time')}: {reason}.", "yellow") for reason, amount in losses.items())
