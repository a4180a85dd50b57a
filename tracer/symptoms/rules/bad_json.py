"""A call's arguments are not one JSON object: as the model wrote them, or as the program sent them back."""

import json
import re
from collections.abc import Iterator

from calltape.tracer.jsontext import as_text
from calltape.tracer.model import Finding, Round, Side
from calltape.tracer.redaction import masks
from calltape.tracer.symptoms.analysis.context_window import has_spent_limit, token_limit
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, is_whole, make_finding
from calltape.tracer.symptoms.analysis.json_arguments import FLAWS, Parsed, parse
from calltape.tracer.symptoms.analysis.message_format import listed, named, one_line
from calltape.tracer.symptoms.analysis.stream_pieces import pieces_of
from calltape.tracer.symptoms.catalogue import Entry

ENTRY = Entry(
    title="Arguments are not JSON",
    seen_when="The arguments are not one JSON object.",
    likely_cause="A token limit cut them off, the server's parser broke them, or the model wrote them freely.",
    check="Raise the token limit, try the request without streaming, and turn on strict mode.",
    traits=("invalid_call", "fixed_by_a_call", "survivable"),
)
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_SURVIVE = "Answer arguments that do not parse with an error, so that the model can try again."
_WITHOUT_STREAMING = "Ask without streaming, or update the server and check its tool parser for this model."
# What a stream's parser leaves off the ends of arguments.
_LOST_STARTS, _LOST_ENDS = ("", "{", '{"'), ("", "}", "]}", "}}", "}]}", "}}}")
_LONGEST_MENDED = 100_000  # characters
# By flaw, where the model wrote it.
_LIKELY = {
    "cut_off": "The model or the server stopped in the middle of the call.",
    "concatenated": "The model or the server's parser put several calls into one.",
    "double_encoded": "The model or a proxy serialised the arguments twice.",
}
_REMEDIES = {
    "concatenated": "Set parallel_tool_calls=False, or have your code split the objects and run each as a call.",
    "double_encoded": "Have your code call json.loads() again where the arguments decode to a string.",
}
# By flaw, where the program's echo has it.
_BROKEN_BY = {
    "python_literal": "Your code rebuilds the arguments with str(), which writes Python and not JSON.",
    "double_encoded": "Your code calls json.dumps() on arguments that are a JSON string already.",
}


def find(facts: Facts) -> Iterator[Finding]:
    for attempt in facts.attempts:
        if not attempt.parsed.flaw or not is_whole(attempt.round):
            continue
        server_quirk = _is_nothing(attempt) or _was_restated(attempt, facts)
        if not server_quirk and not _may_come_from_masking(attempt.call.arguments, attempt.parsed):
            yield _in_reply(attempt)
    written = {attempt.call.arguments.strip() for attempt in facts.attempts}
    for step in facts.conversation.steps:
        # Calls from before the recording began may be the model's own; they count only if the server minds.
        if not step.resends and not step.exchange.cut and (step.follows or step.reply.error):
            yield from _in_history(step, facts.followed(step), written)


def _may_come_from_masking(raw: str, parsed: Parsed) -> bool:
    """Whether redaction may have broken the JSON: a mask outside any string may have replaced quotes."""
    return parsed.flaw in ("malformed", "extra_text") and masks.is_in(raw) and masks.is_in(_STRING.sub("", raw))


def _is_nothing(attempt: Attempt) -> bool:
    """Whether the arguments are null for a tool that requires none, which is how some servers spell that."""
    schema = attempt.tool.parameters if attempt.tool else None
    return attempt.call.arguments.strip() == "null" and not (isinstance(schema, dict) and schema.get("required"))


def _was_restated(attempt: Attempt, facts: Facts) -> bool:
    """Whether each chunk repeated all the arguments so far, and the user's code read them correctly anyway."""
    if not attempt.round.exchange.streamed or not (echo := facts.echo(attempt)) or parse(echo.arguments).flaw:
        return False
    raw, meant = "".join(attempt.call.arguments.split()), "".join(echo.arguments.split())
    before = raw.removesuffix(meant)
    restarts = before.split(meant[:2])  # each piece starts over
    return before != raw and not restarts[0] and (before == meant or all(meant[2:].startswith(r) for r in restarts))


def _in_reply(attempt: Attempt) -> Finding:
    general_cause = "token_limit" if _is_last(attempt) and has_spent_limit(attempt.round) else attempt.parsed.flaw
    side: Side = "model"
    if general_cause != "token_limit" and (damage := _damage_in_stream(attempt)):
        cause, side, remedy = "stream_parser", "provider", _WITHOUT_STREAMING
        likely_cause = f"Every value is whole, so it was probably the server's stream parser that {damage}."
    else:
        cause, (likely_cause, remedy) = general_cause, _advice(general_cause, attempt)
    return attempt.finding(
        "bad_json",
        "certain",
        side,
        _what(attempt.call.name, attempt.call.arguments, attempt.parsed),
        cause=cause,
        general_cause=general_cause,
        likely_cause=likely_cause,
        remedy=remedy if attempt.result else f"{remedy} {_SURVIVE}",
        evidence=attempt.call.arguments,
        expected="one JSON object",
    )


def _is_last(attempt: Attempt) -> bool:
    return attempt.index == len(attempt.round.calls) - 1


def _advice(cause: str, attempt: Attempt) -> tuple[str, str]:
    """Gives the likely cause and the remedy for what the model wrote."""
    setting, limit = token_limit(attempt.round)
    if cause == "token_limit":
        cut_by = f"{setting}={limit}" if setting else "the server's own limit"
        return (
            f"The reply was cut off by {cut_by}.",
            f"Raise {setting or 'the token limit'}, or ask for shorter arguments.",
        )
    if cause == "cut_off" and _may_have_reached_limit(attempt):
        return (
            f"The reply may have been cut off by {setting}={limit}: some servers do not report it.",
            f"Raise {setting}.",
        )
    if cause == "cut_off" and not setting and _is_last(attempt):
        return f"{_LIKELY[cause][:-1]}, perhaps at a default token limit.", "Set a high token limit in the request."
    likely_cause = _LIKELY.get(cause, "The model writes its arguments freely, and the server does not check them.")
    if attempt.tool and attempt.tool.strict:
        otherwise = "This server does not enforce strict mode: use one that does, or repair the JSON in your code."
    else:
        otherwise = f"Turn on strict mode for {named(attempt.call.name)}, or the server's constrained decoding."
    return likely_cause, _REMEDIES.get(cause, otherwise)


def _may_have_reached_limit(attempt: Attempt) -> bool:
    """Whether the reply, of which the server gave no count, is long enough for the limit that the request sets."""
    round_, limit = attempt.round, token_limit(attempt.round)[1]
    is_counted = round_.reply.usage and round_.reply.usage.output_tokens
    written = len(as_text(round_.reply.message and round_.reply.message.raw))  # no token is shorter than a character
    return _is_last(attempt) and not is_counted and 0 < limit <= written


def _damage_in_stream(attempt: Attempt) -> str:
    """Says how a stream has broken arguments whose every value is whole. It is empty for any other flaw."""
    raw = attempt.call.arguments.strip()
    if not attempt.round.exchange.streamed or len(raw) > _LONGEST_MENDED:
        return ""
    if attempt.parsed.flaw == "concatenated":
        first, end = json.JSONDecoder().raw_decode(raw)
        rest = parse(raw[end:]).value
        return "sent the arguments twice" if rest is not None and (first == rest or {} in (first, rest)) else ""
    if _may_have_reached_limit(attempt):
        return ""
    if raw.endswith("}}") and parse(raw[:-1]).value:
        return "sent the closing brace twice"
    mended = (start + raw + end for start in _LOST_STARTS for end in _LOST_ENDS)
    return "lost the brace at an end of the arguments" if any(parse(each).value for each in mended) else ""


def _in_history(step: Round, followed: Round | None, written: set[str]) -> Iterator[Finding]:
    for index, message in enumerate(step.new_messages, step.first_new):
        for call in message.calls:
            if call.kind != "function" or call.arguments.strip() in written:
                continue
            if not (parsed := parse(call.arguments)).flaw or _may_come_from_masking(call.arguments, parsed):
                continue
            written.add(call.arguments.strip())
            is_merged = parsed.flaw == "concatenated"
            likely_cause, remedy = _how_merged(followed) if is_merged else _how_broken(parsed, followed)
            yield make_finding(
                "bad_json",
                "certain",
                "host",
                step,
                "as your code sent them back, " + _what(call.name, call.arguments, parsed),
                cause="merged_by_host" if is_merged else "broken_by_host",
                likely_cause=likely_cause,
                remedy=remedy,
                tool=call.name,
                call_id=call.id,
                message_index=index,
                evidence=call.arguments,
                expected="one JSON object",
            )


def _how_merged(followed: Round | None) -> tuple[str, str]:
    """Tells from the stream how several calls' arguments came to be one text."""
    indexes = list(dict.fromkeys(as_text(piece.index) for piece in pieces_of(followed)))
    if not (followed and indexes and len(followed.calls) > 1):
        return (
            "Your code joins the arguments with others, as when a buffer is kept from one call or round to the next.",
            "Start each call with empty arguments, and send them back exactly as they came.",
        )
    if len(indexes) >= len(followed.calls):
        return (
            f"The stream gives each call its own index, {listed(indexes)}, and your code joins their chunks anyway.",
            "Collect the chunks in one call for each index, also where one chunk holds several calls.",
        )
    labelled = "gives several calls the same index" if any(indexes) else "gives its calls no index"
    tell = "id" if any(call.id for call in followed.calls) else "name"
    return (
        f"This server {labelled}, so your code takes them for one.",
        f"Start a new call whenever a chunk brings a new {tell}.",
    )


def _how_broken(parsed: Parsed, followed: Round | None) -> tuple[str, str]:
    if followed and followed.exchange.streamed and parsed.flaw not in _BROKEN_BY:
        return "Your code loses some of the stream's chunks.", "Append the arguments of every chunk, the first one too."
    likely_cause = _BROKEN_BY.get(parsed.flaw, "Your code cuts or rebuilds the arguments.")
    return likely_cause, "Send the arguments back exactly as they came."


def _what(tool: str, raw: str, parsed: Parsed) -> str:
    detail = f" ({parsed.detail})" if parsed.flaw == "malformed" else ""
    ending = "…" + raw[-60:] if parsed.flaw == "cut_off" and len(raw) > 80 else raw
    return f"the arguments of {named(tool)} {FLAWS[parsed.flaw]}{detail}: {one_line(ending, 80) or 'they are empty'}"
