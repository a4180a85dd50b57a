"""`calltape test`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from calltape.cli import console, pytest_files, replay_options
from calltape.cli.options import Db
from calltape.replay.plan.headers import variable_for
from calltape.replay.runner import Options


def command(
    name: Annotated[str, typer.Argument(metavar="ID [-- COMMAND]", help=replay_options.IDS)],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The pytest file to write. Its tape is saved beside it.")],
    entry: replay_options.Entry = "",
    typed: replay_options.Typed = None,
    allow: replay_options.Allow = None,
    allow_io: replay_options.AllowIo = None,
    header: replay_options.Header = None,
    no_sandbox: replay_options.NoSandbox = False,
    ignore: replay_options.Ignore = None,
    ignore_text: replay_options.IgnoreText = None,
    force: pytest_files.Force = False,
    yes: replay_options.Yes = False,
    db: Db = None,
) -> None:
    """Write a pytest file that fails until a conversation's fault is fixed, or that keeps a healthy one working."""
    lists = {"allow": allow, "allow_io": allow_io, "ignore": ignore, "ignore_text": ignore_text, "headers": header}
    named: dict[str, Any] = {option: values or () for option, values in lists.items()}
    named["sandbox"] = False if no_sandbox else None
    options = Options.of(**named, ignore_prompt=True)
    stored = replay_options.prepared(name, db, entry, typed or [])
    pytest_files.check(out, stored.draft(out.absolute(), **named), force)
    replay_options.confirm(stored.target, options, yes)
    # One replay shows that the entry works, and which other conversations the test needs.
    result = stored.run(options)
    test = stored.as_test(out.absolute(), result, **named)
    console.say(pytest_files.write(out, test, force))
    state = "passes" if result.verdict == test.verdict else f"fails until your code's verdict is {test.verdict}"
    for given in options.headers:
        console.say(f"It takes the {given} header from the environment variable {variable_for(given)}.")
    console.say(f"The test {state}. The verdict now is {result.verdict}: " + result.reason)
