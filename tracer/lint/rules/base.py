"""What a lint rule is given, and what it gives back."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

import msgspec

from calltape.tracer import config
from calltape.tracer.model import Json, ToolDefinition
from calltape.tracer.providers import tool_forms
from calltape.tracer.providers.base import Provider, ToolRules

Severity = Literal["error", "warning", "note"]

_Count = Annotated[int, msgspec.Meta(ge=1)]


class LintSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    ignore: tuple[str, ...] = ()  # "rule", or "rule:tool"; either may hold `*`
    max_tools: _Count = 20
    max_temperature: Annotated[float, msgspec.Meta(ge=0)] = 0.5
    max_description_tokens: _Count = 250

    @classmethod
    def load(cls) -> Self:
        return config.table("lint", cls)


@dataclass(frozen=True, slots=True)
class ToolCode:
    """What is known of the code behind the tools."""

    functions: Mapping[str, Json] = field(default_factory=dict)  # as `Scope.functions`
    supplied: frozenset[str] = frozenset()  # the parameters that the program was seen to fill in itself
    missing: frozenset[str] = frozenset()  # the tools that are known to have no function


@dataclass(frozen=True, slots=True)
class Offer:
    """The tools of one request or file."""

    tools: Sequence[ToolDefinition]  # those to judge: the program's own, in their latest version
    offered: Sequence[ToolDefinition]  # all that the model saw
    settings: LintSettings
    request: dict[str, Json]
    code: ToolCode
    provider: Provider  # of the request


@dataclass(frozen=True, slots=True)
class Remark:
    message: str
    paths: Sequence[str] = ()
    tool: str = ""
    mild: bool = False  # a note, whatever the rule's severity


Check = Callable[[Offer], Iterable[Remark]]


@dataclass(frozen=True, slots=True)
class Rule:
    id: str
    severity: Severity
    check: Check
    explains: tuple[str, ...]  # the symptoms that this flaw leads to
    remedy: str


def each_tool(check: Callable[[ToolDefinition, Offer], Iterable[Remark]]) -> Check:
    """Makes a rule's check of one that looks at a single tool."""

    def check_all(offer: Offer) -> Iterator[Remark]:
        for tool in offer.tools:
            for remark in check(tool, offer):
                yield Remark(remark.message, remark.paths, tool.name, remark.mild)

    return check_all


def rules_for(tool: ToolDefinition, offer: Offer) -> ToolRules:
    """Gives the limits on names and schemas of the API that the tool is written for."""
    return tool_forms.rules_of(tool, offer.provider, offer.request)


def listing(names: Sequence[str], most: int = 6) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
