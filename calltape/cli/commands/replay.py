"""`calltape replay`."""

from collections import Counter
from typing import Annotated, get_args

import typer
from rich.table import Column
from rich.text import Text

from calltape.cli import console, filters, replay_options
from calltape.cli.hints import TERMINAL
from calltape.cli.options import AsJson, Db
from calltape.cli.render import SHORT_ID, colour_of, symptom_marks
from calltape.replay.batch import Batch
from calltape.replay.runner import Options
from calltape.replay.stored_replay import StoredReplay
from calltape.replay.verdict.result import Result, Verdict, in_words
from calltape.tracer.errors import InputError
from calltape.tracer.reports.presentation import counted
from calltape.tracer.store import loader, queries

_LONGEST = 300  # characters of a finding
_SHOWN_LINES = 15  # of the program's output, where it was not asked for


def command(
    names: Annotated[list[str] | None, typer.Argument(metavar="[ID]... [-- COMMAND]", help=replay_options.IDS)] = None,
    everything: Annotated[bool, typer.Option("--all", help="Replay all conversations that match the filters.")] = False,
    entry: replay_options.Entry = "",
    typed: replay_options.Typed = None,
    allow: replay_options.Allow = None,
    allow_io: replay_options.AllowIo = None,
    header: replay_options.Header = None,
    no_sandbox: replay_options.NoSandbox = False,
    ignore: replay_options.Ignore = None,
    ignore_text: replay_options.IgnoreText = None,
    ignore_prompt: Annotated[
        bool, typer.Option("--ignore-prompt", help="Judge the code alone, even if the prompt or the model has changed.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on any difference between the requests.")] = False,
    debug: Annotated[int | None, typer.Option(metavar="ROUND", min=1, help="Open pdb at this round's reply.")] = None,
    timeout: replay_options.Timeout = None,
    jobs: Annotated[int | None, typer.Option(metavar="N", min=1, max=64, help="How many replays run at once.")] = None,
    output: Annotated[bool, typer.Option("--output", help="Show what your code printed.")] = False,
    yes: replay_options.Yes = False,
    symptom: filters.SymptomName = "",
    since: filters.Since = "",
    until: filters.Until = "",
    model: filters.Model = "",
    tool: filters.Tool = "",
    tag: filters.Tag = "",
    user: filters.User = "",
    session: filters.Session = "",
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Run your current code against a recording, offline, and say whether the fix worked."""
    lists = allow or (), allow_io or (), ignore or (), ignore_text or ()
    sandbox = False if no_sandbox else None
    options = Options.of(*lists, timeout, strict, ignore_prompt=ignore_prompt, sandbox=sandbox, headers=header or ())
    where = filters.filter_of(since, until, model, tool, tag, symptom, user=user, session=session)
    many = everything or where != queries.Filter()
    if bool(names) == many:
        raise InputError("Give a conversation's id, or else choose several with --all or a filter such as --symptom.")
    if names and len(names) == 1:
        results = [_one(replay_options.prepared(names[0], db, entry, typed or []), options, debug, yes)]
        console.print_json(_as_json(results[0])) if as_json else _print_result(results[0], output)
    elif debug:
        raise InputError("--debug takes one conversation.")
    else:
        results = _many(names or [], where, db, entry, typed or [], options, jobs, yes, as_json)
    verdicts = {result.verdict for result in results}
    if verdicts & {"regressed", "reproduced"}:
        raise typer.Exit(console.FAULT_FOUND)
    if "undecided" in verdicts or not verdicts:
        raise typer.Exit(console.UNDECIDED)


def _one(stored: StoredReplay, options: Options, debug: int | None, yes: bool) -> Result:
    if debug and debug > len(stored.recorded.rounds):
        raise InputError(f"--debug {debug}: the conversation has {counted(len(stored.recorded.rounds), 'round')}.")
    replay_options.confirm(stored.target, options, yes)
    return stored.run(options, debug_round=debug)


def _many(
    names: list[str],
    where: queries.Filter,
    db: str | None,
    entry: str,
    typed: list[str],
    options: Options,
    jobs: int | None,
    yes: bool,
    as_json: bool,
) -> list[Result]:
    with filters.diagnosed_store(db) as store:
        filters.symptom_names([where.symptom], "--symptom", store)
        ids = list(dict.fromkeys(loader.resolve(store, name) for name in names)) or queries.ids(store, where)
        batch = Batch(store, ids, entry, typed, skip=not names)
        for target in batch.commands:
            replay_options.confirm(target, options, yes)
        with console.progress() as bar:
            results = list(bar.track(batch.results(options, jobs), len(batch.ids), description="Replaying"))
        questions = {each.id: each.question or each.name for each in queries.summaries(store, batch.ids)}
    if as_json:
        console.print_json([_as_json(result) for result in results])
    elif results:
        _print_table(results, questions)
    if batch.skipped:
        left_out = f"{counted(len(batch.skipped), 'conversation')} left out. The first: " + batch.skipped[0]
        console.say(left_out, "yellow", to=console.err)
    elif not results:
        console.complain("No conversation matches, so nothing was replayed.")
    return results


def _as_json(result: Result) -> dict[str, object]:
    return in_words(result, TERMINAL).as_json()


def _verdict(result: Result) -> Text:
    return Text(result.verdict, f"bold {colour_of(result.verdict)}")


def _print_result(result: Result, output: bool) -> None:
    console.say(Text.assemble(_verdict(result), ": ", console.plain(result.reason)))
    for fate, findings in result.findings.items():
        for finding in findings:
            about = console.plain(f"{finding.symptom}, {finding.message}", limit=_LONGEST)
            console.say(Text.assemble((f"  {fate:<10}", colour_of(fate)), about))
    _print_checks(result)
    _print_calls(result)
    if result.difference:
        console.say(f"First difference, in round {result.difference_round} at {result.difference.path}:")
        for line in result.difference.lines():
            console.say(f"  {line}", "red" if line[0] == "-" else "green")
    crashed = any(finding.symptom == "host_crash" for finding in result.came)
    if result.output.strip() and (output or crashed or not result.rounds_played):
        console.say("Your code printed:")
        for line in result.output.splitlines()[0 if output else -_SHOWN_LINES :]:
            console.say(f"  {line}", "dim")
    console.say(f"Played {result.rounds_played} of {counted(result.rounds_recorded, 'recorded round')}.", "dim")


def _print_checks(result: Result) -> None:
    for check in result.checks:
        if check.text != result.reason:
            said = console.plain(check.text, limit=_LONGEST)
            console.say(Text.assemble((f"  {check.state:<10}", colour_of(check.state)), said))


def _print_calls(result: Result) -> None:
    for call in result.calls:
        console.say(f"Round {call.round}, the call to {call.tool[:60]}:")
        for label, text in call.steps.items():
            console.say(Text.assemble((f"  {label:<18}", "dim"), console.plain(text, limit=_LONGEST)))


def _print_table(results: list[Result], questions: dict[str, str]) -> None:
    rows = console.table(Column("Id", no_wrap=True), "Question", Column("Verdict", no_wrap=True), "Findings")
    for result in results:
        if result.verdict != "passed":
            fates = (Text.assemble(f"{fate}: ", symptom_marks(each)) for fate, each in result.findings.items() if each)
            unexplained = result.verdict == "undecided" or (result.verdict == "regressed" and not result.came)
            about = console.plain(result.reason, limit=_LONGEST) if unexplained else Text("; ").join(fates)
            rows.add_row(
                result.id[:SHORT_ID], console.plain(questions.get(result.id, ""), limit=40), _verdict(result), about
            )
    if rows.row_count:
        console.out.print(rows)
    counts = Counter(result.verdict for result in results)
    totals = (Text(f"{counts[name]:,} {name}", colour_of(name)) for name in get_args(Verdict) if counts[name])
    console.out.print(Text.assemble(f"{counted(len(results), 'conversation')}: ", Text(", ").join(totals), "."))
