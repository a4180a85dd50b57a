"""What one conversation adds to the cost report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from calltape.tracer.cost.ledger import DOLLAR, KEPT_ROUNDS, LAST_ROUND, TOKEN, Ledger, Model, Share, Step, Whole
from calltape.tracer.cost.loop_waste import looped_rounds
from calltape.tracer.cost.prices import Charge, Prices, was_billed
from calltape.tracer.cost.token_estimate import Weighed, weigh
from calltape.tracer.model import Conversation, Usage

_Entry = tuple[str, Sequence[float]]


def ledgers(conversation: Conversation, prices: Prices) -> dict[str | None, Ledger]:
    """Gives a ledger for each model's rounds, and under None one for all. Loops are known from the findings."""
    # A recording may start in the middle, with calls that only its history shows.
    said = [message for step in conversation.steps for message in (*step.new_messages, step.reply.message)]
    called = {call.name for message in said if message for call in message.calls}
    looped = looped_rounds(conversation)
    billed = [(each, prices.charge(each.round)) for each in weigh(conversation, KEPT_ROUNDS) if was_billed(each.round)]
    whole = _summed(_entries(billed, called, looped))
    if len(models := {step.model for step in conversation.steps}) < 2:
        return dict.fromkeys([None, *models], whole)
    by_model = {model: [pair for pair in billed if pair[0].round.model == model] for model in models}
    return {None: whole, **{model: _summed(_entries(own, called, looped)) for model, own in by_model.items()}}


def _summed(entries: Iterable[_Entry]) -> Ledger:
    by_key = defaultdict[str, list[Sequence[float]]](list)
    for key, amounts in entries:
        by_key[key].append(amounts)
    return {key: [round(sum(column)) for column in zip(*rows, strict=True)] for key, rows in by_key.items()}


def _entries(billed: list[tuple[Weighed, Charge | None]], called: set[str], looped: set[int]) -> Iterator[_Entry]:
    numbers = {weighed.round.number for weighed, _ in billed}
    yield "whole", Whole(1, bool(numbers & looped), len(numbers & looped))
    yield from ((f"round {number}", Step(1)) for number in {min(number, LAST_ROUND) for number in numbers})
    yield from ((f"tool {name}", Share(offered=1)) for name in {name for each, _ in billed for name in each.tools})
    yield from ((f"tool {name}", Share(called=1)) for name in called)
    for weighed, charge in billed:
        yield from _round_entries(weighed, charge, called, weighed.round.number in looped)


def _round_entries(weighed: Weighed, charge: Charge | None, called: set[str], looped: bool) -> Iterator[_Entry]:
    round_, parts, priced = weighed.round, weighed.split * TOKEN, bool(charge)
    reported = round_.reply.usage if round_.reply.usage and round_.reply.usage.input_tokens else None
    usage = reported or Usage(round(weighed.split.total), round(weighed.reply))
    sent, cached, received = usage.input_tokens, min(usage.cached_tokens, usage.input_tokens), usage.output_tokens
    dollars = (charge.input + charge.output) * DOLLAR if charge else 0
    rate = charge.input / sent * DOLLAR if charge else 0  # this round's own mix of cached and fresh

    def of_input(tokens: float) -> Share:
        return Share(tokens * TOKEN, priced, tokens * rate)

    yield f"model {round_.model}", Model(1, not reported, sent, cached, received, priced, dollars)
    step = Step(0, 1, parts.definitions, parts.system, parts.history, parts.results, parts.other)
    yield f"round {min(round_.number, LAST_ROUND)}", step
    if looped:
        yield "saving stop_loops", Share((sent + received) * TOKEN, priced, dollars)
    yield from ((f"tool {name}", of_input(weight * weighed.scale)) for name, weight in weighed.tools.items())
    idle = sum(weight for name, weight in weighed.tools.items() if name not in called)
    yield "saving group_tools", of_input(idle * weighed.scale)
    yield "saving shorten_results", of_input(weighed.beyond_short)
    yield from ((f"saving keep_{rounds}_rounds", of_input(tokens)) for rounds, tokens in weighed.beyond_rounds.items())
