"""Adds the full-text index, the sums of cost, and the labels that find a user's or a session's conversations.

All that diagnosis derived is dropped, and the next diagnosis fills the old tables and the new. No recording, mute or
loss is touched.
"""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, LargeBinary, PrimaryKeyConstraint, Text
from sqlalchemy.dialects.postgresql import TSVECTOR

revision = "0003"
down_revision = "0002"


def _of(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _derived(name: str, key: str, columns: list[Column[Any]], *, narrow: bool = False) -> None:
    owner = _of(Text, "conversation_id") + _of(BigInteger, "profile")
    primary_key = PrimaryKeyConstraint("conversation_id", "profile", key)
    op.create_table(name, *owner, *columns, primary_key, sqlite_with_rowid=not narrow)


def upgrade() -> None:
    op.drop_table("texts")
    for name in ("profiles", "backlog", "summaries", "models", "tags", "findings", "marks", "tallies"):
        op.execute(f"DELETE FROM {name}")
    for name in ("marks", "tallies"):
        op.add_column(name, Column("involved", BigInteger, nullable=False, server_default="0"))
    _derived("labels", "label", _of(Text, "label"), narrow=True)
    op.create_index("labels_by_label", "labels", ["profile", "label"])
    _text_index()
    _ledgers()


def _text_index() -> None:
    _derived("postings", "passage", _of(LargeBinary, "passage"), narrow=True)
    op.create_index("postings_by_passage", "postings", ["passage"])
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    words = _of(LargeBinary if is_sqlite else TSVECTOR, "words")
    op.create_table(
        "passages", *_of(LargeBinary, "hash"), Column("number", BigInteger), *words, PrimaryKeyConstraint("hash")
    )
    if is_sqlite:
        op.execute("CREATE INDEX passages_by_number ON passages (number)")
        op.execute(
            "CREATE VIRTUAL TABLE passages_fts USING fts5"
            """(words, content='', columnsize=0, tokenize="ascii tokenchars '%+$_'")"""
        )
    else:
        op.execute("CREATE INDEX passages_by_words ON passages USING gin (words)")


def _ledgers() -> None:
    def ledger() -> list[Column[Any]]:
        return _of(Text, "model") + _of(Boolean, "overall") + _of(LargeBinary, "data")

    _derived("ledgers", "model", _of(BigInteger, "started_at") + ledger())
    columns = _of(BigInteger, "profile") + _of(Text, "tag") + _of(BigInteger, "day") + ledger()
    op.create_table("ledger_sums", *columns, PrimaryKeyConstraint("profile", "tag", "day", "model", "overall"))
