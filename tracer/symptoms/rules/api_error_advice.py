"""Says what to change after a refusal: the message, the tool, the setting or the part that fills the context."""

import re
from collections.abc import Iterator, Sequence

from calltape.tracer.jsontext import as_dict, as_text
from calltape.tracer.model import Message, Round
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.problems import RequestProblem
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms.analysis import context_window
from calltape.tracer.symptoms.analysis.context_window import LARGER_CONTEXT, Contents, about
from calltape.tracer.symptoms.analysis.message_format import clipped, listed, named, one_line, shown
from calltape.tracer.symptoms.analysis.refusals import Refusal

Advice = tuple[str, str]  # the likely cause and the remedy

_APPEND_WHOLE = "Append the reply as it came, with its reasoning, its signatures and every output item."
# By the kind of a request's problem. The kinds that are not here are those of pairing.
_REMEDIES = {
    "content_type": "Send {where} as a string: use json.dumps() for a dict or a list.",
    "field_type": "Give {where} the form that the API defines. Send a reply back as it came, without rebuilding it.",
    "arguments": "Send the arguments in {where} as JSON. Where the model's own were broken, send {{}} in their place.",
    "role": "Change the role in {where} to one that the API allows there.",
    "empty_history": "Put at least the user's message into {where}.",
    "empty_message": "Give {where} some text, or leave that message out of the history.",
    "empty_calls": "Leave {where} out where the reply made no call.",
    "call_type": 'Set {where} to "function".',
    "call_id": "Replace the id in {where} with one of ASCII letters and digits, in both the call and its result.",
    "item_id": "Leave {where} out, or send the id that the output item came with.",
    "tool_name": "Rename the tool with ASCII letters, digits, _ and - only, and keep the name short.",
    "repeated_tool": "Offer the tool once, or give the two tools different names.",
    "tools_missing": "Send the tool definitions with every request whose history has a call.",
    "result_object": 'Put the tool\'s value in {where} into an object, such as {{"result": ...}}.',
    "results_apart": "Send all the results for one reply in one message.",
    "tool_shape": "Write {where} in this API's form of a tool definition.",
    "tool_choice": "Offer the tools that tool_choice needs, or leave tool_choice out.",
    "repeated_item": "Send each output item once, and none beside previous_response_id: {where} repeats one.",
    "held_member": "Send {where} only in the request that creates the thread.",
    "reasoning_dropped": _APPEND_WHOLE,
    "reasoning_alone": _APPEND_WHOLE,
}
_OF_PAIRING = "Follow each reply with one result for each of its calls, under the call's own id. Start at {where}."
_USUAL_FIELDS = {"role", "content", "tool_calls", "tool_call_id", "type", "id", "parts"}
_NAME = re.compile(r"""(['"`]?)([A-Za-z_][\w-]*)""", re.ASCII)
_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]{2,40}")
_DEMANDED = re.compile(r"\b([a-z]{2,20}(?:_[a-z]{2,20}){1,4})['\"`]? ?(?:must|is required|should|必须)")
_MESSAGE = re.compile(r"\b(?:messages|input)[\[.](\d{1,6})")  # counted from 0
_MEDIA = {"[image]": "an image", "[audio]": "sound", "[video]": "a video", "[file]": "a file", "[document]": "a file"}
_WITHOUT_MEDIA = "Send text in place of {}, or send it in a form and a role that this model takes."
_SHORTEST_BARE_NAME = 6  # a shorter one, such as user or stop, is a plain word unless it is quoted
_READ = 2000  # characters of an error


def of_problem(problem: RequestProblem) -> Advice:
    remedy = _REMEDIES.get(problem.kind, _OF_PAIRING).format(where=clipped(problem.where))
    return f"The request is not valid. {one_line(problem.message, 400)}", remedy


def of_lost_reasoning() -> Advice:
    return "Your code sent the reply back without the reasoning or the signature that came with it.", _APPEND_WHOLE


def of_length(refusal: Refusal, round_: Round) -> Advice:
    likely_cause = "The request does not fit into the model's context."
    if refusal.outgrown:
        before, now, window = refusal.outgrown
        likely_cause = (
            f"The request has grown from {about(before)} to {about(now)}, and so probably past a context of "
            f"{window:,}. Some servers trim the history and then fail on what is left, so a retry will not help."
        )
    shorten = _what_to_shorten(refusal.contents, round_) if refusal.contents else "Trim old rounds."
    return likely_cause, f"{LARGER_CONTEXT} Or {_lower(shorten)}" if context_window.is_local(round_) else shorten


def _what_to_shorten(contents: Contents, round_: Round) -> str:
    if result := contents.filling_result:
        return f"Shorten the result for the call {shown(result.call_id)}, which takes {about(contents.largest_size)}."
    if is_held(round_):
        return "Compact the history that the server holds, or start a new one from a summary."
    if contents.is_mostly(contents.reserved):
        return f"Lower {context_window.token_limit(round_)[0]}, which reserves {contents.reserved:,} tokens of it."
    if contents.is_mostly(contents.definitions):
        return f"Offer fewer tools: the {len(round_.tools)} definitions take {about(contents.definitions)}."
    if contents.is_mostly(contents.prompt):
        return f"Shorten the system prompt, which takes {about(contents.prompt)}."
    return f"Shorten the history, which takes {about(contents.history)}: trim old rounds, each call with its results."


def of_unexplained(refusal: Refusal, round_: Round, accepted: Round | None) -> Advice:
    """Advises on a request in which no flaw was found. `accepted` is the one that it goes on from, if any."""
    if advice := next(_named_in_the_error(refusal, round_, accepted), None):
        return advice
    if round_.exchange.status in (404, 405):
        address = shown(round_.exchange.url, 200) if round_.exchange.url else "that address"
        return (
            f"The server knows no model {shown(round_.model)}, or no such API at {address}.",
            "Use a model's name as the provider lists it, and check the base URL, which usually ends in /v1.",
        )
    return _since(accepted, round_) if accepted else _of_a_first_request(round_)


def of_server_flags(refusal: Refusal) -> Advice | None:
    """Advises where the error names options of the server's own command line."""
    if not (flags := listed(list(dict.fromkeys(_FLAG.findall(refusal.error.message[:_READ]))))):
        return None
    return "The server was not started in a way that serves this request.", f"Start the server with {flags}."


def _named_in_the_error(refusal: Refusal, round_: Round, accepted: Round | None) -> Iterator[Advice]:
    said = f"{refusal.error.message[:_READ]} '{as_text(as_dict(as_dict(round_.reply.body).get('error')).get('param'))}"
    names = {name for quote, name in _NAME.findall(said) if quote or len(name) >= _SHORTEST_BARE_NAME}
    exact = {name for quote, name in _NAME.findall(said) if quote or "_" in name}  # a plain word may be just that
    yield from filter(None, [of_server_flags(refusal)])
    for tool in (tool for tool in round_.tools if tool.name in exact):
        yield (
            f"The server does not accept the definition of {named(tool.name)}, or the way in which it is used.",
            f"Change the schema of {named(tool.name)} where the error says. Lint lists what providers refuse in one.",
        )
    untried = (name for name in _settings(round_) if not accepted or accepted.request.get(name) != round_.request[name])
    for setting in (name for name in untried if name in names):
        yield (
            f"This model or server does not accept {named(setting)}={shown(round_.request[setting])}.",
            f"Leave {named(setting)} out of the request, or put in its place what the error asks for.",
        )
    for field, number in ((name, number) for name, number in _unusual_fields(round_).items() if name in names):
        yield (
            f"This server does not accept the field {named(field)} in message {number}.",
            f"Leave {named(field)} out of the messages that your code sends, or give it what the error asks for.",
        )
    if (place := _MESSAGE.search(said)) and int(place[1]) < len(round_.messages):
        number, media = int(place[1]) + 1, _media_in(round_.messages[int(place[1]) :][:1])
        yield (
            f"The server objects to message {number}{f', which holds {media}' if media else ''}.",
            _WITHOUT_MEDIA.format(media) if media else f"Change message {number} as the error asks.",
        )
    for name in () if accepted else (name for name in _DEMANDED.findall(said) if name not in round_.request):
        yield (
            f"The server wants {named(name)}, which the request does not set.",
            f"Set {named(name)} as the error asks. The openai SDK takes what it does not know in extra_body.",
        )
    is_named = round_.model and re.search(rf"(?<![\w.-]){re.escape(round_.model)}(?![\w-])", said, re.ASCII)
    if is_named and not accepted and round_.exchange.status != 404:
        yield (
            f"The model {shown(round_.model)} is not offered here, or cannot serve such a request.",
            "Use a model that this provider lists, and one that takes tools.",
        )


def _since(accepted: Round, round_: Round) -> Advice:
    """Names what is new since the request that the server accepted."""
    start = f"The server accepted round {accepted.number}, so it objects to what is new"
    members = [name for name in round_.request if name != PROVIDERS[round_.exchange.api].HISTORY]
    changed = [name for name in members if round_.request[name] != accepted.request.get(name)]
    changed = [named(name) for name in changed if name not in PROVIDERS[round_.exchange.api].HISTORY_RULES.ties]
    if changed:
        return f"{start}, such as {listed(changed)}.", f"Send {listed(changed)} as in round {accepted.number}."
    new = f"{start}: the messages from number {round_.first_new + 1} on."
    numbered = enumerate(round_.new_messages, round_.first_new + 1)
    replies = ((number, each) for number, each in numbered if as_dict(each.raw).get("role") == "assistant")
    if blank := next((number for number, each in replies if not (each.text.strip() or each.calls)), None):
        return new, f"Leave message {blank} out: some servers refuse a reply with neither text nor a call."
    if media := _media_in(round_.new_messages):
        return new, _WITHOUT_MEDIA.format(media)
    if fields := [named(name) for name in _unusual_fields(round_).keys() - _unusual_fields(accepted).keys()]:
        return new, f"Leave {listed(sorted(fields))} out of them: some servers refuse fields that they do not know."
    if any(message.calls and as_dict(message.raw).get("content", "") is None for message in round_.new_messages):
        return new, 'Send the reply back with content "" in place of null, and see that no result trips a filter.'
    return new, "See that their text trips no filter of the provider's, and that this model takes tool results."


def _of_a_first_request(round_: Round) -> Advice:
    likely_cause = f"The request has a valid form, so {shown(round_.model)} does not support some part of it."
    trials = [f"leave out {listed([named(name) for name in _settings(round_)])}, one at a time"] * bool(
        _settings(round_)
    )
    trials += ["offer the tools one at a time, and lint the one that is refused"] * bool(round_.tools)
    return likely_cause, f"To find that part, {'; then '.join(trials) or 'try another model'}."


def _media_in(messages: Sequence[Message]) -> str:
    """Names what the messages hold besides text, such as "an image"."""
    texts = [text for each in messages for text in (each.text, *(result.text for result in each.results))]
    return listed([words for mark, words in _MEDIA.items() if any(mark in text.split("\n") for text in texts)])


def _settings(round_: Round) -> list[str]:
    """Names the members that a request could do without."""
    provider = PROVIDERS[round_.exchange.api]
    needed = ("model", *provider.TOOL_MEMBERS, provider.HISTORY, provider.SYSTEM)
    return [name for name in round_.request if name not in needed]


def _unusual_fields(round_: Round) -> dict[str, int]:
    """Gives each field that a message could do without, and the number of the last message that has it."""
    numbered = ((number, as_dict(message.raw)) for number, message in enumerate(round_.messages, 1))
    return {name: number for number, raw in numbered if "role" in raw for name in raw if name not in _USUAL_FIELDS}


def _lower(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
