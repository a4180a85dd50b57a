"""A tool was needed, and the model answered in prose. Only a forced call that did not come is certain."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from calltape.tracer.formats.jsontext import as_dict
from calltape.tracer.model import Finding, Round
from calltape.tracer.symptoms import actions, need, phrases, values
from calltape.tracer.symptoms.facts import Facts, Turn, finding, is_whole, tool_choice
from calltape.tracer.symptoms.nearest import words_of
from calltape.tracer.symptoms.need import Prose
from calltape.tracer.symptoms.relevance import Fit, terms
from calltape.tracer.symptoms.wording import named, shown

_CANDIDATES = 3
_POLICY = 1500  # characters
_FIGURE = re.compile(r"\d+")
_CHARACTERS_PER_TOKEN = 8  # twice the usual, so that a count below it leaves no doubt
_DESCRIBE = "Say in the description of {tool} when to use it, with an example such as {request}."
# cause: what was there, the likely cause, the remedy
_TEXTS = {
    "denied_ability": (
        "the model says that it cannot do this, but {tool} was offered.",
        "The description does not tell the model that the tool serves such requests.",
        _DESCRIBE,
    ),
    "announced_only": (
        "the model says that it will act, and its reply ends without a call to {tool}.",
        "The model takes the announcement for a step of its own, and expects to go on.",
        'Tell it to call tools without announcing them, or ask again with tool_choice="required".',
    ),
    "named_tool": (
        "the user asks for {tool} by name, and the model does not call it.",
        "The model overlooks its tools, or the server's chat template leaves them out.",
        "Force the call with tool_choice, and check that the server passes tools to this model.",
    ),
    "needless_question": (
        "the model asks back, though the request seems to hold all that {tool} requires.",
        "The definition does not say which values are optional, or how to take them from the request.",
        "Describe each parameter of {tool} with an example and its default, and say not to ask for optional ones.",
    ),
    "matching_tool": (
        "the request matches {tool}, and the model answers without it.",
        "The description does not say when to use the tool.",
        _DESCRIBE,
    ),
    "definitions_dropped": (
        "the model does not call {tool}, and the prompt's {tokens} tokens are too few to hold the definitions.",
        "The server drops the tools: its chat template has no place for them, or its context is too short.",
        "Use a template with tool support, or raise the server's context size.",
    ),
}


@dataclass(frozen=True, slots=True)
class _Sign:
    cause: str
    fit: Fit
    evidence: str


def find(facts: Facts) -> Iterator[Finding]:
    for this in facts.rounds:
        said, (mode, forced) = this.reply.message, tool_choice(this)
        if not said or said.calls or not this.tools or mode == "none" or not is_whole(this) or this.reply.truncated:
            continue
        turn = facts.turn_of[this.number]
        if mode == "required":
            if this.reply.finish_reason not in ("content_filter", "refusal"):
                yield _unforced(this, forced, said.text)
        elif sign := _sign(Prose(turn.request, phrases.spoken(said.text)), this, turn, facts):
            yield _finding(this, turn, sign)


def _sign(prose: Prose, this: Round, turn: Turn, facts: Facts) -> _Sign | None:
    if not prose.sentences or prose.request_has("no_tools"):
        return None
    if sign := _announcement(prose, this, facts):
        return sign
    # After a call, prose is what should come.
    if (turn.attempts and turn.attempts[0].round.number < this.number) or any(m.results for m in this.messages[-1:]):
        return None
    fits = facts.index(this).fits(prose.request)
    if not fits or prose.reply_has("declines"):
        return None
    return _denial(prose, fits, turn) or _by_name(prose, fits) or _match(prose, fits, this, turn, facts)


def _announcement(prose: Prose, this: Round, facts: Facts) -> _Sign | None:
    """The reply's last words promise an action, and wait for nothing."""
    closing = [pair for pair in prose.sentences[-2:] if phrases.has("replies.announces", pair[1])]
    if not closing or closing[-1] != prose.sentences[-1] or prose.question or prose.reply_has("none_fits"):
        return None
    if any(phrases.has("replies.condition", text) for _, text in prose.sentences[-2:]):
        return None
    promise = " ".join(text for text, _ in prose.sentences[-2:])
    called = {attempt.call.name for attempt in facts.turn_of[this.number].attempts}
    fits = facts.index(this).fits(promise if called else f"{prose.request} {promise}")
    return _Sign("announced_only", fits[0], closing[0][0]) if fits and fits[0].subject > 0 else None


def _denial(prose: Prose, fits: list[Fit], turn: Turn) -> _Sign | None:
    """The model denies having what a tool offers. Denying something else, however near, is honest."""
    for text, folded in prose.sentences[:_CANDIDATES]:
        denial = phrases.pattern("replies.cannot").search(folded)
        if not denial or not phrases.has("replies.reach", folded) or prose.request_has("about_ideas"):
            continue
        denied = terms(re.split(r",? but |, so |[，,]", folded[denial.start() :])[0])
        sweeping = phrases.has("replies.no_tools_at_all", folded) or phrases.has("replies.nothing_live", folded)
        for fit in fits[:_CANDIDATES]:
            fitting = fit.subject >= 0.5 and (sweeping or not denied.isdisjoint(fit.shared))
            aware = prose.reply_has("none_fits") and not sweeping
            acts = actions.of_tool(fit.tool.name, fit.tool.description)
            if acts not in ("", actions.READING) and acts not in actions.asked_for(prose.request):
                continue  # the same subject, but another deed
            if (
                fitting
                and not aware
                and fit.tool.name not in turn.called_before
                and not _is_short_of_values(prose, fit)
            ):
                return _Sign("denied_ability", fit, text)
    return None


def _is_short_of_values(prose: Prose, fit: Fit) -> bool:
    """Whether the tool could not have been called anyway, and the model wants more or may mean something else."""
    return (bool(prose.question) or fit.subject < 1) and False in values.held(fit.tool, prose.request).values()


def _by_name(prose: Prose, fits: list[Fit]) -> _Sign | None:
    if prose.question or prose.request_has("about_ideas") or prose.reply_has("none_fits"):
        return None
    ordered = {found[1] for found in phrases.pattern("requests.by_name").finditer(phrases.folded(prose.request))}
    # A name of one word, such as "search", may be meant as that word.
    fit = next((fit for fit in fits if fit.tool.name.lower() in ordered and len(words_of(fit.tool.name)) > 1), None)
    return _Sign("named_tool", fit, prose.sentences[0][0]) if fit else None


def _match(prose: Prose, fits: list[Fit], this: Round, turn: Turn, facts: Facts) -> _Sign | None:
    # What earlier calls brought may answer the request, and prompts often tell a model to ask before it acts.
    if turn.called_before or prose.request_has("for_writing") or phrases.has("replies.asks_leave", prose.question):
        return None
    close = [fit for fit in fits[:_CANDIDATES] if fit.strength >= fits[0].strength - 0.5]
    weighed = [(prose.signs(fit), fit) for fit in [fit for fit in fits if prose.names(fit)][:1] or close]
    signs, fit = min(weighed, key=lambda pair: pair[0]["lacking"])
    if need.score(signs) < facts.settings.no_trigger_threshold:
        return None
    excused = (signs["lacking"] or _has_a_policy(this)) if prose.question else _is_grounded(prose, this)
    # Later in a talk, only a fact of the moment is plainly a tool's business.
    later = any(message.role == "assistant" for message in this.messages)
    if excused or (later and not (signs["states_live"] and not signs["lacking"] and _FIGURE.search(prose.reply))):
        return None
    return _Sign("needless_question" if prose.question else "matching_tool", fit, prose.sentences[0][0])


def _has_a_policy(this: Round) -> bool:
    """A long prompt usually lists what to ask before acting."""
    prompts = (message.text for message in this.messages[:2] if message.role in ("system", "developer"))
    return len(this.system) + sum(map(len, prompts)) > _POLICY


def _is_grounded(prose: Prose, this: Round) -> bool:
    """Whether the prompt itself gave the model what it says."""
    given = [this.system, *(message.text for message in (*this.messages[:1], *this.messages[-4:]))]
    context = " ".join(text for text in given if text != prose.request)
    said, figures = terms(prose.reply) - terms(prose.request), set(_FIGURE.findall(prose.reply))
    if figures := figures - set(_FIGURE.findall(prose.request)):
        return figures <= set(_FIGURE.findall(context))
    return 2 * len(said & terms(context)) > len(said)


def _finding(this: Round, turn: Turn, sign: _Sign) -> Finding:
    tokens = this.reply.usage.input_tokens if this.reply.usage else 0
    loaded = (tool for tool in this.tools if not as_dict(tool.raw).get("defer_loading"))
    size = sum(len(tool.name) + len(tool.description) + len(str(tool.parameters)) // 2 for tool in loaded)
    dropped = 0 < tokens < size // _CHARACTERS_PER_TOKEN
    cause = "definitions_dropped" if dropped else sign.cause
    words = {"tool": named(sign.fit.tool.name), "request": shown(turn.request), "tokens": tokens}
    what, likely_cause, remedy = (text.format_map(words) for text in _TEXTS[cause])
    return finding(
        "no_trigger",
        "suspected",
        "provider" if dropped else "model",
        this,
        what,
        cause=cause,
        likely_cause=likely_cause,
        remedy=remedy,
        tool=sign.fit.tool.name,
        evidence=sign.evidence,
        expected=f"a call to {sign.fit.tool.name}",
    )


def _unforced(this: Round, forced: str, text: str) -> Finding:
    wanted = f"a call to {named(forced)}" if forced else "a call"
    return finding(
        "no_trigger",
        "certain",
        "provider",
        this,
        f"tool_choice demands {wanted}, and the reply has none.",
        cause="forced_choice_ignored",
        likely_cause="The server accepts tool_choice, and does not enforce it.",
        remedy="Use a server that enforces it, or offer only that tool, ask for it in the prompt, and check the reply.",
        tool=forced,
        evidence=text,
        expected=wanted,
    )
