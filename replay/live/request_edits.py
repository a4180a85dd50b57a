"""What a fork or an experiment asks differently. The given request is never changed."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from calltape.replay.live import settings
from calltape.replay.live.tool_edits import offered, redefined, summary, with_tools, without_remote_tools
from calltape.tracer.errors import InputError
from calltape.tracer.hints import hint
from calltape.tracer.model import INSTRUCTIONS, Api, Json, Round, ToolDefinition
from calltape.tracer.providers import PROVIDERS, history_of
from calltape.tracer.providers.base import without
from calltape.tracer.symptoms.analysis import schema_cache


@dataclass(frozen=True)
class Changes:
    """The edits to make to a request. A field that is None keeps what was recorded."""

    model: str | None = None
    system: str | None = None  # an empty one removes the prompt
    tools: Sequence[ToolDefinition] | None = None  # in place of all that were offered
    descriptions: Mapping[str, str] = field(default_factory=dict)  # by tool name
    temperature: float | None = None
    tool_choice: str | None = None  # auto, none, required, or a tool's name
    max_tokens: int | None = None
    parameters: Mapping[str, Json] = field(default_factory=dict)  # a JSON Schema, by tool name
    unset: Sequence[str] = ()  # settings to leave out, such as a temperature that the model refuses

    def __post_init__(self) -> None:
        if self.temperature is not None and not (math.isfinite(self.temperature) and self.temperature >= 0):
            raise InputError(f"The temperature must be 0 or more, not {self.temperature}.")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise InputError(f"The token limit must be at least 1, not {self.max_tokens}.")
        if self.model is not None and not self.model.strip():
            raise InputError("The model's name is empty.")
        for name, schema in self.parameters.items():
            if fault := schema_cache.fault(schema):
                raise InputError(f"The parameters of {name} are not a valid JSON Schema: {fault}.")

    def applied(self, api: Api, request: dict[str, Json]) -> dict[str, Json]:
        provider = PROVIDERS[api]
        request = without_remote_tools(api, provider.canonical(request))
        request = settings.removed(api, request, settings.named(api, request, self.unset))
        if self.model is not None:
            request["model"] = self.model
        if self.temperature is not None:
            request |= provider.setting_members(request, {"temperature": self.temperature})
        request |= provider.limit_members(request, self.max_tokens)
        if self.system is not None:
            request = _with_system(api, request, self.system)
        if self.tools is not None:
            request = with_tools(api, request, self.tools)
        if self.descriptions or self.parameters:
            request = redefined(api, request, self.descriptions, self.parameters)
        if self.tool_choice is not None:
            request |= provider.choice_members(request, self.tool_choice)
        has_empty_list = request.keys() & provider.TOOL_MEMBERS and not provider.declarations(request)
        return provider.without_tools(request) if has_empty_list else request


def system_prompt(round_: Round) -> str:
    """Gives the text that `Changes.system` replaces: the prompt beside the history, and those that open it."""
    opening = round_.messages[: opening_length(round_.exchange.api, round_.request)]
    return "\n\n".join(filter(None, [round_.system, *(message.text for message in opening)]))


def has_stored_prompt(api: Api, request: dict[str, Json]) -> bool:
    """Whether the request names a prompt that the server keeps, which may have its own model and messages."""
    return any(map(request.get, PROVIDERS[api].HISTORY_RULES.stored))


def opening_length(api: Api, request: dict[str, Json]) -> int:
    """Counts the system messages at the start of the history."""
    history = history_of(api, request)
    roles = (PROVIDERS[api].message(item).role for item in history)
    return next((index for index, role in enumerate(roles) if role not in INSTRUCTIONS), len(history))


def _with_system(api: Api, request: dict[str, Json], text: str) -> dict[str, Json]:
    provider, history, count = PROVIDERS[api], history_of(api, request), opening_length(api, request)
    if provider.SYSTEM and (request.get(provider.SYSTEM) or not count):
        request = request | ({provider.HISTORY: history[count:]} if count else {})
        return request | {provider.SYSTEM: provider.system_value(text)} if text else without(request, provider.SYSTEM)
    prompt = [{"role": history[0]["role"] if count else "system", "content": text}] if text else []
    return request | {provider.HISTORY: prompt + history[count:]}


def review(api: Api, requests: Sequence[tuple[dict[str, Json], dict[str, Json]]], changes: Changes) -> list[str]:
    """Compares recorded requests with their edited copies, and gives notes for the user. May raise InputError."""
    names: set[str] = set()
    edits: dict[str, dict[str, None]] = {"changed": {}, "added": {}, "removed": {}}
    for recorded, changed in requests:
        tools = offered(api, changed)
        names |= tools.keys()
        if not (changed.get("model") or has_stored_prompt(api, changed)):
            raise InputError("The recording does not say which model it asked. " + hint("model"))
        if (forced := PROVIDERS[api].tool_choice(changed)[1]) and forced not in tools:
            raise InputError(f"tool_choice names {forced}, which is not offered. " + hint("tool_choice"))
        for kind, edited in summary(api, without_remote_tools(api, recorded), changed).items():
            edits[kind] |= dict.fromkeys(edited)
    check_names(changes, names)
    notes = [f"Tools {kind}: {', '.join(edited)}." for kind, edited in edits.items() if edited]
    if not notes and (changes.tools is not None or changes.descriptions or changes.parameters):
        notes.append("The given definitions are the same as the recorded ones.")
    if changes.system is not None:
        notes.append("The system prompt is replaced.")
    if unset := sorted({name for recorded, _ in requests for name in settings.named(api, recorded, changes.unset)}):
        notes.append(f"Settings left out: {', '.join(unset)}.")
    if any(without_remote_tools(api, recorded) != recorded for recorded, _ in requests):
        notes.append("The recorded MCP servers are left out, because the provider would run their real tools.")
    return notes


def check_names(changes: Changes, names: set[str]) -> None:
    """Raises InputError for an edit to a tool that is not offered, which is likely to be a typo."""
    if unknown := [name for name in (*changes.descriptions, *changes.parameters) if name not in names]:
        raise InputError(f"No tool named {unknown[0]} is offered. There are: {', '.join(sorted(names)) or 'none'}.")


def check_unset(changes: Changes, api: Api, names: Iterable[str]) -> None:
    """Raises InputError for a setting to leave out that is not among these recorded ones."""
    recorded = set(names)
    if unknown := [name for name in changes.unset if not settings.matching(api, recorded, [name])]:
        known = ", ".join(sorted(recorded)) or "none"
        raise InputError(f"There is no setting {unknown[0]} that can be left out. There are: {known}.")
