"""A tool was needed, and the model answered in prose. Only a forced call that did not come is certain."""

from collections.abc import Iterator

from calltape.tracer.jsontext import as_dict, as_dicts
from calltape.tracer.model import Finding, Round
from calltape.tracer.symptoms.analysis.facts import Facts, Turn, ends_no_turn, is_whole, make_finding, tool_choice
from calltape.tracer.symptoms.analysis.message_format import named, shown
from calltape.tracer.symptoms.catalogue import Entry
from calltape.tracer.symptoms.rules.no_answer import has_other_output
from calltape.tracer.symptoms.rules.no_trigger_signals import Miss, missed
from calltape.tracer.symptoms.text import phrases

ENTRY = Entry(
    title="Tool not called",
    seen_when="A tool was needed, and the model answered in prose.",
    likely_cause="The description does not say when to use the tool.",
    check="Say in the tool's description when to use it, with examples.",
    traits=("fixed_by_a_call",),
)
_CALLING = ("tool_calls", "function_call", "tool_use")  # finish reasons
_CHARACTERS_PER_TOKEN = 8  # twice the usual, so that a count below it leaves no doubt
_DESCRIBE = "Say in the description of {tool} when to use it, with an example such as {request}."
# cause: what was there, the likely cause, the remedy
_TEXTS = {
    "denied_ability": (
        "the model says {said}, but {tool} was offered.",
        "The model does not see from the description that the tool serves such requests.",
        _DESCRIBE,
    ),
    "announced_only": (
        "the model says {said}, and its reply ends without a call to {tool}.",
        "The model announces the call first, and expects another turn in which to make it.",
        'Tell the model to call tools without announcing them, or ask again with tool_choice="required".',
    ),
    "named_tool": (
        "the user asks for {tool} by name, and the model does not call it.",
        "The model overlooks its tools, or the server's chat template leaves them out.",
        "Force the call to {tool} with tool_choice, and check that the server passes tools to this model.",
    ),
    "invented_answer": (
        "the model says {said} without a call to {tool}, and nothing in the prompt says so.",
        "The model answers from memory, or makes the answer up.",
        "Say in the description of {tool} that such facts must come from it, with an example such as {request}.",
    ),
    "empty_reply": (
        "the request matches {tool}, and the reply has neither text nor a call.",
        "The server's parser may have dropped a call that it could not read.",
        "Find the model's raw output in the server's log, and choose the tool parser that reads that format.",
    ),
    "call_lost": (
        "the finish reason is {said}, and the reply has neither text nor a call.",
        "The server's parser, or a proxy, dropped the model's call.",
        "Check that the server's tool parser is the one for this model, and try with and without streaming.",
    ),
    "needless_question": (
        "the model asks the user a question, though the request seems to hold all that {tool} requires.",
        "The model does not see which values are optional, or how to take them from the request.",
        "Say in the description of {tool} to call it with what the request holds, and not to ask for optional values.",
    ),
    "matching_tool": (
        "the request matches {tool}, and the model answers without it.",
        "The model does not see from the description that this request needs the tool.",
        _DESCRIBE,
    ),
    "definitions_dropped": (
        "the model does not call {tool}, and the prompt's {tokens} tokens are too few to hold the definitions.",
        "The server drops the tools: its chat template has no place for them, or its context is too short.",
        "Use a template with tool support, or raise the server's context size (num_ctx in Ollama).",
    ),
}
_SEES_NO_TOOLS = (
    "The model denies having any tool, so the server's chat template may leave the definitions out.",
    "Check that the server passes tools to this model, and say in the system prompt to use {tool} for such requests.",
)


def find(facts: Facts) -> Iterator[Finding]:
    for round_ in facts.rounds:
        said, (mode, forced) = round_.reply.message, tool_choice(round_)
        could_call = round_.tools and mode != "none" and not round_.reply.truncated
        if not said or said.calls or not could_call or not is_whole(round_):
            continue
        if round_.reply.finish_reason in ("content_filter", "refusal") or _calls_in_another_choice(round_):
            continue
        if ends_no_turn(round_) or (not said.text and has_other_output(round_)):
            continue
        turn = facts.turn_of[round_.number]
        if mode == "required":
            yield _unforced(round_, forced, said.text)
        elif round_.reply.finish_reason in _CALLING and not said.text.strip():
            yield _finding(round_, turn, Miss("call_lost", "", round_.reply.finish_reason))
        elif miss := missed(round_, facts):
            yield _finding(round_, turn, miss)


def _calls_in_another_choice(round_: Round) -> bool:
    """Some gateways give the text and the calls of one reply as two choices."""
    choices = as_dicts(as_dict(round_.reply.body).get("choices"))
    return any(as_dict(choice.get("message")).get("tool_calls") for choice in choices[1:])


def _finding(round_: Round, turn: Turn, miss: Miss) -> Finding:
    tokens = round_.reply.usage.input_tokens if round_.reply.usage else 0
    loaded = (tool for tool in round_.tools if not as_dict(tool.raw).get("defer_loading"))
    size = sum(len(tool.name) + len(tool.description) + len(str(tool.parameters)) // 2 for tool in loaded)
    dropped = 0 < tokens < size // _CHARACTERS_PER_TOKEN
    cause = "definitions_dropped" if dropped else miss.cause
    tool = named(miss.tool) if miss.tool else "a tool"
    words = {"tool": tool, "request": shown(turn.request), "tokens": tokens, "said": shown(miss.evidence)}
    texts = _TEXTS[cause]
    if cause == "denied_ability" and phrases.has("replies.no_tools_at_all", phrases.folded(miss.evidence)):
        texts = (texts[0], *_SEES_NO_TOOLS)
    what, likely_cause, remedy = (text.format_map(words) for text in texts)
    return make_finding(
        "no_trigger",
        "suspected",
        "provider" if cause in ("definitions_dropped", "call_lost") else "model",
        round_,
        what,
        cause=cause,
        likely_cause=likely_cause,
        remedy=remedy,
        tool=miss.tool,
        evidence=miss.evidence,
        expected=f"a call to {tool}",
    )


def _unforced(round_: Round, forced: str, text: str) -> Finding:
    wanted = f"a call to {named(forced)}" if forced else "a call"
    narrow = f"offer only {named(forced)}, " if forced and len(round_.tools) > 1 else ""
    return make_finding(
        "no_trigger",
        "certain",
        "provider",
        round_,
        f"tool_choice demands {wanted}, and the reply has none.",
        cause="forced_choice_ignored",
        likely_cause="The server accepts tool_choice, and does not enforce it.",
        remedy=f"Use a server that enforces it. Or {narrow}demand {wanted} in the prompt and ask again if none comes.",
        tool=forced,
        evidence=text,
        expected=wanted,
    )
