"""Stands in for the user's program in a fork: it makes each next request as the recording shows that it would.

While the live model calls the tools that were recorded, the fork moves along the recorded rounds and takes up their
prompt, tools and settings, as after a handoff. Where it leaves them, the settings stay. Its answer in prose brings on
the user's next turn.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise

from calltape.replay.live import bound_thinking, past_rounds
from calltape.replay.live.request_edits import Changes, opening_length, review
from calltape.replay.live.tool_results import signature_of
from calltape.tracer.model import INSTRUCTIONS, Conversation, Json, Round, ToolCall
from calltape.tracer.providers import PROVIDERS, history_of
from calltape.tracer.providers.base import Answer
from calltape.tracer.reader.lineage import is_held


def turns_from(conversation: Conversation, first: Round) -> list[list[Round]]:
    """Lists the round and those that went on from it, split where the user spoke again."""
    same, after, last = {first.resends or first.number, first.number}, set[int](), first
    for step in conversation.steps[first.number :]:
        if step.resends in same:
            same.add(step.number)
        elif step.follows in same or step.follows in after:
            after.add(step.number)
            last = step
    turns = [[first]]
    for before, step in pairwise(past_rounds.lineage(conversation, last)):
        if step.number in after:
            spoke = any(message.role == "user" and not message.results for message in step.new_messages)
            turns += [[]] if spoke and not any(before.results) else []
            turns[-1].append(step)
    return turns


class Script:
    """`request` is the one to send next. Making a script may raise InputError."""

    def __init__(self, conversation: Conversation, turns: list[list[Round]], changes: Changes) -> None:
        self._conversation, self._turns, self._turn, self._place = conversation, turns, 0, 0
        self._api = api = turns[0][0].exchange.api
        recorded, notes = past_rounds.standalone(conversation, turns[0][0])
        self.request = past_rounds.respelled(conversation, api, changes.applied(api, recorded))
        self.notes = [*review(api, [(recorded, self.request)], changes), *notes]
        self._has_lost_thinking = bound_thinking.is_unbound_from_recording(api, recorded, self.request)
        if self._has_lost_thinking:
            self.notes.append(bound_thinking.note_on(api, self.request))
            self.request = bound_thinking.dropped(api, self.request)
        forced = changes.tool_choice not in (None, "auto", "none")
        self._changes = replace(changes, tool_choice="auto") if forced else changes  # or the model could never answer

    @property
    def betas(self) -> list[str]:
        """The beta flags for the next request. The history may need those of any round so far."""
        passed = [*chain.from_iterable(self._turns[: self._turn]), *self._turns[self._turn][: self._place + 1]]
        return [flag for step in passed for flag in step.exchange.betas]

    @property
    def in_last_turn(self) -> bool:
        return self._turn + 1 == len(self._turns)

    def after_answer(self, round_: Round) -> None:
        self._turn, self._place = self._turn + 1, 0
        self._go_on([*past_rounds.echo(round_), *_added_by_program(self._turns[self._turn][0])])

    def after_calls(self, round_: Round, answers: Sequence[tuple[ToolCall, Answer]]) -> None:
        turn, said = self._turns[self._turn], round_.reply.message
        items = PROVIDERS[self._api].result_items(said, answers) if said and answers else []
        recorded = turn[self._place].calls
        if self._place + 1 < len(turn) and {call.name for call in recorded} & {call.name for call in round_.calls}:
            self._place += 1
            if Counter(map(signature_of, recorded)) == Counter(map(signature_of, round_.calls)):
                items += _added_by_program(turn[self._place])  # such as a picture that a result has no room for
        self._go_on([*past_rounds.echo(round_), *items])

    def _go_on(self, items: list[Json]) -> None:
        api, provider, recorded = self._api, PROVIDERS[self._api], self._turns[self._turn][self._place]
        history = past_rounds.history_items(api, self.request)
        settings = past_rounds.settings_of(self._conversation, recorded)
        if not is_held(recorded) or past_rounds.repeated_prompt(recorded):
            prompt = history_of(api, settings)[: opening_length(api, settings)]
            history = prompt + history[opening_length(api, self.request) :]
        settings |= {name: self.request[name] for name in provider.HISTORY_RULES.ties if name in self.request}
        request = self._changes.applied(api, settings | {provider.HISTORY: history + items})
        request = past_rounds.respelled(self._conversation, api, request)
        if bound_thinking.is_unbound(api, self.request, request):
            request, self._has_lost_thinking = provider.without_bound_thinking(request), True
        self.request = provider.fit_thinking(request) if self._has_lost_thinking else request


def _added_by_program(round_: Round) -> list[Json]:
    """Lists what is new in a recorded request, beside the repeated reply and the results."""
    provider, items = PROVIDERS[round_.exchange.api], list[Json]()
    for message in round_.new_messages[past_rounds.repeated_prompt(round_) :]:
        if message.results and message.role == "user":
            rest = provider.beside_results(message.raw)
            items += [provider.user_item(rest)] if rest else []
        elif message.role in ("user", *INSTRUCTIONS) or provider.only_adds_tools(message.raw):
            items.append(provider.written_out(message.raw, {}))
    return items
