"""What commands print with. Recorded text goes through `plain`, so that it stays text in a terminal."""

import re
import sys
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from calltape.cli.hints import TERMINAL
from calltape.tracer.hints import worded
from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Json

if TYPE_CHECKING:
    from rich.progress import Progress

FAULT_FOUND, BAD_INPUT, UNDECIDED = 1, 2, 3

# Control characters, marks that reorder text, and lone surrogates. Tab and newline are harmless.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def plain(text: str, style: str = "", *, limit: int | None = None) -> Text:
    """Makes text safe for a terminal, and words its hints. With a limit, it is cut to one line of that length."""
    text = worded(text, TERMINAL)
    if limit is not None:
        line = " ".join(text[: limit * 4].split())
        text = line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 1] + "…"
    return Text(_UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text), style)


def say(text: str | Text, style: str = "", *, to: Console = out) -> None:
    """Prints text safely, and leaves the wrapping to the terminal, so that a path or a command can be copied."""
    to.print(plain(text, style) if isinstance(text, str) else text, soft_wrap=True)


def complain(message: str) -> None:
    """Prints an error as one line on standard error."""
    line = " ".join(worded(message, TERMINAL).splitlines())
    say(Text.assemble(("calltape: ", "bold red"), plain(line)), to=err)


def print_json(value: Json) -> None:
    """Prints JSON as UTF-8, whatever the terminal's encoding. An iterator is printed as an array, item by item."""
    for piece in _json_pieces(value, "\n"):
        sys.stdout.buffer.write(_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", piece).encode())
    sys.stdout.buffer.write(b"\n")
    sys.stdout.buffer.flush()


def _json_pieces(value: Json, newline: str) -> Iterator[str]:
    if isinstance(value, Iterator):
        brackets, members = "[]", (("", item) for item in value)
    elif isinstance(value, dict) and any(isinstance(item, Iterator) for item in value.values()):
        brackets, members = "{}", ((f"{dumps(key).decode()}: ", item) for key, item in value.items())
    else:
        yield dumps(value, indent=2).decode().replace("\n", newline)
        return
    before = brackets[0]
    for key, item in members:
        yield f"{before}{newline}  {key}"
        yield from _json_pieces(item, f"{newline}  ")
        before = ","
    yield newline + brackets[1] if before == "," else brackets


def table(*columns: str | Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)


def number_column(header: str) -> Column:
    return Column(header, justify="right", no_wrap=True)


def progress() -> "Progress":
    """Makes a progress bar on standard error that leaves no trace, and shows only in a terminal."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=err, transient=True, disable=not err.is_terminal)


def can_ask() -> bool:
    """Whether someone is there to answer a question."""
    return sys.stdin.isatty() and err.is_terminal


def local_time(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9).strftime("%Y-%m-%d %H:%M")
