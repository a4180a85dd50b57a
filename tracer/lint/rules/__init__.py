"""The lint rules. Adding one is a function and an entry in `RULES`. An id is public: never rename one."""

from calltape.tracer.lint.rules import (
    descriptions,
    functions,
    names,
    overlap,
    parameters,
    requests,
    strict,
    strict_size,
    validity,
)
from calltape.tracer.lint.rules.base import Rule

_CHOICE = ("no_trigger", "loop")  # the model does not pick the tool, or keeps picking it
_ARGUMENTS = ("bad_args", "tool_error")
_REFUSAL = ("api_error",)

# fmt: off
RULES = (
    Rule("name-illegal", "error", names.illegal, (*_REFUSAL, "unknown_tool"),
         "Use letters, digits, _ and - only."),
    Rule("name-repeated", "error", names.repeated, (*_REFUSAL, "bad_args"),
         "Give each tool its own name."),
    Rule("schema-invalid", "error", validity.invalid, (*_REFUSAL, "bad_args"),
         "Fix the schema, or providers will refuse or ignore it."),
    Rule("schema-refused", "error", validity.refused, _REFUSAL,
         "Make the top level a plain object with short ASCII names, and say the rest in the descriptions."),
    Rule("required-unknown", "error", validity.unknown_required, (*_REFUSAL, "bad_args"),
         'Declare it under "properties", or take it out of "required".'),
    Rule("strict-refused", "error", strict.refused, _REFUSAL,
         "Make these changes, or turn strict mode off."),
    Rule("strict-too-large", "error", strict_size.too_large, _REFUSAL,
         "Make the schemas smaller, or turn strict mode off for the tools that need it least."),
    Rule("function-signature", "warning", functions.signature, (*_ARGUMENTS, "host_crash"),
         "Make the definition match the function, or let tracer.Toolbox write it from the function."),
    Rule("function-name", "warning", functions.name, ("unknown_tool", "host_crash"),
         "Use the same name in the definition and in your code."),
    Rule("description-missing", "warning", descriptions.missing, (*_CHOICE, "false_claim"),
         "Say what the tool does, when to use it and what it returns."),
    Rule("tools-overlap", "warning", overlap.overlapping, _CHOICE,
         "Say in each description when to use the other tool, or merge the two."),
    Rule("description-stale", "warning", descriptions.stale, _ARGUMENTS,
         "Use the parameters' real names in the description, or the model will send the wrong ones."),
    Rule("name-vague", "warning", names.vague, (*_CHOICE, "unknown_tool"),
         "Name the action and its object, as in get_weather."),
    Rule("parameter-type", "warning", parameters.untyped, (*_ARGUMENTS, "bad_json"),
         'Give each parameter a "type".'),
    Rule("parameter-description", "warning", parameters.undescribed, _ARGUMENTS,
         "Say what the value means, with an example."),
    Rule("parameter-enum", "warning", parameters.choices_in_prose, _ARGUMENTS,
         'List the choices in "enum".'),
    Rule("parameter-format", "warning", parameters.date_without_format, _ARGUMENTS,
         'Add "format": "date" or "date-time", or a "pattern".'),
    Rule("too-many-tools", "warning", requests.too_many_tools, (*_CHOICE, "unknown_tool"),
         "Group the tools, and offer only the group in use."),
    Rule("temperature-high", "warning", requests.high_temperature, ("bad_json", "bad_args", "unknown_tool"),
         "Use a temperature of 0 to 0.3 while tools are offered, and a higher one only for the final answer."),
    Rule("description-usage", "note", descriptions.no_usage, (*_CHOICE, "false_claim"),
         'Add a sentence such as "Use this when the user asks for ...".'),
    Rule("description-long", "note", descriptions.too_long, (),
         "Keep what the tool does and when to use it; leave the details to the parameters."),
    Rule("name-shape", "note", names.shape, ("no_trigger", "unknown_tool"),
         "Use a verb and a noun, as in get_weather."),
    Rule("strict-off", "note", strict.off, ("bad_args", "bad_json"),
         'Set "strict": true if your provider supports it.'),
)
# fmt: on
