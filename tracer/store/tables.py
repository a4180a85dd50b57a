"""The tables, as the latest migration leaves them.

`blobs`, `links` and `spans` hold the recordings (see `packing`). `mutes` and `losses` hold notes. All else is derived
by diagnosis, and can be made again. Keys are trace ids and hashes, never counters, and every row that belongs to a
conversation carries its id. Payloads are bytes, because PostgreSQL refuses NUL in text and SQLite lone surrogates.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    TypeDecorator,
)

ANY = ""  # in a column of `marks` or `tallies`: whatever the value
FAULTY = "*"  # as a symptom: any finding at all
ALL_DAYS = -1
DAY = 86_400 * 10**9
_LONGEST_NAME = 100  # characters: PostgreSQL limits the size of an index's row


def storable(text: str) -> str:
    return text.replace("\0", "\ufffd").encode("utf-8", "replace").decode()


def storable_name(text: str) -> str:
    return storable(text[:_LONGEST_NAME])


class _Words(TypeDecorator[str]):
    """Recorded text for showing and searching. The exact text is in the recording."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and storable(value)


def _columns(kind: Any, *names: str, default: str | None = None) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, server_default=default) for name in names]


metadata = MetaData()

blobs = Table("blobs", metadata, *_columns(LargeBinary, "hash", "data"), PrimaryKeyConstraint("hash"))

links = Table(
    "links",
    metadata,
    *_columns(Text, "conversation_id"),
    *_columns(LargeBinary, "hash", "parent", "blob"),
    PrimaryKeyConstraint("conversation_id", "hash"),
    Index("links_by_blob", "blob"),
    sqlite_with_rowid=False,
)

spans = Table(
    "spans",
    metadata,
    *_columns(Text, "conversation_id", "kind", "id"),
    *_columns(BigInteger, "version", "position", "started_at"),
    *_columns(LargeBinary, "data"),
    PrimaryKeyConstraint("conversation_id", "kind", "id"),
)

SORTS = ("started_at", "round_count", "tokens", "cost", "duration", "finding_count")

conversations = Table(
    "conversations",
    metadata,
    *_columns(Text, "id"),
    # The writer sets these. It empties `rules`, the version of the rules that made the rest of the row.
    *_columns(BigInteger, "started_at", "updated_at", "revision"),
    *_columns(Text, "rules", default=""),
    *_columns(_Words, "name", "question", "source", "model", "user_id", "session_id", "parent_id", default=""),
    *_columns(_Words, "status", "damage", default=""),
    *_columns(BigInteger, "round_count", "call_count", "finding_count", "tokens", default="0"),
    *_columns(BigInteger, "input_tokens", "output_tokens", "cached_tokens", default="0"),
    # -1 where unknown, so that both engines sort them alike from an index.
    *_columns(BigInteger, "duration", default="-1"),
    *_columns(Double, "cost", default="-1"),
    PrimaryKeyConstraint("id"),
    Index("conversations_by_rules", "rules", "started_at"),
    Index("conversations_by_parent", "parent_id"),
    *(Index(f"conversations_by_{name}", name, "id") for name in SORTS),
)

texts = Table(
    "texts",
    metadata,
    *_columns(Text, "conversation_id"),
    *_columns(_Words, "text"),
    PrimaryKeyConstraint("conversation_id"),
)

tags = Table(
    "tags",
    metadata,
    *_columns(Text, "conversation_id"),
    *_columns(_Words, "tag"),
    PrimaryKeyConstraint("conversation_id", "tag"),
    Index("tags_by_tag", "tag"),
    sqlite_with_rowid=False,
)

findings = Table(
    "findings",
    metadata,
    *_columns(Text, "conversation_id"),
    *_columns(Integer, "position"),
    *_columns(_Words, "symptom", "tool", "cause"),
    *_columns(Boolean, "muted"),
    *_columns(LargeBinary, "data"),
    PrimaryKeyConstraint("conversation_id", "position"),
)

FACETS = ("tool", "symptom", "cause", "version")
MEASURES = ("conversations", "certain", "findings", "roots", "calls", "errors", "timed_runs", "run_microseconds")

# What one conversation adds to the counts; see `counting`.
marks = Table(
    "marks",
    metadata,
    *_columns(Text, "conversation_id"),
    *_columns(_Words, *FACETS, "model"),
    *_columns(BigInteger, "started_at", *MEASURES),
    PrimaryKeyConstraint("conversation_id", "tool", "symptom", "cause"),
    Index("marks_by_facet", "tool", "symptom", "cause", "started_at"),
    sqlite_with_rowid=False,
)

# The sums of `marks` by UTC day and over all days, so that reports do not slow down as the store grows.
tallies = Table(
    "tallies",
    metadata,
    *_columns(_Words, "tag"),
    *_columns(BigInteger, "day"),
    *_columns(_Words, *FACETS, "model"),
    *_columns(BigInteger, *MEASURES, "first_at", "last_at"),
    PrimaryKeyConstraint("tag", "day", *FACETS, "model"),
    Index("tallies_by_tool", "tag", "tool", "cause", "day"),
    sqlite_with_rowid=False,
)

mutes = Table(
    "mutes",
    metadata,
    *_columns(Text, "conversation_id", "key"),  # one finding; or both empty, and the rest name a problem
    *_columns(_Words, "symptom", "tool", "cause"),
    PrimaryKeyConstraint("conversation_id", "key", "symptom", "tool", "cause"),
)

losses = Table(
    "losses",
    metadata,
    *_columns(Text, "id"),
    *_columns(_Words, "reason"),
    *_columns(BigInteger, "at", "amount"),
    PrimaryKeyConstraint("id"),
)
