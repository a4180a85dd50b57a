"""Looks for what keeps a store from showing faults: damage, and spans that came without their messages."""

from collections.abc import Iterator

from sqlalchemy import Connection, select

from calltape.tracer.errors import DamageError
from calltape.tracer.model import Recording
from calltape.tracer.store import loader, queries
from calltape.tracer.store.database import Store, absent
from calltape.tracer.store.tables import blobs, links

_AT_ONCE = 500  # blobs
_NEWEST = 20  # conversations: enough to tell how the spans are coming now


def blind_spot(store: Store, where: queries.Filter) -> str:
    """Warns of recent spans that have no messages. Instrumentations leave them out by default, which looks healthy."""
    newest = list(queries.summaries(store, queries.ids(store, where, limit=_NEWEST)))
    wordless = [each.id for each in newest if each.source == "otlp" and each.status and not each.question]
    found = (recording for _, recording in loader.recordings(store, wordless))
    if not (blind := sum(isinstance(each, Recording) and bool(each.scope.incomplete) for each in found)):
        return ""
    return (
        f"Spans without messages: {blind} of the newest {len(newest)}. Only errors can be found in such conversations. "
        "Turn content on in the instrumentation, as with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only."
    )


def faults(store: Store) -> Iterator[str]:
    """Reads the whole store, and describes each kind of damage in it."""
    with store.reading() as connection:
        if store.is_sqlite:
            verdicts = connection.exec_driver_sql("PRAGMA integrity_check(3)").scalars().all()
            yield from (f"SQLite reports: {verdict}" for verdict in verdicts if verdict != "ok")
        if lacking := len(_lacking_messages(connection)):
            yield f"Messages are missing from {lacking:,} of its conversations."
    damaged = [name for name, found in loader.recordings(store, queries.ids(store)) if isinstance(found, DamageError)]
    if damaged:
        yield f"{len(damaged):,} cannot be read, such as {damaged[0]}. `calltape delete ID` removes one."


def _lacking_messages(connection: Connection) -> set[str]:
    """The conversations that link to a blob which is not there."""
    following = select(links.c.blob).distinct().order_by(links.c.blob).limit(_AT_ONCE)
    found, names = set[str](), [b""]
    while names := list(connection.scalars(following.where(links.c.blob > names[-1]))):
        if gone := absent(connection, blobs.c.hash, names):
            found.update(connection.scalars(select(links.c.conversation_id).where(links.c.blob.in_(gone))))
    return found
