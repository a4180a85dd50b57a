"""Reads which action a tool performs, a request asks for, or a reply claims. The actions are listed as data."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from calltape.tracer.model import ToolDefinition
from calltape.tracer.symptoms.text import phrases
from calltape.tracer.symptoms.text.did_you_mean import words_of
from calltape.tracer.symptoms.text.tool_relevance import terms

READING = "reading"
_READING_LAST = ("status", "search", "lookup", "info", "details", "history", "query", "login", "list")
_QUOTATION = re.compile(
    r"```.*?(?:```|\Z)|^>[^\n]*|\"[^\"\n]{1,400}\"|“[^”]{1,400}”|「[^」]{1,400}」|(?<!\w)'[^'\n]{1,400}'(?!\w)",
    re.DOTALL | re.MULTILINE,
)
_VERB = re.compile(
    r"(?<![a-z])(?:(?:an?|the|my|your|our|this|that|which|his|her|their|last|latest) [a-z]{2,20}|([a-z]{2,20}))"
)
_STATEMENT_END = re.compile(r"(?<=.)(?:，(?=[^，]*$)| [-–] |—)")
_CLAUSE_START = re.compile(r"[，,]|\b(?:so|but)\b")
_WORD = re.compile(r"[a-z]{2,20}")
_CLAUSE_END = re.compile(r"[，,]|\band\b|并")


@dataclass(frozen=True, slots=True)
class Claim:
    action: str  # empty where the reply only says that it is done
    verb: str  # folded
    own: bool  # the model says that it did it, not only that it was done
    clause: str  # folded
    sentence: str  # as recorded


def akin(action: str) -> set[str]:
    return {action, *phrases.data("actions")["actions"][action]["akin"]}


def is_outward(action: str) -> bool:
    return bool(phrases.data("actions")["actions"][action].get("outward"))


@lru_cache(maxsize=4096)
def of_tool(name: str, description: str) -> str:
    """The action, READING, or nothing if neither the name nor the description's start tells."""
    start = phrases.folded(description[:60])
    said = [word.removesuffix("s") for word in _WORD.findall(start)[:1]]
    words, plain = words_of(name), phrases.data("actions")["plain"]
    if len(words) > 1 and words[0] in plain["light"].split() and words[1] in _verbs():
        words = words[1:]
    # In `order_cancel` and `renew_book`, the word that could name a thing does.
    words = [*(word for word in words if word not in plain["also_things"].split()), *words[:1], *said]
    # In `order_status` or `email_search`, the first word is the thing and the last the deed.
    last = "".join(words_of(name)[-1:])
    if last in _READING_LAST and _verbs().get(words_of(name)[0]) not in ("update", "create", "delete"):
        return READING
    known = next((_verbs()[word] for word in words if word in _verbs()), "")
    chinese = _chinese().search(phrases.folded(name) + start[:12])
    return known or (_verbs()[chinese[0]] if chinese else "")


def action_of(tool: ToolDefinition) -> str:
    return of_tool(tool.name, tool.description)


def acts(action: str) -> bool:
    """Whether the action is known to change something, rather than to read."""
    return action not in ("", READING)


def asked_for(request: str) -> set[str]:
    """Returns the actions that the request asks for. After an article, "email" or "order" is a noun."""
    text = phrases.folded(phrases.ends(request))
    asked = {_verbs()[word] for word in (*_VERB.findall(text), *_chinese().findall(text)) if word in _verbs()}
    return asked | {action for action, wish in _wishes().items() if wish.search(text)}


def without_verbs(found: frozenset[str]) -> frozenset[str]:
    """Removes the verbs from these terms. "Book" fits both a flight and a table, so it identifies neither."""
    return found - _plain_verbs()


def is_claimed(verb: str) -> bool:
    """Whether replies claim a listed action with this word."""
    return verb in _done()


def unquoted(reply: str) -> list[tuple[str, str]]:
    """Each sentence as recorded, and folded without its quotations."""
    return phrases.sentences(reply, blank=_QUOTATION)


def claims(reply: str) -> Iterator[Claim]:
    """What the reply says was done. Quotations, questions, conditions, denials and reports claim nothing."""
    for sentence, text in unquoted(reply):
        text = statement(text)
        if not any(verb in text for verb in _done()):  # each pattern needs one, and is slow to compile
            continue
        own = _claiming("own_claim").search(text)
        if not (first := own or _claiming("passive_claim").search(text)):
            continue
        if is_qualified(text, first) or not _is_main_clause(_lead(text, first), bool(own)):
            continue
        further = _claiming("further_claim").finditer(text, first.end())
        for found in (first, *further):
            verb = next(group for group in found.groups() if group)
            end = _CLAUSE_END.search(text, found.end())
            clause = text[0 if found is first and not own else found.start() : end.start() if end else None]
            yield Claim(_done()[verb], verb, bool(own), clause, sentence)


def statement(sentence: str) -> str:
    """The sentence without its question, since a statement and a question may be run together."""
    if sentence[-1] not in "?？":
        return sentence
    said, *question = _STATEMENT_END.split(sentence)
    return said if question else ""


def _lead(text: str, claim: re.Match[str]) -> str:
    return _CLAUSE_START.split(text[: claim.start()])[-1]


def is_qualified(text: str, claim: re.Match[str]) -> bool:
    """Whether the sentence makes the claim a condition, a report, a denial or a thing of the past."""
    return (
        phrases.has("actions.condition", text[: claim.end()])
        or phrases.has("actions.hedge", _lead(text, claim) + claim[0])
        or phrases.has("actions.elsewhere", text)
    )


def _is_main_clause(lead: str, own: bool) -> bool:
    """Whether the claim is the main clause. It is not in "the note I saved" or "a room that has been booked"."""
    if own:
        after_english_word = (last := lead.rstrip()[-1:]).isascii() and last.isalpha()
        return not after_english_word or phrases.has("actions.opener", lead)
    return not phrases.has("actions.relative", lead)


@cache
def _verbs() -> dict[str, str]:
    table = phrases.data("actions")
    lists = {**table["actions"], READING: table[READING]}
    return {word: action for action, words in lists.items() for word in f"{words['verbs']} {words['zh']}".split()}


@cache
def _wishes() -> dict[str, re.Pattern[str]]:
    return {action: re.compile(words["wish"]) for action, words in phrases.data("actions")["actions"].items()}


@cache
def _plain_verbs() -> frozenset[str]:
    return terms(phrases.data("actions")["plain"]["verbs"])


@cache
def _done() -> dict[str, str]:
    lists = phrases.data("actions")["actions"].items()
    return {
        word.replace("_", " "): action for action, words in lists for word in f"{words['done']} {words['zh']}".split()
    }


@cache
def _chinese() -> re.Pattern[str]:
    return re.compile("|".join(word for word in _verbs() if not word.isascii()))


@cache
def _claiming(name: str) -> re.Pattern[str]:
    return re.compile(phrases.source(f"actions.{name}").replace("?:DONE", "|".join(sorted(_done(), key=len)[::-1])))
