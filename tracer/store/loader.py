"""Reads recordings back."""

import functools
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import select

from calltape.tracer.errors import DamageError, UnknownIdError
from calltape.tracer.hints import hint
from calltape.tracer.model import Recording, Scope
from calltape.tracer.store.compression import decompress
from calltape.tracer.store.database import Store, in_chunks
from calltape.tracer.store.decode import Span, unpack
from calltape.tracer.store.tables import blobs, conversations, links, spans

_AT_ONCE = 20  # conversations whose rows are held in memory together


class Revision(NamedTuple):
    """Each write to a conversation adds one to the number. The time tells apart one that was deleted and made again."""

    number: int
    written_at: int


def revisions(store: Store, ids: Sequence[str]) -> dict[str, Revision]:
    """Gives each conversation's revision, and leaves out the ids that are not in the store."""
    if not ids:
        return {}
    with store.reading() as connection:
        query = select(conversations.c.id, conversations.c.revision, conversations.c.updated_at)
        rows = (
            row for chunk in in_chunks(ids) for row in connection.execute(query.where(conversations.c.id.in_(chunk)))
        )
        return {name: Revision(number, written_at) for name, number, written_at in rows}


def resolve(store: Store, prefix: str) -> str:
    """The id of the one conversation whose id starts so."""
    start = prefix.strip().lower()
    found: Sequence[str] = []
    if re.fullmatch("[0-9a-f]{1,32}", start):
        matching = conversations.c.id.between(start.ljust(32, "0"), start.ljust(32, "f"))
        with store.reading() as connection:
            found = connection.scalars(select(conversations.c.id).where(matching).order_by("id").limit(3)).all()
    if not found:
        raise UnknownIdError(f"No conversation in {store.location} has the id {prefix!r}. " + hint("ids"))
    if len(found) > 1:
        raise UnknownIdError(f"Several ids start with {prefix!r}, such as {', '.join(found)}. Give more characters.")
    return found[0]


def scopes(store: Store) -> Iterator[tuple[str, Scope]]:
    """Each conversation's id and scope, as stored. One whose scope cannot be read is passed over."""
    with store.reading() as connection:
        for name, data in connection.execute(
            select(spans.c.conversation_id, spans.c.data).where(spans.c.kind == "scope")
        ):
            with suppress(ValueError, TypeError, zlib.error):
                yield name, unpack(name, [Span(0, 0, "scope", "scope", decompress(data))], {}, {}).scope


def recording(store: Store, prefix: str) -> Recording:
    """Loads the recording whose id starts so. Raises UnknownIdError or DamageError."""
    conversation_id = resolve(store, prefix)
    for _, found in recordings(store, [conversation_id]):
        if isinstance(found, DamageError):
            raise found
        return found
    raise UnknownIdError(f"Conversation {conversation_id} has just been deleted.")


def recordings(store: Store, ids: Sequence[str]) -> Iterator[tuple[str, Recording | DamageError]]:
    """Yields recordings in the given order, in bounded memory. A damaged one gives its error, a deleted one nothing."""
    for start in range(0, len(ids), _AT_ONCE):
        yield from _load(store, ids[start : start + _AT_ONCE])


def _load(store: Store, ids: Sequence[str]) -> Iterator[tuple[str, Recording | DamageError]]:
    parts: defaultdict[str, list[Span]] = defaultdict(list)
    chains: defaultdict[str, dict[bytes, tuple[bytes, bytes]]] = defaultdict(dict)
    content: dict[bytes, bytes] = {}
    with store.reading() as connection:
        present = set(connection.scalars(select(conversations.c.id).where(conversations.c.id.in_(ids))))
        columns = [spans.c[name] for name in ("conversation_id", *Span._fields)]
        for owner, *fields in connection.execute(select(*columns).where(spans.c.conversation_id.in_(ids))):
            parts[owner].append(Span._make(fields))
        for owner, name, parent, blob in connection.execute(select(links).where(links.c.conversation_id.in_(ids))):
            chains[owner][name] = parent, blob
        for names in in_chunks(list({blob for chain in chains.values() for _, blob in chain.values()})):
            content.update(
                (row.hash, row.data) for row in connection.execute(select(blobs).where(blobs.c.hash.in_(names)))
            )
    unpacked = functools.lru_cache(maxsize=256)(lambda name: decompress(content[name]))  # conversations share blobs
    for owner in filter(present.__contains__, ids):
        try:
            if not parts[owner]:
                raise ValueError("its spans are missing")
            used = {blob for _, blob in chains[owner].values()} & content.keys()
            plain = [span._replace(data=decompress(span.data)) for span in parts[owner]]
            yield owner, unpack(owner, plain, chains[owner], {name: unpacked(name) for name in used})
        except (ValueError, TypeError, zlib.error) as error:
            yield owner, DamageError(f"Conversation {owner} is damaged and cannot be read: {error}")
