"""Walks one history, and finds where calls and results fail to pair up.

Ids are paired within one reply and its results, since servers reuse them later. Results may come in any order.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter

from calltape.tracer.jsontext import as_dict, as_dicts, as_id, as_text
from calltape.tracer.model import INSTRUCTIONS, Message, ToolCall, ToolResult
from calltape.tracer.providers.base import HistoryRules

HELD = -1  # the place of a call that the server holds, and the request does not repeat
# What each cause means. The fields are those of `PairingFault.terms`, and the API's `id_field`.
SENTENCES = {
    "unanswered": "the call {wanted} has no result.",
    "wrong_id": "the result answers {sent}, but the open call is {wanted}.",
    "missing_id": "the result has no {field}, and the open call is {wanted}.",
    "repeated_id": "a second result answers {sent}, and the call {wanted} gets none.",
    "repeated_result": "the call {sent} is answered a second time.",
    "repeated_call": "the reply with the call {wanted} appears in the history a second time.",
    "result_before_call": "the result for {wanted} comes before the reply that makes the call.",
    "shared_id": "two calls of one reply have the id {wanted}.",
    "empty_id": "neither the call nor its result has an id.",
    "orphan_result": "the result answers {sent}, but the message before it makes no such call.",
    "wrong_role": "the result for {wanted} is sent with the role {role}.",
    "message_between": "a message with the role {role} comes between the call {wanted} and its result.",
    "text_before_result": "other content comes before the result for {wanted}.",
}

_Calls = deque[tuple[int, ToolCall]]  # each with the index of its message


@dataclass(frozen=True, slots=True)
class PairingFault:
    cause: str  # one of SENTENCES
    index: int  # of the message at fault; for an unanswered call, of the message that makes it
    call: ToolCall | None = None
    result: ToolResult | None = None
    by_name: bool = False  # the tool's name stands for the id
    certain: bool = True  # False where something that calltape cannot see or read may account for it

    def terms(self, messages: Sequence[Message]) -> dict[str, str]:
        """Gives the id that was sent, the id that was wanted, and the role of the message at fault."""
        call, result = self.call, self.result
        return {
            "sent": (result and (result.call_id or (self.by_name and result.name))) or "",
            "wanted": (call and (call.id or (self.by_name and call.name))) or "",
            "role": messages[self.index].role if self.index != HELD else "",
        }


@dataclass(slots=True)
class _Block:
    """A reply's calls, and what the program sent before the next reply."""

    calls: list[tuple[int, ToolCall]] = field(default_factory=list)
    results: list[tuple[int, ToolResult]] = field(default_factory=list)
    others: list[int] = field(default_factory=list)


def addressed_call(message: Message) -> str | None:
    """Gives the call id on a message that is no result."""
    return None if message.calls else as_id(as_dict(message.raw).get("tool_call_id"))


def is_reply(message: Message) -> bool:
    """Whether a message is the model's, and not a result that was given the assistant's role."""
    return message.role == "assistant" and not message.results and not addressed_call(message)


def lasting_ids(messages: Sequence[Message]) -> set[str | None]:
    """Gives the ids of the calls whose result may come in any later message: async ones, and those that still run."""
    running = {result.call_id for message in messages for result in message.results if result.is_running}
    return running | {call.id for message in messages for call in message.calls if call.is_async}


@dataclass
class Pairing:
    """One walk over a history."""

    messages: Sequence[Message]
    rules: HistoryRules
    # The open calls that the server holds. None where it holds a history of which nothing is known.
    held: Sequence[ToolCall] | None = ()
    # Whether a message that is no result is meant as a call's.
    carries_result: Callable[[Message, ToolCall], bool] = lambda message, call: bool(addressed_call(message))
    continues: bool = True  # the history goes on from a known reply, so a call that it holds twice was appended twice
    first_new: int = 0  # an earlier request has sent the messages before this one
    id_causes: Container[str] = ("shared_id", "empty_id")  # which of these two count; many servers take both
    lasting: Container[str | None] = ()  # the ids of calls that are known from elsewhere to take a late result
    hides_calls: bool = False  # a stored prompt or a cache comes before the messages
    held_is_optional: bool = False  # the held calls may have been answered where the request does not show it
    _interruptions: dict[int, int] = field(default_factory=dict)  # by a call's message, the next that is no result
    _in_order: int | None = None  # the latest message whose blocks were found in order, so that it is read once
    _ended: set[str | None] = field(default_factory=set)  # the lasting calls that have had their last result
    _open: defaultdict[str | None, _Calls] = field(default_factory=lambda: defaultdict(deque))

    _lasting_here: set[str | None] = field(default_factory=set)
    _run_by_provider: set[str | None] = field(default_factory=set)

    def faults(self, start: int = 0) -> list[PairingFault]:
        """Lists the faults from the message `start` on, in order."""
        self._lasting_here = lasting_ids(self.messages[start:]) | {call.id for call in self.held or () if call.is_async}
        faults = [fault for block in self._blocks(start) for fault in self._pair(block)]
        owed = (
            entry for calls in self._open.values() for entry in calls if entry[0] != HELD or not self.held_is_optional
        )
        faults += [PairingFault("unanswered", index, call) for index, call in owed]
        told = self._merged(faults) if self.rules.needs_ids else (replace(each, by_name=True) for each in faults)
        return sorted(told, key=lambda fault: fault.index)

    def _blocks(self, start: int) -> Iterator[_Block]:
        block = _Block()
        if self.held:
            repeated = {call.id for message in self.messages for call in message.calls}
            block.calls = [(HELD, call) for call in self.held if call.kind != "provider" and call.id not in repeated]
        for index in range(start, len(self.messages)):
            message = self.messages[index]
            if is_reply(message):
                if block.results or block.others or not self.rules.merges_replies:
                    yield block
                    block = _Block()
                block.calls += [(index, call) for call in message.calls if call.kind != "provider"]
                if self.rules.splits_replies:  # only there does a provider's own result look like any other
                    self._run_by_provider.update(call.id for call in message.calls if call.kind == "provider")
            elif message.results:
                block.results += [
                    (index, each) for each in message.results if each.call_id not in self._run_by_provider
                ]
            elif message.role and not (self.held and index == 0 and message.role in INSTRUCTIONS):
                block.others.append(index)
        yield block

    def _lasts(self, call_id: str | None) -> bool:
        return bool(call_id) and (call_id in self._lasting_here or call_id in self.lasting)

    def _pair(self, block: _Block) -> Iterator[PairingFault]:
        waiting: defaultdict[str | None, _Calls] = defaultdict(deque)
        of_call, of_result = self._marks(block)
        for entry in block.calls:
            waiting[of_call(entry[1]) or None].append(entry)
        unmatched, misplaced = [], False
        for index, result in block.results:
            if queue := waiting.get(of_result(result) or None):
                # Where results need not follow, two replies in a row read as one, and an id that recurs is the later's.
                call = (queue.popleft() if self.rules.results_follow_calls else queue.pop())[1]
                if not misplaced and (fault := self._placement(block, index, call, result)):
                    misplaced = True
                    yield fault
            elif not self._lasts(result.call_id):
                unmatched.append((index, result))
            elif result.call_id in self._ended:
                yield PairingFault("repeated_result", index, None, result)
            if not result.is_running and self._lasts(result.call_id):
                self._ended.add(result.call_id)
        unanswered = {id(entry) for queue in waiting.values() for entry in queue}
        left = deque(entry for entry in block.calls if id(entry) in unanswered)
        for index, result in unmatched:
            yield from self._unmatched(index, result, of_result(result) or None, left, waiting)
        for index in block.others:
            if left and not self._lasts(left[0][1].id) and self.carries_result(self.messages[index], left[0][1]):
                yield PairingFault("wrong_role", index, left.popleft()[1])
        id_faults = (_shared_id(block), self._without_id(block)) if self.rules.needs_ids else ()
        yield from [fault for fault in id_faults if fault and fault.cause in self.id_causes][:1]
        for entry in (entry for entry in left if not self._lasts(entry[1].id)):
            self._open[of_call(entry[1]) or None].append(entry)

    def _marks(self, block: _Block) -> tuple[Callable[[ToolCall], str | None], Callable[[ToolResult], str | None]]:
        """Chooses what pairs a block's calls and results: the id, or where an API needs none, the name or the order."""
        calls, results = [call for _, call in block.calls], [result for _, result in block.results]
        if self.rules.needs_ids or (all(call.id for call in calls) and all(result.call_id for result in results)):
            return attrgetter("id"), attrgetter("call_id")
        if all(result.name for result in results):
            return attrgetter("name"), attrgetter("name")
        return lambda call: None, lambda result: None

    def _without_id(self, block: _Block) -> PairingFault | None:
        """Finds a call and a result that both lack an id. Legacy functions have none, and need none."""
        call = next((call for _, call in block.calls if not call.id), None)
        for index, result in block.results if call else ():
            if not result.call_id and self.messages[index].role != "function" and index >= self.first_new:
                return PairingFault("empty_id", index, call, result)
        return None

    def _placement(self, block: _Block, index: int, call: ToolCall, result: ToolResult) -> PairingFault | None:
        message, in_blocks = self.messages[index], self.rules.result_role == "user"
        if (in_blocks and message.role != "user") or (message.role == "function" and call.id):
            return PairingFault("wrong_role", index, call, result)
        if self.rules.results_follow_calls and block.others and block.others[0] < index:
            return PairingFault("message_between", block.others[0], call, result)
        if in_blocks and index != self._in_order and _text_comes_first(message):
            return PairingFault("text_before_result", index, call, result)
        self._in_order = index
        return None

    def _unmatched(
        self, index: int, result: ToolResult, mark: str | None, left: _Calls, asked: Container[str | None]
    ) -> Iterator[PairingFault]:
        """Explains a result whose mark is that of no open call of its own reply."""
        answered = mark in asked
        if earlier := self._open.get(mark):
            asked_at, call = earlier.pop()
            if self.rules.results_follow_calls:
                if asked_at not in self._interruptions:
                    between = (i for i in range(asked_at + 1, index) if not self.messages[i].results)
                    self._interruptions[asked_at] = next(between, index)
                yield PairingFault("message_between", self._interruptions[asked_at], call, result)
        elif left:
            cause = "missing_id" if not mark else "repeated_id" if answered else "wrong_id"
            legacy = self.messages[index].role == "function"
            yield PairingFault("wrong_role" if legacy else cause, index, left.popleft()[1], result)
        elif answered:
            yield PairingFault("repeated_result", index, None, result)
        elif not self._may_be_held(index, result):
            yield PairingFault("orphan_result", index, None, result)

    def _may_be_held(self, index: int, result: ToolResult) -> bool:
        """Whether the result may answer a call that only the server knows, or is a named one that answers none."""
        if self.held is None or (self.hides_calls and index < self._first_reply):
            return True
        if not self.rules.splits_replies:
            return False
        stands_alone = not result.call_id and bool(as_dict(self.messages[index].raw).get("name"))
        return stands_alone or not self._other_items.isdisjoint(("item_reference", result.call_id))

    @cached_property
    def _first_reply(self) -> int:
        replies = (index for index, each in enumerate(self.messages) if is_reply(each) and not each.summary)
        return next(replies, len(self.messages))

    @cached_property
    def _other_items(self) -> set[str]:
        """Of the Responses items that may stand for a call, the call's id or else the type."""
        items = (as_dict(message.raw) for message in self.messages if not message.results)
        kinds = ("item_reference", "tool_search_call")
        typed = ({"type": kinds[0]} if item.keys() == {"id"} else item for item in items)  # a reference may be bare
        return {as_text(item.get("call_id") or item["type"]) for item in typed if item.get("type") in kinds}

    def _merged(self, faults: list[PairingFault]) -> Iterator[PairingFault]:
        """Merges faults of one mistake: a call that appears twice, or after its result, is not also unanswered."""
        left_open = {fault.call.id: fault.call for fault in faults if fault.cause == "unanswered" and fault.call}
        if not left_open:
            yield from faults
            return
        places, new = defaultdict(list), self.messages[self.first_new :]
        for index, message in enumerate(new, self.first_new):
            for call in set(message.calls):
                places[call].append(index)
        answered = {result.call_id for message in new for result in message.results}
        early = {fault.result.call_id for fault in faults if fault.cause == "orphan_result" and fault.result}
        told = False
        for fault in faults:
            if fault.cause == "orphan_result" and fault.result and (later := left_open.get(fault.result.call_id)):
                yield PairingFault("result_before_call", fault.index, later, fault.result)
            elif fault.cause != "unanswered" or not fault.call:
                yield fault
            elif self.continues and len(places[fault.call]) > 1 and fault.call.id in answered:
                if not told:
                    told = True
                    yield PairingFault("repeated_call", places[fault.call][1], fault.call)
            elif fault.call.id not in early:
                yield fault


def _shared_id(block: _Block) -> PairingFault | None:
    ids = [call.id for _, call in block.calls if call.id]
    if len(set(ids)) == len(ids):
        return None
    shared = Counter(ids).most_common(1)[0][0]
    index, call = next(entry for entry in block.calls if entry[1].id == shared)
    return PairingFault("shared_id", max(0, index), call)


def _text_comes_first(message: Message) -> bool:
    """Only the APIs whose blocks have a type demand an order."""
    kinds = [block.get("type") for block in as_dicts(as_dict(message.raw).get("content"))]
    return any(kind not in ("tool_result", None) for kind in kinds[: len(message.results)])
