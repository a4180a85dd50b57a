"""The tables, as the latest migration leaves them.

`blobs`, `links` and `spans` hold the recordings (see `encode`), `conversations` lists them, and `prefixes` indexes
chat logs. `mutes` and `losses` hold notes. All else is derived by diagnosis, once for each of the `profiles`, and can
be made again. Keys are trace ids and hashes, never counters, and every row of a conversation carries its id. For Citus,
no statement to a server joins `blobs` or `passages`, which conversations share, with another table.
Payloads are bytes, because PostgreSQL refuses NUL in text and SQLite lone surrogates.
"""

from typing import Any

from sqlalchemy import (
    DDL,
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
    event,
)
from sqlalchemy.schema import SchemaItem
from sqlalchemy.types import TypeEngine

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


class _Indexed(TypeDecorator[Any]):
    """A passage's words: compressed on SQLite, and a tsvector on PostgreSQL."""

    impl = LargeBinary
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        if dialect.name == "sqlite":
            return LargeBinary()
        from sqlalchemy.dialects.postgresql import TSVECTOR

        return TSVECTOR()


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

conversations = Table(
    "conversations",
    metadata,
    *_columns(Text, "id"),
    *_columns(BigInteger, "started_at", "updated_at", "revision"),
    *_columns(Text, "source", "parent_id", default=""),  # empty until its scope has come
    PrimaryKeyConstraint("id"),
    Index("conversations_by_started_at", "started_at", "id"),
    Index("conversations_by_parent", "parent_id"),
)

# The hash of an imported log at each place where it could have ended; see `log_index`.
prefixes = Table(
    "prefixes",
    metadata,
    *_columns(Boolean, "whole"),
    *_columns(LargeBinary, "hash"),
    *_columns(Text, "conversation_id"),
    PrimaryKeyConstraint("whole", "hash", "conversation_id"),
    Index("prefixes_by_conversation", "conversation_id"),
    sqlite_with_rowid=False,
)

profiles = Table(
    "profiles",
    metadata,
    *_columns(Text, "settings"),  # a hash of the rules, prices and settings
    *_columns(BigInteger, "id", "used_at"),
    PrimaryKeyConstraint("settings"),
)


def _of_profile(name: str, key: list[str], *parts: SchemaItem, narrow: bool = False) -> Table:
    """A table whose rows each belong to one conversation in one profile."""
    owner = [*_columns(Text, "conversation_id"), *_columns(BigInteger, "profile")]
    primary_key = PrimaryKeyConstraint("conversation_id", "profile", *key)
    return Table(name, metadata, *owner, *parts, primary_key, sqlite_with_rowid=not narrow)


# The conversations that a profile has yet to diagnose, or to diagnose again.
backlog = _of_profile(
    "backlog",
    [],
    *_columns(BigInteger, "started_at"),
    Index("backlog_by_started_at", "profile", "started_at", "conversation_id"),
    narrow=True,
)

SORTS = ("started_at", "round_count", "tokens", "cost", "duration", "finding_count")

summaries = _of_profile(
    "summaries",
    [],
    *_columns(_Words, "name", "question", "model", "user_id", "session_id", "status", "damage"),
    *_columns(BigInteger, "started_at", "round_count", "call_count", "finding_count", "tokens"),
    *_columns(BigInteger, "input_tokens", "output_tokens", "cached_tokens"),
    # -1 where unknown, so that both engines sort them alike from an index.
    *_columns(BigInteger, "duration"),
    *_columns(Double, "cost"),
    *(Index(f"summaries_by_{name}", "profile", name, "conversation_id") for name in SORTS),
)

labels = _of_profile(
    "labels", ["label"], *_columns(Text, "label"), Index("labels_by_label", "profile", "label"), narrow=True
)

# The full-text index; see `text_index`. `number` is a passage's row in FTS5, and is null on PostgreSQL.
passages = Table(
    "passages",
    metadata,
    *_columns(LargeBinary, "hash"),
    Column("number", BigInteger),
    *_columns(_Indexed, "words"),
    PrimaryKeyConstraint("hash"),
)
FTS = "passages_fts"
_FTS_OPTIONS = """content='', columnsize=0, tokenize="ascii tokenchars '%%+$_'\""""
for _engine, _statement in (
    ("sqlite", "CREATE INDEX passages_by_number ON passages (number)"),
    ("sqlite", f"CREATE VIRTUAL TABLE {FTS} USING fts5(words, {_FTS_OPTIONS})"),
    ("postgresql", "CREATE INDEX passages_by_words ON passages USING gin (words)"),
):
    event.listen(passages, "after_create", DDL(_statement).execute_if(dialect=_engine))  # type: ignore[no-untyped-call]

postings = _of_profile(
    "postings", ["passage"], *_columns(LargeBinary, "passage"), Index("postings_by_passage", "passage"), narrow=True
)

models = _of_profile("models", ["model"], *_columns(_Words, "model"), narrow=True)

tags = _of_profile("tags", ["tag"], *_columns(_Words, "tag"), Index("tags_by_tag", "profile", "tag"), narrow=True)

findings = _of_profile(
    "findings",
    ["position"],
    *_columns(Integer, "position"),
    *_columns(_Words, "symptom", "tool", "cause"),
    *_columns(Boolean, "muted"),
    *_columns(LargeBinary, "data"),
)

FACETS = ("tool", "symptom", "cause", "version", "model")
FLAGS = ("overall", "timed")  # it counts all the conversation's rounds; the conversation has times of its own
_COUNTS = ("conversations", "certain", "findings", "roots", "calls", "errors", "timed_runs", "run_microseconds")
MEASURES = (*_COUNTS, "involved")

# What one conversation adds to the counts; see `rollup_rows`.
marks = _of_profile(
    "marks",
    ["tool", "symptom", "cause", "model"],
    *_columns(_Words, *FACETS),
    *_columns(Boolean, *FLAGS),
    *_columns(BigInteger, "started_at", *_COUNTS),
    *_columns(BigInteger, "involved", default="0"),
    Index("marks_by_facet", "profile", "tool", "symptom", "cause", "started_at"),
    narrow=True,
)

# What one conversation cost, in all and by model; see `cost_sums`.
ledgers = _of_profile(
    "ledgers",
    ["model"],
    *_columns(BigInteger, "started_at"),
    *_columns(_Words, "model"),
    *_columns(Boolean, "overall"),
    *_columns(LargeBinary, "data"),
)

DERIVED = (summaries, labels, models, tags, findings, marks, ledgers)

# The sums of `marks` by UTC day and over all days, so that reports do not slow down as the store grows.
tallies = Table(
    "tallies",
    metadata,
    *_columns(BigInteger, "profile"),
    *_columns(_Words, "tag"),
    *_columns(BigInteger, "day"),
    *_columns(_Words, *FACETS),
    *_columns(Boolean, *FLAGS),
    *_columns(BigInteger, *_COUNTS, "first_at", "last_at"),
    *_columns(BigInteger, "involved", default="0"),
    PrimaryKeyConstraint("profile", "tag", "day", *FACETS, *FLAGS),
    Index("tallies_by_tool", "profile", "tag", "tool", "cause", "day"),
    sqlite_with_rowid=False,
)

ledger_sums = Table(
    "ledger_sums",
    metadata,
    *_columns(BigInteger, "profile"),
    *_columns(_Words, "tag"),
    *_columns(BigInteger, "day"),
    *_columns(_Words, "model"),
    *_columns(Boolean, "overall"),
    *_columns(LargeBinary, "data"),
    PrimaryKeyConstraint("profile", "tag", "day", "model", "overall"),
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
