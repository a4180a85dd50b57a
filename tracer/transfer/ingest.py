"""The one way into a store for what calltape did not record itself: checked, redacted, and only ever added.

A whole recording adds to a stored one only what that lacks; see `fuller_copy`. Spans join only a conversation that
was made of spans. So nothing that comes over the network can change or extend one that a program recorded and signed.
"""

import itertools
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from calltape.tracer.errors import DamageError, InputError
from calltape.tracer.files import validate
from calltape.tracer.files.fuller_copy import extension, replacement
from calltape.tracer.model import Recording, Scope
from calltape.tracer.otel import assemble
from calltape.tracer.otel import semconv as names
from calltape.tracer.otel.span import Span
from calltape.tracer.redaction.masking import masked, masked_scope, project_redactor
from calltape.tracer.store import loader, mute_list, queries, writer
from calltape.tracer.store.database import Store
from calltape.tracer.store.encode import packets_of
from calltape.tracer.store.packet import Packet, loss_packet
from calltape.tracer.store.tables import storable
from calltape.tracer.transfer import grown_logs
from calltape.tracer.transfer.detect_format import StoreNotes, Whole, whole_in
from calltape.tracer.transfer.trace_cache import Recall, Recent

_WAITING_BYTES, _SCOPE_BYTES = 8 * 2**20, 500
_AHEAD = 24 * 3600 * 10**9  # nanoseconds: more than receivers' clocks differ


@dataclass(frozen=True, slots=True)
class Refusal:
    trace_id: str
    spans: int
    reason: str


@dataclass(slots=True)
class Outcome:
    """What a batch did, by conversation id."""

    new: list[str] = field(default_factory=list)
    extended: list[str] = field(default_factory=list)
    known: list[str] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)


def check(whole: Whole) -> None:
    """Raises InputError for one that must not be given to `Intake.take`."""
    validate.check(whole.recording)
    validate.check_time("stored_at", whole.notes.stored_at if whole.notes else None)


class Intake:
    """Stores recordings and spans. After a StoreError the same may be given again. Not safe across threads."""

    def __init__(self, store: Store, *, trusted: bool = False) -> None:
        """`trusted` is for files that the user has named, which may complete any conversation."""
        self.store, self._trusted = store, trusted
        self._redactor = project_redactor()
        self._waiting = Recent[Scope](_WAITING_BYTES)  # roots of traces that have shown no model call yet
        self._recall = Recall(store)

    def take(self, wholes: Sequence[Whole]) -> Outcome:
        """Stores checked recordings. Of several that tell one conversation, the longest is kept, once."""
        wholes, repeated = grown_logs.longest(self.store, wholes, self._redactor)
        outcome, copies = Outcome(known=repeated), defaultdict[str, list[Whole]](list)
        for whole in wholes:
            if (same := copies[whole.recording.id]) and same[-1].recording == whole.recording:
                outcome.known.append(whole.recording.id)
            else:
                same.append(whole)
        for turn in itertools.zip_longest(*copies.values()):
            self._take_distinct(list(filter(None, turn)), outcome)
        return outcome

    def _take_distinct(self, wholes: list[Whole], outcome: Outcome) -> None:
        by_id = {whole.recording.id: whole for whole in wholes}
        for name, stored in loader.recordings(self.store, list(loader.revisions(self.store, list(by_id)))):
            extended = self._extend(by_id.pop(name), stored)
            (outcome.extended if extended else outcome.known).append(name)
        notes = {name: whole.notes for name, whole in by_id.items() if whole.notes}
        writer.add(
            self.store,
            [whole.recording for whole in by_id.values()],
            {name: note.stored_at for name, note in notes.items() if note.stored_at},
            {name: whole.prefixes for name, whole in by_id.items() if whole.prefixes},
        )
        outcome.new += by_id
        # What is muted in a conversation that was here already is for this store's users to say.
        for name, note in notes.items():
            for key in note.muted:
                mute_list.set_finding(self.store, name, key)

    def _extend(self, whole: Whole, stored: Recording | DamageError) -> bool:
        if isinstance(stored, DamageError):
            return False
        copy = whole.recording
        if change := replacement(stored, copy) if whole.continues else extension(stored, copy, trusted=self._trusted):
            writer.extend(self.store, change, {stored.id: whole.prefixes} if stored.scope.source == "import" else {})
        return change is not None

    def take_notes(self, notes: StoreNotes) -> int:
        """Counts the problems that were not muted before. A count of losses is raised, never added to."""
        had = queries.losses(self.store)
        lacking = {reason: count - had.get(storable(reason), 0) for reason, count in notes.losses.items()}
        writer.write(self.store, [loss_packet(uuid.uuid4().hex, reason, n) for reason, n in lacking.items() if n > 0])
        return sum(mute_list.set_problem(self.store, *problem) for problem in notes.muted_problems if problem[0])

    def take_spans(self, spans: Sequence[Span]) -> Outcome:
        """Once this returns, every model call and tool run that was not refused is in the store."""
        outcome = Outcome()
        if nameless := sum(not (span.trace_id and span.id) for span in spans):
            outcome.refusals.append(Refusal("", nameless, "A span has no trace id or no span id."))
        spans = [span for span in spans if span.trace_id and span.id and not span.attributes.get(names.IN_TAPE)]
        if any(span.recorder == "calltape" for span in spans):
            writer.take_in_journals(self.store)  # a program may forward to its own store, and its recording wins
        self._take_tapes([span for span in spans if names.TAPE in span.attributes], outcome)
        found = _gathered([span for span in spans if names.TAPE not in span.attributes], outcome)
        stored = self._recall.stored([trace.id for trace in found])
        sizes, partials = Counter(span.trace_id for span in spans), []
        for trace in found:
            try:
                if partial := self._news(trace, stored.get(trace.id), outcome):
                    partials.append(partial)
            except InputError as error:
                outcome.refusals.append(Refusal(trace.id, sizes[trace.id] or len(trace.calls), str(error)))
        writer.write(self.store, [packet for partial in partials for packet in _packets(partial)])
        self._recall.written(partials, outcome.known)
        for partial in partials:
            self._waiting.pop(partial.id)
        return outcome

    def _take_tapes(self, roots: list[Span], outcome: Outcome) -> None:
        wholes = []
        for root in roots:
            try:
                check(whole := whole_in(root.value(names.TAPE)))
                wholes.append(whole)
            except InputError as error:
                outcome.refusals.append(Refusal(root.trace_id, 1, f"{names.TAPE}: {error}"))
        taken = self.take(wholes)
        outcome.new += taken.new
        outcome.extended += taken.extended
        outcome.known += taken.known

    def _news(
        self, trace: assemble.Trace, stored: assemble.Stored | DamageError | None, outcome: Outcome
    ) -> Recording | None:
        if isinstance(stored, DamageError):
            raise InputError(str(stored))
        if stored and (stored.scope.source != "otlp" or stored.scope.entry):
            outcome.known.append(trace.id)
            return None
        trace.scope = masked_scope(trace.scope, self._redactor)  # as the stored one is, which it is compared with
        if waiting := self._waiting.get(trace.id):
            trace.scope = assemble.joined_scope(waiting, trace.scope)
        if not (stored or trace.calls or trace.runs):
            # Most such traces have nothing to do with a model. The rest sent their root ahead of their calls.
            if trace.scope.name:
                self._waiting.put(trace.id, trace.scope, _SCOPE_BYTES + len(repr(trace.scope)))
            return None
        try:
            if partial := assemble.news(trace, stored):
                validate.check(partial)
        except RecursionError:
            raise InputError(validate.TOO_DEEP) from None
        (outcome.known if not partial else outcome.extended if stored else outcome.new).append(trace.id)
        return partial and masked(partial, self._redactor)


def _packets(partial: Recording) -> Iterator[Packet]:
    """Two receivers may each write a trace's scope before seeing the other's. One that has seen the root must win."""
    for packet in packets_of(partial, whole=False):
        if packet.kind == "scope" and partial.scope.started_at:
            packet.version += _AHEAD * (1 + partial.scope.explicit)
        yield packet


def _gathered(spans: list[Span], outcome: Outcome) -> list[assemble.Trace]:
    """Gathers spans into traces. One that cannot be read does not stop the others."""
    try:
        return assemble.gather(spans)
    except RecursionError:
        readable = []
        for span in spans:
            try:
                assemble.gather([span, span])  # two, so that they are compared as well
                readable.append(span)
            except RecursionError:
                outcome.refusals.append(Refusal(span.trace_id, 1, validate.TOO_DEEP))
        return assemble.gather(readable)
