"""Streams chosen conversations, with their findings, to a command that reads each of them once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from calltape.cli import console
from calltape.tracer.model import Conversation
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import loader, queries
from calltape.tracer.store.database import Store


@contextmanager
def chosen_conversations(
    store: Store, where: queries.Filter, prefixes: Sequence[str] = ()
) -> Iterator[Iterator[Conversation]]:
    """Yields the chosen conversations, newest first, and shows a progress bar."""
    with console.progress() as bar:
        diagnoser = Diagnoser(store)
        if where.needs_diagnosis:
            diagnoser.refresh()
        ids = queries.ids(store, where)
        if named := {loader.resolve(store, prefix) for prefix in prefixes}:
            ids = [name for name in ids if name in named]
        yield iter(bar.track(diagnoser.conversations(ids), len(ids), description="Reading"))
