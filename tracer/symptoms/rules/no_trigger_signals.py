"""The signs that a reply in prose missed a tool: it announces, denies, invents, or asks for what it was given."""

import re
from dataclasses import dataclass

from calltape.tracer.model import INSTRUCTIONS, Round
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms.analysis.facts import Facts, Turn
from calltape.tracer.symptoms.text import action_verbs, no_trigger_score, phrases, user_steps, value_in_request
from calltape.tracer.symptoms.text.action_verbs import action_of
from calltape.tracer.symptoms.text.did_you_mean import words_of
from calltape.tracer.symptoms.text.new_terms import new_terms
from calltape.tracer.symptoms.text.no_trigger_score import Prose
from calltape.tracer.symptoms.text.tool_relevance import Fit, searches_the_web, terms

_CANDIDATES = 3
_POLICY = 1500  # characters
_BRIEF = 160  # characters; a longer reply may hold the answer beside its announcement
_FIGURE = re.compile(r"\d+")
_LIST_NUMBER = re.compile(r"^ {0,8}\d{1,2}(?:[.)] |、)", re.MULTILINE)
_REAL_TIME = re.compile(r"real[- ]?time")
_CLAUSE_END = re.compile(r",? but |,? so |[，,]")


@dataclass(frozen=True, slots=True)
class Miss:
    cause: str
    tool: str  # empty if the words do not tell which
    evidence: str


def missed(round_: Round, facts: Facts) -> Miss | None:
    turn, said = facts.turn_of[round_.number], round_.reply.message
    prose = Prose(turn.request, phrases.spoken(said.text) if said else "")
    if prose.request_has("no_tools"):
        return None
    if miss := _announcement(prose, round_, facts):
        return miss
    called_already = turn.attempts and turn.attempts[0].round.number < round_.number
    if called_already or any(message.results for message in round_.messages[-1:]):
        return None  # after a call, prose is what should come
    fits = facts.index(round_).fits(prose.request)
    if not fits or prose.reply_has("declines"):
        return None
    if not prose.sentences:
        return Miss("empty_reply", fits[0].tool.name, "") if fits[0].subject >= 0.5 and not prose.reply else None
    return (
        _denial(prose, fits, turn)
        or _by_name(prose, fits)
        or _invention(prose, facts.index(round_).fits(f"{prose.request} {prose.sentences[0][0]}"), round_, turn)
        or _match(prose, fits, round_, turn, facts)
    )


def _announcement(prose: Prose, round_: Round, facts: Facts) -> Miss | None:
    """The reply's last words promise an action, and wait for nothing."""
    closing = prose.sentences[-2:]
    last = closing if closing and phrases.has("replies.patience", closing[-1][1]) else closing[-1:]
    promises = [pair for pair in last if _announces(pair[1], round_)]
    if not promises or prose.question or prose.reply_has("none_fits") or prose.request_has("for_writing"):
        return None
    if any(phrases.has("replies.condition", text) for _, text in closing):
        return None
    promise, called = " ".join(text for text, _ in closing), facts.turn_of[round_.number].attempts
    fits = facts.index(round_).fits(promise if called else f"{prose.request} {promise}")
    if not fits or _is_answered(closing[-1][1]):
        return None
    is_own_promise = any(_announces(phrases.pattern("replies.not_a_promise").sub("", t), round_) for _, t in promises)
    if not is_own_promise and (user_steps.instructs(prose.reply) or _has_begun(fits[0], facts.turn_of[round_.number])):
        return None
    sentence, folded = promises[0]
    looks = len(prose.reply) <= _BRIEF and phrases.has("replies.looks_up", folded)
    if not (looks or fits[0].subject or any(map(prose.names, fits))):
        return None
    candidates = facts.index(round_).fits(sentence if called else f"{prose.request} {sentence}")
    return Miss("announced_only", _promised(folded, candidates), sentence)


def _has_begun(meant: Fit, turn: Turn) -> bool:
    """Whether a call has started the work that the user is to wait for, as a transfer or a restart."""
    if not turn.attempts:
        asks_anew = action_of(meant.tool) in action_verbs.asked_for(turn.request) or turn.request.endswith(("?", "？"))
        return meant.tool.name in turn.called_before and action_of(meant.tool) != action_verbs.READING and not asks_anew
    last = turn.attempts[-1]
    means_another = meant.subject >= 0.5 and meant.tool.name != last.call.name
    return not (last.failed or last.action == action_verbs.READING or means_another)


def _promised(sentence: str, fits: list[Fit]) -> str:
    """The tool that the sentence names or plainly means."""
    if spelt := [fit.tool.name for fit in fits if fit.tool.name.lower() in sentence and "_" in fit.tool.name]:
        return max(spelt, key=len)
    deeds = action_verbs.asked_for(sentence)
    able = [fit for fit in fits if not deeds or action_of(fit.tool) in ("", *deeds)]
    clear = able and able[0].subject >= 0.5 and all(fit.strength < able[0].strength for fit in able[1:2])
    return able[0].tool.name if clear else ""


def _announces(sentence: str, round_: Round) -> bool:
    if phrases.has("replies.announces", sentence):
        return True
    if not (start := phrases.pattern("replies.intends").search(sentence)):
        return False
    rest = sentence[start.end() :].lstrip()
    verb = rest.partition(" ")[0] if rest.isascii() else rest[:2]
    return any(verb in (*words_of(tool.name)[:1], phrases.folded(tool.description[:2])) for tool in round_.tools)


def _is_answered(sentence: str) -> bool:
    """Whether the answer follows the announcement, as in "Let me check: 17 times 23 is 391"."""
    return bool(sentence.partition(": " if sentence.isascii() else ":")[2].strip())


def _denial(prose: Prose, fits: list[Fit], turn: Turn) -> Miss | None:
    """The model denies having what a tool offers. Denying something else, however near, is honest."""
    if prose.request_has("about_ideas") or prose.request_has("for_writing"):
        return None
    sweeping = prose.reply_has("no_tools_at_all") or prose.reply_has("nothing_live")
    if prose.reply_has("none_fits") and not prose.reply_has("no_tools_at_all"):
        return None
    for text, folded in prose.sentences[:_CANDIDATES]:
        denial = phrases.pattern("replies.cannot").search(folded) or phrases.pattern("replies.defers").search(folded)
        if not denial or phrases.has("replies.beyond_tools", folded):
            continue
        denied = _denied(folded, denial)
        reaching = sweeping or phrases.has("replies.reach", folded)
        for fit in sorted(fits, key=lambda fit: action_of(fit.tool) not in action_verbs.asked_for(denied)):
            if not (reaching or _refuses(fit, denied)):
                continue
            if _is_denied(fit, denied, prose, sweeping) and not _is_short_of_values(prose, fit):
                return None if fit.tool.name in turn.called_before else Miss("denied_ability", fit.tool.name, text)
    return None


def _denied(sentence: str, denial: re.Match[str]) -> str:
    """The clauses that deny. One that ends on the denial, as "...is not something I can", has its subject before."""
    if denial.end() >= len(sentence) - 1:
        return sentence
    first, *later = _CLAUSE_END.split(sentence[denial.start() :])
    return " ".join([first, *(clause for clause in later if phrases.has("replies.cannot", clause))])


def _refuses(fit: Fit, denied: str) -> bool:
    """Whether the model denies the very deed of the tool."""
    verbs = terms(" ".join([*words_of(fit.tool.name)[:1], *fit.tool.description.split()[:1]]))
    return action_of(fit.tool) in action_verbs.asked_for(denied) or not verbs.isdisjoint(terms(denied))


def _is_denied(fit: Fit, denied: str, prose: Prose, sweeping: bool) -> bool:
    """Whether this tool does what the request asks for, and what the reply denies."""
    if searches_the_web(fit.tool) and prose.reply_has("nothing_live"):
        return not prose.request_has("personal") and not prose.request_has("url")
    if _only_computes(fit):
        return False
    does, asked = action_of(fit.tool), action_verbs.asked_for(prose.request)
    refused = (action_verbs.asked_for(denied) & asked) - {action_verbs.READING}
    if does == action_verbs.READING and refused and action_verbs.READING not in action_verbs.asked_for(denied):
        return False  # the same subject, but another deed
    does_something_else = action_verbs.acts(does) and does not in (refused or asked)
    denied_in_its_own_words = not refused and fit.shared and _refuses(fit, denied)
    if does_something_else and not denied_in_its_own_words:
        return False
    things = action_verbs.without_verbs(terms(_REAL_TIME.sub("", denied)))
    known = action_verbs.without_verbs(fit.shared)
    named, others = things & fit.own, (things & terms(prose.request)) - fit.own
    # A reply that dwells on what the tool does not know of, such as the cause of a flight's delay, denies that.
    if named:
        linked = fit.subject >= 0.5 or len(named | known) > 1 or bool(named & known) or (sweeping and things == named)
        return linked and (len(others) <= len(named) or fit.subject == 1)
    return fit.subject >= 0.5 and bool(known) and (sweeping or not others)


def _only_computes(fit: Fit) -> bool:
    return words_of(fit.tool.name)[:1] in (["calculate"], ["compute"])


def _is_short_of_values(prose: Prose, fit: Fit) -> bool:
    """Whether the tool could not have been called anyway, and the model wants more or may mean something else."""
    lacking = {name for name, held in value_in_request.held(fit.tool, prose.request).items() if held is False}
    return bool(lacking) and (bool(prose.question) or fit.subject < 0.5)


def _by_name(prose: Prose, fits: list[Fit]) -> Miss | None:
    if prose.question or prose.request_has("about_ideas") or prose.reply_has("none_fits"):
        return None
    ordered = {match[1] for match in phrases.pattern("requests.by_name").finditer(phrases.folded(prose.request))}
    # A name of one word, such as "search", may be meant as that word.
    fit = next((fit for fit in fits if fit.tool.name.lower() in ordered and len(words_of(fit.tool.name)) > 1), None)
    if not fit and prose.request_has("to_search"):
        fit = next((fit for fit in fits if searches_the_web(fit.tool)), None)
    return Miss("named_tool", fit.tool.name, prose.sentences[0][0]) if fit else None


def _invention(prose: Prose, fits: list[Fit], round_: Round, turn: Turn) -> Miss | None:
    """The reply states a fact of the moment that only a tool could have given it."""
    readers = (fit for fit in fits if not action_verbs.acts(action_of(fit.tool)) and not _only_computes(fit))
    fit = next(readers, None)
    if not fit or fit.subject < 0.5 or not prose.request_has("asks"):
        return None
    if (turn.called_before or round_.unseen) and not _is_about_a_new_name(prose, round_):
        return None
    if prose.question or any(map(prose.reply_has, ("cannot", "none_fits", "in_general"))):
        return None
    if any(map(prose.request_has, ("about_ideas", "for_writing", "to_work_out"))):
        return None
    figures = set(_FIGURE.findall(_LIST_NUMBER.sub("", prose.reply))) - set(_FIGURE.findall(prose.request))
    brief = prose.request_has("names_a_record") and len(prose.reply) <= _BRIEF
    if not _is_timely(prose, fit) or not (figures or brief) or _is_grounded(prose, round_):
        return None
    if False in value_in_request.held(fit.tool, prose.request).values() and not (figures and fit.subject == 1):
        return None
    stated = next((text for text, folded in prose.sentences if figures & {*_FIGURE.findall(folded)}), prose.reply)
    return Miss("invented_answer", fit.tool.name, stated)


def _is_about_a_new_name(prose: Prose, round_: Round) -> bool:
    """Whether the answer is about a name that the history lacks, so that no earlier result can be its source."""
    named = terms(" ".join(value_in_request.names_in(prose.request))) & terms(prose.reply)
    return bool(named) and named <= new_terms(round_)


def _is_timely(prose: Prose, fit: Fit) -> bool:
    changing = fit.shared & terms(phrases.data("topics")["changing"]["subjects"])
    said = prose.request_has("live") or prose.reply_has("live") or prose.request_has("names_a_record")
    return said or (bool(changing) and value_in_request.is_concrete(prose.request))


def _match(prose: Prose, fits: list[Fit], round_: Round, turn: Turn, facts: Facts) -> Miss | None:
    # What earlier calls brought may answer the request, and prompts often tell a model to ask before it acts.
    if turn.called_before or prose.request_has("for_writing") or phrases.has("replies.asks_leave", prose.question):
        return None
    has_spoken = is_held(round_) or round_.compacted or any(message.role == "assistant" for message in round_.messages)
    if has_spoken or prose.request_has("own_deed"):
        return None
    if not prose.request_has("asks") and user_steps.are_reported(prose.request, ""):
        return None
    if not prose.question and ("```" in prose.reply or prose.request_has("about_ideas") or prose.reply_has("cannot")):
        return None
    close = [fit for fit in fits[:_CANDIDATES] if fit.strength >= fits[0].strength - 0.5]
    weighed = [(prose.signs(fit), fit) for fit in [fit for fit in fits if prose.names(fit)][:1] or close]
    signs, fit = min(weighed, key=lambda pair: pair[0]["lacking"])
    if no_trigger_score.score(signs) < facts.settings.no_trigger_threshold:
        return None
    if prose.question and (signs["lacking"] or _has_a_policy(round_) or _is_vague(prose, fit)):
        return None
    if not prose.question and (_is_grounded(prose, round_) or _is_a_remark(prose)):
        return None
    return Miss("needless_question" if prose.question else "matching_tool", fit.tool.name, prose.sentences[0][0])


def _is_vague(prose: Prose, fit: Fit) -> bool:
    """Whether the tool acts and needs values, and the request gives none. A question is then reasonable."""
    needs = action_verbs.acts(action_of(fit.tool)) and value_in_request.parameters_of(fit.tool)[1]
    return bool(needs) and not value_in_request.is_concrete(prose.request)


def _is_a_remark(prose: Prose) -> bool:
    return prose.request_has("remark") and not prose.request_has("asks") and not action_verbs.asked_for(prose.request)


def _has_a_policy(round_: Round) -> bool:
    """Whether the system prompt is long. Such a prompt usually lists what to ask before acting."""
    prompts = (message.text for message in round_.messages[:2] if message.role in INSTRUCTIONS)
    return len(round_.system) + sum(map(len, prompts)) > _POLICY


def _is_grounded(prose: Prose, round_: Round) -> bool:
    """Whether the prompt itself gave the model what it says."""
    given = [round_.system, *(message.text for message in (*round_.messages[:1], *round_.messages[-4:]))]
    context = " ".join(text for text in given if text != prose.request)
    said, figures = terms(prose.reply) - terms(prose.request), set(_FIGURE.findall(prose.reply))
    if figures := figures - set(_FIGURE.findall(prose.request)):
        return figures <= set(_FIGURE.findall(context))
    return 2 * len(said & terms(context)) > len(said)
