"""Says why arguments broke their schema and what to change. It advises nothing that the definition already has."""

from calltape.tracer.jsontext import as_text
from calltape.tracer.model import ToolDefinition
from calltape.tracer.symptoms.analysis.message_format import named, shown
from calltape.tracer.symptoms.analysis.schema_check import Violation, holder_of, schema_at

_ENFORCED = ("missing_required", "undeclared_parameter", "wrong_type", "not_in_enum")  # by every strict mode
_SEND_BACK = "Check the arguments before {tool} runs, and send the model what is wrong with {path}."
# cause: the likely cause, the remedy
_ADVICE = {
    "missing_required": (
        "The model had no value for it, or did not see where to get one.",
        "Say in the description of {path} where it comes from, and to ask if it is unknown. Or make it optional.",
    ),
    "undeclared_parameter": (
        "The model guessed a name, or wanted something that the tool does not offer.",
        "Add {path} to {tool}, or say in its description that it takes only {expected}.",
    ),
    "wrong_type": (
        "The model mistakes the value's form, and the server does not enforce the schema.",
        "Show in the description of {path} a value {expected}, or turn on strict mode.",
    ),
    "not_in_enum": (
        "The model used a word that is not among the allowed values, and the server does not enforce the schema.",
        "Say in the description of {path} which allowed value stands for {value}, or turn on strict mode.",
    ),
    "out_of_range": (
        "Models often overlook limits that are stated only in the schema.",
        "Say in the description of {path} that it must be {expected}.",
    ),
    "wrong_format": (
        "Models often overlook a format that is stated only in the schema.",
        "Show in the description of {path} a value {expected}.",
    ),
    "other": (
        "Models often overlook rules that are stated only in the schema.",
        "Say in the description of {tool} what {path} must be, or simplify that part of the schema.",
    ),
}


def advice(violation: Violation, tool: ToolDefinition) -> tuple[str, str]:
    """Returns the likely cause and the remedy."""
    words = {
        "tool": named(tool.name),
        "path": shown(violation.path) if violation.steps else "the arguments",
        "expected": violation.expected,
        "value": shown(violation.value),
        "nearest": shown(violation.nearest),
    }
    likely_cause, remedy = _texts(violation, tool)
    return likely_cause.format_map(words), remedy.format_map(words)


def _texts(violation: Violation, tool: ToolDefinition) -> tuple[str, str]:
    likely_cause, remedy = _ADVICE[violation.cause]
    if violation.value is None and violation.cause in ("wrong_type", "not_in_enum"):
        remedy = "Allow null for {path}, or say in its description what to give in place of null."
        return "The model gives null where it has no value.", remedy
    if violation.cause == "wrong_type" and _is_spelt_out(violation):
        remedy = "Convert {path} from its string before {tool} runs" + (
            "." if tool.strict else ", or turn on strict mode."
        )
        return "The model, or the server's parser, writes values of other types as strings.", remedy
    if tool.strict and violation.cause in _ENFORCED:
        return "Strict mode is on, and the server does not enforce it.", _SEND_BACK
    if violation.cause == "undeclared_parameter" and violation.nearest:
        return (
            "The model seems to mean {nearest}.",
            "Name {nearest} in the description of {tool}, or accept {path} for it.",
        )
    if violation.cause == "undeclared_parameter" and not holder_of(tool.parameters, violation.steps).get("properties"):
        return (
            likely_cause,
            "Declare {path} in the schema of {tool}, which has no parameters, or drop it from the call.",
        )
    if _is_described(violation, tool):
        return "The model overlooks what the description of {path} says.", _SEND_BACK
    return likely_cause, remedy


def _is_spelt_out(violation: Violation) -> bool:
    """Whether the value is a string such as "60", "True" or "['a']", which holds one of another type."""
    text = violation.value.strip().lower() if isinstance(violation.value, str) else ""
    is_number = text.lstrip("-").replace(".", "", 1).isdigit()
    return is_number or text in ("true", "false") or text[:1] + text[-1:] in ("[]", "{}")


def _is_described(violation: Violation, tool: ToolDefinition) -> bool:
    """Whether the parameter's description already gives the limit, or shows a format."""
    description = as_text(schema_at(tool.parameters, violation.steps).get("description"))
    if violation.cause == "out_of_range":
        return any(word in description for word in violation.expected.split() if word[-1].isdigit())
    return violation.cause == "wrong_format" and ("YYYY" in description.upper() or any(map(str.isdigit, description)))
