"""Rules on a tool's name."""

import re
from collections import Counter
from collections.abc import Iterator

from calltape.tracer.lint.rules import words
from calltape.tracer.lint.rules.base import Offer, Remark, each_tool, rules_for
from calltape.tracer.model import ToolDefinition


@each_tool
def illegal(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    rules = rules_for(tool, offer)
    if not tool.name:
        yield Remark("the tool has no name")
    elif bad := re.search(f"[^a-zA-Z0-9{re.escape(rules.name_punctuation)}]", tool.name):
        yield Remark(f"the name contains {bad[0]!r}, which providers refuse")
    elif rules.name_starts_with_letter and not re.match("[a-zA-Z_]", tool.name):
        yield Remark(f"the name starts with {tool.name[0]!r}, and the provider wants a letter or _")
    elif len(tool.name) > rules.longest_name:
        yield Remark(f"the name has {len(tool.name)} characters, and the limit is {rules.longest_name}")


def repeated(offer: Offer) -> Iterator[Remark]:
    counts = Counter((tool.namespace, tool.name) for tool in offer.offered)
    for tool in offer.tools:
        if tool.name and (count := counts[tool.namespace, tool.name]) > 1:
            yield Remark(f"the tool is defined {count} times", tool=tool.name)


@each_tool
def vague(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    if _is_vague(tool):
        yield Remark("the name does not say what the tool does")


@each_tool
def shape(tool: ToolDefinition, offer: Offer) -> Iterator[Remark]:
    said = words.name_words(tool.name)
    if not said or not tool.name.isascii() or _is_vague(tool):
        return
    if not any(map(words.is_verb, said)):  # at any place, since servers put their own name first
        yield Remark("the name has no verb")
    elif len(said) == 1 and not tool.namespace:
        yield Remark("the name does not say what it acts on")


def _is_vague(tool: ToolDefinition) -> bool:
    said = words.name_words(f"{tool.namespace} {tool.name}")
    return bool(said) and all(word in words.VAGUE or word.isdigit() or len(word) == 1 for word in said)
