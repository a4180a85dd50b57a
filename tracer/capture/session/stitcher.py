"""Finds the conversation that a live request continues, where the program has marked no scope.

The rule is `lineage.continued_round`. This module keeps it cheap for the calling thread: only the ends of a history
are parsed, and only the latest rounds are remembered.
"""

from collections import OrderedDict
from collections.abc import Sequence

from calltape.tracer.capture.session.live_conversation import LiveConversation
from calltape.tracer.jsontext import loads
from calltape.tracer.model import Api, Message, Reply
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.raw_request import Raw, Request
from calltape.tracer.reader import history, lineage

_REMEMBERED_ROUNDS = 8192
Trail = lineage.Trail[LiveConversation]


class _LazyMessages:
    def __init__(self, api: Api, raws: Sequence[Raw]) -> None:
        self._provider, self._raws = PROVIDERS[api], raws
        self._read: dict[int, Message] = {}

    def __len__(self) -> int:
        return len(self._raws)

    def __getitem__(self, index: int) -> Message:
        if index not in self._read:
            self._read[index] = self._provider.message(loads(bytes(self._raws[index])))
        return self._read[index]


class History(history.History):
    """The history of a request that has not been parsed. Each message is read when it is first needed."""

    def __init__(self, api: Api, request: Request) -> None:
        members = request.members
        only = members.get(PROVIDERS[api].HISTORY)
        self._raws = request.history if request.history_key or only is None else [only]
        ids = history.server_ids(api, lambda name: loads(bytes(members[name])) if name in members else None)
        super().__init__(_LazyMessages(api, self._raws), *ids)

    def digest(self, end: int) -> int:
        return hash(b"".join(self._raws[self.start : end]))

    def continues(self) -> bool:
        """Whether it builds on a reply."""
        return bool(self.previous_reply or len(self._raws) > self.start + 1 or self.ends_with_result())

    def ends_with_result(self) -> bool:
        return bool(self._raws and self.messages[-1].results)


class Stitcher:
    """Remembers the latest rounds of a process. It is not safe across threads."""

    def __init__(self) -> None:
        self._index = lineage.RoundIndex[LiveConversation](complete=False)
        self._trails: OrderedDict[Trail, None] = OrderedDict()
        self._latest: dict[LiveConversation, Trail] = {}

    def remember(self, conversation: LiveConversation, history: History) -> tuple[Trail, LiveConversation | None]:
        """Gives a request's trail, and the conversation that had to be forgotten to make room, if any."""
        trail = self._index.add_request(conversation, history)
        self._trails[trail], self._latest[conversation] = None, trail
        return trail, self._forget_oldest() if len(self._trails) > _REMEMBERED_ROUNDS else None

    def answered(self, trail: Trail, reply: Reply) -> None:
        if trail in self._trails:
            self._index.add_reply(trail, reply)

    def answered_apart(self, conversation: LiveConversation | None, reply: Reply) -> None:
        """Takes a reply that no round has brought for one of the conversation's latest round."""
        if conversation in self._latest:
            self.answered(self._latest[conversation], reply)

    def conversations(self) -> list[LiveConversation]:
        return list(self._latest)

    def find(self, history: History, own: LiveConversation | None) -> LiveConversation | None:
        """Finds the request's conversation. `own` is that of the last request of this thread or task."""
        if trail := lineage.continued_round(history, self._index, own):
            trail.continued = True
        return trail.conversation if trail else None

    def _forget_oldest(self) -> LiveConversation | None:
        trail, _ = self._trails.popitem(last=False)
        self._index.remove(trail)
        return self._latest.pop(trail.conversation).conversation if self._latest[trail.conversation] is trail else None
