"""A healthy conversation at one of its tool calls, and the ways to change its tape from there on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from calltape.replay.plan.rewritten_reply import WHOLE, rewritten
from calltape.tracer.jsontext import as_dict, dumps, loads
from calltape.tracer.model import Conversation, Exchange, Json, Recording, Round, ToolCall, ToolRun
from calltape.tracer.providers import PROVIDERS, history_of
from calltape.tracer.providers.base import Provider


@dataclass(frozen=True)
class Scene:
    conversation: Conversation
    round: Round  # its reply has the call
    run: ToolRun  # of the call
    follower: Round  # the request that sent its result

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.round.exchange.api]

    @property
    def call(self) -> ToolCall:
        return self.round.calls[self.run.call_index or 0]

    @property
    def arguments(self) -> dict[str, Json]:
        return as_dict(loads(self.call.arguments or "{}"))

    @property
    def schema(self) -> dict[str, Json]:
        return next((as_dict(tool.parameters) for tool in self.round.tools if tool.name == self.call.name), {})

    @property
    def splits_arguments(self) -> bool:
        """Whether the reply is a stream that can be written with a call's arguments in pieces."""
        whole, split = (rewritten(self.round, self.round.calls, chunk=size).body for size in (WHOLE, 1))
        return whole != split

    def unchanged(self) -> Recording:
        """The whole tape, with the reply written as the faults write it, which the program must be able to read."""
        recording, reply = self.conversation.recording, rewritten(self.round, self.round.calls)
        exchanges = [reply if each.id == reply.id else each for each in recording.exchanges]
        return replace(recording, scope=replace(recording.scope, tool_hashes={}), exchanges=exchanges)

    def with_arguments(self, arguments: str) -> Recording:
        changed = replace(self.call, arguments=arguments)
        return self.with_reply([changed if call is self.call else call for call in self.round.calls])

    def with_reply(
        self, calls: Sequence[ToolCall], text: str = "", *, says_stop: bool = False, chunk: int = WHOLE
    ) -> Recording:
        """The tape with another reply. It ends at the next request, which shows how results are usually sent."""
        reply = rewritten(self.round, calls, text, says_stop=says_stop, chunk=chunk)
        return self.ending_with(self.round, reply, _unanswered(self.follower.exchange))

    def next_turn(self) -> list[Exchange]:
        """The request, if there is one, in which the user goes on after the answer to the results."""
        later = self.conversation.rounds[self.follower.number : self.follower.number + 1]
        goes_on = (each for each in later if each.follows == self.follower.number and not self.follower.calls)
        return [_unanswered(each.exchange) for each in goes_on]

    def ending_with(self, first: Round, *exchanges: Exchange) -> Recording:
        """The tape up to a round, and these exchanges from there on. It no longer says how the program ended."""
        recording = self.conversation.recording
        kept = [*recording.exchanges[: first.number - 1], *exchanges]
        ids = {exchange.id for exchange in kept}
        runs = [run for round_ in self.conversation.rounds if round_.exchange.id in ids for run in round_.tool_runs]
        # Without hashes a crash is the program's own, which is right once the unchanged tape has passed.
        unknown: Json = {"returned": False, "answered": False, "left": False, "source_hashes": {}, "tool_hashes": {}}
        scope = replace(recording.scope, error=None, caught={}, **unknown)
        seen = [run for run in runs if run.capture != "inferred"]
        return replace(recording, scope=scope, exchanges=kept, runs=seen, actions=[], tail=None)

    def repeated(self, times: int) -> Recording:
        """The tape on which the model answers each result with the same calls, under new ids."""
        first, second, member = self.round.exchange, self.follower.exchange, self.provider.HISTORY
        history = history_of(second.api, second.request)
        kept, new = history[: self.follower.first_new], history[self.follower.first_new :]
        reply = rewritten(self.round, self.round.calls)
        exchanges, runs = [reply], list[ToolRun]()
        for number in range(1, times):
            request = self._renamed({**second.request, member: new}, number - 1)
            if self.follower.first_new:  # or else the server holds the history
                kept = request[member] = kept + request[member]
            body = self._renamed(reply.body, number)
            exchanges.append(replace(first, id=f"{first.id}-{number}", request=request, body=body))
            runs += [
                replace(run, id=f"{run.id}-{number}", round_id=exchanges[-1].id, call_id=None)
                for run in self.round.tool_runs
                if run.capture != "inferred"
            ]
        recording = self.ending_with(self.round, *exchanges)
        return replace(recording, runs=recording.runs + runs)

    def _renamed(self, value: Json, number: int) -> Json:
        """Gives the reply's and its calls' ids a suffix, wherever one stands alone in quotes."""
        text = value if isinstance(value, str) else dumps(value).decode()
        for name in {self.round.reply.id, *(call.id for call in self.round.calls)} if number else ():
            text = text.replace(f'"{name}"', f'"{name}_{number}"') if name else text
        return text if isinstance(value, str) else loads(text)


def scenes_of(conversation: Conversation) -> list[Scene]:
    """Lists the calls whose function was seen to run and return, and whose result went back to the model."""
    faulty = {(finding.round, finding.call_index) for finding in conversation.findings}
    followers = {round_.follows: round_ for round_ in reversed(conversation.rounds)}
    return [
        Scene(conversation, round_, run, followers[round_.number])
        for round_ in conversation.rounds
        for index, call in enumerate(round_.calls)
        if call.kind == "function" and round_.results[index] and (round_.number, index) not in faulty
        if (run := round_.run_of(index)) and run.capture != "inferred" and not (run.error or run.role)
    ]


def _unanswered(asked: Exchange) -> Exchange:
    return Exchange(asked.id, asked.api, asked.request, asked.url, started_at=asked.started_at, finished=False)
