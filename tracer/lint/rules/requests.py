"""Rules on the request that offers the tools."""

from collections.abc import Iterator

from calltape.tracer.jsontext import as_dict
from calltape.tracer.lint.rules.base import Offer, Remark

_THINKING = ("reasoning_effort", "reasoning", "thinking", "thinkingConfig", "think", "enable_thinking")


def too_many_tools(offer: Offer) -> Iterator[Remark]:
    count = sum(not as_dict(tool.raw).get("defer_loading") for tool in offer.offered)
    if count > offer.settings.max_tools:
        yield Remark(f"{count} tools are offered in one request; the limit is {offer.settings.max_tools}")


def high_temperature(offer: Offer) -> Iterator[Remark]:
    request, settings = offer.request, offer.provider.settings(offer.request)
    temperature = settings.get("temperature")
    if not isinstance(temperature, int | float) or offer.provider.tool_choice(request)[0] == "none":
        return
    places = (request, settings, as_dict(request.get("additionalModelRequestFields")))
    thinks = any(place.get(name) for place in places for name in _THINKING)
    if temperature > offer.settings.max_temperature and not (thinks and temperature == 1):  # they take no other
        yield Remark(f"the temperature is {temperature} while tools are offered")
