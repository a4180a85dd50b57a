"""Rules on a tool's description, in English or Chinese."""

import re
from collections.abc import Iterator

from calltape.tracer.lint.rules import schema_walk, words
from calltape.tracer.lint.rules.base import Offer, Remark, each_tool, listing
from calltape.tracer.model import ToolDefinition
from calltape.tracer.reader.token_count import estimate

# "the given `content`", or a docstring's ":param content:". Other words in backticks are values and outputs.
_NAMED_ARGUMENT = re.compile(
    r"(?:\b(?:given|parameter|argument)|参数) ?`(\w+)`|`(\w+)` ?(?:parameter|argument|参数)|:param (\w+):"
)


@each_tool
def missing(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    if is_blank(tool.description):
        yield Remark("the tool has no description")


@each_tool
def no_usage(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    if not is_blank(tool.description) and not words.PATTERNS["usage"].search(tool.description):
        yield Remark("the description does not say when to use it")


@each_tool
def too_long(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    if (tokens := round(estimate(tool.description))) > offer.settings.max_description_tokens:
        yield Remark(f"the description takes about {tokens:,} tokens in every request")


@each_tool
def stale(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    named = dict.fromkeys("".join(groups) for groups in _NAMED_ARGUMENT.findall(tool.description))
    if named and tool.kind == "function":
        declared = {part.name for part in schema_walk.parameters(tool.parameters)}
        if unknown := [name for name in named if name not in declared]:
            has = listing(list(schema_walk.properties(tool.parameters))) or "none"
            yield Remark(f"the description mentions {listing(unknown)}, but the parameters are {has}", unknown)


def is_blank(description: str) -> bool:
    said = description.strip(" \t\r\n.-_?。…").lower()
    return not said or said in words.PLACEHOLDERS
