"""Imports files, a batch at a time. What is good is kept, and each thing that is not is named by its line."""

import contextlib
import io
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self, cast

from calltape.tracer.errors import InputError, StoreError
from calltape.tracer.files import json_values
from calltape.tracer.otel.span import Span
from calltape.tracer.store import loader
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.location import Database, locate
from calltape.tracer.transfer import ingest
from calltape.tracer.transfer.detect_format import Record, StoreNotes, Whole, records

MOST_BAD_IN_A_ROW = 1000
_IMPORTABLE = re.compile(r"[^.].*\.(json|jsonl|ndjson|traj)(\.gz)?", re.IGNORECASE | re.DOTALL)
_BATCH_CHARACTERS, _BATCH_PARTS = 4 * 2**20, 2000
_SPANS_FACTOR = 4  # each span repeats its history, so a batch of them needs more text to be worth a commit
_REMEMBERED = 50_000  # traces, so that one whose spans fill several batches is counted once


class Source(NamedTuple):
    name: str
    path: Path | None  # None for standard input
    size: int = 0


class Unread(NamedTuple):
    line: int | None
    message: str


@dataclass
class Tally:
    new: int = 0
    extended: int = 0
    known: int = 0
    mutes: int = 0
    bad: int = 0


def sources(paths: Sequence[Path]) -> list[Source]:
    """Raises InputError for a path that is not there, so that a typo stops the import before it starts."""
    if not paths and sys.stdin.isatty():
        raise InputError("Name a file or a folder to import, or - for standard input.")
    found = []
    for path in paths or [Path("-")]:
        try:
            if str(path) == "-":
                found.append(Source("standard input", None))
            else:
                found += [Source(str(file), file, file.stat().st_size) for file in _files(path)]
        except OSError as error:
            raise InputError(f"{error.filename or path} cannot be read: {error.strerror}.") from error
    return found


def _files(path: Path) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error

    if not path.is_dir():
        return [path]
    files: list[Path] = []
    for folder, folders, names in os.walk(path, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += filter(Path.is_file, (Path(folder, name) for name in names if _IMPORTABLE.fullmatch(name)))
    if not files:
        raise InputError(f"{path} holds no .json, .jsonl, .ndjson or .traj file, gzipped or not.")
    return sorted(files)


class Importer:
    """Use it in a `with`. The store is opened, or made, only once there is something to put in it."""

    def __init__(self, db: Database = None) -> None:
        self.tally = Tally()
        self._db, self._exit = locate(db).target, contextlib.ExitStack()
        self._wholes: list[Whole] = []
        self._spans: list[Span] = []
        self._lines: dict[str, int] = {}  # by trace id, where its first span in this batch is
        self._characters = self._parts = self._found = 0
        self._first = ""  # the id of the first conversation that was stored
        self._counted: dict[str, None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with self._exit:
            if kind is None:
                self._store_wholes()
                self._check_stored()

    def _note_stored(self, outcome: ingest.Outcome) -> None:
        self._first = self._first or next(iter([*outcome.new, *outcome.extended, *outcome.known]), "")

    def _check_stored(self) -> None:
        """Raises StoreError if the first batch is gone, as when a backup was copied over the store meanwhile."""
        if self._first and not loader.revisions(store := self._intake.store, [self._first]):
            raise StoreError(f"{store.location} was emptied or restored during the import. Import the files again.")

    @cached_property
    def _intake(self) -> ingest.Intake:
        return ingest.Intake(self._exit.enter_context(open_store(self._db, create=True)), trusted=True)

    def read(self, source: Source, progress: Callable[[int], object] = lambda position: None) -> Iterator[Unread]:
        """Imports as it is iterated. `progress` is told how many of the file's bytes have been read."""
        found, bad = self._found, self.tally.bad
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(source.path.open("rb")) if source.path else sys.stdin.buffer
            except OSError as error:
                unread: Iterator[Unread] = iter([Unread(None, f"The file cannot be read: {error.strerror}.")])
            else:
                unread = self._read(cast(io.BufferedReader, file), progress)
            for each in unread:
                self.tally.bad += 1
                yield each
        if (found, bad) == (self._found, self.tally.bad):
            self.tally.bad += 1
            yield Unread(None, "There is no conversation in it, and no span of a model call.")

    def _read(self, file: io.BufferedReader, progress: Callable[[int], object]) -> Iterator[Unread]:
        bad_in_a_row = 0
        for line, record in records(json_values.values(file, self._count)):
            try:
                self._hold(line, record)
                bad_in_a_row = 0
            except InputError as error:
                yield Unread(line, str(error))
                if (bad_in_a_row := bad_in_a_row + 1) == MOST_BAD_IN_A_ROW:
                    yield Unread(
                        line, f"That makes {MOST_BAD_IN_A_ROW:,} in a row, so the rest of the file is skipped."
                    )
                    break
            if isinstance(record, StoreNotes):
                self.tally.mutes += self._intake.take_notes(record)
            if (
                self._characters > _BATCH_CHARACTERS * (1 if self._wholes else _SPANS_FACTOR)
                or self._parts > _BATCH_PARTS
            ):
                yield from self._store_spans()
                self._store_wholes()
                self._characters = self._parts = 0
                progress(file.tell() if file.seekable() else 0)
        yield from self._store_spans()

    def _count(self, characters: int) -> None:
        self._characters += characters

    def _hold(self, line: int, record: Record) -> None:
        if isinstance(record, InputError):
            raise record
        if isinstance(record, list):
            self._spans += record
            self._parts += len(record)
            for span in record:
                self._lines.setdefault(span.trace_id, line)
            return
        if isinstance(record, Whole):
            ingest.check(record)
            self._wholes.append(record)
            self._parts += 1 + len(record.recording.exchanges)
        self._found += 1

    def _store_wholes(self) -> None:
        if self._wholes:
            outcome, self._wholes = self._intake.take(self._wholes), []
            self._note_stored(outcome)
            self.tally.new += len(outcome.new)
            self.tally.extended += len(outcome.extended)
            self.tally.known += len(outcome.known)

    def _store_spans(self) -> Iterator[Unread]:
        if not self._spans:
            return
        outcome, lines = self._intake.take_spans(self._spans), self._lines
        self._spans, self._lines = [], {}
        self._note_stored(outcome)
        self._found += len(outcome.new) + len(outcome.extended) + len(outcome.known)
        self.tally.new += self._uncounted(outcome.new)
        self.tally.extended += self._uncounted(outcome.extended)
        self.tally.known += self._uncounted(outcome.known)
        for refusal in outcome.refusals:
            place = f"Trace {refusal.trace_id}: " if refusal.trace_id else ""
            yield Unread(lines.get(refusal.trace_id), place + refusal.reason)

    def _uncounted(self, ids: list[str]) -> int:
        fresh = [name for name in ids if name not in self._counted]
        self._counted.update(dict.fromkeys(fresh))
        for name in list(itertools.islice(self._counted, max(0, len(self._counted) - _REMEMBERED))):
            del self._counted[name]
        return len(fresh)
