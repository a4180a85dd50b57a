"""Tells which request continues which.

There are three kinds of proof, and the strongest comes first: the request names a history that the server holds; it
repeats an earlier reply or answers its call; its history has grown from an earlier one.

`continued_round` looks among many conversations, for live traffic and for logs of requests, and finds nothing unless
the proof is good. `link` orders the rounds that are known to be one conversation, so any proof will do. `opening_of`
serves spans, which come in any order and so cannot be compared with earlier ones.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from calltape.tracer.model import INSTRUCTIONS, Exchange, Message, Reply, Round
from calltape.tracer.providers import PROVIDERS, history_of, read_reply
from calltape.tracer.providers.base import THREAD_REFUSALS
from calltape.tracer.reader.history import History, Mark, last_reply, last_results, marks_of, server_ids

_MOST_ALIKE = 256  # rounds remembered under one mark
_MESSAGES_SEARCHED = 256  # for the last reply
_ROUNDS_SEARCHED = 64  # for a common start; a repeated reply is found at any distance
_MOST_GROWTH = 8  # messages that a history may have gained without repeating the reply
# A shorter id or text, such as call_0 or "Done.", is no proof by itself.
_UNIQUE_ID, _UNIQUE_ID_IN_LOGS, _UNIQUE_TEXT = 16, 12, 80


class Owner(Protocol):
    """A conversation. Once it has ended, it takes no more rounds."""

    @property
    def ended(self) -> bool: ...


C = TypeVar("C", bound=Owner)


@dataclass(slots=True, eq=False)
class Trail(Generic[C]):
    """What is remembered of a round: only the hashes that `History` gives."""

    conversation: C
    length: int
    first: int | None
    last: int | None
    digest: int
    marks: list[int] = field(default_factory=list)
    continued: bool = False  # a later request has been found to continue it


class RoundIndex(Generic[C]):
    """Earlier rounds, under the marks by which a later request would know them.

    The index of a log is `complete`. In live traffic a better match may be a stream that has not been read yet.
    """

    def __init__(self, *, complete: bool) -> None:
        self.complete = complete
        self._marked: dict[int, list[Trail[C]]] = {}

    def add_request(self, conversation: C, history: History) -> Trail[C]:
        end = len(history.messages)
        trail = Trail(conversation, end, history.first(), history.last(end), history.digest(end))
        if history.thread:
            self._mark(trail, ("held", history.thread))
        if self.complete:
            self._mark(trail, ("history", trail.digest))
        return trail

    def add_reply(self, trail: Trail[C], reply: Reply) -> None:
        if said := reply.message:
            for mark in (*marks_of(said), *_all_calls(said)):
                self._mark(trail, mark)
        if reply.id:
            self._mark(trail, ("held", reply.id))
        if reply.error and reply.error.type in THREAD_REFUSALS:
            self._mark(trail, ("resent", trail.last))
        self._mark(trail, ("grown", trail.length, trail.last))

    def remove(self, trail: Trail[C]) -> None:
        for key in trail.marks:
            if others := [other for other in self._marked.pop(key, ()) if other is not trail]:
                self._marked[key] = others

    def under(self, mark: Hashable) -> list[Trail[C]]:
        """Lists the rounds of open conversations that have this mark, newest first."""
        return [trail for trail in reversed(self._marked.get(hash(mark), ())) if not trail.conversation.ended]

    def _mark(self, trail: Trail[C], mark: Hashable) -> None:
        if (key := hash(mark)) not in trail.marks:
            trail.marks.append(key)
            self._marked[key] = [*self._marked.get(key, ()), trail][-_MOST_ALIKE:]


def continued_round(history: History, index: RoundIndex[C], likely: C | None) -> Trail[C] | None:
    """Finds the round that a request continues, and changes nothing.

    `likely` is a conversation that the caller has its own reason to expect. It settles ties, and backs up weak proof.
    """
    if held := history.previous_reply or history.thread:
        if named := index.under(("held", held)):
            return max(named, key=lambda trail: (trail.conversation is likely, not trail.continued))
        if not index.complete:
            return None
    found = _by_reply(history, index, likely) or _by_growth(history, index, likely)
    return found or _by_refused_thread(history, index, likely)


def _by_reply(history: History, index: RoundIndex[C], likely: C | None) -> Trail[C] | None:
    """Of the rounds whose reply the history repeats or answers, finds the one whose own history agrees best."""
    floor = max(history.start, len(history.messages) - _MESSAGES_SEARCHED)
    start, end, echo = last_reply(history.messages, floor)
    first_result, answered = last_results(history.messages, end)
    start = start if start < end else first_result  # a history that has lost the call itself still answers its id
    last, matches = history.last(start), dict[Trail[C], int]()
    for mark in (*marks_of(echo), *answered, *(_all_calls(echo) if answered else ())):
        for trail in index.under(mark):
            unique = _is_unique(mark, index.complete, trail.conversation is likely)
            same_last = last is not None and trail.last == last
            # In live traffic, a round that nothing has continued is probably still waiting for this request.
            awaited = not index.complete and (last is None or trail.conversation is likely)
            if same_last or ((unique or awaited) and not trail.continued):
                matches[trail] = matches.get(trail, 0) + 1
            elif unique and mark[0] in ("id", "summary"):
                matches.setdefault(trail, 0)
    if not matches and index.complete and start < end:  # the log may lack the reply, or the program rewrote it
        matches = dict.fromkeys(index.under(("history", history.digest(start))), 0)
    if len(matches) < 2:
        return next(iter(matches), None)
    digest, first = history.digest(start), history.first()

    def rank(t: Trail[C]) -> tuple[int, ...]:
        agreement = t.last == last, matches[t], t.digest == digest, t.first == first, t.length == start
        return *agreement, not t.continued, t.conversation is likely

    return max(matches, key=rank)


def _is_unique(mark: Mark, in_log: bool, likely: bool) -> bool:
    """Whether no other conversation would have this mark. In a log, a short id will do for the likely conversation."""
    kind, length = mark[0], len(mark[1] or "")
    if kind == "summary":
        return True
    if in_log:
        return kind == "id" and (likely or length >= _UNIQUE_ID_IN_LOGS)
    return kind == "calls" or (kind == "id" and length >= _UNIQUE_ID) or (kind == "text" and length >= _UNIQUE_TEXT)


def _by_growth(history: History, index: RoundIndex[C], likely: C | None) -> Trail[C] | None:
    """Finds a round whose history this one starts with, for a program that rewrites the reply or leaves it out."""
    longest = len(history.messages) - 1
    for end in range(longest, max(history.start, longest - _MOST_GROWTH), -1):
        same_end = index.under(("grown", end, history.last(end)))
        if trails := [trail for trail in same_end if not trail.continued and trail.first == history.first()]:
            digest = history.digest(end)
            return max(trails, key=lambda trail: (trail.digest == digest, trail.conversation is likely))
    return None


def _by_refused_thread(history: History, index: RoundIndex[C], likely: C | None) -> Trail[C] | None:
    """Finds the round that an SDK sends again with its whole history, since the server would not take its thread."""
    refused = index.under(("resent", history.last(len(history.messages)))) if likely else []
    return next((trail for trail in refused if trail.conversation is likely and not trail.continued), None)


def _all_calls(reply: Message) -> list[Mark]:
    """Gives one mark for all of a reply's calls together, or none if it has no calls."""
    facts = [fact for call in reply.calls for fact in (call.id, call.name, call.arguments)]
    return [("calls", *facts)] if facts else []


def link(rounds: Sequence[Round]) -> None:
    """Sets `follows`, `resends` and `first_new` in the rounds of a conversation, which may hold several histories."""
    by_server_id: dict[str, Round] = {}
    by_reply: defaultdict[Mark, list[Round]] = defaultdict(list)
    for index, round_ in enumerate(rounds):
        previous_reply, thread = server_ids(round_.exchange.api, round_.request.get)
        if held := previous_reply or thread:
            round_.follows = by_server_id[held].number if held in by_server_id else None
            before = rounds[index - 1] if index else None
            if before and before.reply.error and (_held_as(before), before.messages) == (held, round_.messages):
                round_.resends = before.number
        else:
            _link_by_history(round_, rounds[max(0, index - _ROUNDS_SEARCHED) : index], by_reply)
        if round_.reply.message or not round_.reply.error:  # a refused request adds nothing to the server's history
            by_server_id.update((name, round_) for name in (round_.reply.id, thread) if name)
        if round_.reply.message:
            for mark in set(_exact_first(round_.reply.message)):
                by_reply[mark].append(round_)


def is_held(round_: Round) -> bool:
    """Whether the server holds the history that comes before this request's messages."""
    return bool(_held_as(round_))


def _held_as(round_: Round) -> str:
    previous_reply, thread = server_ids(round_.exchange.api, round_.request.get)
    return previous_reply or thread


def _exact_first(reply: Message) -> list[Mark]:
    """Puts each whole call before the other marks, because some servers give every call the id `call_0`."""
    return [*(("call", call.id, call.name, call.arguments) for call in reply.calls), *marks_of(reply)]


def _link_by_history(round_: Round, recent: Sequence[Round], by_reply: dict[Mark, list[Round]]) -> None:
    start, _, echo = last_reply(round_.messages)
    echoed = next((by_reply[mark][-_ROUNDS_SEARCHED:] for mark in _exact_first(echo) if mark in by_reply), [])
    # An earlier round whose history ends where the repeated reply starts is as good a proof as there is.
    exact = next((r for r in reversed(echoed) if len(r.messages) == start and _starts(round_, r)), None)
    grown = exact
    for earlier in reversed(recent):
        if exact and earlier.number <= exact.number:
            break
        if (not grown or len(earlier.messages) > len(grown.messages)) and _starts(round_, earlier):
            grown = earlier
    if grown and len(grown.messages) == len(round_.messages):
        round_.follows, round_.resends, round_.first_new = grown.follows, grown.number, grown.first_new
    elif echo.summary and not (echoed or echo.calls or echo.text) and (summed_up := _summed_up(round_, recent)):
        round_.follows, round_.first_new = summed_up.number, start
    elif grown and (exact or not echoed or echoed[-1].number <= grown.number):
        round_.follows, round_.first_new = grown.number, len(grown.messages)
    elif echoed:
        round_.follows, round_.first_new = echoed[-1].number, start
    else:  # a history that has lost the call itself still answers its id
        first_result, answered = last_results(round_.messages)
        if asked := next(filter(None, map(by_reply.get, answered)), None):
            round_.follows, round_.first_new = asked[-1].number, first_result


def _summed_up(round_: Round, recent: Sequence[Round]) -> Round | None:
    """Gives the round that a summary ends with, where no reply has brought it: a request of another kind made it."""
    alike = (each for each in reversed(recent) if each.reply.message and each.exchange.api == round_.exchange.api)
    return next(alike, None)


def _starts(round_: Round, earlier: Round) -> bool:
    """Whether this history starts with the earlier one. A system prompt may change, as with a clock in it."""
    before, now = earlier.messages, round_.messages
    if not before or len(before) > len(now) or earlier.exchange.api != round_.exchange.api:
        return False
    skip = 1 < len(before) < len(now) and before[0].role == now[0].role and now[0].role in INSTRUCTIONS
    return before[-1] == now[len(before) - 1] and before[skip:] == now[skip : len(before)]


def opening_of(exchange: Exchange) -> tuple[str, str | None] | None:
    """Gives what every round of one tool loop has in common: its question and the id of its first call."""
    question = None
    for message in map(PROVIDERS[exchange.api].message, history_of(exchange.api, exchange.request)):
        if ids := [call.id for call in message.calls] + [result.call_id for result in message.results]:
            break
        if question is None and message.role == "user":
            question = message.text
    else:
        said = read_reply(exchange).message
        ids = [call.id for call in said.calls] if said else []
    return (question, ids[0]) if ids and question is not None else None
