"""Tells whether the conversation had given the model a value by the time that it made a call."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import islice

from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Conversation, Json, Message, Round
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.redaction import masks
from calltape.tracer.symptoms.analysis.schema_check import Path
from calltape.tracer.unicode_escapes import readable

_MOST_SEARCHES = 50  # through all the text, for values that are no word of it; this keeps a diagnosis linear
_MOST_VALUES = 200  # of one call
_DEEPEST = 6
_WORD = re.compile(r"[^\W_]+", re.ASCII)
_NO_LETTER = re.compile(r"[\W_]+")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)|(?<!\d)20\d\d(?=[01]\d[0-3]\d(?!\d))")
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SPELT_DIGIT = re.compile(rf"\b(?:{'|'.join(_DIGITS)})\b")
_CHINESE_DIGITS = str.maketrans("零〇一幺二三四五六七八九", "001123456789")
_READABLE_PARTS = ("text", "tool_use", "tool_result", "thinking", "refusal", "input_text", "output_text")


class Given:
    """The text of the prompts, the definitions, the user's messages and the results. Advance it round by round."""

    def __init__(self, conversation: Conversation) -> None:
        self._rounds, self._reached = conversation.rounds, 0
        self._texts: list[str] = []
        self._words: set[str] = set()
        self._seen: set[str] = set()
        self._tools: set[int] = set()
        self._searches = 0
        self.years: set[int] = set()
        self.is_whole = not conversation.scope.incomplete  # False once the model has seen what the recording lacks

    def advance_to(self, number: int) -> None:
        for round_ in self._rounds[self._reached : number]:
            self.is_whole = self.is_whole and not _has_unseen_input(round_)
            self._add(round_.system)
            if id(round_.tools) not in self._tools:
                self._tools.add(id(round_.tools))
                for tool in round_.tools:
                    self._add(f"{tool.description} {as_text(tool.parameters)}")
            for message in round_.new_messages:
                self._add_message(message, is_recorded=bool(round_.follows))
        self._reached = max(self._reached, number)

    def has_word(self, word: str) -> bool:
        return word.lower() in self._words

    def lacks(self, value: str) -> bool:
        """Whether the value is nowhere in the text, whatever its case and punctuation. In doubt, it is there."""
        words = _WORD.findall(plain := _plain(value))
        if not self.is_whole or (plain.isascii() and self._words.issuperset(words)):
            return False
        self._searches += 1
        joined = _NO_LETTER.sub("", plain)
        return self._searches <= _MOST_SEARCHES and not any(joined in text for text in self._texts)

    def _add_message(self, message: Message, *, is_recorded: bool) -> None:
        self._add(message.text)
        for result in message.results:
            self._add(result.text)
        for call in () if is_recorded else message.calls:  # the source of an older call may have been trimmed away
            self._add(call.arguments)

    def _add(self, text: str) -> None:
        if text not in self._seen:
            self._seen.add(text)
            self.is_whole = self.is_whole and not masks.is_in(text)
            plain = _plain(readable(text))
            self._texts.append(_NO_LETTER.sub("", plain))
            self._words.update(_WORD.findall(plain))
            self.years.update(map(int, _YEAR.findall(plain)))


def values_in(value: Json, steps: Path = ()) -> Iterator[tuple[Path, str]]:
    """Yields each string and whole number in a call's arguments, with its path."""
    if isinstance(value, dict | list) and len(steps) < _DEEPEST:
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for step, inner in islice(members, _MOST_VALUES):
            yield from values_in(inner, (*steps, step))
    elif type(value) in (str, int):
        yield steps, str(value)


def _plain(text: str) -> str:
    """In lower case, with figures for digits that are spelt out, as speech gives them."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_CHINESE_DIGITS)
    return _SPELT_DIGIT.sub(lambda digit: str(_DIGITS.index(digit[0])), text.lower())


def _has_unseen_input(round_: Round) -> bool:
    """Whether the model saw more than the recorded text: a held history, a stored prompt, a provider's tool, a file."""
    stored = PROVIDERS[round_.exchange.api].HISTORY_RULES.stored
    is_partial = round_.exchange.cut or round_.unseen or any(map(round_.request.get, stored))
    uses_provider = any(tool.kind == "provider" for tool in round_.tools)
    return is_partial or uses_provider or any(_has_media(as_dict(message.raw)) for message in round_.new_messages)


def _has_media(item: dict[str, Json], depth: int = 0) -> bool:
    parts = as_dicts(item.get("content") or item.get("output")) if depth < 2 else []
    return any(part.get("type", "text") not in _READABLE_PARTS or _has_media(part, depth + 1) for part in parts)
