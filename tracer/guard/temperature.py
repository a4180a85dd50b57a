"""The ready-made loop's default temperature, which gives way where a model takes none."""

import re

import openai

# Only saves a refused request: any other model that refuses is asked again without.
_TAKES_NONE = re.compile(
    r"(^|[/.:])(o[1-9](-|$)|gpt-[5-9]|codex-|kimi-k(2\.[5-9]|[3-9])|claude-(opus-4[.-][7-9]|[a-z]+-[5-9]))",
    re.IGNORECASE,
)


class Preferred(float):
    """A temperature that the user did not ask for."""


def for_model(model: str, temperature: float | None) -> float | None:
    return None if isinstance(temperature, Preferred) and _TAKES_NONE.search(model) else temperature


def gives_way(temperature: float | None, error: openai.APIError) -> bool:
    """Whether this error refuses the default temperature. Gateways pass such a refusal on under any status."""
    return isinstance(temperature, Preferred) and "temperature" in f"{error.message} {error.body}".lower()
