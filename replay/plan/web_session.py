"""Picks, from a web back end's conversations, those of one request and of its session's earlier turns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from calltape.replay.plan.tape_matcher import messages_of, user_texts
from calltape.tracer.capture.inbound import sessions
from calltape.tracer.jsontext import dumps, loads_or
from calltape.tracer.model import Message, Recording, WebRequest
from calltape.tracer.providers import read_reply
from calltape.tracer.reader.history import server_ids


@dataclass(eq=False)
class _Turn:
    """A request, with the conversations that it was the last to take part in: a router's and an agent's, say."""

    request: WebRequest
    recordings: list[Recording] = field(default_factory=list)

    @cached_property
    def histories(self) -> list[list[Message]]:
        """What each conversation started with."""
        return [messages_of(first) for each in self.recordings for first in each.exchanges[:1]]

    @cached_property
    def said_before(self) -> list[str]:
        return max((user_texts(history)[:-1] for history in self.histories), key=len, default=[])

    @property
    def needs_earlier_turns(self) -> bool:
        """Whether the app remembered something. A client that sends the whole history leaves it nothing to remember."""
        if self.said_before:
            body = dumps(loads_or(self.request.body, None))
            return not all(body.count(dumps(text)) >= self._times_said(text) for text in self.said_before[-1:])
        firsts = (first for each in self.recordings for first in each.exchanges[:1])
        is_held = any(any(server_ids(first.api, first.request.get)) for first in firsts)
        return is_held or any(message.role == "assistant" for history in self.histories for message in history)

    def _times_said(self, text: str) -> int:
        return max(user_texts(history).count(text) for history in self.histories)

    def fit_before(self, later: "_Turn") -> tuple[int, ...] | None:
        """Ranks it as the turn before another. None says that it is of another session, or nothing ties the two."""
        if (self.request.started_at or 0) >= (later.request.started_at or 0):
            return None
        if (shared_ids := sessions.agreement(self.request, later.request)) is None:
            return None
        lasts = [last for each in self.recordings for last in each.exchanges[-1:]]
        replies = [read_reply(last) for last in lasts]
        held = {
            server_ids(first.api, first.request.get)[0] for each in later.recordings for first in each.exchanges[:1]
        }
        is_continued = any(user_texts(messages_of(last)) == later.said_before for last in lasts) or any(
            reply.id and reply.id in held for reply in replies
        )
        if not (shared_ids or is_continued):
            return None
        texts = {message.text for history in later.histories for message in history}
        is_echoed = any(reply.message and reply.message.text in texts for reply in replies)
        alike = len(sessions.fields(self.request).items() & sessions.fields(later.request).items())
        closeness = (is_echoed, alike + (self.request.url == later.request.url)) if not shared_ids else (0, 0)
        return bool(shared_ids), is_continued, *closeness, self.request.started_at or 0


def of_session(recording: Recording, others: Iterable[Recording]) -> list[Recording]:
    """Gives those of the others that a replay of this one plays. No other user's is among them."""
    turns: dict[str, _Turn] = {}
    everything = [each for each in (recording, *others) if each.scope.web_requests]
    for each in everything:
        request = each.scope.web_requests[-1]
        turns.setdefault(request.id, _Turn(request)).recordings.append(each)
    chain = [turns[recording.scope.web_requests[-1].id]]
    while chain[-1].needs_earlier_turns:
        ranks = {turn: rank for turn in turns.values() if (rank := turn.fit_before(chain[-1]))}
        if not ranks:
            break
        chain.append(max(ranks, key=ranks.__getitem__))
    ids = {request.id for turn in chain for each in turn.recordings for request in each.scope.web_requests}
    return [each for each in everything[1:] if each.scope.web_requests[-1].id in ids]
