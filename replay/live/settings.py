"""The settings of a request, such as its temperature, wherever its API keeps them."""

from collections.abc import Iterable

from calltape.tracer.model import Api, Json
from calltape.tracer.providers import CHAT, PROVIDERS
from calltape.tracer.providers.base import without


def removable(api: Api, request: dict[str, Json]) -> list[str]:
    """Lists the settings that the request has and could do without, as it spells them."""
    provider = PROVIDERS[api]
    request = provider.canonical(request)
    content = ("model", provider.HISTORY, provider.SYSTEM, provider.SETTINGS, *provider.TOOL_MEMBERS)
    demanded = provider.limit_members({}, None)
    never_sent = (*provider.HISTORY_RULES.ties, *provider.NOT_RESENT)
    return sorted(without(request | provider.settings(request), *content, *demanded, *never_sent))


def named(api: Api, request: dict[str, Json], names: Iterable[str]) -> list[str]:
    """Finds the request's removable settings that the user means."""
    return matching(api, removable(api, request), names)


def matching(api: Api, recorded: Iterable[str], names: Iterable[str]) -> list[str]:
    """Any spelling will do: `top_p` finds `topP`, and `max_tokens` finds each API's token limit."""
    wanted = {_plain(name) for name in names}
    if wanted.intersection(map(_plain, CHAT.LIMITS)):
        wanted.update(map(_plain, PROVIDERS[api].LIMITS))
    return [name for name in recorded if _plain(name) in wanted]


def _plain(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


def removed(api: Api, request: dict[str, Json], names: Iterable[str]) -> dict[str, Json]:
    """Copies a request without the settings of exactly these names."""
    provider, unwanted = PROVIDERS[api], set(names)
    request = without(request, *unwanted)
    if unwanted.isdisjoint(settings := provider.settings(request)):
        return request
    rest = without(settings, *unwanted)
    return request | {provider.SETTINGS: rest} if rest else without(request, provider.SETTINGS)
