"""Writes conversations out of a store, one at a time. Tapes and OTLP lose nothing; chat logs keep the messages."""

import contextlib
import gzip
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Literal, cast

import msgspec

from calltape.tracer.errors import DamageError, InputError
from calltape.tracer.formats import chatlog, tape
from calltape.tracer.formats.jsontext import dumps
from calltape.tracer.formats.reading import read
from calltape.tracer.formats.records import NOTES, MutedProblems, Notes
from calltape.tracer.formats.spans import otlp, writing
from calltape.tracer.masking import masked, project_redactor
from calltape.tracer.model import Json, Recording
from calltape.tracer.store import loading, muting, queries, writer
from calltape.tracer.store.database import Store

Format = Literal["tape", "chat", "otlp"]
Named = tuple[str, list[Json]]  # a conversation's id, and what stands for it


def documents(
    store: Store, ids: Sequence[str], form: Format, damaged: Callable[[DamageError], object]
) -> Iterator[Named]:
    """`damaged` is told of each conversation that cannot be read; the others are still written."""
    redactor = project_redactor()  # a rule may be newer than the recording
    for chunk in writer.in_chunks(ids):
        starts = {summary.id: summary.started_at for summary in queries.summaries(store, chunk)}
        muted = defaultdict[str, list[str]](list)
        for name, key in sorted(muting.read(store, chunk).findings):
            muted[name].append(key)
        for name, recording in loading.recordings(store, list(starts)):
            if isinstance(recording, DamageError):
                damaged(recording)
            else:
                yield name, _documents(masked(recording, redactor), form, starts[name], muted[name])


def _documents(recording: Recording, form: Format, started_at: int, muted: list[str]) -> list[Json]:
    if form == "chat":
        return chatlog.logs_of(read(recording))
    document = tape.document_of(recording)
    if notes := msgspec.to_builtins(Notes(None if recording.scope.started_at else started_at, muted)):
        document[NOTES] = notes
    return [document if form == "tape" else otlp.to_json(writing.spans_of(recording, document, started_at))]


def muted_problems(store: Store) -> list[Named]:
    """They belong to no conversation, and go with the tapes of a whole store."""
    problems = sorted(muting.read(store, []).problems)
    return [("mutes", [msgspec.to_builtins(MutedProblems(problems))])] if problems else []


def write_lines(file: IO[bytes], named: Iterable[Named]) -> None:
    for _, values in named:
        file.writelines(dumps(value) + b"\n" for value in values)


def write_folder(folder: Path, named: Iterable[Named], form: Format) -> None:
    """An indented file for each conversation."""
    for each in named:
        if each[1]:
            write_file(folder / f"{each[0]}.json", [each], form)


def write_file(path: Path, named: Iterable[Named], form: Format) -> None:
    """JSON Lines, or one indented value where the name ends in `.json`; `.gz` after either compresses it."""
    name = path.name.lower()
    try:
        with _replacing(path) as plain, contextlib.ExitStack() as stack:
            file = plain
            if name.endswith(".gz"):
                file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 6, plain, mtime=0)))
            if name.removesuffix(".gz").endswith(".json"):
                file.write(dumps(_one_value([v for _, values in named for v in values], form), indent=2) + b"\n")
            else:
                write_lines(file, named)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error


def _one_value(values: list[Json], form: Format) -> Json:
    if form == "otlp":
        return {"resourceSpans": [resource for value in values for resource in value["resourceSpans"]]}
    return values[0] if len(values) == 1 else values


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that is private to its owner, and takes the place of the old one only once it is whole."""
    if path.exists() and not path.is_file():  # a pipe or a device must stay one
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(prefix=".calltape-", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
