"""Turns a chat log, which is one list of messages, into the rounds that must have made it."""

import hashlib
from collections.abc import Iterator

from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_dict, as_text, dumps, loads_or
from calltape.tracer.model import Api, Exchange, Json, Recording, Scope
from calltape.tracer.providers import CHAT, PROVIDERS, history_of, provider_of_request
from calltape.tracer.reader.shared_history import SO_FAR, unfolded

MOST_MESSAGES = 10_000  # read back, a log of n messages is n/2 requests, each a list of the messages so far
# What a log's object may hold of the request. The rest is the file's own, such as labels, and no model may be sent it.
REQUEST_MEMBERS = (
    *("model", "system", "instructions", "tools", "functions", "tool_choice", "function_call", "parallel_tool_calls"),
    *("temperature", "top_p", "seed", "max_tokens", "max_completion_tokens", "max_output_tokens", "response_format"),
)


def recording_of(name: str, request: dict[str, Json], api: Api = CHAT.NAME) -> Recording:
    """Makes a recording of a request whose history is a whole log. The name and the content give its id."""
    return unfolded(folded(name, request, api))


def folded(name: str, request: dict[str, Json], api: Api) -> Recording:
    """As `recording_of`, but the recording is folded (see `shared_history`)."""
    provider, log = PROVIDERS[api], history_of(api, request)
    recording = Recording(identity(name, request), Scope(name, "import"))
    sent = end = 0
    for number, (start, end) in enumerate(_replies(api, log), 1):
        body = dumps(provider.body_of(log[start:end])).decode()
        added = {**request, provider.HISTORY: [SO_FAR, *log[sent:start]]}
        recording.exchanges.append(Exchange(f"{number:016x}", api, added, status=200, body=body))
        sent = start
    if end < len(log):
        recording.tail = Exchange("0" * 16, api, {**request, provider.HISTORY: [SO_FAR, *log[sent:]]})
    return recording


def identity(name: str, content: Json) -> str:
    return hashlib.sha256(dumps([name, content], sort_keys=True)).hexdigest()[:32]


def _replies(api: Api, log: list[Json]) -> Iterator[tuple[int, int]]:
    """Yields where each reply starts and ends."""
    provider = PROVIDERS[api]
    splits_replies = provider.HISTORY_RULES.splits_replies  # only then must an item be read to know whose it is
    said = [
        (provider.message(item).role if splits_replies else as_dict(item).get("role")) == provider.REPLY_ROLE
        for item in log
    ]
    start = 0
    while start < len(log):
        end = start + 1
        if said[start]:
            while splits_replies and end < len(log) and said[end]:
                end += 1
            yield start, end
        start = end


def is_message(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    with_items = (provider for provider in PROVIDERS.values() if provider.HISTORY_RULES.splits_replies)
    return "role" in value or any(provider.owns_message(value) for provider in with_items)


def name_in(fields: dict[str, Json]) -> str:
    return as_text(fields.get("id", fields.get("name")))


def recording_in(fields: dict[str, Json]) -> Recording:
    """Reads an object with `messages` or `input` into a folded recording (see `shared_history`). Raises InputError."""
    api, request = request_in(fields)
    return folded(name_in(fields), request, api)


def request_members(fields: dict[str, Json]) -> dict[str, Json]:
    request = {member: fields[member] for member in REQUEST_MEMBERS if fields.get(member) is not None}
    return request | {key: fields[key] for key in ("messages" if "messages" in fields else "input",) if key in fields}


def request_in(fields: dict[str, Json]) -> tuple[Api, dict[str, Json]]:
    key, request = "messages" if "messages" in fields else "input", request_members(fields)
    for member in (key, "tools", "functions"):
        if member in request:
            request[member] = _list_in(member, request[member])
    log = request[key]
    if not log:
        raise InputError(f'"{key}" is empty.')
    if len(log) > MOST_MESSAGES:
        raise InputError(f"The log has {len(log):,} messages, and the limit is {MOST_MESSAGES:,}. Split it.")
    for number, message in enumerate(log, 1):
        if not is_message(message) and not (key == "input" and "type" in as_dict(message)):
            raise InputError(f'Message {number} is not an object with a "role".')
    provider = provider_of_request(request)
    if not provider.SYSTEM and (system := request.pop("system", None)):
        log = [{"role": "system", "content": system}, *log]
    del request[key]
    return provider.NAME, {**request, provider.HISTORY: log}


def _list_in(member: str, value: Json) -> list[Json]:
    """Reads a list, which data sets often keep as a JSON string because their columns need one type."""
    if isinstance(value, str):
        value = loads_or(value or "[]", None)
    if not isinstance(value, list):
        raise InputError(f'"{member}" is not a list.')
    return value
