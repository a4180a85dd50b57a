"""Saves the pytest files that `test` and `stress` make."""

from pathlib import Path
from typing import Annotated

import typer

from calltape.replay.pytest_export import RegressionTest
from calltape.tracer.errors import InputError

Force = Annotated[bool, typer.Option("--force", help="Overwrite existing files.")]


def check(out: Path, test: RegressionTest, force: bool) -> None:
    """Raises InputError if the test cannot be saved under this name."""
    if out.suffix != ".py":
        raise InputError(f"--out takes a Python file, such as tests/test_ids.py, not {out}.")
    for path in () if force else (out, *map(out.with_name, test.tapes)):
        if path.exists():
            raise InputError(f"{path} is there already. Give another --out, or --force to replace it.")


def write(out: Path, test: RegressionTest, force: bool) -> str:
    """Saves the test and its tapes, and gives the sentence that says so."""
    check(out, test, force)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        for name, text in {**test.tapes, out.name: test.source}.items():
            out.with_name(name).write_bytes(text.encode())
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}.") from error
    return f"Wrote {out} and {', '.join(test.tapes)}."
