"""Builds histories for a live model: it turns a recorded round into a request that stands alone.

Recorded messages are shared between rounds, so none is ever changed in place.
"""

from dataclasses import replace

from calltape.replay.live import settings
from calltape.replay.live.request_edits import has_stored_prompt, opening_length
from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_dicts, as_text
from calltape.tracer.model import Api, Conversation, Json, Recording, Round, Scope
from calltape.tracer.providers import PROVIDERS, history_of, items_of
from calltape.tracer.reader.history import server_ids
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.reader.whole_request import with_inherited

# A compatible server may hold histories in another API's way, so no API's ties are sent to any.
_TIES = {name for provider in PROVIDERS.values() for name in provider.HISTORY_RULES.ties}
_LIMIT_IN_SPANS = "max_tokens"  # OpenTelemetry's one name, whichever the program used


def lineage(conversation: Conversation, last: Round) -> list[Round]:
    """Lists the rounds that lead to this one, and then the round itself."""
    steps, line = conversation.steps, [last]
    while line[-1].follows:
        line.append(steps[line[-1].follows - 1])
    return line[::-1]


def past_of(conversation: Conversation, number: int, identity: str, scope: Scope) -> Recording:
    """Makes a recording of the rounds before this one. They lose their times, as they do not happen again."""
    before = conversation.rounds[: number - 1]
    return Recording(
        identity,
        scope,
        [replace(round_.exchange, started_at=None, first_chunk_at=None, ended_at=None) for round_ in before],
        [replace(run, started_at=None, ended_at=None) for round_ in before for run in round_.tool_runs if run.id],
        [replace(act, started_at=None, round_id=round_.exchange.id) for round_ in before for act in round_.actions],
    )


def settings_of(conversation: Conversation, round_: Round) -> dict[str, Json]:
    """Copies the request without what ties it to its time and place, and with the members that the server held."""
    api, provider = round_.exchange.api, PROVIDERS[round_.exchange.api]
    request = provider.with_new_containers(provider.canonical(with_inherited(conversation.steps, round_)))
    asks_for_one = {name for name, value in provider.settings(request).items() if type(value) is int and value == 1}
    return settings.removed(api, request, {*_TIES, *provider.NOT_RESENT} - asks_for_one)


def respelled(conversation: Conversation, api: Api, request: dict[str, Json]) -> dict[str, Json]:
    """Names the token limit of a request from spans as its model wants it, since spans do not keep the name."""
    if conversation.scope.source != "otlp" or not (limit := request.get(_LIMIT_IN_SPANS)):
        return request
    rest = settings.removed(api, request, [_LIMIT_IN_SPANS])
    return rest | PROVIDERS[api].limit_members(rest, limit)


def lacks_definitions(conversation: Conversation) -> bool:
    """Whether it came from spans that show that tools were offered, and keep at most their names."""
    steps = conversation.steps
    tools = [tool for step in steps for tool in step.tools if tool.kind != "provider"]
    if conversation.scope.source != "otlp" or any(tool.description or tool.parameters is not None for tool in tools):
        return False
    said = (message for step in steps for message in (*step.new_messages, step.reply.message) if message)
    return bool(tools) or any(each.results or any(call.kind != "provider" for call in each.calls) for each in said)


def standalone(conversation: Conversation, round_: Round) -> tuple[dict[str, Json], list[str]]:
    """Gives the round's request in a form that can be sent again, and notes for the user. May raise InputError.

    A history that the server held is written out from the recording. Another server does not have it, and naming a
    thread would add the fork's messages to the real one.
    """
    api, provider, request = round_.exchange.api, PROVIDERS[round_.exchange.api], settings_of(conversation, round_)
    line = lineage(conversation, round_)
    start = next((index for index in reversed(range(len(line))) if not is_held(line[index])), 0)
    if cut := next((step for step in line[start:] if step.exchange.cut), None):
        raise InputError(f"Round {cut.number} was too large to record whole, so it cannot be sent again.")
    if not (round_.messages or is_held(round_) or has_stored_prompt(api, request)):
        raise InputError(f"Round {round_.number} was recorded without its messages, so it cannot be asked again.")
    replied = (item for step in line[:-1] for item in as_dicts(items_of(step.reply.message)))
    known = {as_text(item["id"]): item for item in replied if "id" in item}
    items: list[Json] = []
    for step in line[start:]:
        items += [provider.written_out(item, known) for item in history_of(api, step.request)[repeated_prompt(step) :]]
        items += echo(step) if step is not round_ else []
    if length := repeated_prompt(round_):
        items[: opening_length(api, {provider.HISTORY: items})] = history_of(api, round_.request)[:length]
    if line[start] is not round_ or items != history_of(api, round_.request):
        request[provider.HISTORY] = items
    earlier, thread = server_ids(api, line[start].request.get)
    if earlier and not provider.REPLIES_BRANCH:
        raise InputError(
            f"Round {round_.number} goes on from a thread that began before the recording. Only the server has its "
            "start, and calltape never adds to a real thread. Record the conversation from its first request."
        )
    if earlier:
        request[provider.HISTORY_RULES.previous_reply] = earlier
        return request, ["The history starts before the recording, so only the server that holds it can go on."]
    if thread and any(message.results for message in line[start].messages):
        raise InputError(
            f"Round {line[start].number} answers calls that only the server's conversation holds, and calltape never "
            "adds to a real one. Record the conversation from its first request."
        )
    return request, ["Whatever the server's conversation held before the recording began is left out."] * bool(thread)


def repeated_prompt(round_: Round) -> int:
    """Counts the opening messages of a held round that are its prompt, as in spans, and so no part of the history."""
    is_among_messages = is_held(round_) and not PROVIDERS[round_.exchange.api].SYSTEM
    return opening_length(round_.exchange.api, round_.request) if is_among_messages else 0


def echo(round_: Round) -> list[Json]:
    """Makes the items in which the next request repeats the round's reply."""
    return PROVIDERS[round_.exchange.api].echo(round_.reply.message) if round_.reply.message else []


def history_items(api: Api, request: dict[str, Json]) -> list[Json]:
    """Gives the request's history as a list that more can be added to."""
    return [PROVIDERS[api].written_out(item, {}) for item in history_of(api, request)]
