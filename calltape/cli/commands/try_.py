"""`calltape try`."""

from dataclasses import replace
from enum import StrEnum
from typing import Annotated

import typer
from rich.table import Column, Table
from rich.text import Text

from calltape.cli import console, filters, live_options
from calltape.cli.hints import TERMINAL
from calltape.cli.options import AsJson, Db
from calltape.cli.render import SHORT_ID, colour_of
from calltape.replay.experiment import explanation as words
from calltape.replay.experiment import planner
from calltape.replay.experiment.runner import JOBS, Experiment
from calltape.replay.experiment.statistics import Report
from calltape.replay.live.client import TIMEOUT, Endpoint, base_url_of
from calltape.replay.live.request_edits import Changes
from calltape.tracer.errors import InputError
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.reports.presentation import counted

_HEALTHY = "How many healthy conversations to ask too. Default: as many as fail, and at least 10."
_API = "Only conversations that used this API, if the store has several."
_NEW_MODEL = "Send the new requests to this model, and leave the old ones as they are."
_Api = StrEnum("_Api", list(PROVIDERS))  # type: ignore[misc]


def command(
    symptom: Annotated[str, typer.Option("--symptom", metavar="NAME", help="The symptom that the change should fix.")],
    tools: live_options.Tools = None,
    describe: live_options.Describe = None,
    system: live_options.System = None,
    system_file: live_options.SystemFile = None,
    tool_choice: live_options.ToolChoice = None,
    max_tokens: live_options.MaxTokens = None,
    unset: live_options.Unset = None,
    new_model: Annotated[str | None, live_options.change("--new-model", "NAME", _NEW_MODEL)] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Send old and new requests to this model.")] = None,
    temperature: Annotated[float | None, typer.Option(metavar="T", help="Temperature for all requests.")] = None,
    repeats: Annotated[int, typer.Option(metavar="N", help="How often to send each request.")] = planner.REPEATS,
    healthy: Annotated[int | None, typer.Option(metavar="N", help=_HEALTHY)] = None,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, max=64, help="How many calls run at once.")] = JOBS,
    since: filters.Since = "",
    until: filters.Until = "",
    tool: filters.Tool = "",
    tag: filters.Tag = "",
    api: Annotated[_Api | None, typer.Option(help=_API, rich_help_panel="Filters")] = None,
    base_url: live_options.BaseUrl = None,
    key_env: live_options.KeyEnv = None,
    max_calls: live_options.MaxCalls = planner.MAX_CALLS,
    timeout: live_options.Timeout = TIMEOUT,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which calls would be made.")] = False,
    yes: live_options.Yes = False,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Try a change on a live model: ask failing and healthy rounds again, with and without the change."""
    changes = live_options.changes_of(tools, describe, system, system_file, tool_choice)
    changes = replace(changes, model=new_model, max_tokens=max_tokens, unset=tuple(unset or ()))
    common = Changes(model, temperature=temperature, unset=changes.unset if model else ())  # that model gets both
    where = filters.filter_of(since, until, tool=tool, tag=tag)
    with filters.diagnosed_store(db) as store:
        if filters.symptom_names([symptom], "--symptom", store) - {"any"} != {symptom}:
            raise InputError("--symptom takes the name of one symptom. See `calltape symptoms`.")
        plan = planner.plan(
            store,
            symptom,
            changes,
            common=common,
            where=where,
            repeats=repeats,
            healthy=healthy,
            max_calls=max_calls,
            api=api,
        )
    unaddressed = dry_run and not base_url_of(plan.api, base_url)
    endpoint = None if unaddressed else Endpoint.given(plan.api, base_url, key_variable=key_env, timeout=timeout)
    experiment, notes = Experiment(plan), [*words.plan_notes(plan), words.plan_warning(plan)]
    live_options.announce(counted(plan.calls, "call"), plan.models, endpoint, notes)
    if endpoint and not dry_run:
        live_options.begin(yes)
        with console.progress() as bar:
            task = bar.add_task("Asking", total=plan.calls)
            experiment.run(endpoint, jobs, lambda trial: bar.advance(task))
    report = experiment.report()
    if as_json:
        console.print_json(words.as_json(report, TERMINAL))
    elif not dry_run:
        _print(report)
    if report.interrupted:
        raise typer.Exit(live_options.INTERRUPTED)
    if report.ruined_by_errors:
        raise typer.Exit(console.UNDECIDED)


def _print(report: Report) -> None:
    for line in words.error_lines(report):
        console.say(line, "bold red" if report.ruined_by_errors else "yellow")
    console.out.print(_cases(report))
    console.out.print()
    for figure in words.figures(report):
        if figure.value:
            line = f"{figure.label:6} {figure.value}"
            console.say(Text.assemble((line, "bold"), f" {figure.note}"))
    conclusion = f"{report.conclusion.capitalize()}. {words.explanation(report)}"
    console.say(conclusion, f"bold {colour_of(report.conclusion)}")


def _cases(report: Report) -> Table:
    counts = map(console.number_column, ("Round", "Good, old", "Good, new"))
    rows = console.table(Column("Id", no_wrap=True), "Question", *counts, Column("Result", no_wrap=True), "New reply")
    for case in report.cases:
        if (case.old or case.new) and (case.failing or case.state != "kept"):
            state = f"{'' if case.failing else 'healthy, '}{case.state.replace('_', ' ')}"
            rows.add_row(
                case.id[:SHORT_ID],
                console.plain(case.question, limit=40),
                str(case.round),
                words.good_replies(case.old),
                words.good_replies(case.new),
                Text(state, colour_of(case.state)),
                console.plain(words.reason_of(case), limit=100),
            )
    return rows
