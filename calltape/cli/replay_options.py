"""What `replay`, `test` and `stress` share: options, finding the conversation, and asking before a command is run."""

from os.path import isfile
from typing import Annotated

import typer

from calltape.cli import console
from calltape.cli.options import option
from calltape.replay.process.job import Target
from calltape.replay.runner import Options
from calltape.replay.stored_replay import StoredReplay
from calltape.tracer.errors import InputError
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store.connect import open_store

IDS = "A conversation's id or the start of it, or a tape file. After `--`, what to run, such as: app.py --user 42"
Entry = Annotated[str, option("--entry", "MODULE:FUNCTION", "The function to run. Default: what was recorded.")]
Typed = Annotated[list[str] | None, typer.Option("--typed", hidden=True)]  # the words after `--`
Allow = Annotated[list[str] | None, option("--allow", "TOOL", "Let this tool really run. May be repeated.")]
AllowIo = Annotated[list[str] | None, option("--allow-io", "NAME", "Let your code use this address, program or file.")]
Ignore = Annotated[list[str] | None, option("--ignore", "PATH", "Ignore differences at this path of a request.")]
IgnoreText = Annotated[list[str] | None, option("--ignore-text", "REGEX", "Ignore differences in matching text.")]
Header = Annotated[
    list[str] | None, option("--header", "NAME:VALUE", "Send this header to your web app. May be repeated.")
]
NoSandbox = Annotated[
    bool, typer.Option("--no-sandbox", help="Run without the sandbox: what your code writes is real.")
]
Timeout = Annotated[float | None, typer.Option(metavar="SECONDS", help="Time limit for each replay. Default: 60.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before running a whole command.")]


def prepared(name: str, db: str | None, entry: str, command: list[str]) -> StoredReplay:
    """Finds a tape's file, or else a stored conversation."""
    if name.endswith(".json") or isfile(name):  # noqa: PTH113 (it never raises)
        return StoredReplay(None, name, entry, command)
    with open_store(db) as store:
        return StoredReplay(Diagnoser(store), name, entry, command)


def confirm(target: Target, options: Options, yes: bool) -> None:
    """Asks before a whole command is run. Raises InputError where nobody is there to say yes."""
    if yes or not target.needs_confirming:
        return
    rest = "the rest runs in a sandbox" if options.sandbox else "everything else really happens"
    warning = f"This runs {target}. Only its model calls and tools are replayed; {rest}."
    if not console.can_ask():
        raise InputError(f"{warning} Give --yes to go on, or run one function with --entry module:function.")
    console.say(warning, to=console.err)
    if not typer.confirm("Run it?", err=True):
        raise InputError("Nothing was run.")
