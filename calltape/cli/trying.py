"""`calltape try`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import typer
from rich.table import Column, Table
from rich.text import Text

from calltape.cli import console, filters, live
from calltape.cli.options import AsJson, Db
from calltape.cli.rendering import SHORT_ID, counted
from calltape.replay import experiment_plan
from calltape.replay.changes import Changes
from calltape.replay.experiment import JOBS, Experiment
from calltape.replay.experiment_report import Report, Share, Shift, Trial, tally
from calltape.replay.live import TIMEOUT, Endpoint, base_url_of
from calltape.tracer.errors import InputError
from calltape.tracer.model import Api

_HEALTHY = "Healthy conversations to ask too. Default: as many as fail, and at least 10."
_API = "Of a store with several APIs, the one whose conversations are asked."
_COLOURS = {"fixed": "green", "broken": "red", "not_fixed": "red", "sometimes": "yellow", "unclear": "yellow"}
_CONCLUSIONS = {
    "better": (
        "green",
        "Better: more failing conversations get a good reply, and no healthy one that was asked broke.",
    ),
    "worse": ("red", "Worse: fewer conversations get a good reply."),
    "mixed": ("yellow", "Mixed: more failing conversations get a good reply, but healthy ones broke."),
    "inconclusive": (
        "yellow",
        "Inconclusive: chance could explain the change. More conversations narrow the intervals.",
    ),
}
_NOT_AGAIN = "Inconclusive: no conversation fails again the old way, so there is nothing for the change to mend."
_NO_REPLIES = "Inconclusive: no failing conversation got a reply on both sides."


def command(
    symptom: Annotated[str, typer.Option("--symptom", metavar="NAME", help="The symptom that the change should mend.")],
    tools: live.Tools = None,
    describe: live.Describe = None,
    system: live.System = None,
    system_file: live.SystemFile = None,
    tool_choice: live.ToolChoice = None,
    max_tokens: live.MaxTokens = None,
    new_model: Annotated[
        str | None, live.change("--new-model", "NAME", "Another model, for the new side only.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Ask this model, on both sides.")] = None,
    temperature: Annotated[float | None, typer.Option(metavar="T", help="Use this temperature, on both sides.")] = None,
    repeats: Annotated[int, typer.Option(metavar="N", help="How often to ask each side.")] = experiment_plan.REPEATS,
    healthy: Annotated[int | None, typer.Option(metavar="N", help=_HEALTHY)] = None,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, max=64, help="Calls at a time.")] = JOBS,
    since: filters.Since = "",
    until: filters.Until = "",
    tool: filters.Tool = "",
    tag: filters.Tag = "",
    api: Annotated[Api | None, typer.Option(help=_API, rich_help_panel="Filters")] = None,
    base_url: live.BaseUrl = None,
    key_env: live.KeyEnv = None,
    max_calls: live.MaxCalls = experiment_plan.MAX_CALLS,
    timeout: live.Timeout = TIMEOUT,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="State the calls, and make none.")] = False,
    yes: live.Yes = False,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Try a change on a live model: ask failing and healthy rounds again, the old way beside the new."""
    changes = live.changes_of(tools, describe, system, system_file, tool_choice)
    changes = replace(changes, model=new_model, max_tokens=max_tokens)
    where = filters.filter_of(since, until, tool=tool, tag=tag)
    with filters.diagnosed_store(db) as store:
        if filters.symptom_names([symptom], "--symptom", store) - {"any"} != {symptom}:
            raise InputError("--symptom takes the name of one symptom. See `calltape symptoms`.")
        plan = experiment_plan.plan(
            store,
            symptom,
            changes,
            common=Changes(model, temperature=temperature),
            where=where,
            repeats=repeats,
            healthy=healthy,
            max_calls=max_calls,
            api=api,
        )
    unaddressed = dry_run and not base_url_of(plan.api, base_url)
    endpoint = None if unaddressed else Endpoint.given(plan.api, base_url, key_variable=key_env, timeout=timeout)
    experiment = Experiment(plan)
    sample = f"{len(plan.failing)} failing and {len(plan.healthy)} healthy conversations"
    notes = [f"{sample}, old and new, {counted(repeats, 'time')} each.", *plan.notes]
    live.announce(counted(plan.calls, "call"), plan.models, endpoint, notes)
    if endpoint and not dry_run:
        live.begin(yes)
        with console.progress() as bar:
            task = bar.add_task("Asking", total=plan.calls)
            experiment.run(endpoint, jobs, lambda trial: bar.advance(task))
    report = experiment.report()
    if as_json:
        console.print_json(report.as_json())
    elif not dry_run:
        _print(report)
    if report.interrupted:
        raise typer.Exit(live.INTERRUPTED)


def _print(report: Report) -> None:
    console.out.print(_cases(report))
    console.out.print()
    console.out.print(_share("Fixed ", report.fixed, "that fail again the old way"), soft_wrap=True)
    console.out.print(_share("Broken", report.broken, "that are healthy again the old way"), soft_wrap=True)
    for kind, change in (("failing", report.failing), ("healthy", report.healthy)):
        if change.conversations:
            console.out.print(_shift(kind, change), soft_wrap=True)
    missed = Counter(t.reason for case in report.cases for t in (*case.old, *case.new) if t.grade == "no_reply")
    for reason, amount in missed.most_common(3):
        console.out.print(console.plain(f"No reply to {counted(amount, 'call')}: {reason}", "yellow"), soft_wrap=True)
    if report.stopped:
        ending = f"Stopped after {report.calls} of {report.planned} calls. {report.stopped}"
        console.out.print(console.plain(ending, "yellow"), soft_wrap=True)
    colour, conclusion = _CONCLUSIONS[report.conclusion]
    if report.conclusion == "inconclusive" and not report.fixed.of:
        conclusion = _NOT_AGAIN if report.failing.conversations else _NO_REPLIES
    console.out.print(conclusion, style=f"bold {colour}", soft_wrap=True)


def _cases(report: Report) -> Table:
    counts = map(console.number_column, ("Round", "Good, old", "Good, new"))
    rows = console.table(Column("Id", no_wrap=True), "Question", *counts, Column("Result", no_wrap=True), "New reply")
    for case in report.cases:
        if (case.old or case.new) and (case.failing or case.state != "kept"):
            worst = [trial.reason for trial in case.new if trial.grade != "good"] or [t.reason for t in case.new]
            rows.add_row(
                case.id[:SHORT_ID],
                console.plain(case.question, limit=40),
                str(case.round),
                _good(case.old),
                _good(case.new),
                Text(
                    f"{'' if case.failing else 'healthy, '}{case.state.replace('_', ' ')}", _COLOURS.get(case.state, "")
                ),
                console.plain(Counter(worst).most_common(1)[0][0] if worst else "", limit=100),
            )
    return rows


def _good(trials: Sequence[Trial]) -> str:
    grades = tally(trials)
    return f"{grades['good']}/{grades.total()}"


def _share(label: str, share: Share, which: str) -> Text:
    interval = f" (95% interval {share.low:.0%} to {share.high:.0%})" if share.of else ""
    return Text.assemble((f"{label} {share.count} of {share.of}", "bold"), f" {which}{interval}")


def _shift(kind: str, change: Shift) -> str:
    interval = f"95% interval of the change {change.low * 100:+.0f} to {change.high * 100:+.0f} points"
    return f"Good replies, {change.conversations} {kind}: {change.old:.0%} → {change.new:.0%} ({interval})"
