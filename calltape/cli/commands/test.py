"""`calltape test`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from calltape.cli import console, replay_options
from calltape.cli.options import Db
from calltape.replay import pytest_export
from calltape.replay.plan.headers import variable_for
from calltape.replay.runner import Options
from calltape.tracer.errors import InputError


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
    force: Annotated[bool, typer.Option("--force", help="Overwrite existing files.")] = False,
    yes: replay_options.Yes = False,
    db: Db = None,
) -> None:
    """Write a pytest file that fails until a conversation's fault is fixed, or that keeps a healthy one working."""
    if out.suffix != ".py":
        raise InputError(f"--out takes a Python file, such as tests/test_ids.py, not {out}.")
    lists = {"allow": allow, "allow_io": allow_io, "ignore": ignore, "ignore_text": ignore_text, "headers": header}
    named: dict[str, Any] = {option: values or () for option, values in lists.items()}
    named["sandbox"] = False if no_sandbox else None
    options = Options.of(**named, ignore_prompt=True)
    stored = replay_options.prepared(name, db, entry, typed or [])
    draft = stored.draft(out.absolute(), **named)
    if not force:
        _refuse_to_replace(out, draft)
    replay_options.confirm(stored.target, options, yes)
    # One replay shows that the entry works, and which other conversations the test needs.
    result = stored.run(options)
    test = stored.as_test(out.absolute(), result, **named)
    if not force:
        _refuse_to_replace(out, test)
    _write(out, test)
    state = "passes" if result.verdict == test.verdict else f"fails until your code's verdict is {test.verdict}"
    console.say(f"Wrote {out} and {', '.join(test.tapes)}.")
    for given in options.headers:
        console.say(f"It takes the {given} header from the environment variable {variable_for(given)}.")
    console.say(f"The test {state}. The verdict now is {result.verdict}: " + result.reason)


def _refuse_to_replace(out: Path, test: pytest_export.RegressionTest) -> None:
    for path in (out, *map(out.with_name, test.tapes)):
        if path.exists():
            raise InputError(f"{path} is there already. Give another --out, or --force to replace it.")


def _write(out: Path, test: pytest_export.RegressionTest) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        for name, text in {**test.tapes, out.name: test.source}.items():
            out.with_name(name).write_bytes(text.encode())
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}.") from error
