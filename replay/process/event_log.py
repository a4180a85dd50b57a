"""Logs what the child process did: the player's notes, and the parts that the recorder would have journalled.

Notes are appended in one write with the parts that have changed since the last. So those of threads and forks stay
whole, and they outlive a process that is killed. A request is written as what it adds to the one before it.
"""

import json
import marshal
import operator
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec

from calltape.replay.process.job import Event, Folder, fields_of, marshalled
from calltape.tracer.hints import Hinted, parts_of
from calltape.tracer.model import Action, Exchange, Json, Scope, ToolRun
from calltape.tracer.store.encode import Part
from calltape.tracer.store.outbox import Outbox

_KINDS = {kind.__name__: kind for kind in (Scope, Exchange, ToolRun, Action)}
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_MESSAGES = ("reason", "broke_off")  # the fields of an event that may have hints, and so are written as their parts
_LENGTH_BYTES = 8
_SAME = -1  # in place of the number of items that a request's member keeps


class Transcript(Outbox):
    """Writes the log in the child process, where it takes the place of the recorder's journal."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder.location, deliver=False)
        self._path, self._process = str(folder.transcript), os.getpid()
        self._writing = threading.RLock()
        self._changed: dict[tuple[str, str, str], Part] = {}  # by conversation, kind and id
        self._notes: list[tuple[Json, Json]] = []  # each with its request, if any
        self._latest = Exchange("")
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._write, after_in_child=self._in_fork)

    def _in_fork(self) -> None:
        self._writing, self._notes, self._changed = threading.RLock(), [], {}

    def put(self, conversation_id: str, part: Part, request: object = None) -> None:
        with self._writing:
            self._changed[conversation_id, type(part).__name__, getattr(part, "id", "")] = part
            if os.getpid() != self._process:  # a forked worker ends without a note
                self._write()

    def note(self, note: Event, asked: Exchange | None = None) -> None:
        """Logs an event, with its request if any. A run's event waits for the next write, as the run has not ended."""
        with self._writing:
            fields = fields_of(note) if note.error else vars(note)
            fields = fields | {name: parts_of(fields[name]) for name in _MESSAGES}
            self._notes.append((fields, asked and _growth(self._latest, asked)))
            self._latest = asked or self._latest
            if note.kind != "run" or os.getpid() != self._process:
                self._write()

    def _write(self) -> None:
        with self._writing:
            notes, changed, self._notes, self._changed = self._notes, self._changed, [], {}
            try:
                # An exchange's own request is a guard's copy, which is not masked.
                parts: Json = [(key, fields_of(part) | {"request": {}}) for key, part in changed.items()]
                _append(self._path, marshalled((notes, parts)))
            except BaseException:
                self._notes, self._changed = notes + self._notes, changed | self._changed
                raise


def _append(path: str, data: bytes) -> None:
    """Appends one record. The file is not kept open, as the user's code may close descriptors that are not its own."""
    descriptor = os.open(path, _FLAGS, 0o600)
    try:
        os.write(descriptor, len(data).to_bytes(_LENGTH_BYTES) + data)
    finally:
        os.close(descriptor)


def _growth(before: Exchange, asked: Exchange) -> Json:
    """For each member, how many items it keeps of the earlier request's, and the rest. The two share their objects."""
    members: dict[str, tuple[int, Json]] = {}
    for key, value in asked.request.items():
        old = before.request.get(key)
        if value is old and old is not None:
            members[key] = _SAME, None
        elif type(old) is type(value) is list and len(old) <= len(value) and all(map(operator.is_, old, value)):
            members[key] = len(old), value[len(old) :]
        else:
            members[key] = 0, value
    return before.id, members


def _grown(before: dict[str, Json], members: dict[str, Json]) -> dict[str, Json]:
    return {
        key: before[key] if kept == _SAME else before[key] + rest if kept else rest
        for key, (kept, rest) in members.items()
    }


@dataclass
class Events:
    """What the parent reads from the log. Each part is in its last state."""

    notes: list[Event] = field(default_factory=list)
    scopes: dict[str, Scope] = field(default_factory=dict)  # by conversation, in the order of their starts
    exchanges: dict[str, Exchange] = field(default_factory=dict)  # by id; those with a note have their requests
    runs: dict[str, ToolRun] = field(default_factory=dict)
    actions: list[tuple[str, Action]] = field(default_factory=list)  # with their conversations


def events_in(folder: Folder) -> Events:
    events, requests = Events(), dict[str, dict[str, Json]]()
    latest: dict[tuple[str, str, str], dict[str, Json]] = {}
    for notes, parts in _records(folder):
        latest.update((tuple(key), fields) for key, fields in parts)
        for note, growth in notes:
            messages: Json = {name: Hinted(*note.pop(name)) for name in _MESSAGES}
            events.notes.append(replace(msgspec.convert(note, Event), **messages))
            if growth:
                requests[note["id"]] = _grown(requests.get(growth[0], {}), growth[1])
    for (conversation, kind, name), fields in latest.items():
        match part := msgspec.convert(fields, _KINDS[kind]):
            case Exchange():
                events.exchanges[name], part.request = part, requests.get(name, {})
            case ToolRun():
                events.runs[name] = part
            case Action():
                events.actions.append((conversation, part))
            case Scope():
                events.scopes[conversation] = part
    return events


def _records(folder: Folder) -> Iterator[Json]:
    """Yields the records, up to one that a full disk cut off. The end is then missing, so the replay is not trusted."""
    with suppress(FileNotFoundError, EOFError, ValueError, TypeError), folder.transcript.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while 0 < (length := int.from_bytes(file.read(_LENGTH_BYTES))) < size:
            record = marshal.loads(data := file.read(length))
            yield json.loads(folder.with_real_paths(json.dumps(record))) if bytes(folder.copy) in data else record
