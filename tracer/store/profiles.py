"""Profiles: the findings, summaries and counts that one set of rules and settings derives from a store.

Readers with different settings, or different releases, each have a profile, and never see another's rows. Whatever
changes a conversation puts it in the backlog of every profile. A profile that nobody uses any more is retired.
"""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Row,
    bindparam,
    delete,
    func,
    insert,
    literal,
    select,
    true,
    update,
)

from calltape.tracer.errors import StoreError
from calltape.tracer.store import text_index
from calltape.tracer.store.database import Store, insert_into
from calltape.tracer.store.tables import DAY, DERIVED, backlog, conversations, ledger_sums, profiles, summaries, tallies

HOUR = DAY // 24
_RETIRED = "retired "  # starts the settings of a profile whose rows are being removed
_NOTE_USE_EVERY = HOUR // 12
_KEPT_A_WEEK = 3  # the most recently used; others go after an hour, as each edit of a rule makes a profile
_AT_ONCE = 50  # conversations, so that removing them needs little room on disk and keeps no writer waiting
_SETTINGS_OF = select(profiles.c.settings).where(
    profiles.c.id == bindparam("id"), ~profiles.c.settings.startswith(_RETIRED)
)


def use(store: Store, settings: str) -> int:
    """Makes the store's queries show the profile of these settings, and gives its id. A new one is all backlog."""
    now, named = time.time_ns(), profiles.c.settings == settings
    with store.reading() as connection:
        found = connection.execute(select(profiles.c.id, profiles.c.used_at).where(named)).first()
    if found and now - found.used_at > _NOTE_USE_EVERY:
        with suppress(StoreError), store.writing() as connection:  # a role that may only read can still be served
            if not connection.execute(update(profiles).where(named).values(used_at=now)).rowcount:
                found = None
    store.profile = found.id if found else _add(store, settings, now)
    return store.profile


def _add(store: Store, settings: str, now: int) -> int:
    """Runs alone, so that no writer stores a conversation which neither of the two puts in the new backlog."""
    with store.writing(alone=True) as connection:
        profile: int | None = connection.scalar(select(profiles.c.id).where(profiles.c.settings == settings))
        if profile is None:
            profile = 1 + secrets.randbelow(2**31 - 1)
            connection.execute(insert(profiles).values(settings=settings, id=profile, used_at=now))
            everything = select(conversations.c.id, literal(profile, BigInteger), conversations.c.started_at)
            connection.execute(insert(backlog).from_select(backlog.columns.keys(), everything))
        return profile


@contextmanager
def reading(store: Store) -> Iterator[Connection]:
    """Reads as `Store.reading` does, but raises StoreError if the profile is gone: that would look like no findings."""
    with store.reading() as connection:
        if store.profile and connection.scalar(_SETTINGS_OF, {"id": store.profile}) is None:
            raise StoreError(f"The findings in {store.location} were pruned or restored just now. Try again.")
        yield connection


def backlog_size(store: Store, profile: int) -> int:
    with store.reading() as connection:
        return connection.scalar(select(func.count()).where(backlog.c.profile == profile)) or 0


def requeue(connection: Connection, which: ColumnElement[bool]) -> None:
    """Puts these conversations in every profile's backlog. The caller has raised their revisions."""
    pairs = select(conversations.c.id, profiles.c.id, conversations.c.started_at).join(profiles, true())
    statement = insert_into(connection, backlog).from_select(backlog.columns.keys(), pairs.where(which))
    started = {"started_at": statement.excluded.started_at}
    connection.execute(statement.on_conflict_do_update(index_elements=backlog.primary_key, set_=started))


def retire_unused(store: Store) -> None:
    """Removes the rows of the profiles that have gone out of use. It goes on where an interrupted call stopped."""
    for rank, profile in enumerate(_latest_first(store)):
        if time.time_ns() - profile.used_at > (7 * DAY if rank < _KEPT_A_WEEK else HOUR) or _is_retired(profile):
            _retire(store, profile)


def keep_one(store: Store, settings: str) -> None:
    """Removes every profile but that of these settings, or else the latest. Their readers will diagnose again."""
    known = sorted(_latest_first(store), key=lambda profile: (_is_retired(profile), profile.settings != settings))
    for profile in known[1:]:
        _retire(store, profile)


def _latest_first(store: Store) -> Sequence[Row[Any]]:
    with store.reading() as connection:
        return connection.execute(select(profiles).order_by(profiles.c.used_at.desc())).all()


def _is_retired(profile: Row[Any]) -> bool:
    return bool(profile.settings.startswith(_RETIRED))


def _retire(store: Store, profile: Row[Any]) -> None:
    """Hides it from `use` first, so that no reader is shown half of it. It stays if a reader came back just now."""
    still_unused = update(profiles).where(profiles.c.id == profile.id, profiles.c.used_at == profile.used_at)
    with store.writing() as connection:
        is_hidden = connection.execute(still_unused.values(settings=f"{_RETIRED}{profile.id}")).rowcount
    if is_hidden:
        _remove(store, profile.id)


def _remove(store: Store, profile: int) -> None:
    some = select(summaries.c.conversation_id).where(summaries.c.profile == profile).limit(_AT_ONCE)
    while True:
        with store.writing(alone=True) as connection:
            if not (ids := connection.scalars(some).all()):
                for table in (backlog, tallies, ledger_sums):
                    connection.execute(delete(table).where(table.c.profile == profile))
                connection.execute(delete(profiles).where(profiles.c.id == profile))
                return
            text_index.forget(connection, ids, profile)
            for table in DERIVED:
                connection.execute(delete(table).where(table.c.conversation_id.in_(ids), table.c.profile == profile))
