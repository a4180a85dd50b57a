"""Finds the other conversations that a program has around this one: a router's, a sub-agent's, earlier turns."""

from calltape.replay.plan import web_session
from calltape.replay.plan.tape_matcher import messages_of, user_texts
from calltape.replay.process.job import Target
from calltape.tracer.model import Entry, Recording
from calltape.tracer.store import loader, queries
from calltape.tracer.store.database import Store
from calltape.tracer.store.queries import Filter

_CHILDREN = 200
_BEFORE_IN_A_COMMAND = 500
_NEARBY = 20


def companions_of(store: Store, recording: Recording, target: Target) -> list[Recording]:
    """Gives the conversations recorded inside this one, or around it by the same command, nearest first."""
    scope = recording.scope
    if scope.source != "capture" or not scope.entry or not scope.started_at:
        return []
    ids = queries.ids(store, Filter(parent_id=recording.id), descending=False, limit=_CHILDREN)
    if scope.web_requests:
        ids += queries.ids(store, Filter(until=scope.started_at), limit=_BEFORE_IN_A_COMMAND)
        ids += queries.ids(store, Filter(since=scope.started_at), descending=False, limit=_BEFORE_IN_A_COMMAND // 5)
        return web_session.of_session(recording, _of_same_program(store, ids, recording))
    turns = sum(len(user_texts(messages_of(first))) for first in recording.exchanges[:1])
    if not target.function or not scope.explicit or turns > 1:
        before = _NEARBY + turns if target.function else _BEFORE_IN_A_COMMAND
        ids += queries.ids(store, Filter(until=scope.started_at), limit=before)
        ids += queries.ids(store, Filter(since=scope.started_at), descending=False, limit=_NEARBY)
    return _of_same_program(store, ids, recording)


def _of_same_program(store: Store, ids: list[str], recording: Recording) -> list[Recording]:
    others = [name for name in dict.fromkeys(ids) if name != recording.id]
    return [
        found
        for _, found in loader.recordings(store, others)
        if isinstance(found, Recording) and found.exchanges and found.scope.source == "capture"
        if _program(found.scope.entry) == _program(recording.scope.entry)
    ]


def _program(entry: Entry | None) -> object:
    """A web app's workers each have a command of their own."""
    return entry and (entry.cwd, entry.app_file or entry.command)
