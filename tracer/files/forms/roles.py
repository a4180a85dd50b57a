"""The names that logs give to those who speak."""

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_text
from calltape.tracer.model import Json

# "exit" is how mini-swe-agent ends a log that is otherwise Chat Completions.
ROLES = ("user", "assistant", "tool", "system", "developer", "function", "exit")
CALL, RESULT = "tool_call", "tool_response"  # in training data, a turn that holds only calls, or only their results
_ALIASES = {
    "human": "user",
    **dict.fromkeys(("ai", "gpt", "chatgpt", "model", "bot"), "assistant"),
    **dict.fromkeys((CALL, "tool_calls", "function_call"), CALL),
    **dict.fromkeys((RESULT, "tool_result", "function_response", "observation", "observations", "ipython"), RESULT),
}


def usual_role(given: Json) -> str:
    """Gives the usual name of a role, whatever its letter case. It is empty for a role that is not known."""
    name = given.strip().lower().replace("-", "_").replace(" ", "_") if isinstance(given, str) else ""
    return name if name in ROLES else _ALIASES.get(name, "")


def role_of(given: Json) -> str:
    """As `usual_role`, but raises InputError for a role that is not known."""
    if role := usual_role(given):
        return role
    what = "It has no role" if given is None else f"The role {as_text(given)[:40]!r} is not understood"
    raise InputError(f"{what}. Use system, user, assistant or tool.")
