"""Applies the lint rules to a list of definitions, or to those of recorded conversations, and ranks the advice.

Memory grows with the number of different tools, not with the number of conversations.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import get_args

from calltape.tracer.errors import InputError
from calltape.tracer.hints import hint
from calltape.tracer.jsontext import as_dict
from calltape.tracer.lint.rules import RULES
from calltape.tracer.lint.rules.base import LintSettings as LintSettings
from calltape.tracer.lint.rules.base import Offer, Remark, Rule, ToolCode
from calltape.tracer.lint.rules.base import Severity as Severity
from calltape.tracer.model import Conversation, Json, Round, ToolDefinition
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.tool_forms import provider_of_file
from calltape.tracer.symptoms.analysis.json_arguments import parse

SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # worst first
_RULE_ORDER = {rule.id: place for place, rule in enumerate(RULES)}


@dataclass(frozen=True, slots=True)
class Advice:
    rule: str
    severity: Severity
    tool: str  # empty for advice on the request
    paths: tuple[str, ...]  # of the parameters concerned
    message: str
    remedy: str
    faults: int  # conversations in which this version of the tool had a symptom that the flaw leads to


@dataclass(frozen=True, slots=True)
class LintReport:
    tools: int
    conversations: int
    ignored: int
    advice: list[Advice]  # errors first, then by faults seen, then by severity


def lint_definitions(
    tools: Sequence[ToolDefinition],
    settings: LintSettings | None = None,
    request: Mapping[str, Json] | None = None,
    code: ToolCode | None = None,
) -> LintReport:
    """Lints the tools of one request."""
    audit = _Audit(settings or LintSettings())
    own = [tool for tool in tools if tool.kind != "provider"]
    members = dict(request or {})
    audit.judge(Offer(own, tools, audit.settings, members, code or ToolCode(), provider_of_file(own, members)))
    return audit.report(len(own), 0)


def lint_conversations(
    conversations: Iterable[Conversation], settings: LintSettings | None = None, model: str = ""
) -> LintReport:
    """Lints each tool as it was last offered, to `model` if one is named. Pass the newest conversation first."""
    audit = _Audit(settings or LintSettings())
    latest: dict[tuple[str, str], ToolDefinition] = {}
    count = 0
    for conversation in conversations:
        count += 1
        known, current = len(latest), set[str]()
        for step in _offering_steps(conversation, model):
            offered, provider = step.tools, PROVIDERS[step.exchange.api]
            own = [tool for tool in offered if tool.kind != "provider"]
            tools = [tool for tool in own if latest.setdefault((tool.namespace, tool.name), tool) == tool]
            current.update(tool.name for tool in tools)
            if len(latest) > known:
                audit.judge(Offer(tools, offered, audit.settings, step.request, _code(conversation), provider))
        audit.count_faults(conversation, current)
    return audit.report(len(latest), count)


def _offering_steps(conversation: Conversation, model: str) -> Iterator[Round]:
    """Newest first, and once for each way in which tools were offered."""
    seen: list[tuple[object, ...]] = []
    for step in reversed(conversation.steps):
        provider = PROVIDERS[step.exchange.api]
        way = (step.tools, provider.settings(step.request).get("temperature"), provider.tool_choice(step.request))
        if step.tools and model in ("", step.model) and way not in seen:
            seen = [way, *seen[:7]]
            yield step


def _code(conversation: Conversation) -> ToolCode:
    supplied = set[str]()
    for round_ in conversation.rounds:
        for run in round_.tool_runs:
            if run.capture != "inferred" and run.call_index is not None:
                from_the_model = parse(round_.calls[run.call_index].arguments).value or {}
                supplied |= as_dict(run.input).keys() - from_the_model.keys()
    missing = (finding.tool for finding in conversation.findings if finding.cause == "no_function")
    return ToolCode(conversation.scope.functions, frozenset(supplied), frozenset(missing))


class _Audit:
    def __init__(self, settings: LintSettings) -> None:
        self.settings = settings
        self._ignores = [_ignore(entry) for entry in settings.ignore]
        self._remarks: dict[tuple[str, str], tuple[Rule, Remark]] = {}
        self._faults: defaultdict[str, Counter[frozenset[str]]] = defaultdict(Counter)

    def judge(self, offer: Offer) -> None:
        for rule in RULES:
            for remark in rule.check(offer):
                self._remarks.setdefault((rule.id, remark.tool), (rule, remark))

    def count_faults(self, conversation: Conversation, current: set[str]) -> None:
        """Counts each tool's symptoms, but only where the conversation offered its latest version."""
        symptoms = defaultdict(set)
        for finding in conversation.findings:
            if current and not finding.muted:
                for tool in current & {finding.tool} | {""}:
                    symptoms[tool].add(finding.symptom)
        for tool, seen in symptoms.items():
            self._faults[tool][frozenset(seen)] += 1

    def report(self, tools: int, conversations: int) -> LintReport:
        advice = [self._advice(*pair) for pair in self._remarks.values() if not self._is_ignored(*pair)]
        advice.sort(key=self._rank)
        return LintReport(tools, conversations, len(self._remarks) - len(advice), advice)

    def _advice(self, rule: Rule, remark: Remark) -> Advice:
        faults = sum(count for seen, count in self._faults[remark.tool].items() if not seen.isdisjoint(rule.explains))
        severity = "note" if remark.mild else rule.severity
        return Advice(rule.id, severity, remark.tool, tuple(remark.paths), remark.message, rule.remedy, faults)

    def _rank(self, advice: Advice) -> tuple[int, ...]:
        of_any_kind = self._faults[advice.tool].total() if advice.tool else 0
        severity = SEVERITIES.index(advice.severity)
        return severity > 0, -advice.faults, severity, -of_any_kind, _RULE_ORDER[advice.rule]

    def _is_ignored(self, rule: Rule, remark: Remark) -> bool:
        return any(fnmatchcase(rule.id, rules) and fnmatchcase(remark.tool, tools) for rules, tools in self._ignores)


def _ignore(entry: str) -> tuple[str, str]:
    rules, _, tools = (part.strip() for part in entry.partition(":"))
    if not any(fnmatchcase(rule.id, rules) for rule in RULES):
        raise InputError(f"cannot ignore {rules!r}: no lint rule has that id. " + hint("lint_rules"))
    return rules, tools or "*"
