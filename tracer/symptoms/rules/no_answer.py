"""The loop ends with nothing for the user: an empty reply, reasoning alone, or the promise of a next step."""

from collections.abc import Iterator

from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Confidence, Finding, Message, Round, Side
from calltape.tracer.providers import items_of
from calltape.tracer.symptoms.analysis.context_window import has_spent_limit, token_limit
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, ends_no_turn, is_whole, make_finding
from calltape.tracer.symptoms.analysis.message_format import named, shown
from calltape.tracer.symptoms.analysis.unsent_results import ends_the_turn
from calltape.tracer.symptoms.catalogue import Entry
from calltape.tracer.symptoms.text import phrases
from calltape.tracer.symptoms.text.action_verbs import READING, acts, unquoted
from calltape.tracer.symptoms.text.did_you_mean import words_of

ENTRY = Entry(
    title="No answer for the user",
    seen_when="The loop ends on an empty reply, on reasoning alone, or on the promise of a next step.",
    likely_cause="The model stopped early or ran out of tokens, and your code takes that reply as the answer.",
    check="Ask again when a reply has neither text nor a call, and leave the model enough tokens.",
    traits=("survivable",),
)
_FILTERED = ("content_filter", "refusal", "sensitive", "safety", "recitation", "prohibited", "blocklist", "guardrail")
_WORDS_AND_THOUGHTS = ("", "message", "text", "output_text", "reasoning", "thinking", "redacted_thinking")  # by type
_MEDIA = ("audio", "images")  # members of a reply
_PROBE = 16  # tokens; a request with no higher limit only tests the connection or fills a cache
_LONGEST_NUDGE = 300  # characters
_CLOSING = 2  # sentences at the end of a reply
_ASK_AGAIN = "Have your code ask again, once or twice, when a reply has neither text nor a call."
# cause: the side, what was there, the likely cause, the remedy
_TEXTS: dict[str, tuple[Side, str, str, str]] = {
    "empty_reply": (
        "model",
        "the reply{after} has neither text nor a call.",
        "The model sent an empty reply, and your code takes that as the answer.",
        _ASK_AGAIN + " Say in the prompt that every turn ends with a message to the user.",
    ),
    "only_reasoning": (
        "provider",
        "the reply{after} has reasoning, and neither text nor a call.",
        "The model stopped after its reasoning, or the server's parser dropped the rest or took it for reasoning.",
        _ASK_AGAIN + " Check the server's reasoning parser and tool parser for this model.",
    ),
    "token_limit": (
        "model",
        "the reply{after} reaches the token limit before any text or call.",
        "The model's reasoning used up {limit}, which counts those tokens too.",
        "Raise {setting}, or lower the reasoning effort.",
    ),
    "context_length": (
        "model",
        "the reply{after} reaches the end of the model's context before any text or call.",
        "The request leaves no room for a reply.",
        "Trim or compact the history, or shorten its longest results. A higher token limit will not help.",
    ),
    "filtered": (
        "provider",
        "the reply{after} is empty, with the finish reason {finish}.",
        "The provider's content filter withheld the reply.",
        "Check the finish reason in your code, and tell the user. Reword or shorten the input that trips the filter.",
    ),
    "announced": (
        "model",
        "the model says {said} in mid-task, and its reply ends without a call.",
        "The model announces its next step and expects another turn, and your code takes the reply as the answer.",
        "Say in the prompt to go on calling tools until the task is done, and not to stop to announce a step.",
    ),
}


def find(facts: Facts) -> Iterator[Finding]:
    if facts.conversation.scope.incomplete:
        return  # a reply's text may just not have been kept
    following = {number: step for step in facts.conversation.steps for number in (step.follows, step.resends)}
    for round_ in facts.rounds:
        said, later = round_.reply.message, following.get(round_.number)
        if not said or said.calls or not _has_ended(round_) or (later and _asks_again(later)):
            continue
        if text := phrases.spoken(said.text):
            if not later and (promise := _promise(text, round_, facts)):
                yield _finding(round_, facts, "announced", "suspected", promise)
        elif not has_other_output(round_) and not _needs_no_words(round_, facts):
            is_sure = not later and not _may_have_said_all(_answered_calls(round_, facts))
            yield _finding(round_, facts, _why_empty(round_, said), "certain" if is_sure else "suspected")


def is_cured_by_asking_again(finding: Finding) -> bool:
    """The other causes need another request or another prompt."""
    return finding.symptom == "no_answer" and finding.cause in ("empty_reply", "only_reasoning")


def _has_ended(round_: Round) -> bool:
    """Whether the model has finished its turn. A stream that just stops is an `api_error`."""
    reason = round_.reply.finish_reason
    return is_whole(round_) and not ends_no_turn(round_) and bool(reason or not round_.exchange.streamed)


def _asks_again(later: Round) -> bool:
    """Whether the next request is the program's own second try, and not the user's next turn."""
    spoken = [message.text for message in later.new_messages if message.role == "user" and message.text]
    if later.resends or not spoken:
        return True
    return len(spoken[-1]) <= _LONGEST_NUDGE and phrases.has("endings.nudge", phrases.folded(spoken[-1]))


def has_other_output(round_: Round) -> bool:
    """Whether the reply holds what is no text, such as a picture, or another choice has the answer."""
    items = as_dicts(items_of(round_.reply.message))
    parts = [part for item in items if item.get("type") != "reasoning" for part in as_dicts(item.get("content"))]
    has_other_type = any(as_text(each.get("type")) not in _WORDS_AND_THOUGHTS for each in (*items, *parts))
    has_media = any(item.get(member) for item in items for member in _MEDIA)
    return has_other_type or has_media or len(as_dicts(as_dict(round_.reply.body).get("choices"))) > 1


def _needs_no_words(round_: Round, facts: Facts) -> bool:
    """Whether the request was only a probe, or a tool has already given the user the answer."""
    setting, limit = token_limit(round_)
    return (bool(setting) and limit <= _PROBE) or any(map(_speaks_to_the_user, _answered_calls(round_, facts)))


def _speaks_to_the_user(call: Attempt) -> bool:
    speaks = not call.failed and phrases.has("endings.speaking_tool", " ".join(words_of(call.call.name)))
    return speaks or ends_the_turn(call)


def _answered_calls(round_: Round, facts: Facts) -> list[Attempt]:
    """Lists the calls whose results this request brings."""
    brings_results = any(message.results for message in round_.new_messages)
    return facts.attempts_of.get(round_.follows or 0, []) if brings_results else []


def _may_have_said_all(calls: list[Attempt]) -> bool:
    """Whether the last calls did what was asked, or came with text that the program may have shown as the answer."""
    said = calls[0].round.reply.message if calls else None
    has_acted = bool(calls) and all(acts(call.action) and not call.failed for call in calls)
    return has_acted or bool(said and phrases.spoken(said.text))


def _why_empty(round_: Round, said: Message) -> str:
    if round_.reply.finish_reason.lower().startswith(_FILTERED):
        return "filtered"
    if has_spent_limit(round_):
        return "token_limit"
    thoughts = said.reasoning or said.text.replace("<think>", "").replace("</think>", "")
    return "only_reasoning" if thoughts.strip() else "empty_reply"


def _promise(text: str, round_: Round, facts: Facts) -> str:
    """Gives the last sentence of a reply to results, if the model there says what it is about to do itself."""
    calls, closing = _answered_calls(round_, facts), unquoted(text)[-_CLOSING:]
    if not (round_.tools and calls and closing) or round_.reply.truncated or any(map(ends_the_turn, calls)):
        return ""
    sentence, folded = closing[-1]
    asks_the_user = any(phrases.has("endings.request", each) for _, each in closing)
    if asks_the_user or phrases.has("replies.condition", folded) or phrases.has("endings.no_step", folded):
        return ""
    start = phrases.pattern("endings.next_step").search(folded)
    if not start and all(call.failed or call.action == READING for call in calls):
        start = phrases.pattern("endings.intention").search(folded)
    is_kept_at_once = bool(start and folded[start.end() :].partition(":")[2].strip())
    return sentence if start and not is_kept_at_once else ""


def _finding(round_: Round, facts: Facts, cause: str, confidence: Confidence, evidence: str = "") -> Finding:
    setting, limit = token_limit(round_)
    calls = _answered_calls(round_, facts)
    words = {
        "after": f" to the result of {named(calls[-1].call.name)}" if calls else "",
        "limit": f"{setting}={limit}" if setting else "the server's own token limit",
        "setting": setting or "the token limit, and the context of a local server",
        "finish": shown(round_.reply.finish_reason),
        "said": shown(evidence),
    }
    general_cause = cause
    if cause == "token_limit" and round_.reply.finish_reason == "model_context_window_exceeded":
        cause = "context_length"
    side, *texts = _TEXTS[cause]
    what, likely_cause, remedy = (text.format_map(words) for text in texts)
    return make_finding(
        "no_answer",
        confidence,
        side,
        round_,
        what,
        cause=cause,
        general_cause=general_cause,
        likely_cause=likely_cause,
        remedy=remedy,
        evidence=evidence,
        expected="an answer or a call",
    )
