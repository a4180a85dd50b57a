"""Writes a conversation as chat logs, one for each history in it, and joins such logs again.

A log that would not hash to its conversation's id names it, beside the hash that the log had when it was written. So
an export imports under the same id, and a log that was edited since is a new conversation. The log of an API that
is known by its URL alone also names that API.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from calltape.tracer.errors import InputError
from calltape.tracer.files import chat_log
from calltape.tracer.files.validate import MISSHAPEN
from calltape.tracer.jsontext import as_list, dumps
from calltape.tracer.model import Api, Conversation, Exchange, Json, Recording, Round
from calltape.tracer.providers import HISTORY_KEYS, PROVIDERS, history_of, items_of
from calltape.tracer.providers.base import Unclaimed
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.reader.shared_history import unfolded
from calltape.tracer.reader.whole_request import with_inherited

_ORIGIN = "calltape"


class Origin(msgspec.Struct, omit_defaults=True):
    id: str
    hash: str
    part: int = 1
    parts: int = 1
    api: Api = ""  # where the log's spelling does not tell it


def logs_of(conversation: Conversation) -> list[dict[str, Json]]:
    """Gives each history as a log in its own API's form, oldest first. Times, tool runs and errors are left out."""
    steps = conversation.steps
    if not steps:
        return []
    last = _history(steps[-1])
    if all(last[: len(history := _history(step))] == history and not is_held(step) for step in steps):
        ends = [(steps[-1], last)]
    else:
        passed = {step.follows for step in steps} | {step.resends for step in steps}
        threads = sorted(_numbers_up_to(steps, step) for step in steps if step.number not in passed)
        ends = [(steps[thread[-1] - 1], _all_sent(steps, thread)) for thread in threads]
    importable, refused, apis = [], [], dict[int, Api]()  # the last is by a log's id
    for step, history in ends:
        api = step.exchange.api if isinstance(PROVIDERS[step.exchange.api], Unclaimed) else ""
        if not _messages(log := _log(conversation, step, history)):
            continue
        try:  # as an import will keep it, so that it exports the same again
            importable.append({"id": log["id"], **(_request_in(log, api) if api else chat_log.request_in(log)[1])})
            apis[id(importable[-1])] = api
        except InputError:  # the program sent something that is no message, and an import will say so
            refused.append(log)
    logs = _longest(importable) if len(importable) > 1 else importable
    for part, log in enumerate(logs, 1):
        api = apis[id(log)]
        request = _request_in(log, api) if api else chat_log.request_members(log)
        written = chat_log.identity(conversation.scope.name, request)
        if written != conversation.id or len(logs) > 1 or api:
            log[_ORIGIN] = msgspec.to_builtins(Origin(conversation.id, written, part, len(logs), api))
    return logs + refused


def _members(api: Api) -> tuple[str, ...]:
    """Names what a log holds of a request, beside its history."""
    provider = PROVIDERS[api]
    own = (provider.SYSTEM, provider.SETTINGS, *provider.TOOL_MEMBERS, *provider.CHOICE_MEMBERS)
    return (*chat_log.REQUEST_MEMBERS, *filter(None, own))


def _request_in(log: dict[str, Json], api: Api) -> dict[str, Json]:
    """Reads the log of an API that is known by its URL alone. Raises InputError."""
    key = PROVIDERS[api].HISTORY
    history = as_list(log.get(key))
    if not (0 < len(history) <= chat_log.MOST_MESSAGES and all(isinstance(item, dict) for item in history)):
        raise InputError(f'"{key}" is not a list of at most {chat_log.MOST_MESSAGES:,} messages.')
    return {member: log[member] for member in (*_members(api), key) if log.get(member) is not None}


def _messages(log: dict[str, Json]) -> list[Json]:
    return as_list(next(filter(None, map(log.get, HISTORY_KEYS)), None))


def _longest(logs: list[dict[str, Json]]) -> list[dict[str, Json]]:
    """Drops the logs that another repeats or continues, because an import could not tell their rounds apart."""
    texts = sorted(([dumps(item, sort_keys=True) for item in _messages(log)], -n) for n, log in enumerate(logs))
    within = {-n for (one, n), (other, _) in itertools.pairwise(texts) if other[: len(one)] == one}
    return [log for n, log in enumerate(logs) if n not in within]


def _log(conversation: Conversation, last: Round, history: list[Json]) -> dict[str, Json]:
    sent = PROVIDERS[last.exchange.api].canonical(with_inherited(conversation.steps, last))
    request = {member: sent[member] for member in _members(last.exchange.api) if member in sent}
    return {
        "id": conversation.scope.name,
        **request,
        PROVIDERS[last.exchange.api].HISTORY: history + items_of(last.reply.message),
    }


def _numbers_up_to(steps: list[Round], last: Round) -> list[int]:
    numbers = [last.number]
    while before := steps[numbers[-1] - 1].follows:
        numbers.append(before)
    return numbers[::-1]


def _all_sent(steps: list[Round], thread: list[int]) -> list[Json]:
    """Lists all that led to the last round, also where its own request was trimmed or the server held the history."""
    first, *others = (steps[number - 1] for number in thread)
    items = list(_history(first))
    for before, step in zip([first, *others], others, strict=False):
        if is_held(step):
            items += items_of(before.reply.message) + _history(step)
        else:
            items += _history(step)[step.first_new :]
    return items


def _history(step: Round) -> list[Json]:
    history = step.request.get(PROVIDERS[step.exchange.api].HISTORY)
    return (
        [{"role": "user", "content": history}]
        if isinstance(history, str)
        else history_of(step.exchange.api, step.request)
    )


def exported_in(fields: dict[str, Json]) -> tuple[Recording, Origin] | None:
    """Reads a log with where it came from. Gives None for one that calltape did not write, or that has been changed."""
    if _ORIGIN not in fields:
        return None
    try:
        origin = msgspec.convert(fields[_ORIGIN], Origin)
        if origin.api in PROVIDERS:
            log = chat_log.folded(chat_log.name_in(fields), _request_in(fields, origin.api), origin.api)
        else:
            log = chat_log.recording_in(fields)
    except (InputError, *MISSHAPEN):
        return None
    return (log, origin) if origin.hash == log.id else None


def rejoined(conversation_id: str, logs: Sequence[Recording]) -> Recording:
    """Joins the logs of one conversation. The rounds that they share before they branch come once."""
    if len(logs) == 1:
        return replace(logs[0], id=conversation_id)
    logs = [unfolded(log) for log in logs]
    exchanges: list[Exchange] = []
    seen: defaultdict[tuple[int, str], list[list[Json]]] = defaultdict(list)
    for log in logs:
        for exchange in (*log.exchanges, *([log.tail] if log.tail and log is not logs[-1] else [])):
            history = history_of(exchange.api, exchange.request)
            if history not in (alike := seen[len(history), exchange.body]):
                alike.append(history)
                exchanges.append(replace(exchange, id=f"{len(exchanges) + 1:016x}"))
    return Recording(conversation_id, logs[0].scope, exchanges, tail=logs[-1].tail)
