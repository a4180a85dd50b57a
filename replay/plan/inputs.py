"""Gives a replay its conversation, diagnosed by today's rules: from a store, a tape, or memory."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from calltape.replay.plan.tape_matcher import user_texts
from calltape.tracer.errors import InputError
from calltape.tracer.files import tape
from calltape.tracer.model import Conversation, Json, Recording
from calltape.tracer.reader.conversation import read
from calltape.tracer.reader.notebook import Displayed
from calltape.tracer.store.location import Database
from calltape.tracer.symptoms.engine import Rules

if TYPE_CHECKING:
    from calltape.tracer.reports.diagnosis import Diagnoser

Source = Conversation | Recording | str | os.PathLike[str]
_LARGEST_TAPE = 512 * 2**20


@dataclass(repr=False)
class Loaded(Displayed):
    """A conversation with what a replay needs besides."""

    # It shows the masks of rules that are newer than its recording. A replay runs on the recording as it is stored.
    as_stored: Recording = field(kw_only=True, repr=False)
    examples: dict[str, Json] = field(kw_only=True, repr=False)  # by tool, what its results look like


def load(id: str, db: Database = None) -> Conversation:
    """Loads a stored conversation, by its id or the start of it."""
    from calltape.tracer.reports.diagnosis import Diagnoser
    from calltape.tracer.store.connect import open_store

    with open_store(db) as store:
        return from_store(Diagnoser(store), id)


def from_store(diagnoser: "Diagnoser", prefix: str) -> Conversation:
    """Loads a conversation that is masked by today's rules, and whose verdict no new rule can change."""
    from calltape.replay.plan.examples import examples_for
    from calltape.tracer.store import loader

    shown = diagnoser.conversation(prefix)
    stored, examples = loader.recording(diagnoser.store, shown.id), examples_for(diagnoser, shown)
    return Loaded(shown.recording, shown.rounds, shown.tail, shown.findings, as_stored=stored, examples=examples)


def diagnosed(source: Source, rules: Rules, muted: Iterable[str] = ()) -> Loaded:
    """Diagnoses a copy of the source. Its muted findings stay muted, and those with the keys in `muted` join them."""
    keys, examples = set(muted), dict(source.examples) if isinstance(source, Loaded) else {}
    if isinstance(source, Conversation):
        keys.update(finding.key for finding in source.findings if finding.muted)
        source = source.as_stored if isinstance(source, Loaded) else source.recording
    recording = source if isinstance(source, Recording) else _read_tape(Path(source))
    plain = read(recording)
    conversation = Loaded(recording, plain.rounds, plain.tail, as_stored=recording, examples=examples)
    conversation.findings = rules.diagnose(conversation)
    for finding in conversation.findings:
        finding.muted = finding.key in keys
    return conversation


def _read_tape(path: Path) -> Recording:
    try:
        if path.stat().st_size > _LARGEST_TAPE:
            raise InputError(f"It is larger than {_LARGEST_TAPE // 2**20} MB, the limit for a tape.")
        return tape.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"The tape {path} cannot be read: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def turns_of(conversation: Conversation, *, with_earlier: bool) -> list[str]:
    """What the user said, in order. Text that comes with a tool's result is from the program, and is left out."""
    turns = user_texts(conversation.steps[0].messages) if with_earlier else [conversation.opening]
    for step in conversation.steps[1:]:
        if step.follows and not step.resends and not any(message.results for message in step.new_messages):
            turns += user_texts(step.new_messages)[-1:]
    return turns
