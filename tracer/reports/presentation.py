"""What the terminal and the dashboard present in the same way."""

from typing import TYPE_CHECKING

from calltape.tracer.model import Finding

if TYPE_CHECKING:
    from calltape.tracer.cost.report import CostReport


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def dollars(amount: float | None, unknown: str = "no price") -> str:
    if amount is None:
        return unknown
    return "<$0.0001" if 0 < amount < 0.00005 else f"${amount:,.{2 if amount >= 1 else 4}f}"


def side_of(finding: Finding) -> str:
    return "in your code" if finding.side == "host" else f"on the {finding.side}'s side"


def cost_notes(report: "CostReport") -> list[str]:
    total, notes = report.total, []
    if total.estimated_rounds:
        notes.append(f"~ No usage was reported for {counted(total.estimated_rounds, 'round')}: estimated, not priced.")
    if unknown := total.unpriced_rounds - total.estimated_rounds:
        advice = "Add yours under [tool.calltape.prices] in pyproject.toml."
        notes.append(f"No price is known for {counted(unknown, 'round')}. {advice}")
    if total.cached_tokens:
        notes.append("Cutting or shortening history also breaks the provider's cache, so it saves less than shown.")
    return notes
