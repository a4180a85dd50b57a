"""A call's arguments break its tool's schema, or hold an invented value, or the schema itself is invalid."""

import json
import re
from collections.abc import Iterator

from calltape.tracer.jsontext import as_text
from calltape.tracer.model import Finding, Json, Round, ToolDefinition
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, is_whole, make_finding
from calltape.tracer.symptoms.analysis.message_format import named
from calltape.tracer.symptoms.analysis.schema_check import Violation, schema_fault, violations
from calltape.tracer.symptoms.catalogue import Entry
from calltape.tracer.symptoms.rules import bad_args_invented
from calltape.tracer.symptoms.rules.bad_args_advice import advice

ENTRY = Entry(
    title="Wrong arguments",
    seen_when="The arguments break the tool's schema, name an undeclared parameter, or hold an invented value.",
    likely_cause="The parameters are loosely described.",
    check="Give each parameter a description, and an enum or a format.",
    traits=("invalid_call", "fixed_by_a_call", "survivable"),
)
_CAPITAL_TYPE = re.compile(r'"type": "[A-Z]{4,7}"')


def find(facts: Facts) -> Iterator[Finding]:
    broken = list(_against_schemas(facts))
    yield from broken
    at_fault = {(finding.round, finding.call_index) for finding in broken}
    yield from (each for each in bad_args_invented.find(facts) if (each.round, each.call_index) not in at_fault)


def _against_schemas(facts: Facts) -> Iterator[Finding]:
    checked: set[str] = set()
    for round_ in facts.rounds:
        attempts = facts.attempts_of[round_.number]
        refused = round_.exchange.status in (400, 422)
        for tool in round_.tools if refused else [attempt.tool for attempt in attempts if attempt.tool]:
            if tool.name not in checked and (fault := schema_fault(tool.parameters)):
                if not refused and not schema_fault(_in_lower_case(tool.parameters)):
                    continue
                checked.add(tool.name)
                yield _invalid_schema(round_, tool, fault)
        for attempt in attempts if is_whole(round_) else ():
            if attempt.tool and attempt.parsed.value is not None:
                broken = violations(attempt.parsed.value, attempt.tool.parameters, masked=True)
                yield from (_finding(attempt, attempt.tool, violation) for violation in _distinct(broken))


def _in_lower_case(schema: Json) -> Json:
    """Lowers the type names. Gemini spells them in capitals, which is no fault if the server accepted them."""
    return json.loads(_CAPITAL_TYPE.sub(lambda found: found[0].lower(), json.dumps(schema)))


def _distinct(found: list[Violation]) -> Iterator[Violation]:
    """Yields each mistake once: not for each item of a list, nor a misnamed parameter again as a missing one."""
    seen = {(*v.steps[:-1], v.nearest) for v in found if v.cause == "undeclared_parameter"}
    for violation in sorted(found, key=lambda violation: violation.cause != "not_in_enum"):
        shape = tuple(step for step in violation.steps if isinstance(step, str))
        if violation.steps not in seen and shape not in seen:
            seen.add(shape)
            yield violation


def _finding(attempt: Attempt, tool: ToolDefinition, violation: Violation) -> Finding:
    likely_cause, remedy = advice(violation, tool)
    evidence = as_text(violation.steps[-1]) if violation.cause == "undeclared_parameter" else as_text(violation.value)
    if violation.value is None and violation.cause in ("wrong_type", "not_in_enum"):
        evidence = "null"
    raw = attempt.call.arguments
    return attempt.finding(
        "bad_args",
        "certain" if violation.certain else "suspected",
        "model",
        f"in the call to {named(attempt.call.name)}, {violation}.",
        cause=violation.cause,
        likely_cause=likely_cause,
        remedy=remedy,
        path=violation.path,
        evidence=next((text for text in (evidence, json.dumps(evidence)[1:-1]) if text and text in raw), raw),
        expected=violation.nearest or violation.expected,
    )


def _invalid_schema(round_: Round, tool: ToolDefinition, fault: str) -> Finding:
    return make_finding(
        "bad_args",
        "certain",
        "host",
        round_,
        f"the schema of {named(tool.name)} is invalid: {fault}.",
        cause="invalid_schema",
        likely_cause="The parameters are not valid JSON Schema, so arguments cannot be checked against them.",
        remedy=f"Fix that place in the schema of {named(tool.name)}, and check it with `calltape lint`.",
        tool=tool.name,
        expected="a valid JSON Schema",
    )
