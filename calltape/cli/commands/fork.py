"""`calltape fork`."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Annotated

import typer

from calltape.cli import console, live_options
from calltape.cli.commands.diff import print_comparison
from calltape.cli.hints import TERMINAL
from calltape.cli.options import AsJson, ConversationId, Db
from calltape.cli.render import SHORT_ID
from calltape.replay.fork.runner import MAX_CALLS, Fork, Outcome
from calltape.replay.live.client import TIMEOUT, Endpoint
from calltape.replay.live.conversation_diff import Comparison, compare
from calltape.replay.live.tool_results import load_function
from calltape.replay.plan.inputs import diagnosed
from calltape.tracer.hints import worded
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.reports.presentation import counted
from calltape.tracer.store.connect import open_store

_ROUND = "The first round to ask live. Default: the first with a fault that is not your code's, or else 1."
_AWAITED = "Waiting for round {}"
_RESULT = "Answer this tool's unrecorded calls with this text."
_ALLOW = "Really run this function for this tool's unrecorded calls."


def command(
    prefix: ConversationId,
    number: Annotated[int | None, typer.Option("--round", metavar="N", help=_ROUND)] = None,
    model: Annotated[str | None, live_options.change("--model", "NAME", "Ask this model instead.")] = None,
    system: live_options.System = None,
    system_file: live_options.SystemFile = None,
    tools: live_options.Tools = None,
    describe: live_options.Describe = None,
    temperature: Annotated[float | None, live_options.change("--temperature", "T", "Use this temperature.")] = None,
    tool_choice: live_options.ToolChoice = None,
    max_tokens: live_options.MaxTokens = None,
    unset: live_options.Unset = None,
    result: Annotated[list[str] | None, typer.Option("--result", metavar="NAME=TEXT", help=_RESULT)] = None,
    allow: Annotated[list[str] | None, typer.Option("--allow", metavar="NAME=MODULE:FUNCTION", help=_ALLOW)] = None,
    one_turn: Annotated[bool, typer.Option("--one-turn", help="Leave out the user's later turns.")] = False,
    base_url: live_options.BaseUrl = None,
    key_env: live_options.KeyEnv = None,
    max_calls: live_options.MaxCalls = MAX_CALLS,
    timeout: live_options.Timeout = TIMEOUT,
    yes: live_options.Yes = False,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Continue a conversation on a live model from one of its rounds, with or without a change."""
    changes = live_options.changes_of(tools, describe, system, system_file, tool_choice)
    changes = replace(changes, model=model, temperature=temperature, max_tokens=max_tokens, unset=tuple(unset or ()))
    results = live_options.pairs(result, "--result", "NAME=TEXT")
    references = live_options.pairs(allow, "--allow", "NAME=module:function")
    with open_store(db) as store, redirect_stdout(sys.stderr):  # an allowed tool may print
        diagnoser = Diagnoser(store)
        parent = diagnoser.conversation(prefix)
        allowed = {name: load_function(reference) for name, reference in references.items()}
        fork = Fork(parent, number, changes, results=results, allowed=allowed, max_calls=max_calls, one_turn=one_turn)
        endpoint = Endpoint.given(fork.api, base_url, key_variable=key_env, timeout=timeout)
        calls = f"From round {fork.round}, at most {counted(max_calls, 'call')}"
        live_options.announce(calls, [fork.model], endpoint, fork.notes)
        live_options.begin(yes)
        with console.progress() as bar:
            task = bar.add_task(_AWAITED.format(fork.round), total=max_calls)
            outcome = fork.run(
                store, endpoint, lambda last: bar.update(task, advance=1, description=_AWAITED.format(last.number + 1))
            )
        comparison = compare(parent, diagnoser.conversation(outcome.id)) if outcome.id else None
        if outcome.unstored:
            comparison = compare(parent, diagnosed(outcome.unstored, diagnoser.rules))
    if as_json:
        head = {"id": outcome.id, "parent_id": parent.id, "round": fork.round, "calls": outcome.calls}
        ending = {"stop": outcome.stop, "message": worded(outcome.message, TERMINAL)}
        console.print_json({**head, **ending, "diff": comparison and comparison.as_json()})
    else:
        _print(outcome, comparison)
    if outcome.stop == "interrupted":
        raise typer.Exit(live_options.INTERRUPTED)
    if outcome.stop == "error":
        raise typer.Exit(console.UNDECIDED)


def _print(outcome: Outcome, comparison: Comparison | None) -> None:
    """Prints the comparison, and how the fork ended. An error comes first, and any other ending last."""
    failed = outcome.stop == "error"
    ending = console.plain(outcome.message, "bold red" if failed else "bold", limit=600)
    if failed:
        console.say(ending)
    if comparison:
        print_comparison(comparison)
    if not failed:
        console.say(ending)
    if outcome.unanswered:
        name = outcome.unanswered[0]
        advice = f"To go on, fork again with --result {name}=TEXT or --allow {name}=module:function."
        console.say(advice)
    if outcome.stop == "max_calls":
        console.out.print("To go on, fork again with a higher --max-calls.")
    if outcome.id:
        console.out.print(f"Stored as {outcome.id[:SHORT_ID]}, after {counted(outcome.calls, 'call')}.")
