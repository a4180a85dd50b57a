"""The one way out of a store for recordings that are shown, diagnosed or exported: each is masked by today's rules.

A rule may be newer than a recording. Summaries, findings and search text are derived from what comes out here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from calltape.tracer.errors import DamageError
from calltape.tracer.model import Recording
from calltape.tracer.redaction.masking import masked
from calltape.tracer.redaction.redactor import Redactor
from calltape.tracer.store import loader
from calltape.tracer.store.database import Store
from calltape.tracer.store.queries import Filter


def masked_recordings(
    store: Store, ids: Sequence[str], redactor: Redactor
) -> Iterator[tuple[str, Recording | DamageError]]:
    """Yields recordings as `loader.recordings` does, but masked by today's rules."""
    for name, found in loader.recordings(store, ids):
        try:
            outcome = found if isinstance(found, DamageError) else masked(found, redactor)
        except Exception as error:  # its text is left out, as it may quote what was to be masked
            outcome = DamageError(f"Conversation {name} cannot be masked, and so is not shown: {type(error).__name__}")
        yield name, outcome


def as_shown(where: Filter, redactor: Redactor) -> Filter:
    """Lets a session or a tag be given as it was before a rule masked it. The store finds a user by either name."""
    return replace(where, session=redactor.text(where.session), tag=redactor.text(where.tag))
