"""Runs the rules over a store. It belongs outside the traced process.

Findings are derived data. They are kept in the profile of the rules, prices and masks that made them, and are made
again only when the conversation or its mutes change.
"""

from collections.abc import Callable, Iterator, Sequence

from calltape.tracer.cost.conversation_ledger import ledgers
from calltape.tracer.cost.prices import Prices
from calltape.tracer.errors import DamageError, UnknownIdError
from calltape.tracer.model import Conversation, Recording
from calltape.tracer.reader.conversation import read
from calltape.tracer.redaction.masking import project_redactor
from calltape.tracer.reports.profile_name import profile_name
from calltape.tracer.reports.retrieval import masked_recordings
from calltape.tracer.store import findings_index, loader, mute_list, profiles
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.database import Store, in_chunks
from calltape.tracer.store.findings_index import Diagnosed, Stale
from calltape.tracer.store.location import Database
from calltape.tracer.symptoms.engine import Rules

_BATCH = 200

Progress = Callable[[int, int], object]  # called with how many are done, of how many


class Diagnoser:
    """The project's rules, prices and masks, read once, and a store to apply them to."""

    def __init__(self, store: Store) -> None:
        self.store, self.rules, self.prices = store, Rules.load(), Prices.load()
        self.redactor = project_redactor()
        self.version = profile_name(self.rules, self.prices, self.redactor.version)

    def use_profile(self) -> int:
        """Makes the store's queries show the findings of these settings. Each method that writes findings does so."""
        return profiles.use(self.store, self.version)

    def backlog(self) -> int:
        return profiles.backlog_size(self.store, self.use_profile())

    def refresh(self, *, limit: int | None = None, progress: Progress | None = None) -> int:
        """Diagnoses the waiting conversations, newest first, and counts them. It ends even while more are written."""
        total = self.backlog() if limit is None else limit
        done, last = 0, None
        while done < total and (
            batch := findings_index.stale(self.store, self.use_profile(), min(_BATCH, total - done), last)
        ):
            self._save(batch)
            done, last = done + len(batch), batch[-1]
            if progress:
                progress(done, total)
        if done > _BATCH:
            findings_index.update_statistics(self.store)
        if done:
            profiles.retire_unused(self.store)
        return done

    def refresh_these(self, ids: Sequence[str]) -> None:
        for chunk in in_chunks(ids):
            if batch := findings_index.stale_among(self.store, self.use_profile(), chunk):
                self._save(batch)

    def conversation(self, prefix: str) -> Conversation:
        """Loads a conversation with its findings, muted ones marked. Raises UnknownIdError or DamageError."""
        for _, found in self._diagnosed([loader.resolve(self.store, prefix)]):
            if isinstance(found, DamageError):
                raise found
            return found
        raise UnknownIdError(f"Conversation {prefix} has just been deleted.")

    def conversations(self, ids: Sequence[str]) -> Iterator[Conversation]:
        """Loads many conversations with their findings, in bounded memory. Damaged ones are passed over."""
        return (found for _, found in self._diagnosed(ids) if isinstance(found, Conversation))

    def _diagnosed(self, ids: Sequence[str]) -> Iterator[tuple[str, Conversation | DamageError]]:
        for chunk in in_chunks(ids):
            mutes = mute_list.read(self.store, chunk)
            for name, found in masked_recordings(self.store, chunk, self.redactor):
                yield name, found if isinstance(found, DamageError) else self._diagnose(found, mutes)

    def _diagnose(self, recording: Recording, mutes: mute_list.Mutes) -> Conversation | DamageError:
        try:
            conversation = read(recording)
        except Exception as error:  # whatever was recorded, it spoils only its own row
            return DamageError(f"Conversation {recording.id} cannot be read: {error!r}")
        conversation.findings = self.rules.diagnose(conversation)
        for finding in conversation.findings:
            finding.muted = mutes.covers(recording.id, finding)
        return conversation

    def _save(self, batch: list[Stale]) -> None:
        by_id = {stale.id: stale for stale in batch}
        results = (
            Diagnosed(by_id[name], Conversation(Recording(name), []), damage=str(found))
            if isinstance(found, DamageError)
            else Diagnosed(by_id[name], found, ledgers(found, self.prices))
            for name, found in self._diagnosed(list(by_id))
        )
        findings_index.save(self.store, self.store.profile, results)


def open_diagnosed(db: Database = None, *, missing_ok: bool = False, progress: Progress | None = None) -> Store:
    """`open_store`, with every conversation diagnosed. Close it, or use it in a `with`."""
    store = open_store(db, missing_ok=missing_ok)
    try:
        Diagnoser(store).refresh(progress=progress)
    except BaseException:
        store.close()
        raise
    return store
