"""Labels find the few conversations of one user or session, or those with a muted finding, without reading the rest.

A user whose name was masked has two: one for the mask, and one for the name's fingerprint.
"""

import hashlib
from collections.abc import Iterator

from sqlalchemy import Connection, Select, func, select

from calltape.tracer.model import Conversation
from calltape.tracer.redaction import user_key
from calltape.tracer.store.tables import labels, storable, storable_name

MUTED = "muted"
_FINGERPRINT = "fingerprint "


def _label(kind: str, name: str) -> str:
    """A hash, as a name may be too long for an index."""
    return f"{kind} {hashlib.blake2b(storable(name).encode(), digest_size=12).hexdigest()}"


def labels_of(conversation: Conversation) -> Iterator[str]:
    scope = conversation.scope
    yield from (_label(kind, name) for kind, name in (("user", scope.user), ("session", scope.session)) if name)
    if scope.user_fingerprint:
        yield storable_name(_FINGERPRINT + scope.user_fingerprint)
    if any(finding.muted for finding in conversation.findings):
        yield MUTED


def having(profile: int, *wanted: str) -> Select[str]:
    """The ids of the conversations with any of these labels."""
    return select(labels.c.conversation_id).where(labels.c.profile == profile, labels.c.label.in_(wanted))


def owned(connection: Connection, profile: int, user: str, session: str) -> Iterator[Select[str]]:
    """The ids of a user's conversations, and those of a session's. An empty name gives no query."""
    if user:
        fingerprints = (_FINGERPRINT + user_key.fingerprint_under(salt, user) for salt in _salts(connection, profile))
        yield having(profile, _label("user", user), *fingerprints)
    if session:
        yield having(profile, _label("session", session))


def _salts(connection: Connection, profile: int) -> Iterator[str]:
    """Skips through the index. There is a salt for each person or machine that recorded."""
    following = select(func.min(labels.c.label)).where(labels.c.profile == profile)
    last = _FINGERPRINT
    while (label := connection.scalar(following.where(labels.c.label > last)) or "").startswith(_FINGERPRINT):
        start = label.partition("-")[0]
        yield start.removeprefix(_FINGERPRINT)
        last = max(label, f"{start}-z")  # past every hash under this salt
