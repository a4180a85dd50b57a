"""The first tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, PrimaryKeyConstraint, Text

revision = "0001"
down_revision = None

_FACETS = ("tool", "symptom", "cause", "version", "model")
_MEASURES = ("conversations", "certain", "findings", "roots", "calls", "errors", "timed_runs", "run_microseconds")


def _of(kind: Any, *names: str, default: str | None = None) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, server_default=default) for name in names]


def _table(name: str, key: list[str], columns: list[Column[Any]], *, narrow: bool = False) -> None:
    op.create_table(name, *columns, PrimaryKeyConstraint(*key), sqlite_with_rowid=not narrow)


def upgrade() -> None:
    _recordings()
    _diagnoses()
    _table("losses", ["id"], _of(Text, "id", "reason") + _of(BigInteger, "at", "amount"))
    muted = ["conversation_id", "key", "symptom", "tool", "cause"]
    _table("mutes", muted, _of(Text, *muted))


def _recordings() -> None:
    _table("blobs", ["hash"], _of(LargeBinary, "hash", "data"))
    columns = _of(Text, "conversation_id") + _of(LargeBinary, "hash", "parent", "blob")
    _table("links", ["conversation_id", "hash"], columns, narrow=True)
    op.create_index("links_by_blob", "links", ["blob"])
    key = ["conversation_id", "kind", "id"]
    columns = _of(Text, *key) + _of(BigInteger, "version", "position", "started_at") + _of(LargeBinary, "data")
    _table("spans", key, columns)
    columns = [
        *_of(Text, "id"),
        *_of(BigInteger, "started_at", "updated_at", "revision"),
        *_of(Text, "rules", "name", "question", "source", "model", "user_id", "session_id", "parent_id", default=""),
        *_of(Text, "status", "damage", default=""),
        *_of(BigInteger, "round_count", "call_count", "finding_count", "tokens", default="0"),
        *_of(BigInteger, "input_tokens", "output_tokens", "cached_tokens", default="0"),
        *_of(BigInteger, "duration", default="-1"),
        *_of(Double, "cost", default="-1"),
    ]
    _table("conversations", ["id"], columns)
    op.create_index("conversations_by_rules", "conversations", ["rules", "started_at"])
    op.create_index("conversations_by_parent", "conversations", ["parent_id"])
    for name in ("started_at", "round_count", "tokens", "cost", "duration", "finding_count"):
        op.create_index(f"conversations_by_{name}", "conversations", [name, "id"])


def _diagnoses() -> None:
    _table("texts", ["conversation_id"], _of(Text, "conversation_id", "text"))
    _table("tags", ["conversation_id", "tag"], _of(Text, "conversation_id", "tag"), narrow=True)
    op.create_index("tags_by_tag", "tags", ["tag"])
    columns = _of(Text, "conversation_id") + _of(Integer, "position") + _of(Text, "symptom", "tool", "cause")
    _table("findings", ["conversation_id", "position"], columns + _of(Boolean, "muted") + _of(LargeBinary, "data"))
    columns = _of(Text, "conversation_id", *_FACETS) + _of(BigInteger, "started_at", *_MEASURES)
    _table("marks", ["conversation_id", "tool", "symptom", "cause"], columns, narrow=True)
    op.create_index("marks_by_facet", "marks", ["tool", "symptom", "cause", "started_at"])
    columns = _of(Text, "tag") + _of(BigInteger, "day") + _of(Text, *_FACETS)
    columns += _of(BigInteger, *_MEASURES, "first_at", "last_at")
    _table("tallies", ["tag", "day", *_FACETS], columns, narrow=True)
    op.create_index("tallies_by_tool", "tallies", ["tag", "tool", "cause", "day"])
