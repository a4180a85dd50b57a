"""Tells why a strict server would refuse a request, without asking one.

The rules that all the APIs share are here: calls pair with results, and tools have legal names. Each provider adds its
own. Nothing that OpenAI's or Anthropic's servers are known to accept is a problem. The time taken is linear.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from calltape.tracer.jsontext import as_dict, as_list, as_text, loads_or
from calltape.tracer.model import Api, Json, Message, Reply, ToolCall
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.base import Object, Provider, ToolRules
from calltape.tracer.providers.pairing import HELD, SENTENCES, Pairing, lasting_ids
from calltape.tracer.providers.problems import Item, RequestProblem, kind_of, quoted

_NO_JSON = object()


def check_request(
    api: Api, request: Object, replies: Sequence[Reply] = (), running: Collection[str | None] = ()
) -> list[RequestProblem]:
    """Lists a request's problems in the order of its messages, after those of the request as a whole.

    `replies` are those that the conversation got before this request. Without them nothing can be said of reasoning
    that was dropped, or of calls that the server holds. `running` has the ids of the calls that are still open.
    """
    provider, said = PROVIDERS[api], [reply.message for reply in replies if reply.message]
    history = as_list(request.get(provider.HISTORY))
    items = [Item(provider.HISTORY, index, as_dict(raw)) for index, raw in enumerate(history)]
    messages = [provider.message(raw) for raw in history]
    problems = [
        *_check_history(provider, request),
        *_check_tools(provider, request),
        *provider.check(request, [item for item in items if isinstance(history[item.index], dict)], said),
        *_check_calls(provider.TOOL_RULES, items, messages, said),
        *_check_pairing(_pairing(provider, request, messages, replies, {*running, *lasting_ids(said)}), items, said),
    ]
    return sorted(problems, key=lambda problem: -1 if problem.message_index is None else problem.message_index)


def _check_history(provider: Provider, request: Object) -> Iterator[RequestProblem]:
    member, history = provider.HISTORY, request.get(provider.HISTORY)
    rules = provider.HISTORY_RULES
    if rules.splits_replies and (history is None or isinstance(history, str)):
        return  # such an API also takes bare text, or a stored prompt
    may_be_held = rules.splits_replies or any(rules.server_ids(request.get))
    if not isinstance(history, list):
        yield RequestProblem("field_type", member, f"{member} is {kind_of(history)}, and must be a list.")
    elif not history and not may_be_held:
        yield RequestProblem("empty_history", member, f"{member} is empty, and must hold at least one message.")
    for index, raw in enumerate(as_list(history)):
        if not isinstance(raw, dict):
            yield Item(member, index, {}).problem("field_type", "", f"it is {kind_of(raw)}, and must be an object.")


def _check_tools(provider: Provider, request: Object) -> Iterator[RequestProblem]:
    declared = request.get("tools")
    if declared is not None and not (isinstance(declared, list) and all(isinstance(raw, dict) for raw in declared)):
        yield RequestProblem("tool_shape", "tools", "tools must be a list of objects, one for each tool.")
    tools = [tool for raw in provider.declarations(request) for tool in provider.definitions(raw)]
    own = [tool for tool in tools if tool.kind != "provider"]
    for (_, name), count in Counter((tool.namespace, tool.name) for tool in own).items():
        if flaw := _flaw_of_name(name, provider.TOOL_RULES):
            yield RequestProblem("tool_name", "tools", f"The name of the tool {quoted(name)} {flaw}.")
        elif count > 1:
            yield RequestProblem("repeated_tool", "tools", f"The tool {quoted(name)} is declared {count} times.")
    for tool in own:
        if tool.parameters is not None and not isinstance(tool.parameters, dict):
            what = f"The schema of the tool {quoted(tool.name)} is {kind_of(tool.parameters)}, and must be an object."
            yield RequestProblem("tool_shape", "tools", what)
    brought_in = (raw for item in as_list(request.get(provider.HISTORY)) for raw in provider.declared_by(item))
    names = {tool.name for tool in tools} | {tool.name for raw in brought_in for tool in provider.definitions(raw)}
    lists_all = not (provider.hides_tools(request) or any(provider.HISTORY_RULES.server_ids(request.get)))
    if (forced := _forced_name(request.get("tool_choice"))) and forced not in names and lists_all:
        what = f"tool_choice names the tool {quoted(forced)}, which the request does not offer."
        yield RequestProblem("tool_choice", "tool_choice", what)


def _forced_name(choice: Json) -> str:
    fields = as_dict(choice)
    if fields.get("type") not in ("function", "tool"):
        return ""
    return as_text(as_dict(fields.get("function")).get("name") or fields.get("name"))


def _flaw_of_name(name: str, rules: ToolRules) -> str:
    if not name:
        return "is empty"
    if illegal := re.search(f"[^A-Za-z0-9{re.escape(rules.name_punctuation)}]", name):
        punctuation = " and ".join(rules.name_punctuation)
        return f"has {quoted(illegal[0])}, and may hold only ASCII letters, digits, {punctuation}"
    return f"is longer than {rules.longest_name} characters" if len(name) > rules.longest_name else ""


def _check_calls(
    rules: ToolRules, items: Sequence[Item], messages: Sequence[Message], replies: Sequence[Message]
) -> Iterator[RequestProblem]:
    names = {call.name for reply in replies for call in reply.calls}
    arguments = {call.arguments for reply in replies for call in reply.calls}
    for item, message in zip(items, messages, strict=True):
        for call in message.calls:
            if call.kind != "provider" and (flaw := _flaw_of_name(call.name, rules)):
                what = f"the name {quoted(call.name)} of the call {quoted(call.id)} {flaw}."
                yield item.problem("tool_name", "", what, echoed=call.name in names)
            if call.kind == "function" and loads_or(call.arguments, _NO_JSON) is _NO_JSON:
                what = f"the arguments of the call {quoted(call.id)} are not JSON: {quoted(call.arguments)}."
                yield item.problem("arguments", "", what, echoed=call.arguments in arguments)


def _held_calls(provider: Provider, request: Object, replies: Sequence[Reply]) -> Sequence[ToolCall] | None:
    """Gives the open calls that the server holds, or None if it holds a history that `replies` do not show."""
    previous, thread = provider.HISTORY_RULES.server_ids(request.get)
    if previous:
        named = (reply.message.calls for reply in reversed(replies) if reply.id == previous and reply.message)
        return next(named, None)
    return None if thread else ()


def _pairing(
    provider: Provider, request: Object, messages: Sequence[Message], replies: Sequence[Reply], lasting: set[str | None]
) -> Pairing:
    rules = provider.HISTORY_RULES
    hides_calls = any(map(request.get, rules.stored)) or any(message.summary for message in messages)
    return Pairing(messages, rules, _held_calls(provider, request, replies), lasting=lasting, hides_calls=hides_calls)


def _check_pairing(pairing: Pairing, items: Sequence[Item], replies: Sequence[Message]) -> Iterator[RequestProblem]:
    rules, messages = pairing.rules, pairing.messages
    issued = [[call.id for call in reply.calls] for reply in replies]
    by_the_server = {
        "empty_id": not all(map(all, issued)),
        "shared_id": any(len(set(ids)) < len(ids) for ids in issued),
    }
    for fault in pairing.faults():
        terms = {name: quoted(value) for name, value in fault.terms(messages).items()}
        what = SENTENCES[fault.cause].format(**terms, field=rules.id_field)
        if fault.index == HELD or not items:
            yield RequestProblem(fault.cause, rules.previous_reply, f"In the reply that the server holds, {what}")
        else:
            yield items[fault.index].problem(fault.cause, "", what, echoed=by_the_server.get(fault.cause, False))
