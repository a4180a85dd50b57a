"""Reads a ledger as a report of where the tokens went, and what would have saved them.

Dollars are None where nothing that they cover had a price, and otherwise cover the priced rounds.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any, TypeVar

from calltape.tracer.cost.conversation_ledger import ledgers
from calltape.tracer.cost.ledger import DOLLAR, KEPT_ROUNDS, TOKEN, Ledger, Model, Share, Step, Whole, add
from calltape.tracer.cost.prices import Prices
from calltape.tracer.cost.token_estimate import SHORT_RESULT, Split
from calltape.tracer.model import Conversation

Row = TypeVar("Row")

_SAVINGS = {
    "drop_unused_tools": "Drop the tools that were never called",
    "group_tools": "Group tools, and offer only those needed (best case)",
    **{f"keep_{rounds}_rounds": f"Keep only the last {rounds} rounds" for rounds in KEPT_ROUNDS},
    "shorten_results": f"Shorten old results to {SHORT_RESULT} characters",
    "stop_loops": "Stop loops",
}


@dataclass(frozen=True, slots=True)
class ModelCost:
    model: str
    rounds: int
    estimated_rounds: int  # the provider reported no usage, so their tokens are our estimate and they have no price
    unpriced_rounds: int
    input_tokens: int
    cached_tokens: int  # among the input tokens
    output_tokens: int
    dollars: float | None


@dataclass(frozen=True, slots=True)
class RoundCost:
    round: int
    conversations: int  # that got this far
    mean: Split


@dataclass(frozen=True, slots=True)
class UnusedTool:
    tool: str
    conversations: int  # in which it was offered
    tokens: int
    dollars: float | None


@dataclass(frozen=True, slots=True)
class Saving:
    """Savings overlap, so they do not add up."""

    change: str  # a stable name
    title: str
    tokens: int
    dollars: float | None


@dataclass(frozen=True, slots=True)
class Loops:
    conversations: int
    rounds: int  # that only repeated earlier calls
    tokens: int  # input and output
    dollars: float | None


@dataclass(frozen=True, slots=True)
class CostReport:
    conversations: int
    total: ModelCost  # its model is empty
    models: list[ModelCost]  # dearest first, as are the tools and the savings; those with no price go by their tokens
    split: Split
    growth: list[RoundCost]
    loops: Loops
    unused_tools: list[UnusedTool]
    savings: list[Saving]

    def share_of(self, saving: Saving) -> float | None:
        """Gives the saving's share of what it is ranked by: the cost, or the tokens where nothing had a cost."""
        if not self.total.dollars:
            return saving.tokens / max(saving.tokens, self.total.input_tokens + self.total.output_tokens)
        return None if saving.dollars is None else saving.dollars / self.total.dollars


def cost_report(
    conversations: Iterable[Conversation], prices: Prices, model: str = "", called: Collection[str] = ()
) -> CostReport:
    """Reads each conversation once, and holds on to none. With a `model`, only its rounds count."""
    total: Ledger = {}
    for conversation in conversations:
        add(total, ledgers(conversation, prices).get(model or None, {}))
    return report_of(total, called)


def report_of(ledger: Ledger, called: Collection[str] = ()) -> CostReport:
    """`called` names the tools that were called outside the ledger's conversations, and so are not unused."""
    whole, models = Whole(*ledger.get("whole", ())), _rows(ledger, "model", Model)
    steps = {int(number): step for number, step in _rows(ledger, "round", Step).items()}
    unused = {name: tool for name, tool in _rows(ledger, "tool", Share).items() if not (tool.called or name in called)}
    saved = _rows(ledger, "saving", Share) | {"drop_unused_tools": Share(*_sum(unused.values()))}
    by_model = [_model_cost(name, counts) for name, counts in models.items()]
    tools = [UnusedTool(name, tool.offered, *_worth(tool)) for name, tool in unused.items()]
    savings = [Saving(change, title, *_worth(saved.get(change, Share()))) for change, title in _SAVINGS.items()]
    return CostReport(
        whole.conversations,
        _model_cost("", Model(*_sum(models.values()))),
        sorted(by_model, key=lambda row: _rank(row.dollars, row.input_tokens + row.output_tokens, row.model)),
        _whole(_split(Step(*_sum(steps.values())))),
        [
            RoundCost(number, step.conversations, _whole(_split(step) * (1 / step.rounds)))
            for number, step in sorted(steps.items())
        ],
        Loops(whole.looping, whole.looped_rounds, *_worth(saved.get("stop_loops", Share()))),
        sorted(tools, key=lambda row: _rank(row.dollars, row.tokens, row.tool)),
        sorted((row for row in savings if row.tokens), key=lambda row: _rank(row.dollars, row.tokens)),
    )


def _rank(dollars: float | None, tokens: int, name: str = "") -> tuple[float, int, str]:
    return -(dollars or 0), -tokens, name


def _rows(ledger: Ledger, kind: str, row: Callable[..., Row]) -> dict[str, Row]:
    return {key.partition(" ")[2]: row(*amounts) for key, amounts in ledger.items() if key.startswith(f"{kind} ")}


def _sum(rows: Iterable[Sequence[Any]]) -> list[Any]:
    return [sum(column) for column in zip(*rows, strict=True)]


def _dollars(row: Model | Share) -> float | None:
    return row.dollars / DOLLAR if row.priced else None


def _worth(share: Share) -> tuple[int, float | None]:
    return round(share.tokens / TOKEN), _dollars(share)


def _model_cost(name: str, row: Model) -> ModelCost:
    rounds = (row.rounds, row.estimated_rounds, row.rounds - row.priced)
    tokens = (row.input_tokens, row.cached_tokens, row.output_tokens)
    return ModelCost(name, *rounds, *tokens, _dollars(row))


def _split(step: Step) -> Split:
    return Split(step.definitions, step.system, step.history, step.results, step.other) * (1 / TOKEN)


def _whole(split: Split) -> Split:
    """Whole numbers that keep the total."""
    parts, running = [], 0.0
    for part in astuple(split):
        parts.append(round(running + part) - round(running))
        running += part
    return Split(*parts)
