"""Mutes. A muted finding is kept and marked, and is left out of counts and gates from its next diagnosis on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, delete, func, select, update

from calltape.tracer.model import Finding
from calltape.tracer.store import profiles
from calltape.tracer.store.database import Store, insert_into
from calltape.tracer.store.rollup_rows import ProblemKey, problem_of
from calltape.tracer.store.tables import ANY, conversations, findings, mutes, storable_name
from calltape.tracer.symptoms import catalogue


@dataclass(frozen=True)
class Mutes:
    findings: frozenset[tuple[str, str]]  # the conversation's id and the finding's key
    problems: frozenset[ProblemKey]  # an empty tool or cause stands for any

    def covers(self, conversation_id: str, finding: Finding) -> bool:
        return (conversation_id, finding.key) in self.findings or bool(self.holding(finding))

    def holding(self, finding: Finding) -> frozenset[ProblemKey]:
        """The muted problems that hold a finding, under its own names or those of the one that it narrows down."""
        symptom, cause = finding.general_symptom or finding.symptom, finding.general_cause or finding.cause
        general = replace(finding, symptom=symptom, cause=cause)
        return self._covering(*problem_of(finding)) | self._covering(*problem_of(general))

    def covers_problem(self, symptom: str, tool: str, cause: str) -> bool:
        return bool(self._covering(symptom, tool, cause))

    def _covering(self, symptom: str, tool: str, cause: str) -> frozenset[ProblemKey]:
        """The muted problems that hold this one."""
        return self.problems & {(symptom, t, c) for t in (tool, ANY) for c in (cause, ANY)}


def read(store: Store, conversation_ids: Sequence[str] | None = None) -> Mutes:
    """The muted problems, and the muted findings of these conversations or of all."""
    query = select(mutes)
    if conversation_ids is not None:
        query = query.where(mutes.c.conversation_id.in_([ANY, *conversation_ids]))
    with store.reading() as connection:
        rows = connection.execute(query).all()
    return Mutes(
        frozenset((row.conversation_id, row.key) for row in rows if row.conversation_id),
        frozenset((row.symptom, row.tool, row.cause) for row in rows if not row.conversation_id),
    )


def count_findings(store: Store) -> int:
    """Counts the findings that were muted one by one."""
    with store.reading() as connection:
        return connection.scalar(select(func.count()).where(mutes.c.conversation_id != ANY)) or 0


def set_finding(store: Store, conversation_id: str, key: str, *, muted: bool = True) -> bool:
    """Mutes or unmutes one finding, and tells whether anything changed."""
    row = {"conversation_id": conversation_id, "key": storable_name(key), "symptom": ANY, "tool": ANY, "cause": ANY}
    return _set(store, row, muted, conversations.c.id == conversation_id)


def set_problem(store: Store, symptom: str, tool: str = ANY, cause: str = ANY, *, muted: bool = True) -> bool:
    """Mutes or unmutes a problem, also in conversations yet to come, and tells whether anything changed."""
    named = {"symptom": storable_name(symptom), "tool": storable_name(tool), "cause": storable_name(cause)}
    # Any cause may narrow this one down.
    having = select(findings.c.conversation_id).where(findings.c.symptom.in_(catalogue.narrowing(named["symptom"])))
    having = having.where(findings.c.tool == named["tool"]) if tool else having
    return _set(store, {"conversation_id": ANY, "key": ANY, **named}, muted, conversations.c.id.in_(having))


def _set(store: Store, row: dict[str, str], muted: bool, affected: ColumnElement[bool]) -> bool:
    same = [mutes.c[name] == value for name, value in row.items()]
    with store.writing(alone=True) as connection:
        if muted == (connection.execute(select(mutes).where(*same)).first() is not None):
            return False
        connection.execute(insert_into(connection, mutes).values(row) if muted else delete(mutes).where(*same))
        connection.execute(update(conversations).where(affected).values(revision=conversations.c.revision + 1))
        profiles.requeue(connection, affected)
    return True
