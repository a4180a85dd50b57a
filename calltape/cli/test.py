"""`calltape test`."""

from pathlib import Path
from typing import Annotated

import typer

from calltape.cli import console, replaying
from calltape.cli.options import ConversationId, Db
from calltape.replay import regression
from calltape.replay.runner import Options
from calltape.replay.stored import StoredReplay
from calltape.tracer.diagnosis import Diagnostician
from calltape.tracer.errors import InputError
from calltape.tracer.store.opening import open_store


def command(
    prefix: ConversationId,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The pytest file. Its tape goes beside it.")],
    entry: replaying.Entry = "",
    allow: replaying.Allow = None,
    allow_io: replaying.AllowIo = None,
    ignore: replaying.Ignore = None,
    ignore_text: replaying.IgnoreText = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that are there.")] = False,
    yes: replaying.Yes = False,
    db: Db = None,
) -> None:
    """Write a pytest file that fails until a conversation's fault is fixed, or guards a healthy one."""
    if out.suffix != ".py":
        raise InputError(f"--out takes a Python file, such as tests/test_ids.py, not {out}.")
    named = {"allow": allow or (), "allow_io": allow_io or (), "ignore": ignore or (), "ignore_text": ignore_text or ()}
    options = Options.of(allow or (), allow_io or (), ignore or (), ignore_text or ())
    with open_store(db) as store:
        stored = StoredReplay(Diagnostician(store), prefix, entry)
    draft = stored.as_test(out.absolute(), None, **named)  # what can be refused is, before anything runs
    if not force:
        _refuse_to_replace(out, draft)
    replaying.confirm(stored.target, yes)
    # One replay shows that the entry works, and which other conversations the test needs.
    result = stored.run(options)
    test = stored.as_test(out.absolute(), result, **named)
    if not force:
        _refuse_to_replace(out, test)
    _write(out, test)
    state = "passes" if result.verdict == test.verdict else f"fails, until the replay says {test.verdict}"
    console.out.print(console.plain(f"Wrote {out} and {', '.join(test.tapes)}."), soft_wrap=True)
    console.out.print(console.plain(f"It {state}. Now it says {result.verdict}: {result.reason}"), soft_wrap=True)


def _refuse_to_replace(out: Path, test: regression.RegressionTest) -> None:
    for path in (out, *map(out.with_name, test.tapes)):
        if path.exists():
            raise InputError(f"{path} is there already. Give another --out, or --force to replace it.")


def _write(out: Path, test: regression.RegressionTest) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        for name, text in {**test.tapes, out.name: test.source}.items():
            out.with_name(name).write_bytes(text.encode())
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}.") from error
