"""Reads a recording into a conversation. The history is resent every round, but each message is read once."""

from calltape.tracer.model import Api, Conversation, Exchange, Json, Message, Recording, Reply, Round, ToolDefinition
from calltape.tracer.providers import PROVIDERS, history_of, items_of, read_reply
from calltape.tracer.reader import text_calls
from calltape.tracer.reader.held import inherit
from calltape.tracer.reader.lineage import link
from calltape.tracer.reader.notebook import Displayed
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
    inherit(steps)
    pair_results(steps)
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
        self._brought_in: list[Json] = []
        self._declarations: list[Json] = []
        self._tools: tuple[ToolDefinition, ...] = ()

    def round(self, number: int, exchange: Exchange, reply: Reply) -> Round:
        self._read_history(history_of(self._api, exchange.request))
        declarations = self._provider.declarations(exchange.request) + self._brought_in
        # One reply may hold both a search for tools and a call to a tool that it found.
        declarations += [tool for item in items_of(reply.message) for tool in self._provider.declared_by(item)]
        if declarations != self._declarations:
            self._declarations = declarations
            self._tools = tuple(tool for raw in declarations for tool in self._provider.definitions(raw))
        return Round(number, exchange, self._messages, self._tools, self._provider.system(exchange.request), reply)

    def _read_history(self, history: list[Json]) -> None:
        if history[: len(self._history)] != self._history:
            self._messages, self._brought_in = (), []
        added = history[len(self._messages) :]
        self._history, self._messages = history, self._messages + tuple(map(self._message, added))
        self._brought_in += [tool for item in added for tool in self._provider.declared_by(item)]

    def _message(self, raw: Json) -> Message:
        if (message := self._by_identity.get(id(raw))) is None:
            message = self._by_identity[id(raw)] = self._provider.message(raw)
        return message
