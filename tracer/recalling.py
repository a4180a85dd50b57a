"""What a store holds of the conversations that spans are joining.

Loading a long conversation for each of its many batches would be quadratic. So one that comes a second time is
remembered, for as long as the store's revision of it shows that nobody else has written to it.
"""

from collections.abc import Sequence

from calltape.tracer.errors import DamageError
from calltape.tracer.formats.spans.traces import Stored
from calltape.tracer.model import Recording
from calltape.tracer.store import loading
from calltape.tracer.store.database import Store

_MOST_BYTES = 32 * 2**20  # but the latest is kept, whatever its size


class Recall:
    """Not safe across threads. What `stored` gives out is forgotten, unless `written` follows."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lent: dict[str, tuple[loading.Revision, Stored]] = {}
        self._kept: dict[str, tuple[loading.Revision, Stored]] = {}  # the one that has waited longest comes first
        self._size = 0

    def stored(self, ids: Sequence[str]) -> dict[str, Stored | DamageError]:
        """Of those that are in the store."""
        revisions = loading.revisions(self._store, ids)  # first, so that a write during the load makes it stale
        found: dict[str, Stored | DamageError] = {}
        for name in self._kept.keys() & ids:
            revision, stored = self._take(name)
            if revision == revisions.get(name):
                found[name] = stored
        for name, recording in loading.recordings(self._store, [name for name in revisions if name not in found]):
            found[name] = recording if isinstance(recording, DamageError) else Stored.of(recording)
        self._lent = {name: (revisions[name], each) for name, each in found.items() if isinstance(each, Stored)}
        return found

    def written(self, partials: Sequence[Recording], unchanged: Sequence[str]) -> None:
        """After one transaction has stored the partial recordings."""
        lent, self._lent = self._lent, {}
        for name in lent.keys() & unchanged:
            self._keep(name, *lent[name])
        grown = [partial for partial in partials if partial.id in lent]
        revisions = loading.revisions(self._store, [partial.id for partial in grown])
        for partial in grown:
            (before, stored), now = lent[partial.id], revisions.get(partial.id)
            if now and now.number == before.number + 1 and stored.extend(partial):
                self._keep(partial.id, now, stored)
        while len(self._kept) > 1 and self._size > _MOST_BYTES:
            self._take(next(iter(self._kept)))

    def _keep(self, name: str, revision: loading.Revision, stored: Stored) -> None:
        self._kept[name] = revision, stored
        self._size += stored.size

    def _take(self, name: str) -> tuple[loading.Revision, Stored]:
        self._size -= self._kept[name][1].size
        return self._kept.pop(name)
