"""Reads a recording into a conversation. The history is resent every round, but each message is read once."""

from calltape.tracer.model import Api, Conversation, Exchange, Json, Message, Recording, Reply, Round
from calltape.tracer.providers import PROVIDERS, history_of, items_of, read_reply
from calltape.tracer.reader import text_calls
from calltape.tracer.reader.lineage import is_held, link
from calltape.tracer.reader.notebook import Displayed
from calltape.tracer.reader.offers import Offers, ToolChanges
from calltape.tracer.reader.tool_results import pair_results, place


def read(recording: Recording) -> Conversation:
    """Reads the conversation, without findings. The recording is not changed."""
    readers = {api: _Reader(api) for api in PROVIDERS}
    steps = [readers[e.api].round(n, e, read_reply(e)) for n, e in enumerate(recording.exchanges, 1)]
    rounds = list(steps)
    if tail := recording.tail:
        steps.append(readers[tail.api].round(len(steps) + 1, tail, Reply()))
    text_calls.reread(steps, recording.runs)
    link(steps)
    for step in steps:
        readers[step.exchange.api].inherit(step, steps[step.follows - 1] if step.follows else None)
    pair_results(steps, recording.scope.http)
    text_calls.pair_errors(steps, recording.runs)
    place(rounds, recording.runs, recording.actions)
    return Displayed(recording, rounds, steps[-1] if tail else None)


class _Reader:
    """Remembers what it has read of one API's requests."""

    def __init__(self, api: Api) -> None:
        self._api, self._provider = api, PROVIDERS[api]
        self._by_identity: dict[int, Message] = {}  # a Message holds its raw item, so the id stays taken
        self._history: list[Json] = []
        self._messages: tuple[Message, ...] = ()
        self._changes, self._compacted = ToolChanges(), False  # by that history
        self._offers = Offers(self._provider)
        self._offered: dict[int, tuple[list[Json], ToolChanges]] = {}  # by the round's number

    def round(self, number: int, exchange: Exchange, reply: Reply) -> Round:
        provider, request = self._provider, exchange.request
        self._read_history(history_of(self._api, request))
        # One reply may hold both a search for tools and a call to a tool that it found.
        changes = self._changes.after(provider, items_of(reply.message))
        self._offered[number] = provider.declarations(request), changes
        tools = self._offers.tools(*self._offered[number])
        return Round(
            number, exchange, self._messages, tools, provider.system(request), reply, compacted=self._compacted
        )

    def inherit(self, step: Round, before: Round | None) -> None:
        """Gives a linked round what the server holds for it or a summary hides, as far as the round before shows."""
        provider, held = self._provider, is_held(step)
        step.unseen = (held or step.compacted) and (before is None or before.unseen)
        if not (before and (held or step.compacted) and before.number in self._offered):
            return
        left_out = set(provider.HISTORY_RULES.inherited if held else ()) - step.request.keys()
        declarations, changes = self._offered[before.number]
        if not left_out.issuperset(provider.TOOL_MEMBERS):
            declarations = self._offered[step.number][0]
        if provider.SYSTEM in left_out:
            step.system = before.system
        new = [*(message.raw for message in step.new_messages), *items_of(step.reply.message)]
        self._offered[step.number] = declarations, changes.after(provider, new)
        step.tools = self._offers.tools(*self._offered[step.number])

    def _read_history(self, history: list[Json]) -> None:
        if history[: len(self._history)] != self._history:
            self._messages, self._changes, self._compacted = (), ToolChanges(), False
        added = history[len(self._messages) :]
        messages = tuple(map(self._message, added))
        self._history, self._messages = history, self._messages + messages
        self._changes = self._changes.after(self._provider, added)
        self._compacted = self._compacted or any(message.summary for message in messages)

    def _message(self, raw: Json) -> Message:
        if (message := self._by_identity.get(id(raw))) is None:
            message = self._by_identity[id(raw)] = self._provider.message(raw)
        return message
