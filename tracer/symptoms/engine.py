"""Runs the rules over a conversation. A rule that raises does not affect the others.

The built-in rules are imported on first use, so a command that needs only their version starts quickly.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

from calltape.tracer import config
from calltape.tracer.model import Conversation, Finding
from calltape.tracer.symptoms import catalogue
from calltape.tracer.symptoms.analysis.message_format import one_line
from calltape.tracer.symptoms.analysis.settings import Settings
from calltape.tracer.symptoms.user_rules import CustomRule

_SOURCES = ("symptoms", "providers", "reader")  # the packages whose code decides the findings


@dataclass(frozen=True)
class Rules:
    """`Rules()` is the built-in rules with their defaults."""

    settings: Settings = field(default_factory=Settings)
    custom: tuple[CustomRule, ...] = ()

    @classmethod
    def load(cls) -> "Rules":
        """Reads `[tool.calltape.symptoms]`. A wrong setting or a missing rule raises InputError."""
        settings = config.table("symptoms", Settings)
        return cls(settings, tuple(map(CustomRule.load, settings.rules)))

    @cached_property
    def version(self) -> str:
        """Changes whenever the findings for the same recording might."""
        parts = (_source_hash(), repr(self.settings), [rule.source_hash for rule in self.custom])
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def diagnose(self, conversation: Conversation) -> list[Finding]:
        """Returns the findings, causes first and then by round. It never raises, and no two share a key."""
        from calltape.tracer.symptoms import root_causes

        findings = _guarded("calltape", partial(self._built_in, conversation))
        for rule in self.custom:
            findings += _guarded(rule.name, partial(rule.findings, conversation))
        unique: dict[str, Finding] = {}
        for finding in findings:
            unique.setdefault(finding.key, finding)
        return root_causes.ordered(list(unique.values()))

    def _built_in(self, conversation: Conversation) -> list[Finding]:
        from calltape.tracer.symptoms import root_causes
        from calltape.tracer.symptoms.analysis.facts import Facts

        facts = Facts(conversation, self.settings)
        rules = map(catalogue.rule, catalogue.SYMPTOMS)
        by_rule = (_guarded(rule.__name__, partial(rule.find, facts)) for rule in rules)
        findings = root_causes.distinct([finding for each in by_rule for finding in each])
        root_causes.blame_trimming(findings, facts)
        root_causes.suspect_streams(findings, facts)
        root_causes.tie(findings, facts)
        return findings


def _guarded(name: str, rule: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """Runs the rule. An exception becomes a rule_error finding, so that no findings always means no fault."""
    findings: list[Finding] = []
    try:
        findings.extend(rule())
    except (Exception, SystemExit) as error:
        message = f"the rule {name} raised {type(error).__name__}: {one_line(str(error))}"
        remedy = "Fix the rule. The findings of the other rules are not affected."
        findings.append(Finding("rule_error", "suspected", "host", 1, message, cause=name, remedy=remedy))
    return findings


@cache
def _source_hash() -> str:
    """Hashes the rules, their word lists, and the code that reads conversations for them."""
    here, digest = Path(__file__).parent, hashlib.sha256()
    files = [path for name in _SOURCES for kind in ("*.py", "*.toml") for path in (here.parent / name).rglob(kind)]
    for path in (*sorted(files), here.parent / "model.py", here.parent / "jsontext.py"):
        digest.update(path.read_bytes())
    return digest.hexdigest()
