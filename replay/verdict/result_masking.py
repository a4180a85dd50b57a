"""Masks a replay's result by today's rules. The replay itself ran on the tape as it was, which may be older."""

from dataclasses import replace

from calltape.replay.json_diff import Difference
from calltape.replay.verdict.result import Result
from calltape.tracer.hints import masked_message
from calltape.tracer.model import Conversation, Finding, Json
from calltape.tracer.reader.conversation import read
from calltape.tracer.redaction import masking
from calltape.tracer.redaction.redactor import Redactor
from calltape.tracer.symptoms.engine import Rules

_TEXTS = ("message", "likely_cause", "remedy", "evidence", "expected", "tool", "path", "call_id", "caused_by")
_OF_A_CALL = ("tool", "call_id", "arguments", "input", "outcome", "sent", "sent_id")


def masked_result(result: Result, recorded: Conversation, rules: Rules, redactor: Redactor) -> Result:
    result = replace(
        result,
        reason=masked_message(result.reason, redactor.text),
        output=redactor.text(result.output),
        error=redactor.text(result.error),
        checks=[replace(check, text=masked_message(check.text, redactor.text)) for check in result.checks],
        calls=[replace(call, **{n: _value(getattr(call, n), redactor) for n in _OF_A_CALL}) for call in result.calls],
    )
    then = _masked(recorded, rules, redactor)
    now = result.replayed and _masked(result.replayed, rules, redactor)
    if then is recorded and now is result.replayed:
        return result
    return replace(
        result,
        gone=_findings(result.gone, then, redactor),
        stayed=_findings(result.stayed, then, redactor),
        unsettled=_findings(result.unsettled, then, redactor),
        came=_findings(result.came, now or then, redactor),
        difference=result.difference and _difference(result.difference, redactor),
        replayed=now,
    )


def _masked(conversation: Conversation, rules: Rules, redactor: Redactor) -> Conversation:
    recording = masking.masked(conversation.recording, redactor)
    if masking.says_the_same(recording, conversation.recording):
        return conversation
    masked = read(recording)
    masked.findings = rules.diagnose(masked)
    return masked


def _findings(findings: list[Finding], masked: Conversation, redactor: Redactor) -> list[Finding]:
    """Prefers the words of the masked conversation's finding, as a message may quote too little for a rule to see."""
    by_key = {finding.key: finding for finding in masked.findings}

    def hidden(finding: Finding) -> Finding:
        return replace(finding, **{name: _value(getattr(finding, name), redactor) for name in _TEXTS})

    # A key depends on the names of the tool and the argument, which a rule may have masked.
    twins = (by_key.get(hidden(finding).key, finding) for finding in findings)
    return [
        hidden(replace(finding, **{name: getattr(twin, name) for name in _TEXTS}))
        for finding, twin in zip(findings, twins, strict=True)
    ]


def _difference(difference: Difference, redactor: Redactor) -> Difference:
    name = str(difference.steps[-1]) if difference.steps else ""
    before, after = (_value(value, redactor, name) for value in (difference.before, difference.after))
    steps = tuple(redactor.text(step) if isinstance(step, str) else step for step in difference.steps)
    return replace(difference, steps=steps, before=before, after=after)


def _value(value: Json, redactor: Redactor, name: str = "") -> Json:
    (masked,) = redactor.value({name: value}).values()
    return masked
